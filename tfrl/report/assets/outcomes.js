// Where it fails: the returns of a test's or a validation's episodes, and how to see any of them.

const RANK_COLOURS = { worst: "#d6336c", median: "#7a8499", best: "#2b9a66" };
// The run's folder if it is served, and the steps of its checkpoints.
const replaying = { folder: null, checkpoints: [] };

function shellWord(text) {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

function runFolder() {
  const path = location.pathname.replace(/\/[^/]*$/, "");
  try {
    return replaying.folder ?? decodeURIComponent(path);
  } catch {
    return path; // The name is not UTF-8.
  }
}

function replayCommand({ step, flags }, seed) {
  const isKept = replaying.checkpoints.includes(step), others = replaying.checkpoints.filter((each) => each !== step);
  const advice = isKept
    ? `To replay and draw it${others.length ? ` (--checkpoint may also be ${others.slice(-5).join(", ")})` : ""}:`
    : `The checkpoint of step ${figure(step, 9)} is no longer kept. To play this seed with the latest:`;
  const command = `tfrl test --log_dir=${shellWord(runFolder())} --checkpoint=${isKept ? step : "latest"} --episode_seed=${seed} ${flags}`.trim();
  const code = make("code.code", {}, command), copy = (event) => {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(command).then(() => { event.target.textContent = "Copied"; }, () => {});
  };
  return make("div.command", {}, make("span.hint", {}, withFlags(advice)),
    code, make("button", { onclick: copy }, "Copy"));
}

class Outcomes {
  constructor(player) {
    this.player = player;
    this.menu = make("select", { id: "evaluation", "aria-label": "Test or validation", onchange: () => {
      choices.set("evaluation", this.menu.value);
      this.draw();
    } });
    this.content = make("div");
    this.node = make("div.card", {}, this.menu, this.content);
  }

  offer(evaluations, cards) {
    this.cards = cards;
    const text = JSON.stringify([evaluations, cards.length, replaying]);
    if (text === this.drawnFrom) return;
    this.drawnFrom = text;
    this.named = new Map(evaluations.map((each) => [
      `${each.source} at step ${figure(each.step, 9)}, ${figure(each.count)} episodes ${each.flags}`.trim(), each]));
    fill(this.menu, [...this.named.keys()].map((name) => make("option", { value: name, selected: name === choices.get("evaluation") }, name)));
    this.menu.hidden = !evaluations.length;
    this.draw();
  }

  draw() {
    const evaluation = this.named.get(this.menu.value);
    if (!evaluation) {
      return fill(this.content, make("p.hint", {}, "This run has recorded no test's or validation's episodes. Run tfrl test on its folder."));
    }
    const { episodes, histogram: { counts, edges } } = evaluation, top = Math.max(...counts);
    const marked = Object.keys(RANK_COLOURS).map((name) => [name, episodes.findIndex((each) => each.keptAs.includes(name))]);
    const y = counts.flatMap((count) => [count, count]), margin = (edges.at(-1) - edges[0]) / 50;
    const chart = new Chart([
      { label: "episodes", colour: colourOf(0), kind: "area", x: counts.flatMap((_, i) => [edges[i], edges[i + 1]]), y, high: y, low: y.map(() => 0),
        summary: figure(evaluation.count) },
      ...marked.map(([label, place]) => ({ label, colour: RANK_COLOURS[label], kind: "dashed",
        x: [episodes[place].reward, episodes[place].reward], y: [0, 1.1 * top], summary: figure(episodes[place].reward, 5) })),
    ], { title: "Returns", xRange: [edges[0] - margin, edges.at(-1) + margin], yRange: [0, 1.1 * top] });
    const picked = make("div.picked");
    const slider = make("input", { id: "rank", type: "range", min: 0, max: episodes.length - 1, "aria-label": "Episode, from the worst to the best",
      oninput: () => pick(Number(slider.value)) });
    const pick = (place) => {
      const { number, reward, seed, keptAs } = episodes[place], card = this.cardOf(evaluation, episodes[place]);
      slider.value = place;
      if (place !== Number(choices.get("rank"))) choices.set("rank", place || null);
      fill(picked, make("p.status", {}, make("b", {}, `Return ${figure(reward, 5)}`), badges(keptAs), make("span.hint", {}, `episode ${number}, seed ${seed}`),
        card && make("button", { onclick: () => this.player.watch([card, null]) }, "Watch it")), replayCommand(evaluation, seed));
    };
    const watch = ([name, place]) => make("button", { id: `watch-${name}`, onclick: () => {
      const card = this.cardOf(evaluation, episodes[place]);
      pick(place);
      if (card) this.player.watch([card, null]);
    } }, `The ${name}`);
    const isTied = episodes.length > 1 && episodes[0].reward === episodes.at(-1).reward;
    fill(this.content, isTied && make("p.hint", {}, "All these episodes had the same return."), chart.node, make("div.controls", {}, marked.map(watch), slider), picked,
      episodes.length < evaluation.count && make("p.hint", {}, "The slider has the worst episodes and a sample of the others. The test's file has every seed."));
    pick(Math.min(Math.max(0, Math.floor(Number(choices.get("rank"))) || 0), episodes.length - 1));
  }

  // A replay has pictures, which a validation's own episode may lack.
  cardOf({ step, source }, { seed, reward }) {
    const same = this.cards.filter((card) => card.step === step && card.seed === seed && card.reward === reward && [source, "replay"].includes(card.source));
    return same.findLast((card) => card.hasThumbnail) ?? same.at(-1);
  }
}
