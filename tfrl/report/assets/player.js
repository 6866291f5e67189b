// The player: one or two episodes under one set of controls.

const SLOTS = ["episode", "beside"];
const SPEEDS = [0.25, 0.5, 1, 2, 4, 16];

function whyNotPlayed({ name, isMissing, hasPlayer }, isOffline) {
  if (isMissing) return `This run has no episode ${name}. The disk budget may have taken it. Choose another below.`;
  if (!hasPlayer) return `${name} cannot be played, since it was recorded without data for the player.`;
  return `${name} cannot be played. ${isOffline ? SERVER_STOPPED : "Its player.js is damaged, or the disk budget has taken the folder."}`;
}

class Player {
  constructor(onChange) {
    this.onChange = onChange;
    this.cards = [];
    this.chosen = [null, null];
    this.views = [null, null];
    this.step = 0;
    this.toggle = make("button.primary", { id: "play", onclick: () => this.playOrPause() }, "Play");
    this.scrubber = make("input", { id: "scrubber", type: "range", min: 0, value: 0, "aria-label": "Step",
      oninput: () => this.goTo(Number(this.scrubber.value)) });
    this.speed = make("select", { id: "speed", "aria-label": "Speed" },
      SPEEDS.map((each) => make("option", { value: each, selected: each === 1 }, `${each}×`)));
    this.contrast = make("button", { id: "early-late", onclick: () => this.earlyAgainstLate() }, "Early against late");
    this.slots = SLOTS.map(() => make("div.slot"));
    this.node = make("div.card.player", { hidden: true },
      make("div.controls", {}, this.toggle, this.scrubber, this.speed, this.contrast),
      make("div.slots", {}, this.slots));
    // A control that was clicked gives up the focus, so that the keys keep their meaning.
    document.addEventListener("click", (event) => event.detail && event.target.closest("button, summary")?.blur());
    this.speed.addEventListener("change", () => this.speed.blur());
    document.addEventListener("keydown", (event) => this.onKey(event));
  }

  get length() {
    return Math.max(0, ...this.views.map((view) => view?.length ?? 0));
  }

  // The first episodes to arrive open the player, as `pair` if that is given. After that, only the
  // user changes it.
  offer(cards, pair) {
    this.cards = cards.filter((card) => !["undone", "baseline"].includes(card.source));
    this.contrast.disabled = this.cards.length < 2;
    if (this.chosen[0] || !(cards.length || choices.get("episode"))) return;
    const [first, second] = SLOTS.map((slot) => choices.get(slot)).map((name) =>
      name && (cards.find((card) => card.name === name) ?? { name, isMissing: true }));
    this.load(first ? [first, second] : pair || [this.latest() ?? cards.at(-1), second], Number(choices.get("step")) || 0);
  }

  // A replay that has just been asked for, or else the latest worst episode with pictures.
  latest() {
    const drawn = this.cards.filter((card) => card.hasThumbnail), newest = drawn.toSorted((a, b) => a.written - b.written).at(-1);
    const worst = drawn.filter((card) => card.keptAs.includes("worst"))
      .sort((a, b) => a.step - b.step || (a.source === "test") - (b.source === "test") || a.written - b.written);
    return (newest?.source === "replay" ? newest : worst.at(-1)) ?? drawn.at(-1) ?? this.cards.at(-1);
  }

  watch(cards) {
    this.open(cards);
    this.node.scrollIntoView({ block: "start" });
  }

  open(cards) {
    this.step = 0;
    this.load(cards, 0);
    this.note();
  }

  note() {
    SLOTS.forEach((slot, i) => choices.set(slot, this.chosen[i]?.name));
    choices.set("step", this.step || null);
  }

