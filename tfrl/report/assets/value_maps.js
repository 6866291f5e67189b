// The heatmap of each checkpoint, all on the same axes.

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
