// One episode in the player: its screens and plots at a step.

const JUMPS = 3;
const episodeRequests = new Map();

// Each episode's player.js calls this.
function receiveEpisode(data) {
  episodeRequests.get(document.currentScript)?.(data);
}

function loadEpisode(card) {
  return new Promise((resolve, reject) => {
    const script = make("script", { src: `${card.url}player.js` });
    episodeRequests.set(script, resolve);
    script.onload = script.onerror = () => {
      episodeRequests.delete(script);
      script.remove();
      reject(new Error("no data"));
    };
    document.head.append(script);
  });
}

// The steps with the largest magnitudes, spaced apart since neighbours have similar errors.
function peaks(values) {
  const apart = Math.max(1, values.length / 20), found = [];
  const ranked = [...values.keys()].sort((a, b) => Math.abs(values[b]) - Math.abs(values[a]));
  for (const step of ranked) {
    if (found.length === JUMPS || !values[step]) break;
    if (found.every((other) => Math.abs(other - step) > apart)) found.push(step);
  }
  return found;
}

class EpisodeView {
  constructor(card, data, goTo, close) {
    Object.assign(this, { card, data, goTo });
    this.length = data.value.length;
    this.steps = [...data.value.keys()];
    this.returns = [0];
    for (const reward of data.reward) this.returns.push(this.returns.at(-1) + reward);
    this.errors = data.value.map((value, step) => value - data.followed[step]);
    this.status = make("p.status");
    this.info = make("p.info");
    this.painters = [];
    this.plots = [this.valuePlot(), this.rewardPlot(), ...this.memberPlots(), ...this.intrinsicPlots(),
      ...data.actions.map((a) => this.actionPlot(a))];
    this.node = make("article.episode", {},
      make("header", {},
        make("h3", {}, `Return ${figure(card.reward)}`),
        make("span.hint", {}, card.source === "baseline"
          ? `played by ${card.comparedWith}; values and probabilities are the agent's`
          : `${card.source} episode after ${figure(card.step, 9)} steps`),
        make("span.links", {},
          card.hasGif && make("a", { href: `${card.url}episode.gif` }, "GIF"),
          make("a", { href: `${card.url}episode.log` }, "log"),
          close && make("button.close", { onclick: close }, "Close"))),
      make("div.stage", {},
        make("div.screens", {}, this.screen(), data.heatmaps.map((map) => this.heatmap(map)), this.text()),
        this.status,
        data.infos.length > 0 && this.info,
        !data.isWhole && make("p.hint", {}, `Only the first ${figure(this.length)} decisions were kept.`),
        this.jumps("Largest value error", "value-errors", this.errors,
          "The value minus the discounted return that followed"),
        this.jumps("Largest TD error", "surprises", data.surprise,
          "How much better this one step went than the critic expected: the TD error")),
      make("div.plots", {},
        this.plots.map((each) => each.node),
        data.actionsLeftOut > 0 && make("p.hint", {}, `${data.actionsLeftOut} more actions are in the log.`)));
  }

  show(wanted) {
    const step = Math.min(wanted, this.length), { frameSteps, infos } = this.data;
    const frame = indexBefore(frameSteps, step), decision = Math.min(step, this.length - 1);
    for (const paint of this.painters) paint(frame, step);
    for (const plot of this.plots) plot.moveTo(decision);
    const isThinned = this.painters.length && frameSteps[frame] !== step;
    fill(this.status,
      make("span", {}, "step ", make("b.step", {}, String(step)), ` of ${this.length}`),
      make("span", {}, "return so far ", make("b", {}, figure(this.returns[step]))),
      step < this.length
        ? make("span", {}, "value error ", make("b", {}, figure(this.errors[step], 3)))
        : make("span", {}, make("b", {}, this.data.isWhole ? "the end" : "the end of the log")),
      isThinned ? make("span.hint", {}, `pictures of step ${frameSteps[frame]}`) : null);
    this.info.textContent = step < infos.length ? `info after this step: ${infos[step]}` : "";
  }

  panel(title, ...content) {
    return make("figure.panel", {}, make("figcaption", {}, title), content);
  }

  film(title, images) {
    // Small pictures are drawn cell by cell, and large ones smoothly.
    const image = make("img", { alt: title, onload: () =>
      image.classList.toggle("blocky", image.naturalWidth * 1.5 < image.clientWidth) });
    this.painters.push((frame) => {
      if (images[frame] && image.getAttribute("src") !== images[frame]) image.src = images[frame];
    });
    return image;
  }

  screen() {
    return this.data.screens.some(isThere) && this.panel("Screen", this.film("Screen", this.data.screens));
  }

  text() {
    const { texts, screens } = this.data, screen = make("pre");
    if (!texts.some(isThere)) return null;
    this.painters.push((frame) => { screen.textContent = texts[frame] ?? ""; });
    const summary = make("summary", {}, "Text screen");
    return make("details.text", { open: !screens.some(isThere) }, summary, screen);
  }