  earlyAgainstLate() {
    const drawn = this.cards.filter((card) => card.hasThumbnail), all = drawn.length > 1 ? drawn : this.cards;
    const isOfBothEnds = (early) => (late) => late.seed === early.seed && late.step > early.step && late.step === all.at(-1).step;
    const early = all.find((card) => card.source === "validation" && all.some(isOfBothEnds(card)));
    this.open(early ? [early, all.findLast(isOfBothEnds(early))] : [all[0], all.at(-1)]);
  }

  // Buttons that put the same seed at other checkpoints beside this episode.
  sameSeed(card) {
    const others = this.cards.filter((each) => each.seed === card.seed && each.step !== card.step);
    const byStep = [...new Map(others.toSorted((a, b) => a.hasThumbnail - b.hasThumbnail).map((each) => [each.step, each])).values()];
    return byStep.sort((a, b) => a.step - b.step).filter((_, i) => i % Math.ceil(byStep.length / 12) === 0 || i === byStep.length - 1)
      .map((each) => make("button", { onclick: () => this.watch([card, each].sort((a, b) => a.step - b.step)) }, brief(each.step)));
  }

  async load(cards, step) {
    this.pause();
    this.chosen = cards;
    this.node.hidden = false;
    this.onChange();
    const loaded = await Promise.all(cards.map((card) => card?.hasPlayer && loadEpisode(card).catch(() => null)));
    const isOffline = cards.some((card, i) => card?.hasPlayer && !loaded[i]) && !(await serverAnswers());
    if (this.chosen !== cards) return; // A later click has overtaken this one.
    this.views = cards.map((card, i) => (loaded[i] ? new (loaded[i].agents ? GameView : EpisodeView)(card, loaded[i], {
      goTo: (to) => this.goTo(to), close: cards[1] && (() => this.open([cards[1 - i], null])),
      other: loaded[1 - i] || null, sameSeed: this.sameSeed(card),
    }) : null));
    this.slots.forEach((slot, i) => fill(slot, this.views[i]?.node ?? (cards[i] && make("p.missing", {}, whyNotPlayed(cards[i], isOffline)))));
    this.node.classList.toggle("pair", Boolean(cards[1]));
    this.scrubber.max = this.length;
    this.show(step);
  }

  show(step) {
    this.step = Math.max(0, Math.min(this.length, Math.floor(step)));
    this.scrubber.value = this.step;
    for (const view of this.views) view?.show(this.step);
  }

  goTo(step) {
    this.show(step);
    this.pause();
    // Browsers limit how often the address may change, and dragging would pass that.
    clearTimeout(this.noting);
    this.noting = setTimeout(() => this.note(), 150);
  }

  pause() {
    cancelAnimationFrame(this.playing);
    this.playing = null;
    this.toggle.textContent = "Play";
  }

  playOrPause() {
    const view = this.views.find(Boolean);
    if (this.playing || !view) return this.goTo(this.step);
    let position = this.step < this.length ? this.step : 0, before = null, noted = 0;
    const advance = (now) => {
      const seconds = Math.min(0.25, (now - (before ?? now)) / 1000);
      position += (seconds * Number(this.speed.value)) / view.data.secondsPerStep;
      before = now;
      if (Math.floor(position) !== this.step) this.show(position);
      if (position >= this.length) return this.goTo(position);
      this.playing = requestAnimationFrame(advance);
      if (now - noted > 400) {
        noted = now;
        this.note();
      }
    };
    this.playing = requestAnimationFrame(advance);
    this.toggle.textContent = "Pause";
  }

  onKey(event) {
    const { target, key } = event, { top, bottom } = this.node.getBoundingClientRect();
    const isTyping = target.matches("select, input:not(#scrubber)");
    if (isTyping || event.altKey || event.ctrlKey || event.metaKey || !this.length) return;
    const stride = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (stride) this.goTo(this.step + stride * (event.shiftKey ? 10 : 1));
    // Elsewhere on the page, the space bar scrolls and presses as it always does.
    else if (key === " " && bottom > 0 && top < innerHeight && !target.matches("button, summary")) this.playOrPause();
    else return;
    event.preventDefault();
  }
}
