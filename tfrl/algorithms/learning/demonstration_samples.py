"""Demonstrations as what a learner draws from, in NumPy: training samples, or a replay store."""

import numpy as np
from optree import tree_map

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.replay_layout import blank_step, stacked_heads
from tfrl.algorithms.learning.samples import Samples
from tfrl.config.replay import ReplayConfig
from tfrl.environment.rewards import ReturnFilter, discount_repeats, make_manipulator, manipulate
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.batch import concatenate
from tfrl.experience.composite import CompositeBatch, StoredSteps
from tfrl.experience.demonstration import Demonstration
from tfrl.experience.replay.store import ReplayStore
from tfrl.spaces.actions import Action, ActionSpec
from tfrl.spaces.masks import usable_after
from tfrl.system.errors import UserError


def learned_rewards(
    episode: Demonstration, config: LearningConfig
) -> tuple[np.ndarray, np.ndarray]:
    """The rewards [L] and their components [L, C], manipulated and discounted over repeats."""
    manipulator = make_manipulator(config.environment.extrinsic_reward_manipulator)
    raw = episode.step_rewards, episode.step_components
    rewards, parts = manipulate(manipulator, *raw, episode.steps)
    gamma = np.array([config.returns.gamma])
    parts = discount_repeats(parts.swapaxes(1, 2), gamma)
    return discount_repeats(rewards, gamma)[:, 0], parts[..., 0]


def running_returns(episodes: list[Demonstration], config: LearningConfig) -> np.ndarray:
    """[decisions]: the discounted return so far, from which rewards get their scale."""
    rewards = np.concatenate([learned_rewards(each, config)[0] for each in episodes])
    steps = np.concatenate([each.steps for each in episodes])
    ends = np.concatenate(
        [each.terminated | (np.arange(each.length) == each.length - 1) for each in episodes]
    )
    running = ReturnFilter(1, config.returns.gamma)
    return running(rewards[:, None], steps[:, None], ends[:, None])[:, 0]


def returns_to_go(episode: Demonstration, config: LearningConfig) -> np.ndarray:
    """[L], or NaN without rewards. A truncated episode is taken to go on at its mean reward."""
    if not episode.has_rewards:
        return np.full(episode.length, np.nan)
    reward, gamma = learned_rewards(episode, config)[0], config.returns.gamma
    if gamma < 1 and not episode.terminated[-1]:
        reward[-1] += gamma ** episode.steps[-1] * reward.sum() / episode.steps.sum() / (1 - gamma)
    backwards = (
        each[::-1, None] for each in (reward, episode.steps, np.roll(episode.terminated, 1))
    )
    return ReturnFilter(1, gamma)(*backwards)[::-1, 0]


class DemonstrationSamples:
    """All decisions as `Samples` [L, N]. With memory, a column holds whole episodes end to end."""

    def __init__(
        self,
        episodes: list[Demonstration],
        config: LearningConfig,
        state_size: int,
        reward_scale: float,
    ) -> None:
        dtype = config.network.parameters_type
        rows = concatenate([_rows(each, config, reward_scale) for each in episodes], 0)
        self.decision_count = count = len(rows.weight)
        places = (
            _packed([each.length for each in episodes]) if state_size else np.arange(count)[None]
        )
        table = tree_map(lambda values: values[places], rows)
        self.table = table._replace(
            weight=(places >= 0).astype(dtype),
            initial_state=np.zeros((1, places.shape[1], state_size), dtype),
        )
        self.width = places.shape[1]

    def columns_for(self, decisions: int) -> int:
        """How many columns hold about this many decisions."""
        return max(1, round(decisions * self.width / self.decision_count))

    def draw(self, count: int, generator: np.random.Generator) -> Samples:
        """Columns in a random order. None repeats until all have been drawn."""
        passes, rest = divmod(count, self.width)
        parts = [generator.permutation(self.width) for _ in range(passes)]
        parts.append(generator.choice(self.width, rest, replace=False))
        return self.take(np.concatenate(parts))

    def take(self, columns: np.ndarray) -> Samples:
        """Columns past the last are padding."""
        taken = tree_map(lambda values: values[:, columns % self.width], self.table)
        return taken._replace(weight=taken.weight * (columns < self.width))


