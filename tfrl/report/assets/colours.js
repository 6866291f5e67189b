// Colour scales, and the frame around a heatmap.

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

// An axis is [label, low, high]. The second may be missing.
function describeAxes(axes) {
  return (axes ?? []).map((axis, i) =>
    axis && make("div", {}, `${"→↑"[i]} ${axis[0]}: ${figure(axis[1], 2)} to ${figure(axis[2], 2)}`));
}
