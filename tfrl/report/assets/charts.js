// Line charts in SVG, drawn at the width that they are given.
//
// A series is { label, colour, x, y, low, high, kind }. `low` and `high` make a band, and kind is
// "line", "faint", "dashed", "dots", "bars" or "area" (the band alone, opaque). Its key shows its
// `summary`, or else its value at the cursor, as `reading(index)` may word it.

const SERIES_COLOURS = [
  "#2f7de1", "#e8590c", "#2b9a66", "#a855c7", "#d4a017", "#17a2b8", "#d6457d", "#7a8499",
];
const colourOf = (number) => SERIES_COLOURS[number % SERIES_COLOURS.length];

function extent(arrays) {
  let low = Infinity, high = -Infinity;
  for (const values of arrays) {
    for (const value of values ?? []) {
      if (value === null) continue;
      if (value < low) low = value;
      if (value > high) high = value;
    }
  }
  return low <= high ? [low, high] : [0, 1];
}

// The indices worth drawing: all of them, or the lowest and highest of each of `count` stretches.
function thinned(values, count) {
  if (values.length <= 2 * count) return [...values.keys()];
  const kept = [];
  for (let part = 0; part < count; part++) {
    const [first, end] = [part, part + 1].map((each) => Math.floor((each * values.length) / count));
    let low = first, high = first;
    for (let i = first; i < end; i++) {
      if (values[i] === null) continue;
      if (values[low] === null || values[i] < values[low]) low = i;
      if (values[high] === null || values[i] > values[high]) high = i;
    }
    kept.push(Math.min(low, high), Math.max(low, high));
  }
  return kept;
}

function ticks(low, high, count) {
  const rough = (high - low) / count, power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((each) => each * power >= rough * 0.75);
  const first = Math.ceil(low / gap), length = Math.floor(high / gap + 1e-9) - first + 1;
  return Array.from({ length: Math.min(length, 50) || 0 }, (_, i) => (first + i) * gap);
}

// The last index whose value is at most `target`, in ascending values.
function indexBefore(values, target) {
  let low = 0, high = values.length - 1;
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (values[middle] <= target) low = middle;
    else high = middle - 1;
  }
  return low;
}

