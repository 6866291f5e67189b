// The heatmap of each checkpoint, all on one colour scale.

const VIRIDIS = [
  [68, 1, 84], [71, 45, 123], [59, 82, 139], [44, 114, 142], [33, 145, 140],
  [40, 174, 128], [94, 201, 98], [173, 220, 48], [253, 231, 37],
];

function valueMaps(maps) {
  const [low, high] = extent(maps.flatMap((map) => map.grid));
  const last = maps.at(-1), reading = make("span.hint", {}, "Point at a cell for its value.");
  function tile({ grid, global_step: step }) {
    const [height, width] = [grid.length, grid[0].length];
    const pixels = grid.flat().flatMap((value) =>
      value === null ? [0, 0, 0, 0] : [...colourAt(VIRIDIS, (value - low) / (high - low || 1)), 255]);
    const canvas = make("canvas.blocky", { width, height, onpointermove: (event) => {
      const row = grid[Math.floor((event.offsetY / canvas.clientHeight) * height)];
      const value = row?.[Math.floor((event.offsetX / canvas.clientWidth) * width)];
      reading.textContent = `${figure(value)} at step ${figure(step, 9)}`;
    } });
    canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels), width), 0, 0);
    return make("figure.panel", {}, make("figcaption", {}, `step ${brief(step)}`),
      make("div.map", { class: last.axes && "map square" }, canvas));
  }
  return make("div.card", {},
    make("div.legend", {}, make("b", {}, last.title), colourBar(VIRIDIS, low, high),
      make("span.hint", {}, describeAxes(last.axes)), reading),
    make("div.maps", {}, maps.map(tile)));
}
