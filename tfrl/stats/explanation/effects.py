"""Measures an input's effect: how far the decision moves if that input takes its usual values."""

from typing import NamedTuple

import numpy as np
from optree import tree_map

from tfrl.spaces.observations import ObservationHead, ObservationSpec
from tfrl.stats.explanation.decisions import Decisions
from tfrl.stats.input_ranges import Range, Ranges
from tfrl.stats.pictures.heatmaps import Critic, FrameInputs

MAX_INPUTS = 1024
_USUAL = (-1.22, 0.0, 1.22)
"""In standard deviations. Three equally likely values with the input's own mean and variance."""
_MAX_ROWS, _MAX_ELEMENTS, _FEWEST_STEPS = 60_000, 20_000_000, 4


class Input(NamedTuple):
    """One entry of the observation, or a whole image."""

    head: str
    entry: int | None


class Effects(NamedTuple):
    steps: np.ndarray
    """[K]: the decisions at which they were measured."""
    inputs: list[Input]
    values: np.ndarray
    """[K, inputs, choices + numbers], from 0 to 1."""
    memory: np.ndarray
    """[K]: the effect of clearing the recurrent state. Empty without one."""


class Questioner:
    """Asks a network what it would have decided in an episode, had some inputs been different."""

    def __init__(
        self,
        spec: ObservationSpec,
        critic: Critic,
        decisions: Decisions,
        episode: FrameInputs,
        masks: np.ndarray,
    ) -> None:
        """episode: the inputs of L decisions. masks: bool [L, logits or 0]."""
        self.heads = {head.name: head for head in spec.heads}
        self.decisions, self.episode, self.masks, self.critic = decisions, episode, masks, critic
        self.row_budget = min(_MAX_ROWS, _MAX_ELEMENTS // sum(head.size for head in spec.heads))

    def spaced_steps(self, most: int) -> np.ndarray:
        length = len(self.masks)
        return np.arange(0, length, -(-length // most))

    def ask(
        self,
        steps: np.ndarray,
        changes: dict[Input, np.ndarray],
        masks: np.ndarray | None = None,
        forgets: bool = False,
    ) -> np.ndarray:
        """The decisions [N, logits + numbers] at steps [N], with each change's values [N, ...]."""
        observation, state = tree_map(lambda values: values.take(steps, 0), self.episode)
        for (name, entry), values in changes.items():
            frames = self.heads[name].frames(observation[name])
            frames[..., slice(None) if entry is None else entry] = values[:, None]
        memory = state[:, : self.critic.state_size] * (not forgets)
        masks = self.masks[steps] if masks is None else masks
        return self.decisions.of(self.critic.policies(observation, memory, masks))


def inputs_of(spec: ObservationSpec) -> list[Input]:
    return [
        Input(head.name, entry)
        for head in spec.heads
        for entry in (
            [None] if head.is_image else range(min(spec.names[head.name].size, MAX_INPUTS))
        )
    ][:MAX_INPUTS]


def measure_effects(questioner: Questioner, inputs: list[Input], ranges: Ranges) -> Effects:
    """At every decision of a short episode, and at evenly spaced ones of a long episode."""
    most = questioner.row_budget // (len(_USUAL) * len(inputs))
    steps = questioner.spaced_steps(max(most, _FEWEST_STEPS))
    distance, actual = questioner.decisions.distance, questioner.ask(steps, {})
    usual = {name: _usual_values(questioner.heads[name], each) for name, each in ranges.items()}
    effects = []
    for each in inputs:
        entries = slice(None) if each.entry is None else each.entry
        own = ranges[each.head]
        if np.array_equal(own.low[entries], own.high[entries]):
            effects.append(distance(actual, actual))
            continue
        values = usual[each.head][:, entries].repeat(len(steps), 0)
        changed = questioner.ask(np.tile(steps, len(_USUAL)), {each: values})
        effects.append(distance(changed.reshape(len(_USUAL), *actual.shape), actual).mean(0))
    memory = np.empty(0)
    if questioner.critic.state_size:
        memory = distance(questioner.ask(steps, {}, forgets=True), actual).max(1)
    return Effects(steps, inputs, np.stack(effects, axis=1), memory)


def _usual_values(head: ObservationHead, own: Range) -> np.ndarray:
    values = np.array([own.around_mean(each) for each in _USUAL])
    return values if head.dtype.kind == "f" else values.round()
