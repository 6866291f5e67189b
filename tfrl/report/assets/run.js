// A run's report.

const TRAINING_CHARTS = [
  ["Success rate", "success"], ["Loss", "loss"], ["Policy loss", "policy_loss"], ["Value loss", "value_loss"], ["KL", "kl"],
  ["Entropy", "entropy"], ["Epsilon", "exploration_epsilon"], ["Explained variance", "explained_variance"],
  ["Clip frequency", "clip_frequency"], ["Actions at their bounds", "action_saturation"],
  ["Episode length", "step"], ["Steps a second", "steps_per_second"],
  ["Intrinsic reward per step", "intrinsic_reward_per_step"], ["Intrinsic value", "intrinsic_value_per_step"],
  ["Predictor loss", "predictor_loss"], ["Replay: KL", "replay_kl"], ["Replay: value loss", "replay_value_loss"],
  ["Replay: stored steps", "replay_size"], ["Held-out accuracy", "held_out_cloning_accuracy"],
];
const OWN_CHARTS = /^(?!replay_|validation_).*_loss$|^repeat_\d+_share$|^return_/;
const ACTIVITIES = ["environment", "acting", "learning", "recording"];
const NOT_CHARTED = ["global_step", "wall_time", "update_count", "episode_count"];
const TEST_FIELDS = ["global_step", "episode_count", "extrinsic_reward", "step", "file", "url", "settings"];
const TFRL_STATISTICS = /^(extrinsic_reward|manipulated_reward|value|intrinsic)(_|$)/;
const BASELINE_FIELDS = /^(at|episodeCount|difference(_low|_high)?|episodes_(won|lost))$/;
const SUM = "_episode_sum";

// Beside its episode's sum, a number from `info` must say that it is only the last step's.
const labelOf = (name, isPartial) => (isPartial ? `${name} at the last step` : name);

function otherFigures(line, skipped = opponentsOf(line) && GAME_RESULTS) {
  const repeats = (name) => name.endsWith(SUM) && line[name] === line[name.slice(0, -SUM.length)];
  return Object.entries(line)
    .filter(([name]) => !TEST_FIELDS.includes(name) && !TFRL_STATISTICS.test(name) && !(skipped && skipped.test(name)))
    .filter(([name, value]) => typeof value === "number" && (value || name !== "capped") && !repeats(name))
    .map(([name, value]) => `${labelOf(name, (line[name + SUM] ?? value) !== value)} ${figure(value)}`).join(" · ");
}

function overview(run) {
  const { last } = run, step = last.global_step ?? 0, test = run.finalTest;
  const fact = (label, value, note) =>
    make("div.fact", {}, make("span.hint", {}, label), make("b", {}, value), make("span.hint", {}, note));
  const findings = [
    run.advice.length > 0 && make("h2.findings", {}, "What to try"),
    run.advice.map(({ title, finding, remedy }) =>
      make("div.warning", { role: "note" }, make("b", {}, `${title}. `), finding, " ", make("span.hint", {}, withFlags(remedy)))),
  ];
  if (run.log) return [logOverview(run, fact), findings];
  const hasEpisodes = "extrinsic_reward" in last || !("rollout_reward_per_step" in last);
  return [
    make("div.facts", {},
      run.opponents.length > 0 ? fact("Rating", figure(run.rating, 3), `against ${run.opponents.join(", ")}, in the last validation`)
        : run.isOffline ? fact("Return", figure(last.validation_extrinsic_reward), "in the last validation")
        : hasEpisodes ? fact("Return", figure(last.extrinsic_reward), `last ${figure(Math.min(run.window, last.episode_count ?? 0))} training episodes`)
        : fact("Reward per step", figure(last.rollout_reward_per_step), "no episode has ended"),
      fact(...(test && opponentsOf(test) ? [`Won against ${opponentsOf(test)}`, percent(test.win_rate)] : ["Test return", figure(test?.extrinsic_reward)]),
        test ? `${test.episode_count} episodes at step ${brief(test.global_step)}` : "run tfrl test"),
      fact("Steps", figure(step, 9), `${Math.floor(100 * Math.min(1, step / run.budget))}% of ${brief(run.budget)}`),
      fact("Time", duration(last.wall_time), last.wall_time ? `last report ${new Date(1000 * run.changed).toLocaleString()}` : "starting")),
    findings,
  ];
}

