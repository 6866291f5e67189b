// A set's entities at each step, with how the agent rated them and which it chose.

class EntitiesView {
  constructor(table) {
    this.table = table;
    this.title = make("span.title");
    this.body = make("tbody");
    this.note = make("p.hint");
    const rating = table.hasQValues ? "Q-value" : "probability";
    this.list = make("div.entity-list", { tabindex: 0, role: "group", "aria-label": table.name },
      make("table", {},
        make("thead", {}, make("tr", {}, make("th.number", {}, "index"),
          table.actions.map((name) => make("th", {}, table.actions.length > 1 ? `${name}: ${rating}` : rating)),
          table.features.map((name) => make("th.number", {}, name)))),
        this.body));
    this.node = make("div.entities", {}, this.title, this.list, this.note);
  }

  rating(value, isChosen) {
    const mark = isChosen && make("b.mark", {}, "chosen");
    if (value === null) return make("td.rating", {}, make("span.hint", {}, "not allowed"));
    if (this.table.hasQValues) return make("td.rating", {}, make("span", {}, figure(value)), mark);
    return make("td.rating", {},
      make("span.effect", {}, make("i", { style: { width: `${100 * value}%` } }), make("span", {}, percent(value))), mark);
  }

  show(step) {
    if (step === this.step) return;
    this.step = step;
    const { name, featuresLeftOut, isGuess, steps } = this.table, { count, indices, rows, ratings, chosen } = steps[step];
    fill(this.title, `${name}: ${figure(count)} ${count === 1 ? "entity" : "entities"}`);
    fill(this.body, indices.map((index, row) => make(chosen.includes(index) ? "tr.chosen" : "tr", {},
      make("td.number", {}, String(index)),
      ratings.map((values, action) => this.rating(values[row], chosen[action] === index)),
      rows[row].map((value) => make("td.number", {}, figure(value))))));
    fill(this.note,
      count > indices.length && `${figure(count - indices.length)} more are in the episode's log. `,
      featuresLeftOut > 0 && `So are ${figure(featuresLeftOut)} more features. `,
      isGuess && "Each entity has the rating of the option with its index, although the action may mean something else.");
    const row = this.body.querySelector(".chosen");
    if (row) this.list.scrollTop = row.offsetTop - this.list.clientHeight / 2;
  }
}
