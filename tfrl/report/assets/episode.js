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
  while (found.length < JUMPS) {
    let best = null;
    values.forEach((value, step) => {
      const isLarger = Math.abs(value) > Math.abs(values[best] ?? 0);
      if (isLarger && found.every((other) => Math.abs(other - step) > apart)) best = step;
    });
    if (best === null) break;
    found.push(best);
  }
  return found;
}

function badges(labels) {
  return labels.map((label) => make("span.badge", { class: `badge ${label}` }, label));
}

class EpisodeView {
  // options: goTo(step), close(), the `other` episode's data, and buttons to the `sameSeed`.
  // For one agent of a game, `playedBy` names any opponent in its seat, and `unit` its steps.
  constructor(card, data, { goTo, close, other, sameSeed, playedBy, unit = "step" }) {
    Object.assign(this, { card, data, goTo, other, unit });
    this.length = data.value.length;
    this.returns = [0];
    for (const reward of data.reward) this.returns.push(this.returns.at(-1) + reward);
    this.errors = data.value.map((value, step) => value - data.followed[step]);
    this.status = make("p.status");
    this.info = make("p.info");
    this.painters = [];
    const plots = new EpisodePlots(data, goTo), inputs = data.inputs && new InputsView(data, goTo);
    const rules = data.actions.filter((action) => action.rule).map((action) => new RuleView(action, data.inputs));
    const sets = (data.entities ?? []).map((table) => new EntitiesView(table));
    this.parts = [plots, ...sets, ...(inputs ? [inputs] : []), ...rules];
    const screens = [this.screen(), ...data.heatmaps.map((map, i) => this.heatmap(map, other?.heatmaps[i])), this.text()];
    this.node = make("article.episode", {},
      make("header", {},
        make("h3", {}, `Return ${figure(card.reward)}`), badges(card.keptAs),
        make("span.hint", {}, card.source === "baseline"
          ? `played by ${card.comparedWith}`
          : `${card.source} episode after ${figure(card.step, 9)} steps`),
        make("span.links", {},
          card.hasGif && make("a", { href: `${card.url}episode.gif` }, "GIF"),
          make("a", { href: `${card.url}episode.log` }, "log"),
          close && make("button.close", { onclick: close }, "Close"))),
      make("div.stage", {},
        make("div.screens", {}, screens, data.images?.map((image) => this.image(image))),
        !screens.some(Boolean) && !sets.length && make("p.hint", {}, "No pictures were drawn of this episode."),
        data.isPastLiveCapture && make("p.hint", {},
          "This episode has no screens: they are captured live, and only in an evaluation's first episodes."),
        this.status,
        playedBy && make("p.hint", {}, "The opponent chose this action. Values, probabilities, effects and rules are this run's, had it been in this seat."),
        data.infos.length > 0 && this.info,
        sets.map((each) => each.node),
        inputs?.why,
        inputs?.node ?? make("p.hint.unrecorded", {}, "This episode was recorded without its observations and masks."),
        !data.isWhole && make("p.hint", {}, `Only the first ${figure(this.length)} decisions were kept.`),
        card.source === "baseline" && make("p.hint", {}, "Values, probabilities, effects and rules are the agent's."),
        card.source === "train" && make("p.hint.weights", {}, isThere(card.weightsStep)
          ? `The agent was learning as it played. Expected values, errors, heatmaps, effects and rules all use the weights of step ${figure(card.weightsStep, 9)}.`
          : "The agent was learning as it played, and the heatmaps use later weights.")),
      make("div.analysis", {},
        make("div.plots", {},
          plots.charts.map((each) => each.node),
          data.actionsLeftOut > 0 && make("p.hint", {}, `${data.actionsLeftOut} more actions are in the log.`)),
        this.jumps("Largest value error", "value-errors", this.errors, "The value minus the discounted return that followed"),
        this.jumps("Largest TD error", "surprises", data.surprise,
          "How much better this one step went than the critic expected: the TD error"),
        rules.length > 0 && make("div.rules", {}, rules.map((rule) => rule.node))),
      ["test", "validation", "replay"].includes(card.source) && make("footer", {},
        sameSeed.length > 0 && make("div.jumps.same-seed", {}, make("span.hint", {}, "This seed at step"), sameSeed),
        replayCommand(card, card.seed)));
  }

