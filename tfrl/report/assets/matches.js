// A game's results against fixed opponents: the rating's curve, and the tests' rates.

const GAME_RESULTS = /^(win_rate|draw_rate|loss_rate|rating|games_|repeats_one_game)/;
const opponentsOf = (test) => test.settings?.opponent?.join(", ");

function ratingCurve(run, metrics, xRange) {
  const rating = metrics.get("validation_rating"), pool = metrics.get("self_play_rating");
  const tests = run.tests.filter((test) => opponentsOf(test) === run.opponents.join(", "));
  const [low, high] = ["low", "high"].map((end) => metrics.get(`validation_rating_${end}`)?.y);
  return (rating || pool) && make("div.card", { id: "rating" }, new Chart([
    rating && { label: `against ${run.opponents.join(", ")}, with its 95% interval`, colour: colourOf(1), x: rating.x, y: rating.y, low, high },
    rating && { label: "test", colour: colourOf(2), kind: "dots", x: tests.map((t) => t.global_step), y: tests.map((t) => t.rating) },
    pool && { label: "among past versions", colour: colourOf(0), x: pool.x, y: pool.y },
    ...run.baselines.map((each, i) => isThere(each.rating) && (
      { label: each.name, colour: colourOf(3 + i), kind: "dashed", x: xRange, y: xRange.map(() => each.rating) })),
  ].filter(Boolean), { title: "Elo rating", height: 200, xRange }).node);
}

function gameTable(tests) {
  const rate = (test, name, group) => [make("b", {}, percent(test[name + group])), " ",
    make("span.hint", {}, `${percent(test[`${name}_low${group}`])} to ${percent(test[`${name}_high${group}`])}`)];
  const rows = tests.filter(opponentsOf).toReversed().flatMap((test) =>
    ["", ...Object.keys(test).filter((name) => name.startsWith("games_")).map((name) => name.slice("games".length))].map((group) => [
      group ? "" : figure(test.global_step, 9), group ? group.slice(1).replace("_", " ") : make("b", {}, `against ${opponentsOf(test)}`),
      figure(test[`games${group}`] ?? test.episode_count), ...["win_rate", "draw_rate", "loss_rate"].map((name) => rate(test, name, group)),
    ]));
  return rows.length > 0 && make("div", { id: "games" },
    table([["Step", "number"], ["Games, with 95% intervals", "wraps"], ["Count", "number"], ["Won"], ["Drawn"], ["Lost"]], rows));
}
