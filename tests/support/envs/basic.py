"""Small environments whose right answers are known. No TensorFlow: subprocesses import this."""

import copy
import os
import sys
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Base(gym.Env):
    """Counts steps in `t`, and truncates at `limit`."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)
    limit = 5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.begin(options)
        return self.observe(), self.info()

    def step(self, action):
        self.t += 1
        reward, terminated = self.act(action)
        return self.observe(), reward, terminated, self.t >= self.limit, self.info()

    def begin(self, options):
        pass

    def observe(self):
        return np.zeros(1, np.float32)

    def act(self, action):
        return 1.0, False

    def info(self):
        return {}


class Corridor(Base):
    """From a random start, action 1 moves right. The screen's red channel is the position."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    observation_space = spaces.Box(0, 20, (2,))

    def __init__(self, render_mode=None, limit=6, prize=3.0):
        self.render_mode, self.limit, self.prize = render_mode, limit, prize

    def begin(self, options):
        self.position = int(self.np_random.integers(4))

    def observe(self):
        return np.array([self.position, min(self.t, 20)], np.float32)

    def act(self, action):
        self.position = min(self.position + int(action), 20)
        is_done = self.position == 6 and self.limit < 100
        return self.prize if is_done else 0.1 * self.position, is_done

    def info(self):
        return {"position": self.position, "note": "text"}

    def render(self):
        return np.full((30, 40, 3), (30 * min(self.position, 8), 0, 255), np.uint8)


if "Corridor-v0" not in gym.registry:
    gym.register("Corridor-v0", "tests.support.envs.basic:Corridor")


class OwnHeatmap(Corridor):
    def get_screen(self):
        return {"ASCII": f"at {self.position}", "HeatMap": [[0, 1], [2, self.position]]}


class Counter(Base):
    """Reward t at step t. It reuses its array and its info, as some environments do."""

    observation_space = spaces.Box(0, 100, (1,))

    def __init__(self, limit=3, terminates=False):
        self.limit, self.terminates = limit, terminates
        self.array, self.dict = np.zeros(1, np.float32), {}
        self.actions = []

    def observe(self):
        self.array[0] = self.t
        return self.array

    def act(self, action):
        self.actions.append(int(action))
        return float(self.t), self.terminates and self.t == self.limit

    def info(self):
        self.dict.update(last_t=self.t, step=99)
        return self.dict

    def get_statistics(self):
        return {"has_tensorflow": "tensorflow" in sys.modules, "pid": os.getpid()}


