"""Asks a network what moves its decisions: each input's effect, and the learned rule."""

from typing import NamedTuple

import numpy as np

from tfrl.environment.spec import EnvironmentSpec
from tfrl.spaces.actions import MASKED_LOGIT, ActionSpec
from tfrl.spaces.context import CONTEXT
from tfrl.spaces.observations import ObservationHead, ObservationSpec
from tfrl.stats.input_ranges import Range, Ranges
from tfrl.stats.pictures.heatmaps import FrameInputs
from tfrl.stats.pictures.inspector import Inspector, work_of

MAX_INPUTS = 1024
MEMORY, HISTORY = "memory", "last action and reward"
_MAX_CATEGORIES = 12
_USUAL = (-1.22, 0.0, 1.22)
"""In standard deviations. Three equally likely values with the input's own mean and variance."""
_MAX_ROWS, _MAX_ELEMENTS, _FEWEST_STEPS = 60_000, 20_000_000, 4
MAX_RULES = 6
_RESOLUTION, _STEPS_AVERAGED = 24, 8
_WORTH_AN_AXIS = 0.2
"""The second input gets an axis if its effect is at least this share of the first one's."""


class Input(NamedTuple):
    """One entry of the observation, a whole image, or one feature of all of a set's entities."""

    head: str
    entry: int | None


class Effects(NamedTuple):
    """How far the decision moves if an input takes its usual values."""

    steps: np.ndarray
    """[K]: the decisions at which they were measured."""
    inputs: list[Input]
    values: np.ndarray
    """[K, inputs, choices + numbers], from 0 to 1."""
    of_the_past: dict[str, np.ndarray]
    """[K]: the effect of clearing the recurrent state, or the history input, if there is one."""


class Decisions:
    """Puts every kind of policy on one scale, so that changes of a decision can be compared: as
    probabilities of options, and as mean numbers between -1 and 1.
    """

    def __init__(self, actions: ActionSpec, policy: np.ndarray) -> None:
        """policy [N, P]: an episode's. The spread of its Q-values says which gaps are large."""
        self._actions, self._temperature = actions, 1.0
        if actions.has_q_values:
            legal = np.ma.masked_equal(policy[:, : actions.logit_count], MASKED_LOGIT)
            self._temperature = float(legal.std(1).mean()) or 1.0
        self._reach = np.full(actions.number_count, np.inf)
        self._reach[actions.bounded_numbers] = 1
        numbers = actions.logit_count + np.arange(actions.number_count)
        self._starts = np.concatenate([actions.choice_offsets, numbers]).astype(int)

    def of(self, policy: np.ndarray) -> np.ndarray:
        """[N, logits + numbers], from policy [N, P]."""
        actions = self._actions
        logits, means, _ = actions.split_policy(policy.astype(float))
        means = np.tanh(means) if actions.form.is_squashed else means
        if actions.choice_count:
            starts, sizes = actions.choice_offsets, actions.choice_sizes
            peaks = np.maximum.reduceat(logits, starts, 1).repeat(sizes, 1)
            weights = np.exp((logits - peaks) / self._temperature)
            logits = weights / np.add.reduceat(weights, starts, 1).repeat(sizes, 1)
        return np.concatenate([logits, np.clip(means, -self._reach, self._reach)], axis=1)

    def distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """[..., choices + numbers]: the share of each choice's probability that has moved, and of
        each number's range.
        """
        return np.add.reduceat(np.abs(first - second), self._starts, -1) / 2

    def component(self, decisions: np.ndarray, index: int) -> np.ndarray:
        """The columns of one choice or number, out of [N, logits + numbers]."""
        return np.split(decisions, self._starts[1:], axis=1)[index]


