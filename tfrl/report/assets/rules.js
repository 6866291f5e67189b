// The learned rule: a part of the action against the one or two inputs that move it most.

const MAX_RULE_DOTS = 600;
const asBytes = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

class RuleView {
  constructor(action, inputs) {
    Object.assign(this, { action, rule: action.rule, inputs: action.rule.inputs.map((index) => inputs[index]) });
    this.title = `Rule for ${action.name === "action" ? "the action" : action.name}`;
    this.node = make("div.rule-view", {}, this.inputs.length === 1 ? this.curves() : this.plane());
  }

  // The same as in the plot of its probabilities.
  colour(option) {
    return SERIES_COLOURS[this.action.options.indexOf(option)] ?? "#b8bdc9";
  }

  curves() {
    const { points: [x], mean, options, shares } = this.rule, [input] = this.inputs;
    const series = mean ? [{ colour: colourOf(0), x, y: mean[0] }] : options.map((label, i) => (
      { label, colour: this.colour(label), x, y: shares[i][0], reading: (at) => percent(shares[i][0][at]) }));
    const chart = new Chart(series, {
      title: this.title, height: 170, xRange: [x[0], x.at(-1)], yRange: mean ? this.action.bounds : [0, 1], onPick: () => {},
      wholeX: x.every(Number.isInteger), xLabel: (at) => wording(input, at),
    });
    this.show = (step) => chart.moveTo(Math.min(x.at(-1), Math.max(x[0], input.values[step])));
    return [chart.node, make("div.axis.across", {}, make("span"), make("span.name", {}, input.name), make("span"))];
  }

  plane() {
    const { points, mean, options, shares } = this.rule, { taken, bounds } = this.action;
    const [low, high] = bounds ?? extent(mean ?? []), shade = (value) => colourAt(VIRIDIS, (value - low) / (high - low || 1));
    const axes = points.map((values, i) => {
      const half = (values[1] - values[0]) / 2 || 0.5;
      return [this.inputs[i].name, values[0] - half, values.at(-1) + half, this.inputs[i].categories && values.map((each) => wording(this.inputs[i], each))];
    });
    const cells = points[1].map((_, up) => points[0].map((_, across) => {
      if (mean) return { text: figure(mean[up][across], 3), pixel: [...shade(mean[up][across]), 190] };
      const own = shares.map((each) => each[up][across]), best = own.indexOf(Math.max(...own));
      return { text: `${options[best]} (${percent(own[best])})`, pixel: [...asBytes(this.colour(options[best])), 150 * own[best]] };
    })).reverse();
    const place = (step) => axes.map(([, from, to], i) => Math.abs(i - Math.min(1, Math.max(0, (this.inputs[i].values[step] - from) / (to - from)))));
    const ends = points.map((values, i) => [values[0], values.at(-1)].map((end) => wording(this.inputs[i], end)));
    const stride = Math.ceil(taken.length / MAX_RULE_DOTS), marker = make("i.marker.hollow");
    const dots = Array.from({ length: Math.ceil(taken.length / stride) }, (_, i) => make("path.visit", {
      d: `M${place(i * stride).join(" ")}h0`, stroke: mean ? `rgb(${shade(taken[i * stride])})` : this.colour(taken[i * stride]) }));
    this.show = (step) => {
      const [x, y] = place(step);
      Object.assign(marker.style, { left: `${100 * x}%`, top: `${100 * y}%` });
    };
    const layers = [gridCanvas(cells.map((row) => row.map((cell) => cell.pixel))),
      make("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, dots), marker];
    const [map, reading] = framedMap(layers,
      { axes, ends, shape: [cells.length, cells[0].length], read: (row, column) => cells[row][column].text });
    const key = (label) => make("span.key", {}, make("i", { style: { background: this.colour(label) } }), label);
    return make("figure.panel.chart", {}, make("figcaption", {}, make("span.title", {}, this.title), options?.map(key)),
      map, mean && colourBar(VIRIDIS, low, high), reading);
  }
}
