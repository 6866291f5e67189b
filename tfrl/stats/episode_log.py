"""An episode's steps as rows of plain data, for episode.log and episode.json."""

from typing import Any

import numpy as np

from tfrl.environment.episodes import INTRINSIC, EpisodeTrace, Steps
from tfrl.environment.frame_capture import CapturedFrames
from tfrl.environment.spec import EnvironmentSpec
from tfrl.spaces.actions import MASKED_LOGIT, ActionSpec, CategoricalHead, ContinuousHead
from tfrl.spaces.context import CONTEXT
from tfrl.system.files import jsonable


def step_rows(
    spec: EnvironmentSpec, trace: EpisodeTrace, captured: CapturedFrames
) -> list[dict[str, Any]]:
    steps, actions = trace.steps, spec.actions
    members = [{"member": m, "repeat": spec.config.repeats[m]} for m in members_of(spec, steps)]
    described = [_describe(actions, head, steps.policy) for head in actions.heads]
    outputs = {name: [each[name] for each in described] for name in described[0]}
    taken = [values.tolist() for values in actions.decode_heads(steps.action)]
    screens = {frame.step: frame.text for frame in captured.frames if frame.text is not None}

    def by_head(columns: list[list[Any]], step: int) -> Any:
        if not actions.heads[0].path:
            return columns[0][step]
        return {head.name: each[step] for head, each in zip(actions.heads, columns, strict=True)}

    return [
        {
            "step": step,
            "action": by_head(taken, step),
            **(members[step] if members else {}),
            **{name: by_head(columns, step) for name, columns in outputs.items()},
            "value": _rounded(steps.value[step]),
            "extrinsic_reward": float(steps.raw_reward[step]),
            "manipulated_reward": float(steps.manipulated_reward[step]),
            **dict(zip(INTRINSIC, _rounded(steps.intrinsic[step]), strict=False)),
            "info": captured.infos[step] if step < len(captured.infos) else None,
        }
        | ({"screen": screens[step]} if step in screens else {})
        for step in range(len(trace))
    ]


def members_of(spec: EnvironmentSpec, steps: Steps) -> list[int]:
    """The ensemble member that made each decision. Empty without an ensemble."""
    if not spec.context.has_members:
        return []
    return spec.context.member(steps.observation[CONTEXT])[:, 0].astype(int).tolist()


def _describe(
    actions: ActionSpec, head: CategoricalHead | ContinuousHead, policy: np.ndarray
) -> dict[str, list[Any]]:
    """Logits and distribution, or else Q-values, at each step, from policy [L, P]."""
    if isinstance(head, ContinuousHead):
        means, stds = _rounded(gaussians(actions, head, policy))
        described = [{"mean": m, "std": s} for m, s in zip(means, stds, strict=True)]
        return {"logits": [None] * len(policy), "distribution": described}

    def by_step(per_choice: list[np.ndarray]) -> list[Any]:
        rows = [_rounded(each) for each in per_choice]
        return [list(each) for each in zip(*rows, strict=True)] if head.space.shape else rows[0]

    if actions.has_q_values:
        return {"q_values": by_step(q_values(head, policy))}
    logits, distribution = _logits(head, policy), probabilities(head, policy)
    return {"logits": by_step(logits), "distribution": by_step(distribution)}


def gaussians(actions: ActionSpec, head: ContinuousHead, policy: np.ndarray) -> np.ndarray:
    """Means and standard deviations in the environment's units: [2, L, entries], from [L, P].

    For a squashed Gaussian they are its median, and half the width of its central 68%.
    """
    _, means, log_stds = actions.split_policy(policy.astype(np.float64))
    means, stds = means[:, head.columns], np.exp(log_stds[:, head.columns])
    if actions.form.is_squashed:
        means, stds = np.tanh(means), (np.tanh(means + stds) - np.tanh(means - stds)) / 2
    return np.array([head.centre + head.radius * means, head.radius * stds])


def q_values(head: CategoricalHead, policy: np.ndarray) -> list[np.ndarray]:
    """The Q-values [L, options] of each choice, from policy [L, P]. Illegal options have NaN."""
    return [np.where(each == MASKED_LOGIT, np.nan, each) for each in _logits(head, policy)]


def probabilities(head: CategoricalHead, policy: np.ndarray) -> list[np.ndarray]:
    """The action probabilities [L, options] of each categorical choice, from policy [L, P]."""
    weights = [np.exp(each - each.max(1, keepdims=True)) for each in _logits(head, policy)]
    return [each / each.sum(1, keepdims=True) for each in weights]


def _logits(head: CategoricalHead, policy: np.ndarray) -> list[np.ndarray]:
    return np.split(policy[:, head.logits].astype(np.float64), np.cumsum(head.sizes)[:-1], axis=1)


def _rounded(values: np.ndarray) -> Any:
    return jsonable(np.round(np.float64(values), 7))
