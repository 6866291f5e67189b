// A search by `tfrl tune`: its reruns, its trials, and which settings mattered.

const STATE_COLOURS = { complete: colourOf(0), pruned: colourOf(7), running: colourOf(2) };
const heading = make("h1"), subtitle = make("span.hint"), content = make("main");
document.body.append(make("header.top", {}, make("div", {}, upLink(), heading, subtitle)), content);

const linked = (run, text) => (run.url ? make("a", { href: `./${run.url}` }, text) : text);
const lastScore = (run) => run.score ?? run.validations.at(-1)?.[1] ?? null;

function rerunsTable({ candidates, seeds, trials }) {
  const result = (run) => (run ? linked(run, run.state === "complete" ? figure(run.score) : run.state) : "–");
  return table(
    [["Settings"], ["Mean", "number"], ...seeds.map((seed) => [`Seed ${seed}`, "number"]), ["Score in the search", "number"]],
    candidates.map(({ trial, name, mean, isWinner, runs }) => [
      [name, isWinner && [" ", make("span.badge", {}, "best.toml")]], make("b", {}, figure(mean)),
      ...runs.map(result), figure(trials[trial]?.score),
    ]));
}

// Each trial's score against its value of one flag. Choices stand side by side in their order.
function settingChart(name, { space, trials, importances }) {
  const entry = space[name], isList = Array.isArray(entry);
  const scale = entry.log ? Math.log10 : (value) => value;
  const place = (run) => (isList ? entry.indexOf(run.labels[name]) : scale(run.settings[name]));
  const [low, high] = isList ? [0, entry.length - 1] : [scale(entry.low), scale(entry.high)];
  const margin = isList ? 0.5 : (high - low) / 20;
  const series = ["pruned", "complete"].map((state) => {
    const runs = trials.filter((run) => run.state === state).sort((a, b) => place(a) - place(b));
    return { kind: "dots", colour: STATE_COLOURS[state], x: runs.map(place), y: runs.map(lastScore), reading: () => "" };
  });
  const share = name in importances ? ` · ${Math.round(100 * importances[name])}%` : "";
  const xLabel = (x) => (isList ? entry[Math.round(x)] ?? "" : figure(entry.log ? 10 ** x : x, 2));
  return new Chart(series, {
    title: `--${name}${share}`, xRange: [low - margin, high + margin], xLabel, hidesKeys: true,
    xTicks: isList ? entry.map((_, index) => index) : null,
  }).node;
}

function importanceTable({ importances }) {
  const rows = Object.entries(importances).map(([name, share]) => [
    `--${name}`, `${Math.round(100 * share)}%`,
    make("div.share", { style: { width: `${100 * share}%`, background: colourOf(0) } }),
  ]);
  return rows.length
    ? make("div.shares", {}, table([["Flag", "code"], ["Importance", "number"], [""]], rows))
    : make("p.hint", {}, "Importances need eight trials that have ended.");
}

function curvesChart({ trials }) {
  const series = Object.entries(STATE_COLOURS).reverse().flatMap(([state, colour]) =>
    trials.filter((run) => run.state === state).map(({ validations }) => (
      { colour, x: validations.map(([step]) => step), y: validations.map(([, score]) => score) })));
  return new Chart(series, { title: "Validation score against steps", height: 240, hidesKeys: true }).node;
}

function trialsTable({ trials, space }) {
  const names = Object.keys(space), order = (run) => run.score ?? -Infinity;
  const state = ({ state, validations }) => (state === "pruned" ? `pruned at ${brief(validations.at(-1)[0])}` : state);
  return table(
    [["Trial", "number"], ["State"], ["Score", "number"], ...names.map((name) => [name, "number"]), ["Time", "number"]],
    [...trials].sort((a, b) => order(b) - order(a) || a.trial - b.trial).map((run) => [
      linked(run, String(run.trial)), state(run), make("b", {}, figure(run.score)),
      ...names.map((name) => run.labels[name]), duration(run.seconds),
    ]));
}

start((data) => {
  const { trials, candidates, space, importances } = data;
  const ended = trials.filter((run) => run.state !== "running").length;
  heading.textContent = `Tuning ${data.environment}`;
  subtitle.textContent = `${data.algorithm} · ${ended} of ${data.trialCount} trials · by ${data.metric}`;
  const names = Object.keys(space).sort((a, b) => (importances[b] ?? 0) - (importances[a] ?? 0));
  const legend = () => make("div.legend", {}, Object.entries(STATE_COLOURS)
    .filter(([state]) => trials.some((run) => run.state === state))
    .map(([state, background]) => make("span.key", {}, make("i", { style: { background } }), state)));
  const troubled = [...trials, ...candidates.flatMap((each) => each.runs)].filter((run) => run?.message);
  fill(content,
    section("result", "Result", "Tests of the best trials' settings, trained again on seeds that the search did not use.",
      make("div.card", {}, make("p", { id: "verdict" }, data.verdict), candidates.length > 0 && rerunsTable(data))),
    section("importances", "Which settings mattered",
      "How far the top quarter of the trials differs from all of them in each flag. With few trials, this is rough.",
      make("div.card", {}, importanceTable(data), legend(), make("div.charts", {}, names.map((name) => settingChart(name, data))))),
    section("trials", "Trials", "A score is the mean validation over the second half of a trial. A pruned one is drawn at its last.",
      make("div.card", {}, legend(), curvesChart(data), trialsTable(data))),
    troubled.length > 0 && section("failures", "Runs that diverged or failed", null, make("div.card", {},
      table([["Settings"], ["Cause", "prose"]], troubled.map((run) => [linked(run, run.name), run.message])))),
    section("untuned", "The untuned settings", "Trials differ from these only in their seed and the searched flags.",
      make("div.card", {}, table([["Flag", "code"], ["Value", "code wraps"]],
        Object.entries(data.untuned).map(([name, value]) => [`--${name}`, value])))));
});
