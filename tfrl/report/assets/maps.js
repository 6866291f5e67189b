// The frame around a heatmap: its axes, the names of its cells, and the value under the pointer.
//
// Axes are a pair of [label, low, high, any cells' names], of which the second may be missing.

const MAX_LABELLED_COLUMNS = 8;

// Axes that cover all of these, if they show the same inputs.
function sharedAxes(all) {
  const names = (axes) => JSON.stringify(axes?.map((axis) => axis?.[0]));
  if (!all[0] || all.some((axes) => names(axes) !== names(all[0]))) return null;
  return all[0].map((axis, i) => axis && [axis[0], ...extent(all.map((axes) => axes[i].slice(1, 3))), axis[3]]);
}

// `rows` hold [red, green, blue, opacity] for each cell.
function gridCanvas(rows) {
  const canvas = make("canvas.blocky", { width: rows[0].length, height: rows.length });
  canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(rows.flat(2)), canvas.width), 0, 0);
  return canvas;
}

// options: axes, ends (the text at both ends of each), shared (wider axes to place it on),
// shape [rows, columns], labels, and read(row, column), which gives a cell's text.
function framedMap(layers, { axes, ends, shared, shape, labels, read }) {
  const reading = make("div.hint.reading"), outer = shared ?? axes;
  const span = (i) => {
    const percent = (length) => `${(100 * length) / (outer[i][2] - outer[i][1])}%`;
    return axes?.[i] ? [percent(axes[i][1] - outer[i][1]), percent(axes[i][2] - axes[i][1])] : ["0", "100%"];
  };
  const [[left, width], [bottom, height]] = [span(0), span(1)];
  const names = labels?.length > 0 && shape[1] <= MAX_LABELLED_COLUMNS && make("div.cell-names",
    { style: { grid: `repeat(${shape[0]}, 1fr) / repeat(${shape[1]}, 1fr)` } }, labels.map((each) => make("span", {}, each)));
  const map = make("div.map", { style: axes ? { left, width, bottom, height } : {} }, layers, names);
  if (read) {
    map.addEventListener("pointermove", (event) => {
      const box = map.getBoundingClientRect();
      const shares = [(event.clientY - box.top) / box.height, (event.clientX - box.left) / box.width];
      const [row, column] = shares.map((share, i) => Math.max(0, Math.min(shape[i] - 1, Math.floor(share * shape[i]))));
      const centres = [(column + 0.5) / shape[1], 1 - (row + 0.5) / shape[0]];
      const where = axes?.filter(Boolean).map(([, low, high, names], i) =>
        names?.[Math.floor(centres[i] * names.length)] ?? figure(low + centres[i] * (high - low), 3)).join(", ");
      reading.textContent = `${read(row, column)} at ${where ?? labels?.[row * shape[1] + column] ?? `row ${row}, column ${column}`}`;
    });
    map.addEventListener("pointerleave", () => { reading.textContent = ""; });
  }
  const scale = (kind, i) => {
    const names = outer[i]?.[3]?.length ? outer[i][3] : ends?.[i] ?? outer[i]?.slice(1, 3).map((end) => figure(end, 3)) ?? [];
    const [low, high] = [names[0], names.at(-1)];
    return make(`div.axis.${kind}`, {}, outer[i] && [
      make("span", {}, low), make("span.name", { title: outer[i][0] }, outer[i][0]), make("span", {}, high)]);
  };
  const framed = axes ? make("div.plane", {}, scale("up", 1), make("div.area", {}, map), scale("across", 0)) : map;
  return [framed, read && reading];
}

// Reads the cells that the player's data hold as 16-bit levels.
function cellReader({ shape: [rows, columns], low, high, levels }) {
  let bytes;
  return (frame, row, column) => {
    bytes ??= atob(levels);
    const at = 2 * ((frame * rows + row) * columns + column), level = bytes.charCodeAt(at) + 256 * bytes.charCodeAt(at + 1);
    return level === 65535 ? "nothing" : figure(low + ((high - low) * level) / 65534, 3);
  };
}

function valueMaps(maps) {
  const all = extent(maps.flatMap((map) => map.grid)), shared = sharedAxes(maps.map((map) => map.axes));
  const tiles = make("div.maps"), isCommon = make("input", { id: "one-scale", type: "checkbox", onchange: draw });
  function tile({ grid, global_step: step, axes, labels }) {
    const [low, high] = isCommon.checked ? all : extent(grid);
    const canvas = gridCanvas(grid.map((row) => row.map((value) =>
      value === null ? [0, 0, 0, 0] : [...colourAt(VIRIDIS, (value - low) / (high - low || 1)), 255])));
    const [map, reading] = framedMap(canvas,
      { axes, shared, labels, shape: [grid.length, grid[0].length], read: (row, column) => figure(grid[row][column]) });
    return make("figure.panel", {}, make("figcaption", {}, `step ${brief(step)}`), map, colourBar(VIRIDIS, low, high), reading);
  }
  function draw() {
    fill(tiles, maps.map(tile));
  }
  draw();
  return make("div.card", {},
    make("div.legend", {}, make("b", {}, maps.at(-1).title), make("label.hint", {}, isCommon, " One colour scale for all")), tiles);
}