class Questioner:
    """Asks a network what it would have decided in an episode, had some inputs been different."""

    def __init__(
        self,
        spec: EnvironmentSpec,
        critic: Inspector,
        decisions: Decisions,
        episode: FrameInputs,
        masks: np.ndarray,
    ) -> None:
        """episode: the inputs of L decisions. masks: bool [L, logits or 0]."""
        self.heads = {head.name: head for head in spec.observations.heads}
        self.history_size = spec.context.history_size
        self.decisions, self.episode, self.masks, self.critic = decisions, episode, masks, critic
        self.row_budget = min(_MAX_ROWS, _MAX_ELEMENTS // work_of(spec.observations))
        self.pointers = [each.action.columns.start for each in spec.actions.named_pointers]
        """The components that choose among entities."""

    def spaced_steps(self, most: int) -> np.ndarray:
        length = len(self.masks)
        return np.arange(0, length, -(-length // most))

    def ask(
        self,
        steps: np.ndarray,
        changes: dict[Input, np.ndarray],
        masks: np.ndarray | None = None,
        cleared: str = "",
    ) -> np.ndarray:
        """The decisions [N, logits + numbers] at steps [N], with each change's values [N, ...]."""
        observation, state = self.episode.take(steps)
        for (name, entry), values in changes.items():
            if layout := self.heads[name].entities:
                observation[name] = layout.with_feature(observation[name], entry or 0, values)
                continue
            frames = self.heads[name].frames(observation[name])
            frames[..., slice(None) if entry is None else entry] = values[:, None]
        if cleared == HISTORY:
            observation[CONTEXT][:, : self.history_size] = 0
        memory = state[:, : self.critic.state_size] * (cleared != MEMORY)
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
    usual = [
        _usual_values(questioner.heads[each.head], each.entry, ranges[each.head]) for each in inputs
    ]
    steps = questioner.spaced_steps(
        max(questioner.row_budget // sum(map(len, usual)), _FEWEST_STEPS)
    )
    distance, actual = questioner.decisions.distance, questioner.ask(steps, {})
    effects = []
    for each, values in zip(inputs, usual, strict=True):
        head, seen = questioner.heads[each.head], questioner.episode.observation[each.head][steps]
        seen = head.entities.rows(seen)[0][None] if head.entities else head.frames(seen)
        if ((seen if each.entry is None else seen[..., each.entry]) == values[:, None, None]).all():
            effects.append(distance(actual, actual))  # Exactly 0, however the network rounds.
            continue
        changed = questioner.ask(np.tile(steps, len(values)), {each: values.repeat(len(steps), 0)})
        effects.append(distance(changed.reshape(len(values), *actual.shape), actual).mean(0))
    sizes = {MEMORY: questioner.critic.state_size, HISTORY: questioner.history_size}
    of_the_past = {
        name: distance(questioner.ask(steps, {}, cleared=name), actual).max(1)
        for name, size in sizes.items()
        if size
    }
    return Effects(steps, inputs, np.stack(effects, axis=1), of_the_past)


def _usual_values(head: ObservationHead, entry: int | None, own: Range) -> np.ndarray:
    """[values], or [values, entries] for an image. Categories have no order, so any may matter."""
    if head.kind == "category" or (head.entities and entry in head.entities.nodes.categories):
        count = int(own.high[entry] - own.low[entry]) + 1
        chosen = np.random.default_rng(0).choice(count, min(count, _MAX_CATEGORIES), replace=False)
        return own.low[entry] + chosen
    own = own if entry is None else own.of_entry(entry)
    values = np.array([own.around_mean(each) for each in _USUAL])
    if head.entities:
        return values
    return (values if head.dtype.kind == "f" else values.round()).astype(head.dtype)


class RuleMap(NamedTuple):
    """A part of the action as a function of the inputs that move it most."""

    component: int
    """Among the action's choices, and then its numbers."""
    inputs: list[Input]
    points: list[np.ndarray]
    """The values of each input."""
    decisions: np.ndarray
    """[second's points or 1, first's points, options or 1]: probabilities, or the mean number."""


def rule_maps(questioner: Questioner, effects: Effects, ranges: Ranges) -> list[RuleMap]:
    """The other inputs are those of some of the episode's steps, over which it averages."""
    heads = questioner.heads
    is_entry = [each.entry is not None and not heads[each.head].entities for each in effects.inputs]
    importances = effects.values.mean(0).T * is_entry
    importances[questioner.pointers] = 0  # An index means another entity at each step.
    maps = []
    for component in np.flatnonzero(importances.max(1) > 0)[:MAX_RULES].tolist():
        own = importances[component]
        ranked = np.argsort(-own, kind="stable")[:2]
        inputs = [effects.inputs[i] for i in ranked if own[i] >= _WORTH_AN_AXIS * own.max()]
        points = [_points(questioner, each, ranges) for each in inputs]
        mesh = np.meshgrid(*points)
        cells = mesh[0].size
        most = questioner.row_budget // (MAX_RULES * cells)
        steps = questioner.spaced_steps(min(max(most, 1), _STEPS_AVERAGED))
        changes = {k: np.tile(v.ravel(), len(steps)) for k, v in zip(inputs, mesh, strict=True)}
        # A step's own mask would not suit other values of the inputs.
        ever_legal = questioner.masks.any(0, keepdims=True).repeat(cells * len(steps), 0)
        decided = questioner.ask(steps.repeat(cells), changes, ever_legal)
        part = questioner.decisions.component(decided, component)
        grid = part.reshape(len(steps), -1, len(points[0]), part.shape[1]).mean(0)
        maps.append(RuleMap(component, inputs, points, grid))
    return maps


def _points(questioner: Questioner, swept: Input, ranges: Ranges) -> np.ndarray:
    """Evenly spaced values that span the episode's, and the usual ones of training."""
    head, own = questioner.heads[swept.head], ranges[swept.head]
    visited = head.frames(questioner.episode.observation[head.name])[:, -1, swept.entry]
    ends = [own.around_mean(each)[swept.entry] for each in (-1.5, 1.5)]
    # Without the wildest, which would squeeze all others into a corner.
    low, high = np.quantile(visited, [0.02, 0.98], method="nearest").tolist()
    low, high = min(low, ends[0]), max(high, ends[1])
    if low == high:
        low, high = own.low[swept.entry], own.high[swept.entry]
    if head.dtype.kind != "f" or (np.array_equal(visited, visited.round()) and np.ptp(visited)):
        low, high = np.floor(low), np.ceil(high)
        return np.arange(low, high + 1, 1 + (high - low) // (2 * _RESOLUTION))
    return np.linspace(low, high, _RESOLUTION)