  heatmap(map) {
    const marker = make("i.marker"), trail = make("path.trail");
    const dots = (map.visits ?? []).map(([x, y]) => `M${x} ${y}h0`);
    this.painters.push((frame, step) => {
      const [x, y] = map.visits?.[step] ?? map.markers?.[frame] ?? [null, null];
      marker.hidden = x === null;
      Object.assign(marker.style, { left: `${100 * x}%`, top: `${100 * y}%` });
      trail.setAttribute("d", dots.slice(Math.max(0, step - 1000), step).join(""));
    });
    return this.panel(map.title,
      make("div.map", { class: map.axes && "map square" }, this.film(map.title, map.images),
        make("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, trail), marker),
      colourBar(map.colours, map.low, map.high),
      make("div.hint", {}, describeAxes(map.axes)));
  }

  jumps(title, kind, values, meaning) {
    const button = (step) => make("button", { "data-step": step, onclick: () => this.goTo(step) },
      `step ${step} `, make("b", {}, (values[step] > 0 ? "+" : "") + figure(values[step], 2)));
    return make(`div.jumps.${kind}`, {}, make("span.hint", { title: meaning }, title), peaks(values).map(button));
  }

  plot(title, series, options) {
    return new Chart(series.map((each) => ({ x: this.steps, ...each })), {
      title, height: 96, xRange: [0, Math.max(1, this.length - 1)], wholeX: true,
      onPick: (at) => this.goTo(Math.round(at)), ...options,
    });
  }

  valuePlot() {
    return this.plot("Value", [
      { label: "expected", colour: colourOf(0), y: this.data.value },
      { label: "actual return", colour: colourOf(7), y: this.data.followed, kind: "dashed" },
    ], { height: 124 });
  }

  rewardPlot() {
    return this.plot("Reward", [{ colour: colourOf(2), y: this.data.reward, kind: "bars" }], { height: 72 });
  }

  memberPlots() {
    const { members, repeats } = this.data;
    if (!members?.length) return [];
    return [this.plot("Acting member's repeat", [{ colour: colourOf(3), y: members.map((each) => repeats[each]), kind: "bars",
      reading: (step) => `${repeats[members[step]]}, member ${members[step]}` }], { height: 72 })];
  }

  intrinsicPlots() {
    const kinds = [["Intrinsic reward", "bars"], ["Intrinsic value", "line"]];
    return this.data.intrinsic.map((y, i) =>
      this.plot(kinds[i][0], [{ colour: colourOf(4), y, kind: kinds[i][1] }], { height: 72 }));
  }

  actionPlot(action) {
    const title = action.name === "action" ? "Action" : action.name;
    if (action.mean) {
      const shifted = (sign) => action.mean.map((mean, step) => mean + sign * action.spread[step]);
      return this.plot(title, [
        { label: "mean ± std", colour: colourOf(0), y: action.mean, low: shifted(-1), high: shifted(1),
          reading: (step) => `${figure(action.mean[step], 3)} ± ${figure(action.spread[step], 2)}` },
        { label: "taken", colour: colourOf(1), y: action.taken, kind: "dots" },
      ]);
    }
    if (action.qValues) return this.qValuePlot(title, action);
    // Each decision is a column of its own, from half a step before it to half a step after.
    const twice = (values) => values.flatMap((each) => [each, each]);
    const x = this.steps.flatMap((step) => [Math.max(0, step - 0.499), Math.min(Math.max(1, this.length - 1), step + 0.499)]);
    let below = this.steps.map(() => 0);
    const layers = action.shares.map((shares, number) => {
      const low = below;
      below = low.map((each, step) => each + shares[step]);
      return { label: action.options[number], colour: SERIES_COLOURS[number] ?? "var(--faint)", kind: "area", x, y: twice(shares),
        low: twice(low), high: twice(below), reading: (i) => `${Math.round(100 * shares[i >> 1])}%` };
    });
    const taken = { label: "taken", y: this.steps.map(() => null),
      reading: (step) => `${action.taken[step]} at ${figure(100 * action.takenShare[step], 3)}%` };
    return this.plot(`${title} probabilities`, [taken, ...layers], { yRange: [0, 1], height: 110 });
  }

  qValuePlot(title, action) {
    // Masks leave gaps, which a line would hide.
    const isMasked = action.qValues.some((values) => !values.every(isThere));
    const options = action.qValues.map((y, number) => ({ label: action.options[number], colour: colourOf(number), y,
      kind: isMasked ? "dots" : "line", reading: (step) => (isThere(y[step]) ? figure(y[step], 4) : "illegal") }));
    const taken = { label: "taken", y: this.steps.map(() => null),
      reading: (step) => `${action.taken[step]} at ${figure(action.takenValue[step], 4)}` };
    const rest = action.optionsLeftOut ? `, without ${action.optionsLeftOut} lower options` : "";
    return this.plot(`${title} Q-values${rest}`, [taken, ...options], { height: 140 });
  }
}
