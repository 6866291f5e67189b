// The gallery: episodes to sort, filter and open. Few are in the document at once.

const PAGE_SIZE = 24;
const MEASURES = { reward: "Return", step: "Step", length: "Length" };
const ORDERS = {
  "-step": "Latest first", step: "Earliest first", "-reward": "Highest return",
  reward: "Lowest return", "-length": "Longest", length: "Shortest",
};
const RANKS = { "": "Any rank", worst: "Worst", median: "Median", best: "Best" };
const SOURCES = { "": "All episodes", train: "Training", validation: "Validation", test: "Test", replay: "Replays", baseline: "Baselines", undone: "Undone by resuming" };

class Gallery {
  constructor(player) {
    this.player = player;
    this.cards = [];
    this.limit = PAGE_SIZE;
    this.tiles = new Map();
    this.grid = make("div.tiles");
    this.none = make("p.hint", { id: "no-match", role: "status" }, "No episode matches these filters.");
    this.count = make("span.hint", { id: "episode-count" });
    this.more = make("button", { id: "more", onclick: () => this.draw(this.limit + 4 * PAGE_SIZE) }, "Show more");
    const bound = (measure, end) => this.control(`${measure}-${end}`, make("input", {
      type: "number", step: "any", placeholder: end, "aria-label": `${MEASURES[measure]} ${end}` }));
    this.node = make("div", {},
      make("div.filters", {},
        this.menu("order", "Order", ORDERS), this.menu("source", "Source", SOURCES), this.menu("kept", "Rank", RANKS),
        Object.entries(MEASURES).map(([measure, label]) =>
          make("span.range", {}, label, bound(measure, "from"), bound(measure, "to")))),
      this.grid, this.none,
      make("p.more", {}, this.count, this.more));
  }

  menu(name, label, options) {
    return this.control(name, make("select", { "aria-label": label },
      Object.entries(options).map(([value, text]) => make("option", { value }, text))));
  }

  control(name, input) {
    input.id = name;
    if (choices.get(name)) input.value = choices.get(name);
    input.addEventListener("input", () => {
      choices.set(name, input.value);
      this.draw(PAGE_SIZE);
    });
    return input;
  }

  offer(cards) {
    this.cards = cards;
    this.draw();
  }

  matching() {
    const order = Object.hasOwn(ORDERS, choices.get("order")) ? choices.get("order") : "-step";
    const source = choices.get("source"), key = order.replace("-", "");
    const bounds = Object.keys(MEASURES).map((measure) =>
      [measure, Number(choices.get(`${measure}-from`) ?? -Infinity), Number(choices.get(`${measure}-to`) ?? Infinity)]);
    const found = this.cards
      .filter((card) => !source || card.source === source)
      .filter((card) => !choices.get("kept") || card.keptAs.includes(choices.get("kept")))
      .filter((card) => bounds.every(([measure, from, to]) => card[measure] >= from && card[measure] <= to))
      .sort((a, b) => a[key] - b[key]);
    return key === order ? found : found.reverse();
  }

  draw(limit = this.limit) {
    this.limit = limit;
    const found = this.matching(), shown = found.slice(0, limit), before = this.tiles;
    this.tiles = new Map(shown.map((card) => [card.name, before.get(card.name) ?? this.tile(card)]));
    const open = this.player.chosen.map((card) => card?.name), tiles = [...this.tiles.values()];
    for (const [name, tile] of this.tiles) tile.classList.toggle("open", open.includes(name));
    // Putting the same tiles in again would drop the focus, or a click under way.
    const placed = this.grid.children;
    if (tiles.length !== placed.length || tiles.some((tile, i) => tile !== placed[i])) fill(this.grid, tiles);
    const hidden = this.cards.length - found.length;
    this.count.textContent = `${shown.length} of ${figure(found.length)} episodes` +
      (hidden ? `, and ${figure(hidden)} filtered out` : "");
    this.none.hidden = found.length > 0 || !hidden;
    this.more.hidden = shown.length === found.length;
  }

  tile(card) {
    const opening = (cards) => (event) => {
      this.player.watch(cards());
      event.currentTarget.blur(); // The space bar now plays.
    };
    const picture = card.hasThumbnail ? "thumbnail.png" : card.hasValuePlot && "value.png";
    return make("div.tile", { "data-name": card.name },
      make("button.watch", { onclick: opening(() => [card, null]), title: card.name },
        make("span.thumbnail", {}, picture && make("img", { src: card.url + picture, alt: "", loading: "lazy" })),
        make("span.line", {}, make("b", {}, figure(card.reward)), make("span", {}, badges(card.keptAs))),
        make("span.hint", {}, `${card.source} at ${brief(card.step)}`), make("span.hint", {}, `length ${figure(card.length)}`)),
      make("button.beside", { onclick: opening(() => [this.player.chosen[0] ?? card, card]),
        title: "Show beside the open episode" }, "Compare"));
  }
}
