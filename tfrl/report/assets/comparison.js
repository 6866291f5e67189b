// Groups of runs, side by side.

const content = make("main");
document.body.append(make("header.top", {}, make("div", {}, upLink(), make("h1", {}, "Comparison"),
  make("span.hint", {}, "Runs that differ only in their seed form a group."))), content);

start(({ groups, warnings, differing, measure }) => {
  const key = (number) => make("span.key", {}, make("i", { style: { background: colourOf(number) } }), groups[number].label);
  const chart = (axis, title, xLabel) => new Chart(
    groups.flatMap((group, number) => [
      ...group.runs.map((run) => ({ colour: colourOf(number), kind: "faint", x: [], ...run.curves?.[axis] })),
      { colour: colourOf(number), x: [], ...group.bands[axis] },
    ]),
    { title, xLabel, height: 280 }).node;
  const interval = (score) => (score && score[1] !== null ? `${figure(score[1], 5)} to ${figure(score[2], 5)}` : "–");
  fill(content,
    warnings.map((text) => make("div.warning", { role: "note" }, text)),
    section("curves", measure === "rating" ? "Rating against fixed opponents" : `Training ${measure}`, "The interquartile mean over seeds, with its 95% bootstrap interval. Each thin line is one seed.",
      make("div.card", {}, make("div.legend", {}, groups.map((_, number) => key(number))),
        make("div.charts.halves", {}, chart("steps", "Against steps", brief), chart("time", "Against time", (x) => `${brief(x)} s`)))),
    section("scores", "Final test returns", null, make("div.card", {}, table(
      [["Group"], ["Interquartile mean", "number"], ["95% interval", "number"], ["Each seed"]],
      groups.map((group, number) => [
        key(number), make("b", {}, figure(group.score?.[0], 5)), interval(group.score),
        group.runs.map(({ test, games }) => figure(test?.extrinsic_reward, 5)
          + (games?.length ? ` (won ${(100 * games[0]).toFixed(1)}% against ${games[1].join(", ")})` : "")).join(" · "),
      ])))),
    section("differences", "Flags that differ", null, make("div.card", {}, differing.length
      ? table([["Flag", "code"], ...groups.map((_, number) => [key(number), "code wraps"])],
        differing.map((name, i) => [`--${name}`, ...groups.map((group) => group.settings[i])]))
      : make("p.hint", {}, "None that affects learning, besides the seed."))),
    section("runs", "Runs", null, make("div.card", {}, table(
      [["Run"], ["Group"], ...["Seed", "Steps", "Time", "Test return", "Standard deviation", "Episodes", "Tested at"].map((each) => [each, "number"])],
      groups.flatMap((group, number) => group.runs.map(({ name, url, seed, steps, seconds, test }) => [
        make("a", { href: `./${url}` }, name), key(number), String(seed), figure(steps, 9), duration(seconds),
        figure(test?.extrinsic_reward, 5), figure(test?.extrinsic_reward_std, 3), figure(test?.episode_count),
        figure(test?.global_step, 9),
      ]))))));
});
