// An episode's plots over time: value, rewards and actions.

class EpisodePlots {
  constructor(data, goTo) {
    Object.assign(this, { data, goTo, length: data.value.length, steps: [...data.value.keys()] });
    this.charts = [this.valuePlot(), this.rewardPlot(), ...this.memberPlots(), ...this.intrinsicPlots(),
      ...data.actions.map((action) => this.actionPlot(action))];
  }

  show(step) {
    for (const chart of this.charts) chart.moveTo(step);
  }

  plot(title, series, options) {
    return new Chart(series.map((each) => ({ x: this.steps, ...each })), {
      title, height: 96, xRange: [0, Math.max(1, this.length - 1)], wholeX: true,
      onPick: (at) => this.goTo(Math.round(at)), ...options,
    });
  }

  valuePlot() {
    return this.plot("Value", [
      { label: "expected", colour: colourOf(0), y: this.data.value },
      ...(this.data.valueWhenActing ? [{ label: "when acting", colour: colourOf(5), y: this.data.valueWhenActing }] : []),
      { label: "actual return", colour: colourOf(7), y: this.data.followed, kind: "dashed" },
    ], { height: 124 });
  }

  rewardPlot() {
    return this.plot("Reward", [{ colour: colourOf(2), y: this.data.reward, kind: "bars" }], { height: 72 });
  }

  memberPlots() {
    const { members, repeats } = this.data;
    if (!members?.length) return [];
    return [this.plot("Acting member's repeat", [{ colour: colourOf(3), y: members.map((each) => repeats[each]), kind: "bars",
      reading: (step) => `${repeats[members[step]]}, member ${members[step]}` }], { height: 72 })];
  }

  intrinsicPlots() {
    const kinds = [["Intrinsic reward", "bars"], ["Intrinsic value", "line"]];
    return this.data.intrinsic.map((y, i) =>
      this.plot(kinds[i][0], [{ colour: colourOf(4), y, kind: kinds[i][1] }], { height: 72 }));
  }

  actionPlot(action) {
    const title = action.name === "action" ? "Action" : action.name;
    if (action.mean) {
      const shifted = (sign) => action.mean.map((mean, step) => mean + sign * action.spread[step]);
      return this.plot(action.bounds ? `${title}, from ${action.bounds.map((each) => figure(each)).join(" to ")}` : title, [
        { label: "mean ± std", colour: colourOf(0), y: action.mean, low: shifted(-1), high: shifted(1),
          reading: (step) => `${figure(action.mean[step], 3)} ± ${figure(action.spread[step], 2)}` },
        { label: "taken", colour: colourOf(1), y: action.taken, kind: "dots" },
        ...(action.bounds ?? []).map((bound) => (
          { colour: colourOf(7), kind: "faint", x: [0, Math.max(1, this.length - 1)], y: [bound, bound] })),
      ], action.bounds && { yRange: action.bounds.map((bound, i) => bound + (bound - action.bounds[1 - i]) / 20 || bound) });
    }
    if (action.qValues) return this.qValuePlot(title, action);
    // In a short episode each decision is a column, from half a step before it to half a step after.
    const isShort = this.length <= 1000, twice = (values) => (isShort ? values.flatMap((each) => [each, each]) : values);
    const x = !isShort ? this.steps : this.steps.flatMap((step) =>
      [Math.max(0, step - 0.499), Math.min(Math.max(1, this.length - 1), step + 0.499)]);
    let below = this.steps.map(() => 0);
    const layers = action.shares.map((shares, number) => {
      const low = below, share = (i) => shares[isShort ? i >> 1 : i];
      below = low.map((each, step) => each + shares[step]);
      return { label: action.options[number], colour: SERIES_COLOURS[number] ?? "var(--faint)", kind: "area", x, y: twice(action.shares[0]),
        low: twice(low), high: twice(below), reading: (i) => (share(i) === null ? "illegal" : `${Math.round(100 * share(i))}%`) };
    });
    const taken = { label: "taken", y: this.steps.map(() => null),
      reading: (step) => `${action.taken[step]} at ${figure(100 * action.takenShare[step], 3)}%` };
    return this.plot(`${title} probabilities`, [taken, ...layers], { yRange: [0, 1], height: 110 });
  }

  qValuePlot(title, action) {
    // Masks leave gaps, which a line would hide.
    const isMasked = action.qValues.some((values) => !values.every(isThere));
    const options = action.qValues.map((y, number) => ({ label: action.options[number], colour: colourOf(number), y,
      kind: isMasked ? "dots" : "line", reading: (step) => (isThere(y[step]) ? figure(y[step], 4) : "illegal") }));
    const taken = { label: "taken", y: this.steps.map(() => null),
      reading: (step) => `${action.taken[step]} at ${figure(action.takenValue[step], 4)}` };
    const rest = action.optionsLeftOut ? `, without ${action.optionsLeftOut} lower options` : "";
    return this.plot(`${title} Q-values${rest}`, [taken, ...options], { height: 140 });
  }
}
