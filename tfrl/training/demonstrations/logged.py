"""Checks an episode from a file against the environment's spaces, and converts it."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.demonstration import Demonstration
from tfrl.spaces.action_values import Misfit, check_head, check_legal, check_values
from tfrl.spaces.observations import ObservationHead
from tfrl.system.errors import UserError


class LoggedEpisode(NamedTuple):
    """L decisions as a file holds them, unchecked. Heads are flat: [rows, entries]."""

    locate: Callable[[int, str], str]
    """Names the file, the episode, a step and a column, for a message."""
    observation: dict[str, np.ndarray]
    """L rows, or L + 1 with the one that followed the last decision."""
    action: list[np.ndarray]
    mask: np.ndarray | None
    """Bool, with as many rows as the observation."""
    reward: np.ndarray | None
    """[L], or [L, components]."""
    is_terminated: bool
    agent: int = 0
    """Whose decisions they are. All else is in that agent's own spaces."""


def to_demonstration(logged: LoggedEpisode, spec: EnvironmentSpec) -> Demonstration:
    """In the spec's joint spaces."""
    lineup, policy = spec.lineup, spec.lineup.policy_of[logged.agent]
    own = _in_own_spaces(logged, spec.of_policy(policy))
    mask = np.ones((own.length + 1, spec.mask_size), bool)
    mask[:, lineup.columns[policy].logits][:, : own.mask.shape[1]] = own.mask
    return own._replace(
        observation=spec.joint_observations(logged.agent, own.observation, own.step_rewards.sum(1)),
        mask=mask,
        action=lineup.joint_action(policy, own.action),
        active=np.tile(lineup.active_parts()[policy], (own.length, 1)),
    )


def _in_own_spaces(logged: LoggedEpisode, spec: EnvironmentSpec) -> Demonstration:
    actions, length = spec.actions, len(logged.action[0])
    frames = {}
    for head in spec.observations.heads:
        values = logged.observation[head.name]
        _check_observations(logged, head, values[: length + (not logged.is_terminated)], spec)
        frames[head.name] = np.nan_to_num(values).reshape(-1, *head.frame_shape).astype(head.dtype)
    count = len(values)
    mask = np.ones((count, spec.mask_size), bool) if logged.mask is None else logged.mask
    with _located(logged):
        for action_head, values in zip(actions.heads, logged.action, strict=True):
            check_head(action_head, values)
        action = actions.encode(logged.action)
        check_legal(actions, action, mask[:length])
        reward = (
            np.empty((length, 0)) if logged.reward is None else logged.reward.reshape(length, -1)
        )
        check_values("reward", reward, -math.inf, math.inf, is_whole=False)

    rows = np.minimum(np.arange(length + 1), count - 1)
    if (depth := spec.observations.frame_stack) > 1:
        stacked = np.maximum(rows[:, None] + np.arange(1 - depth, 1), 0)
        observation = {name: values[stacked] for name, values in frames.items()}
    else:
        observation = {name: values[rows] for name, values in frames.items()}
    total = reward.sum(1, keepdims=True) if reward.size else reward
    if spec.context.size:
        observation = spec.context.add_to(observation, _contexts(logged, total, spec))
    has_components = reward.shape[1] == spec.component_count > 0
    return Demonstration(
        observation,
        mask[rows],
        action,
        np.ones((length, actions.component_count), bool),
        total,
        reward[:, None] if has_components else np.empty((length, 1, 0)),
        np.ones(length, np.int32),
        (np.arange(length) == length - 1) & logged.is_terminated,
        has_final_observation=count > length,
    )


@contextlib.contextmanager
def _located(logged: LoggedEpisode) -> Iterator[None]:
    try:
        yield
    except Misfit as misfit:
        raise UserError(f"{logged.locate(misfit.row, misfit.column)} {misfit}.") from None


def _check_observations(
    logged: LoggedEpisode, head: ObservationHead, values: np.ndarray, spec: EnvironmentSpec
) -> None:
    """A real number outside its bounds is only a breach of the contract, as it is in training."""
    low, high = (np.ravel(bound)[: values.shape[1]] for bound in (head.low, head.high))
    is_whole = head.dtype.kind != "f"
    with _located(logged):
        least, most = (low, high) if is_whole else (-np.inf, np.inf)
        check_values(head.name, values, least, most, is_whole)
    try:
        check_values(head.name, values, low, high, is_whole)
    except Misfit as misfit:
        if spec.config.strict_contract:
            spec.config.refuse(f"{logged.locate(misfit.row, misfit.column)} {misfit}.")
        spec.config.refuse(f"The demonstrations' '{head.name}' leaves its space.")


def _contexts(logged: LoggedEpisode, reward: np.ndarray, spec: EnvironmentSpec) -> np.ndarray:
    """[L + 1, size]: the last action and reward at each step. reward [L, 1 or 0]."""
    if not reward.size:
        raise UserError("--history_input observes rewards, and the demonstrations have none.")
    context = spec.context
    first = np.tile(context.first, (len(reward), 1))
    heads = [each.astype(first.dtype) for each in logged.action]
    after = context.with_reward(
        context.with_action(first, heads, np), reward.astype(first.dtype), np
    )
    return np.concatenate([first[:1], after])
