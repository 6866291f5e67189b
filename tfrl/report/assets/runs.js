// The list of the runs under a folder.

const heading = make("h1"), list = make("div.card", { id: "runs" });
let runs = [];
const search = make("input", { id: "search", type: "search", placeholder: "Filter", "aria-label": "Filter", oninput: draw });
document.body.append(make("header.top", {}, heading, search), make("main", {}, list));

function draw() {
  const wanted = search.value.toLowerCase();
  const found = runs.filter((run) => `${run.name} ${run.environment} ${run.algorithm}`.toLowerCase().includes(wanted));
  const columns = [["Run", "wraps"], ["Environment", "wraps optional"], ["Algorithm", "optional"], ["Steps", "number"], ["Return", "number"], ["Test", "number"], ["Changed", "optional"]];
  if (runs.length && !found.length) return fill(list, make("p.hint", { role: "status" }, "No run matches this filter."));
  fill(list, runs.length
    ? table(columns, found.map((run) => run.problem ? [run.name, make("span.hint", {}, run.problem)] : [
      [make("a", { href: `./${run.url}` }, run.name), run.seedsUrl && [" · ", make("a", { href: `./${run.seedsUrl}` }, "all seeds")]],
      run.environment, run.algorithm, run.progress ?? `${brief(run.step)} of ${brief(run.budget)}`,
      isThere(run.rating) ? `rating ${figure(run.rating, 3)}` : figure(run.reward), figure(run.test),
      new Date(1000 * run.changed).toLocaleString(),
    ]))
    : make("p.hint", {}, "There is no run here yet. This page shows each one as it starts."));
}

start((data) => {
  heading.textContent = `Runs in ${data.name}`;
  runs = data.runs.sort((a, b) => b.changed - a.changed);
  draw();
});
