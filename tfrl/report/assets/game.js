// An episode of several agents in the player: whose turn it is, and that agent's own view.

class GameView {
  // It takes the options of an EpisodeView, and has one for each agent that has been looked at.
  constructor(card, data, options) {
    Object.assign(this, { card, data, options, length: data.turns.length, views: [] });
    this.moves = data.agents.map(() => []);
    data.turns.forEach((agent, step) => this.moves[agent].push(step));
    this.chips = data.agents.map((agent, index) =>
      make("button.agent", { title: "Go to its next turn", onclick: () => this.goToTurnOf(index) },
        agent.name, agent.playedBy && make("span.hint", {}, ` (${agent.playedBy})`), " ", make("b", {}, figure(agent.return))));
    this.turn = make("span.turn");
    this.current = make("div");
    this.node = make("div.game", {},
      make("div.turns", {}, this.turn, make("span.hint", {}, "Agents and their returns"), this.chips), this.current);
  }

  goToTurnOf(index) {
    this.options.goTo(this.moves[index].find((step) => step > this.step) ?? this.moves[index][0]);
  }

  viewOf(index) {
    const { name, episode, playedBy } = this.data.agents[index], { screens, texts } = this.data, moves = this.moves[index];
    return (this.views[index] ??= episode && new EpisodeView(this.card, { ...episode, screens, texts }, {
      ...this.options,
      goTo: (decision) => this.options.goTo(moves[Math.max(0, decision)] ?? moves.at(-1)),
      other: this.options.other?.agents?.find((each) => each.name === name)?.episode,
      sameSeed: this.options.sameSeed.map((button) => Object.assign(button.cloneNode(true), { onclick: () => button.click() })),
      playedBy, unit: "its move",
    }));
  }

  show(wanted) {
    const step = (this.step = Math.min(wanted, this.length)), isOver = step === this.length;
    const index = this.data.turns[Math.min(step, this.length - 1)], view = this.viewOf(index), { name } = this.data.agents[index];
    fill(this.turn, `Step ${step} of ${this.length}: `, make("b", {}, isOver ? "the end" : `${name}'s turn`));
    this.chips.forEach((chip, each) => chip.setAttribute("aria-pressed", each === index));
    if (index !== this.shown) {
      fill(this.current, view?.node ?? make("p.hint", {}, `Only the first agents are shown here. The steps of ${name} are in the log.`));
    }
    this.shown = index;
    view?.show(isOver ? this.moves[index].length : indexBefore(this.moves[index], step), indexBefore(this.data.frameSteps, step));
  }
}
