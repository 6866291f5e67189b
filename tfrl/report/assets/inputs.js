// What the agent saw at each step, and which inputs moved its decision.

const REASONS = 3;
const FAR = "far outside what training saw";
const percent = (share) => (share > 0 && share < 0.0005 ? "<0.1%" : share > 0.995 && share < 1 ? ">99%"
  : `${share < 0.095 ? (100 * share).toFixed(1) : Math.round(100 * share)}%`);

function wording({ categories, firstCategory }, value, digits = 3) {
  return categories?.[value - firstCategory] ?? figure(value, digits);
}

function valueText(input, step) {
  return input.values ? wording(input, input.values[step], 4) : "";
}

class InputsView {
  constructor(data, goTo) {
    Object.assign(this, { data, goTo, length: data.value.length });
    this.largest = Math.max(0.1, extent(data.inputs.map((input) => input.effect))[1]);
    this.painters = [];
    this.reasons = make("div.reasons");
    this.list = make("div.input-list", { tabindex: 0, role: "group", "aria-label": "Inputs" },
      data.inputs.map((input, i) => [
        input.key && input.key !== data.inputs[i - 1]?.key && make("div.group.code", {}, input.key), this.row(input)]));
    this.why = make("div.why", {}, make("span.title", {}, "What moved this decision"), this.reasons);
    this.node = make("div.inputs", {},
      make("div.input.hint", {}, make("span.title", {}, "What it saw"), make("span.number", {}, "value"),
        make("span", {}, "over time"), make("span", { title: "How far the decision moves when this input takes its usual values" }, "effect")),
      this.list,
      data.inputsLeftOut > 0 && make("p.hint", {}, `${figure(data.inputsLeftOut)} more inputs are in the episode's files.`),
      !data.hasTrainingRanges && make("p.hint", {},
        "This run did not record the ranges of its inputs, so effects are measured against this episode's own."));
  }

  bar(effect) {
    return make("span.effect", {}, make("i", { style: { width: `${(100 * effect) / this.largest}%` } }), make("span", {}, percent(effect)));
  }

  row(input) {
    const value = make("b.number"), effect = make("span"), far = new Set(input.farSteps);
    const title = input.range && `${input.name}: ${input.range.map((each) => figure(each)).join(" to ")} ${this.data.hasTrainingRanges ? "in training" : "here"}`;
    const row = make("div.input", { title }, make(input.key ? "span.name.grouped" : "span.name", {}, input.name),
      value, input.values ? this.history(input) : make("span"), effect);
    let before;
    this.painters.push((step, measured) => {
      const now = [valueText(input, step), far.has(step), input.effect[measured]];
      if (String(now) === before) return;
      before = String(now);
      row.classList.toggle("far", now[1]);
      fill(value, now[1] && make("span", { role: "img", "aria-label": FAR, title: FAR }, "▲ "), now[0]);
      fill(effect, this.bar(now[2]));
    });
    return row;
  }

  // The values over the episode, above a band for the range of training.
  history({ values, range, farSteps, name }) {
    const [low, high] = extent([values, range]), toY = (value) => (high > low ? 19 - (18 * (value - low)) / (high - low) : 10);
    const point = (step) => `${step} ${toY(values[step]).toFixed(1)}`;
    const pick = (event) => {
      const box = event.currentTarget.getBoundingClientRect();
      if (event.buttons) this.goTo(Math.round(((event.clientX - box.left) / box.width) * (this.length - 1)));
    };
    const marks = farSteps.filter((_, i) => i % Math.ceil(farSteps.length / 200) === 0);
    return make("span.history", { onpointerdown: pick, onpointermove: pick },
      make("svg", { viewBox: `0 0 ${Math.max(1, this.length - 1)} 20`, preserveAspectRatio: "none", role: "img", "aria-label": `${name} over time` },
        make("rect", { width: "100%", y: toY(range[1]) - 1, height: toY(range[0]) - toY(range[1]) + 2 }),
        make("path", { d: `M${thinned(values, 150).map(point).join("L")}h0` }),
        marks.length > 0 && make("path.outside", { d: marks.map((step) => `M${point(step)}h0`).join("") })));
  }

  show(step) {
    const { inputs, effectSteps } = this.data, measured = indexBefore(effectSteps, step);
    this.list.style.setProperty("--at", `${(100 * step) / Math.max(1, this.length - 1)}%`);
    for (const paint of this.painters) paint(step, measured);
    const ranked = inputs.filter((input) => input.effect[measured] > 0).sort((a, b) => b.effect[measured] - a.effect[measured]);
    fill(this.reasons,
      ranked.slice(0, REASONS).map((input) => make("div.reason", {},
        make("span.name", {}, input.name, " ", make("b", {}, valueText(input, effectSteps[measured]))), this.bar(input.effect[measured]))),
      !ranked.length && make("span.hint", {}, "No single input would have changed it."),
      effectSteps[measured] !== step && make("span.hint", {}, `measured at step ${effectSteps[measured]}`));
  }
}
