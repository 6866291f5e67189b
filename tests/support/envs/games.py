"""Tiny PettingZoo environments whose values are known."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class TurnBased(AECEnv):
    """The bookkeeping of PettingZoo's interface. A game gives `begin`, `move` and `observe`."""

    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012
    possible_agents = ("first", "second")

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, seed=None, options=None):
        self.random, self.agents = np.random.default_rng(seed), []
        self.rewards, self._cumulative_rewards, self.infos = {}, {}, {}
        self.terminations, self.truncations = {}, {}
        self.begin()

    def join(self, *agents):
        for agent in agents:
            self.agents.append(agent)
            self.rewards[agent] = self._cumulative_rewards[agent] = 0
            self.terminations[agent] = self.truncations[agent] = False
            self.infos[agent] = {}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            return self._was_dead_step(action)
        self._clear_rewards()
        self._cumulative_rewards[mover] = 0
        self.move(mover, action)
        self._accumulate_rewards()
        self._deads_step_first()

    def other(self, agent):
        return self.possible_agents[1 - self.possible_agents.index(agent)]

    def end(self):
        self.terminations = dict.fromkeys(self.agents, True)


class Nim(TurnBased):
    """Take one or two; the last one wins. The loser is paid only after the winner's move.

    Whoever finds a multiple of three loses against best play.
    """

    def __init__(self, pile=4, mask_in="observation", render_mode=None):
        super().__init__(render_mode)
        self.size, self.mask_in = pile, mask_in

    def observation_space(self, agent):
        pile = spaces.Discrete(8)
        in_dict = spaces.Dict({"pile": pile, "action_mask": spaces.MultiBinary(2)})
        return in_dict if self.mask_in == "observation" else pile

    def action_space(self, agent):
        return spaces.Discrete(2, start=1)

    def get_action_names(self, agent):
        return ["take one", "take two"]

    def begin(self):
        self.join(*self.possible_agents)
        self.pile, self.agent_selection = self.size or int(self.random.integers(1, 8)), "first"
        self.show_mask()

    def move(self, mover, action):
        assert action <= self.pile, "The mask forbids that."
        self.pile -= int(action)
        self.agent_selection = self.other(mover)
        self.show_mask()
        if not self.pile:
            self.rewards |= {mover: 1, self.other(mover): -1}
            self.end()

    def show_mask(self):
        self.mask = np.array([self.pile >= 1, self.pile >= 2], np.int8)
        if self.mask_in == "info":
            self.infos = {agent: {"action_mask": self.mask} for agent in self.agents}

    def observe(self, agent):
        in_dict = {"pile": self.pile, "action_mask": self.mask}
        return in_dict if self.mask_in == "observation" else self.pile

    def render(self):
        return "|" * self.pile or "empty"


def perfect_nim(observation, mask, generator):
    return observation["pile"] % 3 or 1


def greedy_nim(observation, mask, generator):
    return 2 if mask[1] else 1


def cheating_nim(observation, mask, generator):
    return 2


class Bazaar(TurnBased):
    """Three agents move in a random order, are paid at every move, leave, and may come back.

    An observation is a running number. `decisions` has, by that number, the reward until the
    agent's next turn, how the decision ended, and the number that the agent then saw.
    """

    possible_agents = ("a", "b", "c")

    def __init__(self):
        super().__init__()
        self.decisions, self.count = {}, 0

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def begin(self):
        self.latest = {}
        self.join("a", "b")
        self.agent_selection = "a"

    def observe(self, agent):
        self.count += 1
        if (before := self.latest.pop(agent, None)) is not None:
            ending = "cut" if self.truncations[agent] else "on"
            ending = "end" if self.terminations[agent] else ending
            self.decisions[before[0]] = before[1], ending, self.count
        return np.array([self.count], np.float32)

    def move(self, mover, action):
        self.latest[mover] = [self.count, 0]
        for agent in self.agents:
            self.rewards[agent] = int(self.random.integers(-3, 4))
            self.latest.get(agent, [0, 0])[1] += self.rewards[agent]
            self.terminations[agent], self.truncations[agent] = self.random.random(2) < 0.1
        absent = [each for each in self.possible_agents if each not in self.agents]
        self.join(*absent[: self.random.random() < 0.2])
        staying = [a for a in self.agents if not (self.terminations[a] or self.truncations[a])]
        self.agent_selection = self.random.choice(staying or self.agents).item()


class Recall(TurnBased):
    """Each agent sees a cue of its own, and is paid 1 for naming it at its next turn."""

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def begin(self):
        self.join(*self.possible_agents)
        self.cues = dict(zip(self.agents, self.random.integers(2, size=2).tolist(), strict=True))
        self.moves, self.agent_selection = 0, "first"

    def observe(self, agent):
        return self.cues[agent] if self.moves < 2 else 2

    def move(self, mover, action):
        self.moves, self.agent_selection = self.moves + 1, self.other(mover)
        self.rewards[mover] = float(self.moves > 2 and action == self.cues[mover])
        if self.moves == 4:
            self.end()


