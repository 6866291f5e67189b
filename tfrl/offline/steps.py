"""A log's rows as an agent sees them: with stacked frames, a context and manipulated rewards."""

import numpy as np

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.replay_layout import blank_step, stacked_heads
from tfrl.config.replay import ReplayConfig
from tfrl.environment.rewards import make_manipulator
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.demonstration import Demonstration
from tfrl.experience.log import Log, rows_of
from tfrl.experience.replay.ring_storage import ENTRY, TrajectoryIndex
from tfrl.experience.replay.store import ReplayStore
from tfrl.spaces.actions import Action
from tfrl.spaces.context import CONTEXT
from tfrl.spaces.masks import usable_after
from tfrl.spaces.observations import Observation


def observations_of(log: Log, stretches: np.ndarray, spec: EnvironmentSpec) -> Observation:
    """At `rows_of(stretches)`. Each stretch begins as an episode does, with no earlier steps."""
    rows, count = rows_of(stretches), len(log.reward)
    firsts = np.repeat(stretches["start"], stretches["length"] + 1)
    frames = rows
    if (depth := spec.observations.frame_stack) > 1:
        frames = np.maximum(rows[:, None] + np.arange(1 - depth, 1), firsts[:, None])
    seen = {name: each[frames % count] for name, each in log.observation.items()}
    return spec.context.add_to(
        seen, spec.context.size and _contexts(log, rows, rows == firsts, spec)
    )


def episodes_of(log: Log, stretches: np.ndarray, spec: EnvironmentSpec) -> list[Demonstration]:
    """One for each stretch."""
    seen, mask = observations_of(log, stretches, spec), log.mask[rows_of(stretches) % len(log.mask)]
    longest, episodes, first = stretches["length"].max(), [], 0
    active, steps = (
        np.ones((longest, spec.actions.component_count), bool),
        np.ones(longest, np.int32),
    )
    for start, length in stretches[["start", "length"]].tolist():
        own, rows = slice(first, first := first + length + 1), slice(start, start + length)
        episodes.append(
            Demonstration(
                {name: each[own] for name, each in seen.items()},
                mask[own],
                Action._make(each[rows] for each in log.action),
                active[:length],
                log.reward[rows, None],
                np.empty((length, 1, 0)),
                steps[:length],
                log.terminated[rows],
                has_final_observation=True,
            )
        )
    return episodes


def store_of(
    log: Log, stretches: np.ndarray, config: LearningConfig, spec: EnvironmentSpec
) -> ReplayStore:
    """A store to draw from uniformly, which holds the log's own arrays and no copy of them."""
    blank, count = blank_step(config, spec), len(log.reward)
    store = ReplayStore(
        ReplayConfig(replay_buffer_size=count), blank, 1, stacked_heads(config, spec)
    )
    storage, observation = store.storage, dict(log.observation)
    if spec.context.size:
        is_first = np.isin(np.arange(count), stretches["start"])
        observation[CONTEXT] = _contexts(log, np.arange(count), is_first, spec)
    manipulator = make_manipulator(config.environment.extrinsic_reward_manipulator)
    later = log.mask.size and usable_after(spec.actions, np.roll(log.mask, -1, 0), log.mask)
    storage.steps = storage.steps._replace(
        observation={name: observation[name] for name in blank.observation},
        mask=log.mask,
        action=log.action,
        active=~storage.steps.active,
        steps=np.ones_like(storage.steps.steps),
        terminated=log.terminated,
        reward=manipulator(log.reward).astype(blank.reward.dtype),
        is_good=~storage.steps.is_good,
        final_mask=later if spec.keeps_final_mask else (),
    )
    entries = np.zeros(len(stretches), ENTRY)
    entries["first_id"] = entries["start"] = stretches["start"]
    entries["length"] = stretches["length"]
    storage.trajectories = TrajectoryIndex(entries)
    for name, earlier in storage.earlier_frames.items():
        frames = log.observation[name][entries["start"], None].repeat(storage.stack_size - 1, 1)
        earlier.update(zip(entries["first_id"].tolist(), frames, strict=True))
    return store


def _contexts(
    log: Log, rows: np.ndarray, is_first: np.ndarray, spec: EnvironmentSpec
) -> np.ndarray:
    """[rows, size]: the action and the reward of the row before."""
    context = spec.context
    before = Action._make(each[rows - 1] for each in log.action)
    heads = [
        x.reshape(len(rows), -1).astype(context.first.dtype)
        for x in spec.actions.decode_heads(before)
    ]
    acted = context.with_action(np.tile(context.first, (len(rows), 1)), heads, np)
    after = context.with_reward(acted, log.reward[rows - 1, None].astype(acted.dtype), np)
    return np.where(is_first[:, None], context.first, after)
