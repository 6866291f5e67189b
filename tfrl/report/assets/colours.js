// Colour scales.

const VIRIDIS = [
  [68, 1, 84], [71, 45, 123], [59, 82, 139], [44, 114, 142], [33, 145, 140],
  [40, 174, 128], [94, 201, 98], [173, 220, 48], [253, 231, 37],
];

// `scale` holds evenly spaced [red, green, blue] stops.
function colourAt(scale, share) {
  const place = Math.min(1, Math.max(0, share)) * (scale.length - 1);
  const first = Math.min(Math.floor(place), scale.length - 2), rest = place - first;
  return scale[first].map((part, i) => Math.round(part + (scale[first + 1][i] - part) * rest));
}

function colourBar(scale, low, high) {
  const background = `linear-gradient(to right, ${scale.map((each) => `rgb(${each})`)})`;
  return make("div.colour-bar", {}, figure(low, 3), make("i", { style: { background } }), figure(high, 3));
}