function learningCurve(run, metrics, xRange) {
  const pointsOf = (name) => ({ x: metrics.get(name)?.x ?? [], y: metrics.get(name)?.y });
  // Cloning has no training episodes, only validations.
  const none = metrics.has("validation_extrinsic_reward") && !metrics.has("rollout_reward_per_step") ? { x: [] } : undefined;
  const episodes = run.returns.x.length ? run.returns : metrics.get("extrinsic_reward") ?? none;
  const { x, y, spread, low, high } = episodes ?? metrics.get("rollout_reward_per_step") ?? { x: [] };
  const band = spread && {
    low: y.map((mean, i) => Math.max(low[i], mean - spread[i])),
    high: y.map((mean, i) => Math.min(high[i], mean + spread[i])),
  };
  if (!x.length && !none) return make("p.hint", {}, "Nothing has been reported yet.");
  const measure = episodes ? "extrinsic_reward" : "extrinsic_reward_per_step";
  const tests = { x: run.tests.map((t) => t.global_step), y: run.tests.map((t) => t[measure] ?? null) };
  return make("div.card", {}, new Chart([
    { label: band ? "training, mean ± std" : "training", colour: colourOf(0), x, y, ...band },
    { label: "validation", colour: colourOf(1), kind: "dots", ...pointsOf(`validation_${measure}`) },
    { label: "test", colour: colourOf(2), kind: "dots", ...tests },
    ...run.baselines.map((each, i) => (
      { label: each.name, colour: colourOf(3 + i), kind: "dashed", x: xRange, y: xRange.map(() => each[measure]) })),
  ], { title: episodes ? "Return" : "Reward per step", height: 200, xRange }).node);
}

// The agent's and the baseline's play of the episode where the agent did worst beside it.
function largestLoss(baseline, cards) {
  const own = cards.filter((card) => card.comparedWith === baseline.name && card.step === baseline.at);
  const ours = own.findLast((card) => card.source === baseline.source);
  const theirs = own.findLast((card) => card.source === "baseline" && card.seed === ours?.seed);
  return theirs && [ours, theirs];
}

function baselineTable({ baselines, episodes }) {
  const signed = (value) => (value > 0 ? "+" : "") + figure(value, 3);
  const watch = (pair) => pair && make("button", { onclick: () => player.watch(pair) },
    pair[0].reward < pair[1].reward ? "Watch the largest loss" : "Watch the closest episode");
  return baselines.length > 0 && make("div.card", { id: "baselines" }, table(
    [["Baseline", "code wraps"], ["Its return", "number"], ["The agent is"], ["Difference", "number"], ["95% interval", "number"], ["Episodes"], ["Its other figures"], [""]],
    baselines.map((each) => [
      each.name, figure(each.extrinsic_reward, 5), make("b", {}, each.verdict ?? "still training"), signed(each.difference),
      isThere(each.difference_low) ? `${signed(each.difference_low)} to ${signed(each.difference_high)}` : "–",
      `${each.episodeCount} of ${each.source === "test" ? "a test" : "validation"}${each.verdict ? ` at ${brief(each.at)}` : ""}`,
      otherFigures(each, BASELINE_FIELDS),
      watch(largestLoss(each, episodes)),
    ])));
}

function metricCharts(named, metrics, xRange) {
  return named.filter(([, name]) => metrics.has(name)).map(([title, name]) =>
    new Chart([{ colour: colourOf(0), ...metrics.get(name) }], { title, xRange, ignoresStart: /loss|kl|gradient_norm/.test(name) }).node);
}

