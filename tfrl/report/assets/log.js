// The parts of the report of a run that has only a log.

const LOG_WINDOW = 200;
const NO_ESTIMATE = "No checkpoint has been estimated yet. Run tfrl test on this folder.";

function logOverview(run, fact) {
  const { log } = run, found = log.estimate ?? {}, isKnown = log.lines && found.verdict !== "cannot tell";
  const source = log.source === "test" ? "By the test" : "By validation, not yet by tfrl test";
  return [
    make("div.card", { id: "verdict" }, log.lines
      ? [make("b", {}, log.lines[0]), make("p.hint", {}, log.lines.slice(1).join(" "), ` ${source}: `,
        `${figure(found.decision_count, 9)} decisions that were never learned from, at step ${figure(log.step, 9)}.`)]
      : NO_ESTIMATE),
    make("div.facts", { style: { marginTop: "8px" } },
      fact(`Estimated ${found.measure ?? "reward"}`, figure(isKnown ? found.estimate : null),
        isKnown ? `${figure(found.estimate_low)} to ${figure(found.estimate_high)}` : "unknown"),
      fact("The log's own", figure(found.logged), isThere(found.check) && `estimated at ${figure(found.check)}`),
      fact("Outside the log", isThere(found.outside_share) ? percent(found.outside_share) : "–", "of the policy's decisions"),
      fact("Gradient steps", figure(run.last.global_step ?? 0, 9), duration(run.last.wall_time))),
  ];
}

function estimateCurve(run, metrics, xRange) {
  const line = (label, name, number, kind) => metrics.has(`validation_${name}`) &&
    { label, colour: colourOf(number), kind, x: metrics.get(`validation_${name}`).x, y: metrics.get(`validation_${name}`).y };
  const series = [line("the policy, estimated", "extrinsic_reward", 1, "dots"), line("the log's own", "logged", 7, "dashed")].filter(Boolean);
  return series.length > 0 && make("div.card", {},
    new Chart(series, { title: `Validation: ${run.log.estimate?.measure ?? "reward"}`, height: 160, xRange }).node);
}

// Texts are drawn at their places among the options.
const textOf = (options, values) => (options.length ? (i) => options[Math.round(values[i])] : undefined);
const withOptions = (name, options) => (options.length ? `${name} (${options.map((each, i) => `${i} is ${each}`).join(", ")})` : name);

function actionsOverTime(log) {
  const last = Math.max(0, log.places.length - LOG_WINDOW), charts = make("div.plots"), span = make("span.hint");
  const slider = make("input", { id: "log-time", type: "range", min: 0, max: last, "aria-label": "Time", oninput: draw });
  slider.value = Math.min(last, Number(choices.get("decision")) || 0);
  function draw() {
    const first = Number(slider.value), end = Math.min(log.places.length, first + LOG_WINDOW);
    const x = Array.from({ length: end - first }, (_, i) => first + i), cut = (values) => values.slice(first, end);
    const jumps = log.starts.filter((each) => each > first && each < end);
    choices.set("decision", first || null);
    span.textContent = `${log.places[first]} to ${log.places[end - 1]}${jumps.length ? `. Another stretch begins at ${jumps.slice(0, 8).join(", ")}` : ""}`;
    fill(charts, log.actions.map(({ name, options, isChoice, logged, proposed }) => new Chart([
      { label: "logged", colour: colourOf(7), kind: "dots", x, y: cut(logged), reading: textOf(options, cut(logged)) },
      { label: "proposed", colour: colourOf(1), kind: isChoice ? "dashed" : "line", x, y: cut(proposed), reading: textOf(options, cut(proposed)) },
    ], { title: withOptions(name, options), xRange: [first, end - 1], wholeX: true, xLabel: (at) => figure(Math.round(at), 9) }).node));
  }
  draw();
  return make("div.card", { id: "over-time" }, make("div.controls", {}, slider, span), charts);
}

function differences(log) {
  const curves = log.actions.flatMap((action) => action.byInput.map(({ name, options, x, logged, proposed, differs }) => new Chart(
    action.isChoice ? [{ label: "share that differs", colour: colourOf(1), x, y: differs }]
      : [{ label: "logged", colour: colourOf(7), x, y: logged }, { label: "proposed", colour: colourOf(1), x, y: proposed }],
    { title: `${action.name} by ${withOptions(name, options)}`, xRange: extent([x]), wholeX: options.length > 0, xLabel: figure }).node));
  const shown = (value) => (typeof value === "number" ? figure(value, 5) : value);
  const columns = [["Where"], ...log.inputs.map((name) => [name, "number"]),
    ...log.actions.flatMap(({ name }) => [[`${name}: logged`, "number"], ["proposed", "number"]])];
  return make("div.card", { id: "differences" }, make("div.charts", {}, curves), make("h3.findings", {}, "The decisions that differ most"),
    table(columns, log.largest.map(({ place, inputs, actions }) => [place, ...inputs.map(shown), ...actions.flat().map(shown)])));
}
