"""Small environments that observe sets and graphs."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

NUMBER = spaces.Box(-1, 1, (1,))


class Pick(gym.Env):
    """One decision on 2 to `most` numbers. The right answer, by `task`, pays 1.

    task: the index of the `largest` or of the `last`, or the `sign` of the first.
    """

    def __init__(self, task="largest", most=4):
        self.task, self.most = task, most
        self.observation_space = spaces.Sequence(NUMBER, stack=True)
        self.action_space = spaces.Discrete(2 if task == "sign" else most)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.np_random.integers(2, self.most + 1)
        self.items = self.np_random.uniform(-1, 1, (count, 1)).astype(np.float32)
        return self.items, {}

    def step(self, action):
        return self.items, float(action == answer(self.task, self.items)), True, False, {}


def answer(task, items):
    return {"largest": items.argmax(), "last": len(items) - 1, "sign": int(items[0, 0] > 0)}[task]


def largest(observation, mask, generator):
    assert mask is None
    return answer("largest", observation)


class Growing(gym.Env):
    """The list starts empty, and gains the number t at step t. It pays the chosen number."""

    def __init__(self, length=20, options=None):
        self.length, self.action_space = length, spaces.Discrete(options or length)
        self.observation_space = spaces.Sequence(spaces.Box(0, np.inf, ()))

    def reset(self, *, seed=None, options=None):
        self.items = ()
        return self.items, {}

    def step(self, action):
        reward = float(self.items[action]) if self.items else 0.0
        self.items += (np.float32(len(self.items) + 1),)
        return self.items, reward, False, len(self.items) == self.length, {}


class Depot(gym.Env):
    """Every kind of set at once, with two pointers and a further choice between them."""

    def __init__(self, most=5, has_mask=False):
        self.most = most
        job = spaces.Dict({"kind": spaces.Discrete(3, start=1), "size": spaces.Box(0, 1, (2,))})
        self.observation_space = spaces.Dict(
            clock=NUMBER,
            jobs=spaces.Sequence(job),
            roads=spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(2)),
            trucks=spaces.Box(0, 1, (most, 2)),
        )
        choices = {"job": most, "speed": 2, "truck": most}
        self.action_space = spaces.Dict({k: spaces.Discrete(n) for k, n in choices.items()})
        if has_mask:
            self.action_masks = self.odd_jobs_are_forbidden

    def odd_jobs_are_forbidden(self):
        jobs = np.arange(len(self.seen["jobs"])) % 2 == 0
        return {"job": jobs, "speed": [1, 1], "truck": np.ones(self.most, bool)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        jobs, self.time = self.seen["jobs"], self.time + 1
        assert not hasattr(self, "action_masks") or action["job"] % 2 == 0
        reward = float(jobs[action["job"]]["size"][0]) if jobs else 0.0
        return self.observe(), reward, self.time == 6, False, {}

    def observe(self):
        draw = self.np_random
        jobs, nodes, edges = draw.integers((0, 1, 0), (self.most + 1, self.most, 2 * self.most))
        links = draw.integers(nodes, size=(edges, 2))
        self.seen = {
            "clock": np.float32([self.time / 6]),
            "jobs": tuple(
                {"kind": draw.integers(1, 4), "size": draw.random(2, np.float32)}
                for _ in range(jobs)
            ),
            "roads": spaces.GraphInstance(
                draw.random((nodes, 2), np.float32), draw.integers(2, size=edges), links
            ),
            "trucks": draw.random((self.most, 2), np.float32),
        }
        return self.seen


class Mean(Pick):
    """A continuous action, which should be the numbers' mean."""

    def __init__(self):
        super().__init__()
        self.action_space = NUMBER

    def step(self, action):
        return self.items, -abs(float(action[0] - self.items.mean())), True, False, {}


class NotFirst(Pick):
    """With a mask as long as the list, and numbers outside their bounds."""

    def reset(self, *, seed=None, options=None):
        return 9 * super().reset(seed=seed)[0], {}

    def action_masks(self):
        return np.arange(len(self.items)) > 0


def largest_allowed(observation, mask, generator):
    return np.where(mask, observation[:, 0], -np.inf).argmax()


class Spoilt(Pick):
    def step(self, action):
        return self.items * np.nan, 0.0, False, False, {}


class Hands(ParallelEnv):
    """The player discards one of its cards at each step. The dealer sees only a number."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("player", "dealer")

    def observation_space(self, agent):
        return spaces.Sequence(NUMBER, stack=True) if agent == "player" else NUMBER

    def action_space(self, agent):
        return spaces.Discrete(4 if agent == "player" else 2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.cards = np.random.default_rng(seed).uniform(-1, 1, (4, 1)).astype(np.float32)
        return self.observe(), {each: {} for each in self.agents}

    def step(self, actions):
        reward = float(self.cards[actions["player"], 0])
        self.cards = np.delete(self.cards, actions["player"], 0)
        is_over = len(self.cards) == 1
        outcome = [dict.fromkeys(self.agents, each) for each in (reward, is_over, False, {})]
        self.agents = [] if is_over else self.agents
        return self.observe(), *outcome

    def observe(self):
        return {"player": self.cards, "dealer": self.cards.mean(0)}