class Lives(Base):
    """Six steps of reward 5, with a life lost at every second one. It shows its time."""

    observation_space = spaces.Box(0, 100, (1,))
    limit = 100

    def observe(self):
        return np.array([self.t], np.float32)

    def act(self, action):
        return 5.0, self.t == 6

    def info(self):
        return {"lives": 3 - self.t // 2}


def clipped(env):
    return gym.wrappers.ClipReward(env, -1, 1)


class Bandit(Base):
    """One step. The observation names the right action."""

    def begin(self, options):
        self.cue = int(self.np_random.integers(2))

    def observe(self):
        return np.array([2 * self.cue - 1], np.float32)

    def act(self, action):
        return float(action == self.cue), True


class Target(Bandit):
    """One step. The best action is 12 or 16, by the cue."""

    action_space = spaces.Box(10, 20, (1,))

    def act(self, action):
        return -abs(float(action[0]) - 12 - 4 * self.cue), True


class Recall(Base):
    """Nested spaces, masks and memory at once: the cue shows at the first of three steps only."""

    observation_space = spaces.Dict(
        {
            "seen": spaces.Tuple((spaces.Discrete(3, start=-1), spaces.Box(0, 3, ()))),
            "action_mask": spaces.MultiBinary(3),
            "story": spaces.Text(5),
        }
    )
    action_space = spaces.Dict(
        {"answer": spaces.Discrete(3, start=-1), "force": spaces.Box(-1, 1, (1,))}
    )

    def begin(self, options):
        self.cue = int(self.np_random.choice([-1, 1]))

    def observe(self):
        seen = self.cue * (self.t == 0), np.array(self.t, np.float32)
        return {"seen": seen, "action_mask": np.array([1, 0, 1], np.int8), "story": "x"}

    def act(self, action):
        assert action["answer"] != 0 and self.action_space.contains(action)
        if self.t < 3:
            return 0.0, False
        return float(action["answer"] == self.cue) - 0.2 * abs(action["force"][0] - 0.5), True


class Spaced(Base):
    """Any pair of spaces. It refuses an action outside its space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)

    def observe(self):
        return self.observation_space.sample()

    def act(self, action):
        assert self.action_space.contains(action), action
        return 1.0, False


def picture(shape, high=255):
    return Spaced(spaces.Box(0, high, tuple(shape), np.uint8), spaces.Discrete(2))


class Masked(Base):
    action_space = spaces.Discrete(3)

    def __init__(self, source="method", empty_at=None):
        self.source, self.empty_at = source, empty_at
        if source == "method":
            self.action_masks = self.mask
        if source == "observation":
            self.observation_space = spaces.Dict(
                {"x": Base.observation_space, "action_mask": spaces.MultiBinary(3)}
            )

    def mask(self):
        return np.array([1, 0, 1], np.int8) * (self.t != self.empty_at)

    def observe(self):
        plain = super().observe()
        return {"x": plain, "action_mask": self.mask()} if self.source == "observation" else plain

    def info(self):
        return {"action_mask": self.mask()} if self.source == "info" else {}

    def act(self, action):
        assert action != 1
        return float(action), False


class HalfActive(Base):
    action_space = spaces.Tuple((spaces.Box(-1, 1, (2,)), spaces.Discrete(2)))

    def act(self, action):
        return float(action[0][0] + action[0][1] + action[1]), False

    def info(self):
        return {"active_actions": ([True, False], False)}


class Endless(Base):
    limit = np.inf


class Uneven(Base):
    """Episodes of 1 or 100 steps."""

    action_space = spaces.Box(-1, 1, (1,))

    def begin(self, options):
        self.limit = self.np_random.choice([1, 100])

    def observe(self):
        return self.np_random.uniform(-1, 1, 1).astype(np.float32)

    def act(self, action):
        return float(action[0]), False


class Items(Base):
    limit = 1

    def __init__(self, training=True):
        self.training = training

    def get_dataset_size(self):
        return 8 if self.training else 37

    def begin(self, options):
        self.item = options["data_id"]

    def info(self):
        return {"item": self.item}

    def get_test_result(self):
        return {"item": self.item, "training": self.training}

    def evaluate_test_results(self, results):
        return {"item_sum": sum(each["item"] for each in results)}


class InheritedItems(Items):
    def __init__(self, **arguments):
        super().__init__(**arguments)


def unsplit_items():
    return Items()


class Slow(Base):
    def act(self, action):
        time.sleep(0.02)
        return 1.0, False


class Scarce(Base):
    """Counts the instances that are open."""

    open_now = most_open = 0

    def __init__(self):
        Scarce.open_now += 1
        Scarce.most_open = max(Scarce.most_open, Scarce.open_now)

    def close(self):
        Scarce.open_now -= 1


MARKUP = "</script><img src=x onerror=window.hacked=1>"


class Hostile(Corridor):
    """All its text is markup."""

    def info(self):
        return {MARKUP: 1.0, "note": MARKUP}

    def get_screen(self):
        return {"ASCII": MARKUP}

    def get_action_meanings(self):
        return [MARKUP, "right"]

    def get_observation_names(self):
        return [MARKUP, "time"]


class Mixed(Base):
    """Every kind of head, under awkward names, with a mask that changes."""

    observation_space = spaces.Dict(
        {
            "Far away": spaces.Box(900, 1100, (2,), np.float64),
            "far/away": spaces.Tuple((spaces.Discrete(3, start=-1), spaces.MultiBinary(2))),
            "board": spaces.Box(0, 255, (3, 3, 2), np.uint8),
        }
    )
    action_space = spaces.Dict(
        {
            "mask": spaces.MultiDiscrete([3, 2], start=[-1, 5]),
            "push": spaces.Box(10, 20, (2,)),
            "count": spaces.Box(-500, 500, (), np.int64),
        }
    )

    def begin(self, options):
        self.source = copy.deepcopy(self.observation_space)
        self.source.seed(int(self.np_random.integers(1000)))

    def observe(self):
        return self.source.sample()

    def act(self, action):
        return float(self.t != 4), False

    def action_masks(self):
        return np.arange(5) != self.t


class Buttons(Base):
    """An image and a vector, and choices of unequal size under a mask that changes."""

    observation_space = spaces.Dict(
        {"board": spaces.Box(0, 255, (3, 3, 2), np.uint8), "x": spaces.Box(0, 9, (2,))}
    )
    action_space = spaces.Dict(
        {"move": spaces.MultiDiscrete([3, 2], start=[-1, 5]), "say": spaces.Discrete(2)}
    )

    def observe(self):
        board = self.np_random.integers(256, size=(3, 3, 2), dtype=np.uint8)
        return {"board": board, "x": np.float32([self.t, board[0, 0, 0] / 99])}

    def action_masks(self):
        return np.arange(7) != self.t


class Flagged(Counter):
    """Its `flag`-th step is a good one, and the only one with a reward."""

    def __init__(self, limit=12, flag=9, snapshot="bytes"):
        super().__init__(limit)
        self.flag, self.kind = flag, snapshot

    def act(self, action):
        return float(self.t == self.flag), False

    def info(self):
        return {"good_step": self.t == self.flag}

    def get_snapshot(self):
        kinds = {"bytes": b"at %03d" % self.t, "growing": bytes(self.t + 1), "object": {"t": 1}}
        return kinds[self.kind]


class Blinking(Base):
    """Action 1 lights the first pixel. Every fourth step is rewarded, and shows its time."""

    observation_space = spaces.Box(0, 12, (3, 3, 1))
    limit = 12

    def begin(self, options):
        self.light = 0

    def observe(self):
        return np.array([self.light, *[0] * 7, self.t], np.float32).reshape(3, 3, 1)

    def act(self, action):
        self.light = int(action)
        return float(self.t % 4 == 0), False


class Patches(Base):
    """Shows its time, and pays 1 for each of the steps from 19 to 26."""

    observation_space = spaces.Box(0, 99, (1,))
    limit = 60

    def observe(self):
        return np.array([self.t], np.float32)

    def act(self, action):
        return float(19 <= self.t <= 26), False


class Alternate(Base):
    """Pays for an action that differs from the last, which it never shows."""

    limit = 10

    def begin(self, options):
        self.last = None

    def act(self, action):
        reward, self.last = float(action != self.last), action
        return reward, False


class Goals(Base):
    """Walks from 0 to 4 whatever it does. Its hooks take one goal at a time."""

    observation_space = spaces.Dict(
        {name: spaces.Box(0, 99, (1,)) for name in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = spaces.Box(-1, 1, (1,))
    limit = 4

    def observe(self):
        here = np.array([self.t], np.float32)
        return {"observation": here, "achieved_goal": here, "desired_goal": 0 * here + 99}

    def act(self, action):
        return -1.0, False

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(np.linalg.norm(achieved_goal - desired_goal) > 0)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(np.linalg.norm(achieved_goal - desired_goal) == 0)


class Tradeoff(Base):
    """One objective wants the action at 0.5, and the other at -0.5."""

    action_space = spaces.Box(-1, 1, (1,))

    def act(self, action):
        return -np.square(action[0] - np.array([0.5, -0.5])), True


class Pair(Base):
    """Two agents, each paid for copying its own cue."""

    agent_count = 2
    observation_space = action_space = spaces.Box(-1, 1, (2, 1))

    def begin(self, options):
        self.cues = self.np_random.choice([-0.5, 0.5], (2, 1)).astype(np.float32)

    def observe(self):
        return self.cues

    def act(self, action):
        return -np.abs(action - self.cues)[:, 0], True


class Steady(Base):
    action_space = spaces.Box(-1, 1, (1,))


class Unbounded(Base):
    action_space = spaces.Box(-np.inf, np.inf, (1,))


class SteadyPicture(Blinking):
    action_space = spaces.Box(-1, 1, (1,))

    def act(self, action):
        return super().act(action[0] > 0)


class Sleepy(Corridor):
    """A simulator that is slow by waiting."""

    def __init__(self, seconds=0.02):
        super().__init__()
        self.seconds = seconds

    def act(self, action):
        time.sleep(self.seconds)
        return super().act(action)


class Journal(Counter):
    """Never closes its file, and reads standard input when it is closed in a child process."""

    def __init__(self, folder, seconds_to_close=0):
        super().__init__()
        self.file = open(f"{folder}/{os.getpid()}_{id(self)}.txt", "w")  # noqa: SIM115
        self.seconds_to_close = seconds_to_close

    def step(self, action):
        self.file.write(".")
        return super().step(action)

    def close(self):
        from tfrl.system.processes.child import (
            is_child,  # exported_player.py needs this file without tfrl.
        )

        if not is_child():
            return self.file.close()
        time.sleep(self.seconds_to_close)
        self.file.write(f"closed, having read {os.read(0, 1)}")
        if self.seconds_to_close:
            self.file.flush()
