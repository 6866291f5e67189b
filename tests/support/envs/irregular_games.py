"""PettingZoo environments that bend its conventions. Each plays a fixed script."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Clocked:
    """Every agent sees the time."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("ann", "bob")

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.array([self.time], np.float32)


class ParallelScript(Clocked, ParallelEnv):
    """A line of the script is a step: who is `listed` and `seen` after it, who is `paid`, and who
    is flagged as `ended` or `cut`.
    """

    def __init__(self, script):
        self.script = script

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return {each: self.observe(each) for each in self.agents}, {}

    def step(self, actions):
        line = self.script[self.time]
        self.time += 1
        self.agents = list(line.get("listed", self.agents))
        seen = {each: self.observe(each) for each in line.get("seen", self.agents)}
        flags = (dict.fromkeys(line.get(kind, ()), True) for kind in ("ended", "cut"))
        return seen, line.get("paid", {}), *flags, {}


class AecScript(Clocked, AECEnv):
    """As `ParallelScript`, where a line is a move and says who is `next`. Ann begins."""

    def __init__(self, script, resets_accounts=True, accumulates=True, removes=True):
        self.script, self.removes = script, removes
        self.resets_accounts, self.accumulates = resets_accounts, accumulates

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.agent_selection = 0, list(self.possible_agents), "ann"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {each: {} for each in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if action is None:
            if self.removes:
                self._was_dead_step(action)
            self.agent_selection = self.possible_agents[mover == "ann"]
            return
        line = self.script[self.time]
        self.time += 1
        if self.resets_accounts:
            self._cumulative_rewards[mover] = 0
        self.agents = list(line.get("listed", self.agents))
        self.rewards = dict.fromkeys(self.agents, 0) | line.get("paid", {})
        for agent, reward in self.rewards.items() if self.accumulates else ():
            self._cumulative_rewards[agent] = self._cumulative_rewards.get(agent, 0) + reward
        self.terminations |= dict.fromkeys(line.get("ended", ()), True)
        self.truncations |= dict.fromkeys(line.get("cut", ()), True)
        self.agent_selection = line.get("next", self.possible_agents[mover == "ann"])


class RarelyLate(ParallelScript):
    """Ann leaves at once, and is paid a step later, but never for the small seeds of a probe."""

    def __init__(self):
        super().__init__([])

    def reset(self, seed=None, options=None):
        last = {"listed": [], "ended": ["bob"], "paid": {"ann": 5 * (seed > 1000)}}
        self.script = [{"listed": ["bob"], "ended": ["ann"]}, last]
        return super().reset(seed)


class Marathon(Clocked, ParallelEnv):
    """It pays only at its end, by chance: one of the `outcomes`, each a pair of rewards."""

    def __init__(self, rounds, outcomes):
        self.rounds, self.outcomes = rounds, outcomes

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        self.outcome = self.outcomes[seed % len(self.outcomes)]
        return {each: self.observe(each) for each in self.agents}, {}

    def step(self, actions):
        self.time += 1
        if self.time < self.rounds:
            return {each: self.observe(each) for each in self.agents}, {}, {}, {}, {}
        self.agents = []
        paid = dict(zip(self.possible_agents, self.outcome, strict=True))
        return {}, paid, dict.fromkeys(paid, True), {}, {}