class NeverLeaves(Recall):
    def end(self):
        self.terminations["first"] = True

    def _was_dead_step(self, action):
        pass


class Shifts(ParallelEnv):
    """early works at times 0 and 1, and terminates. late comes at 1, and is truncated at 4.

    Each sees the time. A decision at time t pays early t + 1, and late ten times as much.
    """

    metadata = {}  # noqa: RUF012
    possible_agents = ("early", "late")

    def __init__(self, last_observations=True):
        self.last_observations, self.wage = last_observations, 1

    def observation_space(self, agent):
        return spaces.Box(0, 4, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["early"]
        return {"early": np.zeros(1, np.float32)}, {"early": {}}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.time += 1
        rewards = {a: self.wage * self.time * (10 if a == "late" else 1) for a in actions}
        self.agents = {1: ["early", "late"], 4: []}.get(self.time, ["late"])
        known = {*actions, *self.agents}
        seen = known if self.last_observations else self.agents
        return (
            {agent: np.full(1, self.time, np.float32) for agent in seen},
            rewards,
            {agent: agent == "early" and self.time == 2 for agent in known},
            dict.fromkeys(known, self.time == 4),
            {agent: {"success": agent == "late"} for agent in known},
        )


class Unequal(ParallelEnv):
    """One step. picker should name its cue, among masked options, and turner match its own number.

    Both also get a bonus of 0 or 2, which only the state shows.
    """

    metadata = {}  # noqa: RUF012
    possible_agents = ("picker", "turner")

    def observation_space(self, agent):
        return spaces.Discrete(2) if agent == "picker" else spaces.Box(90, 110, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3) if agent == "picker" else spaces.Box(-1, 1, (1,))

    def state(self):
        return np.array([self.bonus], np.float32)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.cue, side, self.bonus = np.random.default_rng(seed).integers(2, size=3) * (1, 1, 2)
        self.number = side - 0.5
        seen = {"picker": self.cue, "turner": np.array([100 + self.number, 100], np.float32)}
        return seen, {"picker": {"action_mask": np.array([1, 1, 0], np.int8)}, "turner": {}}

    def step(self, actions):
        assert actions["picker"] != 2, "The mask forbids that."
        self.agents = []
        rewards = {
            "picker": self.bonus + float(actions["picker"] == self.cue),
            "turner": self.bonus + 1 - abs(actions["turner"][0] - self.number),
        }
        done = dict.fromkeys(rewards, True)
        return {}, rewards, done, dict.fromkeys(rewards, False), {}


class Twins(ParallelEnv):
    """Two agents that see the same, and are paid for different actions."""

    metadata = {}  # noqa: RUF012
    possible_agents = (0, 1)

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = [0, 1]
        return {0: 0, 1: 0}, {}

    def step(self, actions):
        self.agents = []
        rewards = {agent: float(action == agent) for agent, action in actions.items()}
        return {}, rewards, {0: True, 1: True}, {}, {}


class Dials(Twins):
    """Each is paid for turning its dial to its own side. With `is_told`, it sees which that is."""

    def __init__(self, is_told=False):
        self.is_told = is_told

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def state(self):
        return np.float32([self.bonus])

    def reset(self, seed=None, options=None):
        self.agents, self.bonus = [0, 1], float(np.random.default_rng(seed).integers(2))
        return {0: 0, 1: int(self.is_told)}, {}

    def step(self, actions):
        self.agents = []
        rewards = {k: self.bonus - abs(float(v[0]) - (k - 0.5)) for k, v in actions.items()}
        return {}, rewards, {0: True, 1: True}, {}, {}


class Anonymous(Twins):
    possible_agents = ()


class Fragile(Shifts):
    """Fails once among all processes, in the middle of a training episode."""

    def __init__(self, marker):
        super().__init__()
        self.marker = Path(marker)

    def reset(self, seed=None, options=None):
        self.is_training = not seed >> 30 & 3 and seed >> 32
        return super().reset(seed)

    def step(self, actions):
        if self.is_training and self.time == 2:
            with suppress(FileExistsError):
                self.marker.touch(exist_ok=False)
                raise RuntimeError("It broke.")
        return super().step(actions)


class Abrupt(Nim):
    """It ends by emptying `agents`, and its infos use names that tfrl has too."""

    def step(self, action):
        super().step(action)
        self.infos = {agent: {"games_played": 3, "opponent": 1} for agent in self.agents}
        self.agents = self.agents if self.pile else []