  // screenFrame: in a game, the screens have the frames of all agents' turns.
  show(wanted, screenFrame) {
    this.screenFrame = screenFrame;
    const step = Math.min(wanted, this.length), { frameSteps, infos } = this.data;
    const frame = indexBefore(frameSteps, step), decision = Math.min(step, this.length - 1);
    for (const paint of this.painters) paint(frame, step);
    for (const part of this.parts) part.show(decision);
    const isThinned = this.painters.length > 0 && frameSteps[frame] !== (isThere(screenFrame) ? decision : step);
    fill(this.status,
      make("span", {}, `${this.unit} `, make("b.step", {}, String(step)), ` of ${this.length}`),
      make("span", {}, "return so far ", make("b", {}, figure(this.returns[step]))),
      step < this.length
        ? make("span", {}, "value error ", make("b", {}, figure(this.errors[step], 3)))
        : make("span", {}, make("b", {}, this.data.isWhole ? "the end" : "the end of the log")),
      isThinned ? make("span.hint", {}, `pictures of ${this.unit} ${frameSteps[frame]}`) : null);
    this.info.textContent = step < infos.length ? `info after this step: ${infos[step]}` : "";
  }

  panel(title, ...content) {
    return make("figure.panel", {}, make("figcaption", {}, title), content);
  }

  // indexAt: finds the picture for a frame and a step.
  film(title, images, indexAt = (frame) => frame) {
    // Small pictures are drawn cell by cell, and large ones smoothly.
    const image = make("img", { alt: title, onload: () =>
      image.classList.toggle("blocky", image.naturalWidth * 1.5 < image.clientWidth) });
    this.painters.push((frame, step) => {
      const picture = images[indexAt(frame, step)];
      if (picture && image.getAttribute("src") !== picture) image.src = picture;
    });
    return image;
  }

  screen() {
    return this.data.screens.some(isThere) && this.panel("Screen", this.film("Screen", this.data.screens, (frame) => this.screenFrame ?? frame));
  }

  text() {
    const { texts, screens } = this.data, screen = make("pre");
    if (!texts.some(isThere)) return null;
    this.painters.push((frame) => { screen.textContent = texts[this.screenFrame ?? frame] ?? ""; });
    const summary = make("summary", {}, "Text screen");
    return make("details.text", { open: !screens.some(isThere) }, summary, screen);
  }

  image({ name, steps, tiles, pictures, isFar }) {
    const note = make("span");
    this.painters.push((frame, step) => {
      const shown = indexBefore(steps, step), isOther = steps[shown] !== Math.min(step, this.length - 1);
      fill(note, isOther && ` at step ${steps[shown]}`, isFar[shown] && make("b.far", {}, ` ▲ ${FAR}`));
    });
    return make("figure.panel.received", { style: { flexBasis: `${110 * tiles.length}px`, maxWidth: `${200 * tiles.length}px` } },
      make("figcaption", {}, `What it saw: ${name}`, note),
      this.film(`What it saw: ${name}`, pictures, (frame, step) => indexBefore(steps, step)),
      make("div.tile-names.hint", {}, tiles.map((each) => make("span", {}, each))));
  }

  // beside: the other episode's heatmap, whose axes it shares.
  heatmap(map, beside) {
    const marker = make("i.marker"), trail = make("path.trail"), cell = map.cells && cellReader(map.cells);
    let shown = 0;
    this.painters.push((frame, step) => {
      const [x, y] = map.visits?.[step] ?? map.markers?.[frame] ?? [null, null];
      shown = frame;
      marker.hidden = x === null;
      Object.assign(marker.style, { left: `${100 * x}%`, top: `${100 * y}%` });
      trail.setAttribute("d", (map.visits ?? []).slice(Math.max(0, step - 1000), step).map(([x, y]) => `M${x} ${y}h0`).join(""));
    });
    const layers = [this.film(map.title, map.images), make("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, trail), marker];
    const [framed, reading] = framedMap(layers, {
      axes: map.axes, shared: beside && sharedAxes([map.axes, beside.axes]), shape: map.cells?.shape, labels: map.cells && map.labels,
      read: cell && ((row, column) => cell(shown, row, column)),
    });
    return this.panel(map.title, framed, colourBar(map.colours, map.low, map.high), reading,
      map.isFlat && make("p.hint.flat", {}, "It is flat, since the value depends on other inputs or on memory."));
  }

  jumps(title, kind, values, meaning) {
    const button = (step) => make("button", { "data-step": step, onclick: () => this.goTo(step) },
      `${this.unit} ${step} `, make("b", {}, (values[step] > 0 ? "+" : "") + figure(values[step], 2)));
    return make(`div.jumps.${kind}`, {}, make("span.hint", { title: meaning }, title), peaks(values).map(button));
  }
}