function timeSplit(metrics) {
  const total = (name) => (metrics.get(`time_${name}`)?.y ?? []).reduce((sum, each) => sum + each, 0);
  const seconds = ACTIVITIES.map(total), whole = seconds.reduce((sum, each) => sum + each);
  // On a graph world, acting is compiled into the environment's loop.
  const names = seconds[1] > whole / 1000 ? ACTIVITIES : ["environment and acting", null, ...ACTIVITIES.slice(2)];
  return whole > 0 && make("figure.chart.wide", {},
    make("figcaption", {}, make("span.title", {}, "Where the time goes"), names.map((name, i) =>
      name && make("span.key", {}, make("i", { style: { background: colourOf(i) } }), `${name} `,
        make("b", {}, `${Math.round((100 * seconds[i]) / whole)}%`)))),
    make("div.split", {}, seconds.map((each, i) =>
      make("i", { style: { background: colourOf(i), flexGrow: each / whole } }))));
}

function testTable(tests, environment) {
  if (!tests.length) return make("p.hint", {}, "No test yet. Run tfrl test on this folder.");
  const overrides = (kwargs) => Object.keys(kwargs ?? {}).length > 0 && ` · ${JSON.stringify(kwargs)}`;
  return table(
    [["Step", "number"], ["Return", "number"], ["Standard deviation", "number"], ["Length", "number"], ["Episodes"], ["Also"]],
    tests.toReversed().map((test) => [
      figure(test.global_step, 9), make("b", {}, figure(test.extrinsic_reward, 5)),
      figure(test.extrinsic_reward_std, 3), figure(test.step),
      [make("a", { href: `./${test.url}` }, `${test.episode_count} ${test.settings?.greedy ? "greedy" : "sampled"}`),
        test.settings?.env_type !== environment && ` · ${test.settings?.env_type}`, overrides(test.settings?.env_kwargs),
        opponentsOf(test) && ` · against ${opponentsOf(test)}`],
      otherFigures(test),
    ]));
}

function settingsTable(settings) {
  return table([["Flag", "code"], ["Value", "code wraps"], ["Default", "code hint optional"], ["Meaning", "hint prose optional"]],
    settings.map((each) => [`--${each.name}`, each.value, each.default, each.meaning]));
}

function provenance(run) {
  const describe = (settings) => Object.entries(settings).map(([name, { from, to }]) =>
    `${name.includes(" ") ? "the " : "--"}${name} from ${JSON.stringify(from)} to ${JSON.stringify(to)}`).join(", ");
  return [
    run.changes.map((each) => make("p", {}, `Resumed at step ${figure(each.global_step, 9)}, with ${describe(each.settings)}.`)),
    make("p.hint", {}, Object.entries(run.versions).map((each) => each.join(" ")).join(" · ")),
  ];
}

const SAMPLES = {
  best: "Not a fair sample: of training only the best episodes, and of evaluations the labelled ones and the first. A curve marks one without pictures.",
  random: "A random sample.",
};
const SECTIONS = {
  overview: "Overview", actions: "Actions", watch: "Player", failures: "Where it fails", episodes: "Episodes", checkpoints: "Checkpoints",
  training: "Training", tests: "Tests", settings: "Settings",
};
const OF_EPISODES = ["watch", "failures", "episodes", "tests"];
const player = new Player(() => gallery.draw());
const gallery = new Gallery(player), outcomes = new Outcomes(player);
const parts = {}, drawnFrom = {};
const part = (name, description = "div") => (parts[name] = make(description));

// A part is rebuilt only when its data change, so a refresh leaves the rest, and the selection, alone.
function update(name, data, build) {
  const text = JSON.stringify(data);
  if (text !== drawnFrom[name]) fill(parts[name], build());
  drawnFrom[name] = text;
}

