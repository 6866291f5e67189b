"""An episode's steps as rows of plain data, for episode.log and episode.json."""

from typing import Any

import numpy as np

from tfrl.environment.episodes import EpisodeTrace, Steps
from tfrl.environment.screens.frame_capture import CapturedFrames
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.summaries import INTRINSIC
from tfrl.spaces.actions import MASKED_LOGIT, ActionSpec, CategoricalHead, ContinuousHead
from tfrl.spaces.context import CONTEXT
from tfrl.spaces.entities import EntityLayout
from tfrl.spaces.observations import Observation, ObservationSpec
from tfrl.system.files import as_json

OBSERVATIONS_FILE = "observations.npz"
_MAX_LOGGED_ENTRIES = 256


def step_rows(
    spec: EnvironmentSpec, trace: EpisodeTrace, captured: CapturedFrames
) -> list[dict[str, Any]]:
    """One agent's decisions."""
    steps, actions = trace.steps, spec.actions
    members = [{"member": m, "repeat": spec.config.repeats[m]} for m in members_of(spec, steps)]
    described = [_describe(actions, head, steps.policy) for head in actions.heads]
    outputs = {name: [each[name] for each in described] for name in described[0]}
    taken = [values.tolist() for values in actions.decode_heads(steps.action)]
    seen = _observations(spec.observations, steps.observation)
    masks = [_masks(head, steps.policy) for head in actions.heads] if spec.mask_size else []
    value, intrinsic = _rounded(steps.value), _rounded(steps.intrinsic)

    def by_head(columns: list[list[Any]], step: int) -> Any:
        if not actions.heads[0].path:
            return columns[0][step]
        return {head.name: each[step] for head, each in zip(actions.heads, columns, strict=True)}

    return [
        {
            "observation": seen[step],
            **({"mask": by_head(masks, step)} if spec.mask_size else {}),
            "action": by_head(taken, step),
            **(members[step] if members else {}),
            **{name: by_head(columns, step) for name, columns in outputs.items()},
            "value": value[step],
            "extrinsic_reward": float(steps.raw_reward[step]),
            "manipulated_reward": float(steps.manipulated_reward[step]),
            **dict(zip(INTRINSIC, intrinsic[step], strict=False)),
            "info": captured.infos[step] if step < len(captured.infos) else None,
        }
        for step in range(len(trace))
    ]


def newest_frames(spec: ObservationSpec, observation: Observation) -> dict[str, np.ndarray]:
    """Each head's values [L, *frame_shape] as the environment gave them, without a frame stack."""
    is_stacked = spec.frame_stack > 1
    return {
        h.name: observation[h.name][:, -1] if is_stacked else observation[h.name]
        for h in spec.arrays
    }


def large_observations(spec: ObservationSpec, observation: Observation) -> dict[str, np.ndarray]:
    """The heads that go into `OBSERVATIONS_FILE`, which the rows name in their place."""
    frames = newest_frames(spec, observation)
    return {name: each for name, each in frames.items() if each[0].size > _MAX_LOGGED_ENTRIES}


def _observations(spec: ObservationSpec, observation: Observation) -> list[Any]:
    large = large_observations(spec, observation)
    columns = {
        name: [OBSERVATIONS_FILE] * len(values) if name in large else as_json(values)
        for name, values in newest_frames(spec, observation).items()
    }
    sets = {h.name: _entities(h.entities, observation[h.name]) for h in spec.heads if h.entities}
    columns = {head.name: (columns | sets)[head.name] for head in spec.heads}
    if not spec.heads[0].path:
        return columns["observation"]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _entities(layout: EntityLayout, cells: np.ndarray) -> list[Any]:
    """At each step, a row of features for each entity. A graph has its edges too."""
    nodes = list(map(as_json, layout.split(cells)))
    if not layout.edges:
        return nodes
    return [
        {"nodes": own, "edges": as_json(x[:, :-2]), "edge_links": x[:, -2:].astype(int).tolist()}
        for own, x in zip(nodes, layout.split(cells, 1), strict=True)
    ]


def _masks(head: CategoricalHead | ContinuousHead, policy: np.ndarray) -> list[Any]:
    if isinstance(head, ContinuousHead):
        return [None] * len(policy)
    return _by_step(head, [each.tolist() for each in legal_options(head, policy)])


def _by_step(head: CategoricalHead, per_choice: list[list[Any]]) -> list[Any]:
    if not head.space.shape:
        return per_choice[0]
    return [list(each) for each in zip(*per_choice, strict=True)]


def legal_options(head: CategoricalHead, policy: np.ndarray) -> list[np.ndarray]:
    """The mask, bool [L, options], of each choice, from policy [L, P]."""
    return [each != MASKED_LOGIT for each in _logits(head, policy)]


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
        return _by_step(head, [_rounded(each) for each in per_choice])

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


def option_ratings(actions: ActionSpec, head: CategoricalHead, policy: np.ndarray) -> np.ndarray:
    """A Discrete's probabilities or Q-values [L, options], from policy [L, P]. NaN if illegal."""
    (values,) = (q_values if actions.has_q_values else probabilities)(head, policy)
    return np.where(legal_options(head, policy)[0], values, np.nan)


def _logits(head: CategoricalHead, policy: np.ndarray) -> list[np.ndarray]:
    return np.split(policy[:, head.logits].astype(np.float64), np.cumsum(head.sizes)[:-1], axis=1)


def _rounded(values: np.ndarray) -> Any:
    return as_json(np.round(np.asarray(values, float), 7))