class Chart {
  // options: title, height, xRange, yRange, xLabel (a number's text), xTicks, wholeX, hidesKeys,
  // ignoresStart (first values may leave the scale), and onPick, which makes the cursor the caller's and not the pointer's.
  constructor(series, options) {
    this.series = series.filter((each) => each.x.length);
    this.options = { height: 150, xLabel: brief, ...options };
    this.readings = this.series.map(() => make("b"));
    this.place = make("span.place", { hidden: Boolean(options.onPick) });
    this.yRange = options.yRange ?? this.paddedRange(0);
    const first = this.series[0]?.y[0], settled = options.ignoresStart && this.paddedRange(0.04);
    const isFlattened = settled && this.yRange[1] - this.yRange[0] > 3 * (settled[1] - settled[0]);
    if (isFlattened) this.yRange = settled;
    this.keys = this.series.map((each, i) => make("span.key", {},
      each.colour && (each.label || series.length > 1) && make("i", { style: { background: each.colour } }),
      each.label, " ", this.readings[i])).filter((_, i) => this.series[i].kind !== "faint");
    this.canvas = make("div.canvas", { style: { height: `${this.options.height}px` } });
    this.node = make("figure.chart", {},
      make("figcaption", {}, make("span.title", {}, options.title), !options.hidesKeys && this.keys, this.place,
        isFlattened && make("span.hint.off-scale", {}, `starts off the scale, at ${figure(first, 3)}`)),
      this.canvas);
    this.listen();
    this.moveTo(null);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  listen() {
    const { onPick } = this.options;
    const follow = (event) => {
      if (!this.toX) return;
      const at = this.fromX(event.clientX - this.canvas.getBoundingClientRect().left);
      if (!onPick) this.moveTo(at);
      else if (event.buttons) onPick(at);
    };
    this.canvas.addEventListener("pointermove", follow);
    this.canvas.addEventListener("pointerdown", follow);
    if (!onPick) this.canvas.addEventListener("pointerleave", () => this.moveTo(null));
  }

  // null shows each series' last value.
  moveTo(at) {
    this.at = at;
    this.series.forEach((each, i) => {
      let index = at === null ? each.x.length - 1 : indexBefore(each.x, at);
      if (at !== null && each.x[index + 1] - at < at - each.x[index]) index += 1;
      const reading = each.reading ? each.reading(index) : figure(each.y[index]);
      this.readings[i].textContent = each.summary ?? (this.hasDataAt(each, index, at) ? reading : "–");
    });
    const namesPlace = at !== null && !this.options.onPick;
    this.place.textContent = namesPlace ? `at ${this.options.xLabel(Number(at.toPrecision(3)))}` : "";
    this.cursor?.setAttribute("visibility", at === null ? "hidden" : "visible");
    if (at !== null) this.cursor?.setAttribute("transform", `translate(${this.toX(at)})`);
  }

  // A line has data between its ends, and dots only where they are.
  hasDataAt({ x, kind }, index, at) {
    if (at === null || !this.toX || this.options.onPick) return true;
    return Math.abs(this.toX(x[index]) - this.toX(at)) < 8 || (kind !== "dots" && at >= x[0] && at <= x.at(-1));
  }

  draw() {
    const width = this.canvas.clientWidth, { height, xLabel, wholeX } = this.options;
    if (!width) return;
    const [left, right, top, bottom] = [52, width - 14, 6, height - 20];
    const [x0, lastX] = this.options.xRange ?? [0, extent(this.series.map((each) => each.x))[1]];
    const x1 = lastX > x0 ? lastX : x0 + 1;
    const [y0, y1] = this.yRange;
    const toX = (this.toX = (x) => left + ((x - x0) / (x1 - x0)) * (right - left));
    const toY = (y) => bottom - Math.min(1, Math.max(0, (y - y0) / (y1 - y0))) * (bottom - top);
    this.fromX = (pixel) => x0 + Math.min(1, Math.max(0, (pixel - left) / (right - left))) * (x1 - x0);
    this.cursor = make("line.cursor", { y1: top, y2: bottom });
    const across = this.options.xTicks ?? ticks(x0, x1, Math.max(2, (right - left) / 90));
    fill(this.canvas, make("svg", { width, height, role: "img", "aria-label": this.options.title },
      ticks(y0, y1, Math.max(2, (bottom - top) / 30)).map((y) => [
        make("line.rule", { x1: left, x2: right, y1: toY(y), y2: toY(y) }),
        make("text", { x: left - 6, y: toY(y) + 3.5, "text-anchor": "end" }, brief(y, 4)),
      ]),
      across.filter((x) => !wholeX || Number.isInteger(x)).map((x) =>
        make("text", { x: toX(x), y: height - 5, "text-anchor": "middle" }, xLabel(x))),
      this.series.map((each) => shapesOf(each, toX, toY)),
      this.cursor));
    this.moveTo(this.at);
  }

  // Without each series' first points: the share `skipped`, if it has enough of them.
  paddedRange(skipped) {
    const rest = (values) => (skipped && values?.length > 3 ? values.slice(Math.ceil(skipped * values.length)) : values);
    const [low, high] = extent(this.series.flatMap((each) =>
      [rest(each.y), rest(each.low), rest(each.high), each.kind === "bars" ? [0] : []]));
    const size = Math.max(Math.abs(low), Math.abs(high));
    const margin = high - low > size * 1e-3 ? (high - low) * 0.05 : size * 0.1 || 1;
    return [low - margin, high + margin];
  }
}

function shapesOf({ x, y, low, high, colour, kind = "line" }, toX, toY) {
  const drawn = thinned(y, 1000);
  const points = (values) => drawn.flatMap((i) =>
    values[i] === null ? [] : `${toX(x[i]).toFixed(1)} ${toY(values[i]).toFixed(1)}`);
  const stroke = (d, width, more) =>
    d && make("path.stroke", { d, stroke: colour, "stroke-width": width, ...more });
  const outline = low ? [...points(high), ...points(low).reverse()] : [];
  const band = outline.length > 0 && make("path", {
    d: `M${outline.join("L")}Z`, style: { fill: colour }, opacity: kind === "area" ? 0.85 : 0.16,
  });
  const line = points(y);
  if (kind === "area" || !line.length) return band;
  if (kind === "bars") {
    const bars = points(y.map((each) => each || null)).map((each) => `M${each}V${toY(0)}`);
    const width = Math.min(5, Math.max(1.5, 0.6 * (toX(1) - toX(0))));
    return bars.length > 0 && stroke(bars.join(""), width, { style: { strokeLinecap: "butt" } });
  }
  if (kind === "dots" || line.length === 1) {
    return [band, stroke(line.map((each) => `M${each}h0`).join(""), line.length > 60 ? 2.5 : 7)];
  }
  if (kind === "faint") return stroke(`M${line.join("L")}`, 0.9, { opacity: 0.45, class: "stroke faint" });
  return [band, stroke(`M${line.join("L")}`, 1.7, { "stroke-dasharray": kind === "dashed" && "4 4" })];
}