document.body.append(
  make("header.top", {}, part("heading"), make("nav", {}, Object.entries(SECTIONS).map(([id, title]) =>
    make("button", { "data-section": id, onclick: () => document.getElementById(id).scrollIntoView() }, title)))),
  make("main", {},
    make("section", { id: "overview" }, part("overview"), part("curve"), part("baselines")),
    section("actions", "Logged and proposed actions", "On held-out stretches of the log, in order. The policy sees the logged states.",
      part("overTime"), part("differences")),
    section("watch", "Player", "Space plays. ← and → step, ten at a time with Shift. Drag across any plot.", part("empty"), player.node),
    section("failures", "Where it fails", "Every episode of a test or a validation.", outcomes.node),
    section("episodes", "Episodes", part("sample", "span"), gallery.node),
    section("checkpoints", "Across checkpoints", "Each checkpoint's value estimates for the same states.", part("maps")),
    section("training", "Training", null, make("div.card", {}, part("charts", "div.charts"),
      make("details", {}, make("summary", {}, "All other statistics"), part("others", "div.charts")))),
    section("tests", "Tests", null, part("tests", "div.card")),
    section("settings", "Settings", "Those that differ from the defaults.", make("div.card", {}, part("changed"),
      make("details", {}, make("summary", {}, "All settings"), part("all")), part("history")))));

start((run) => {
  const metrics = new Map(run.metrics), xRange = [0, extent([run.returns.x, [run.last.global_step ?? 1],
    run.tests.map((test) => test.global_step)])[1]];
  const charted = new Set([...TRAINING_CHARTS.map(([, name]) => name), ...NOT_CHARTED]);
  const rest = [...metrics.keys()].filter((name) => !charted.has(name)).map((name) => [name, name]);
  const others = rest.filter(([name]) => !OWN_CHARTS.test(name)).map(([name]) => [labelOf(name, metrics.has(name + SUM)), name]);
  // Auxiliary tasks, an ensemble's members and several agents bring statistics whose names only the run knows.
  const own = rest.filter(([name]) => OWN_CHARTS.test(name))
    .map(([name]) => [name[0].toUpperCase() + name.slice(1).replaceAll("_", " "), name]);
  update("heading", run.name, () => [
    upLink(), make("h1", {}, run.name), make("span.hint", {}, `${run.algorithm} on ${run.environment} · seed ${run.seed}`)]);
  // A log has episodes only once a test has played some in a simulator.
  const isEmpty = (id) => (id === "actions" ? !run.log?.places : run.log && (id === "checkpoints" || (OF_EPISODES.includes(id) && !run.tests.length)));
  for (const id of Object.keys(SECTIONS)) {
    for (const node of document.querySelectorAll(`#${id}, [data-section=${id}]`)) node.hidden = Boolean(isEmpty(id));
  }
  update("overTime", run.log, () => run.log?.places && actionsOverTime(run.log));
  update("differences", run.log, () => run.log?.places && differences(run.log));
  update("overview", [run.last, run.tests, run.advice, run.budget, run.log?.lines], () => overview(run));
  update("curve", [run.last, run.returns, run.tests, run.baselines], () => run.log ? estimateCurve(run, metrics, xRange) : ratingCurve(run, metrics, xRange) ?? learningCurve(run, metrics, xRange));
  update("baselines", [run.baselines, run.episodes.length], () => baselineTable(run));
  update("empty", !run.episodes.length, () => !run.episodes.length &&
    make("p.hint", {}, "No episode has been kept yet. --show_episodes chooses which are."));
  update("sample", run.showEpisodes, () => SAMPLES[run.showEpisodes]);
  update("maps", run.valueMaps, () => run.valueMaps.length
    ? valueMaps(run.valueMaps) : make("p.hint", {}, "A map is drawn at each checkpoint, unless --show_episodes=none."));
  update("charts", run.last, () => [metricCharts([...TRAINING_CHARTS, ...own], metrics, xRange), timeSplit(metrics)]);
  update("others", run.last, () => metricCharts(others, metrics, xRange));
  update("tests", run.tests, () => [gameTable(run.tests), testTable(run.tests, run.environment)]);
  update("changed", run.settings, () => settingsTable(run.settings.filter((each) => each.value !== each.default)));
  update("all", run.settings, () => settingsTable(run.settings));
  update("history", [run.changes, run.versions], () => provenance(run));
  Object.assign(replaying, { folder: run.folder, checkpoints: run.checkpoints });
  gallery.offer(run.episodes);
  outcomes.offer(run.outcomes, run.episodes);
  const strongest = run.baselines.toSorted((a, b) => a.extrinsic_reward - b.extrinsic_reward).at(-1);
  player.offer(run.episodes, strongest && largestLoss(strongest, run.episodes));
});