def _rows(episode: Demonstration, config: LearningConfig, reward_scale: float) -> Samples:
    """An episode's samples, [L, ...]."""
    dtype, length = config.network.parameters_type, episode.length
    value = np.zeros((length, len(config.value_heads)), dtype)
    returns = value.copy()
    returns[:, 0] = returns_to_go(episode, config) / reward_scale
    return Samples(
        observation={name: values[:-1] for name, values in episode.observation.items()},
        next_observation={},
        mask=episode.mask[:-1],
        action=Action(episode.action.choices, episode.action.numbers.astype(dtype)),
        active=episode.active,
        restarts=np.roll(episode.terminated, 1) | (np.arange(length) == 0),
        initial_state=np.zeros((length, 0), dtype),
        log_prob=np.zeros(length, dtype),
        value=value,
        returns=returns,
        weight=np.ones(length, dtype),
    )


def _packed(lengths: list[int]) -> np.ndarray:
    """Row numbers [longest, N], or -1 for padding. An episode never spans two columns."""
    longest, columns = max(lengths), [np.empty(0, int)]
    for rows in np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1]):
        if len(columns[-1]) + len(rows) > longest:
            columns.append(rows)
        else:
            columns[-1] = np.concatenate([columns[-1], rows])
    return np.stack(
        [np.pad(each, (0, longest - len(each)), constant_values=-1) for each in columns], 1
    )


def check_transitions(episodes: list[Demonstration], algorithm: str, spec: EnvironmentSpec) -> None:
    """Refuses demonstrations that lack what a Q critic learns from."""
    lack = ""
    if not episodes[0].has_rewards:
        lack = "a column 'reward'"
    elif episodes[0].step_components.shape[-1] != spec.component_count:
        lack = "each component of the reward"
    elif not any(map(_transition_count, episodes)):
        lack = "the observation that follows a decision, or a column 'terminated'"
    if lack:
        raise UserError(f"{algorithm} needs {lack} in --demonstrations. BC and PPO can do without.")


def make_demonstration_store(
    episodes: list[Demonstration], config: LearningConfig, spec: EnvironmentSpec
) -> ReplayStore:
    """A store of their own, from which nothing is ever evicted."""
    blank, size = blank_step(config, spec), sum(e.length + e.terminated.sum() + 1 for e in episodes)
    store = ReplayStore(
        ReplayConfig(replay_buffer_size=size), blank, 1, stacked_heads(config, spec)
    )
    for number, episode in enumerate(episodes):
        ends = np.flatnonzero(episode.terminated[:-1]) + 1  # Lost lives end a return too.
        for rows in np.split(np.arange(_transition_count(episode)), ends):
            if len(rows):
                store.add(_composite(episode, rows, number, blank, config, spec.actions))
    return store


def _transition_count(episode: Demonstration) -> int:
    return episode.length - (not episode.has_final_observation and not episode.terminated[-1])


def _composite(
    episode: Demonstration,
    rows: np.ndarray,
    number: int,
    blank: StoredSteps,
    config: LearningConfig,
    actions: ActionSpec,
) -> CompositeBatch:
    reward, components = learned_rewards(episode, config)
    empty = tree_map(lambda each: np.zeros((len(rows), *each.shape), each.dtype), blank)
    terminated, mask = episode.terminated[rows], episode.mask[rows]
    steps = empty._replace(
        observation=tree_map(lambda values: values[rows], episode.observation),
        mask=mask,
        action=tree_map(lambda values: values[rows], episode.action),
        active=episode.active[rows],
        steps=episode.steps[rows],
        terminated=terminated,
        truncated=(rows == rows[-1]) & ~terminated,
        reward=reward[rows],
        is_good=~empty.is_good,
        components=components[rows] if components.size else (),
        final_mask=usable_after(actions, episode.mask[rows + 1], mask) if mask.size else (),
    )
    beyond = tree_map(lambda values: values[rows[-1:] + 1], episode.observation)
    return CompositeBatch(steps, beyond, np.ones(len(rows)), number)
