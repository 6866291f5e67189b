"""The computation that every export holds. docs/export.md describes its signature."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from anyascii import anyascii

from tfrl.algorithms.acting.agent import Agent
from tfrl.exporting import entity_inputs
from tfrl.networks.distribution import by_choice
from tfrl.spaces.actions import CategoricalHead, ContinuousHead
from tfrl.spaces.columns import ColumnGroup
from tfrl.spaces.nesting import LeafPath, leaves
from tfrl.spaces.observations import MASK_KEY, Observation
from tfrl.system.lazy import tf

Tensors = dict[str, Any]
VALID = "valid"


class Guard(NamedTuple):
    """A condition on the inputs."""

    holds: tf.Tensor
    """Bool [B], or one for the whole batch."""
    complaint: str


class GreedyPolicy:
    """From batches of raw observations to decoded actions, with the state made explicit."""

    def __init__(self, agent: Agent, dtype_of: Callable[[np.dtype], np.dtype]) -> None:
        """dtype_of: the type that the format uses for an input's or an output's own."""
        self._network, self._spec, self._dtype_of = agent.network, agent.spec, dtype_of
        observations = agent.spec.observations
        self._dtype = tf.as_dtype(agent.network.dtype)
        self._reward_scale = float(agent.network.reward_scale())
        self._sets = {head.name: entity_inputs.EntityInputs(head) for head in observations.sets}
        declared: dict[LeafPath, Any] = dict(leaves(observations.space))
        by_path: dict[LeafPath, Any] = {}
        for head in observations.heads:
            if head.entities:
                by_path |= self._sets[head.name].shapes()
            else:
                by_path[head.path] = head.frame_shape, declared[head.path].dtype
        self.input_names = tensor_names("observation", by_path)
        self.output_names = tensor_names("action", (head.path for head in agent.spec.actions.heads))
        shapes = {self.input_names[k]: (shape, dtype_of(x)) for k, (shape, x) in by_path.items()}
        # The state vector: recurrent state, context, an "episode has begun" flag, frame stacks.
        stacks = [head.size for head in observations.heads] if observations.frame_stack > 1 else []
        context_size = agent.spec.context.size
        has_past = int(bool(stacks or context_size))
        self._state_parts = [agent.network.state_size, context_size, has_past, *stacks]
        if context_size:
            shapes["reward"] = (), self._dtype
        if sum(self._state_parts):
            shapes["state"] = (sum(self._state_parts),), self._dtype
        if agent.spec.mask_source:
            entity_inputs.check_mask_can_be_split(actions := agent.spec.actions)
            shapes[MASK_KEY] = (None if actions.named_pointers else actions.logit_count,), tf.bool
        self.inputs = {
            name: tf.TensorSpec((None, *shape), dtype, name)
            for name, (shape, dtype) in shapes.items()
        }

    def describe(self, outputs: Tensors) -> dict[str, dict[str, Any]]:
        """The inputs and outputs, for signature.json."""
        paths = {v: k for names in (self.input_names, self.output_names) for k, v in names.items()}
        return {
            side: {
                name: {"dtype": each.dtype.name, "shape": each.shape.as_list()}
                | ({"path": paths[name]} if paths.get(name) else {})
                for name, each in tensors.items()
            }
            for side, tensors in {"inputs": self.inputs, "outputs": outputs}.items()
        }

    def guards(self, inputs: Tensors) -> list[Guard]:
        guards = [
            Guard(_is_finite(each), f"{name} is NaN or infinite.")
            for name, each in inputs.items()
            if each.dtype.is_floating
        ]
        for own in self._sets.values():
            guards += map(Guard._make, own.guards(self._by_path(inputs)))
        for head in self._spec.observations.arrays:
            if head.kind != "number":
                name = self.input_names[head.path]
                values = tf.cast(_flat(inputs[name]), tf.int64)
                low, high = (x.ravel()[: values.shape[1]] for x in (head.low, head.high))
                is_known = tf.reduce_all((values >= low) & (values <= high), 1)
                guards.append(Guard(is_known, f"{name} has an unknown category."))
        if MASK_KEY in inputs:
            sizes = self._spec.actions.choice_sizes
            members = np.repeat(np.eye(len(sizes), dtype=np.float32), sizes, 0)
            is_open = tf.reduce_min(tf.cast(self._mask(inputs), tf.float32) @ members, 1) > 0
            guards.append(Guard(is_open, f"{MASK_KEY} forbids every option of a choice."))
            for pointer in self._spec.actions.named_pointers:
                count = self._sets[pointer.entities.name].count(self._by_path(inputs))
                width = entity_inputs.pointer_mask_width(self._spec.actions, inputs[MASK_KEY])
                guards.append(Guard(count <= width, f"{MASK_KEY} is shorter than the set."))
        return guards

    def shape_guards(self, inputs: Tensors) -> list[Guard]:
        """Whether each input has its declared shape, and as many rows as the first."""
        rows, guards = tf.shape(next(iter(inputs.values())))[0], []
        for name, each in inputs.items():
            sizes = self.inputs[name].shape[1:].as_list()
            # LiteRT's converter folds a plain comparison with [rows, *sizes] into true.
            wanted = [0, *(size or 0 for size in sizes)] + rows * ([1] + [0] * len(sizes))
            excess = tf.shape(each) - wanted
            if None in sizes:
                excess *= [1, *(int(size is not None) for size in sizes)]
            fits = tf.reduce_all(tf.equal(excess, 0))
            if not sizes:  # A shape of one entry is broadcast against any other.
                fits &= tf.equal(tf.size(each), rows)
            shape = shape_text([None, *sizes])
            complaint = f"For one batch size in all inputs, {name} must be [{shape}]."
            guards.append(Guard(fits, complaint))
        return guards

    def decide_and_flag(self, inputs: Tensors, checks_shapes: bool = True) -> Tensors:
        """For formats that cannot raise an error: `decide`, with whether each row is valid."""
        outputs = self.decide(inputs)
        held = [each.holds for each in self.guards(inputs)]
        if not held:
            some_output = outputs.get("value", next(iter(outputs.values())))
            held = [_is_finite(tf.cast(some_output, self._dtype))]
        if checks_shapes:
            held += [each.holds for each in self.shape_guards(inputs)]
        return outputs | {VALID: functools.reduce(tf.logical_and, held)}

    def decide(self, inputs: Tensors) -> Tensors:
        """Acts on inputs [B, ...]."""
        state, edges = inputs.get("state"), np.cumsum([0, *self._state_parts])
        # Empty tensors trip up converters, so a part that does not exist is None.
        memory, context, begun, *stacks = (
            _columns(state, slice(start, stop)) if stop > start else None
            for start, stop in itertools.pairwise(edges)
        )
        rules, frames = self._spec.context, self._observe(inputs, begun, stacks)
        if rules.size:
            before, after = context, rules.with_reward(context, _flat(inputs["reward"]), tf)
            context = tf.where(tf.greater(begun, 0), after, rules.first)
            if rules.has_members and memory is not None:
                memory *= tf.cast(tf.equal(rules.member(before), rules.member(after)), self._dtype)
        policy, value, following = self._forward(
            rules.add_to(frames, context), self._mask(inputs), memory
        )
        actions = self._decode(policy)
        value = tf.reshape(_columns(value, slice(0, 1)), (-1,)) * self._reward_scale
        # A central critic needs the environment's state, which a deployed agent does not have.
        has_value = self._spec.observations.state_space is None
        outputs = actions | ({"value": value} if has_value else {})
        if (columns := self._spec.config.columns) and "action" not in actions:
            outputs["action"] = self._in_units(columns.acted, list(actions.values()))
        if rules.has_members:
            # Not a lookup, which a bad row's index would make fail for the whole batch.
            repeats = self._spec.config.repeats
            is_member = tf.equal(rules.member(context), np.arange(len(repeats)))
            outputs["repeat"] = tf.reduce_sum(tf.cast(is_member, tf.int32) * repeats, 1)
        if state is not None:
            parts = [] if memory is None else [following]
            if rules.size:
                taken = [tf.cast(_flat(each), self._dtype) for each in actions.values()]
                parts.append(rules.with_action(context, taken, tf))
            parts += [] if begun is None else [tf.ones_like(begun)]
            parts += [_flat(tf.cast(each, self._dtype)) for each in frames.values() if stacks]
            outputs["next_state"] = tf.concat(parts, axis=1)
        return outputs

    def _in_units(self, group: ColumnGroup, heads: list[tf.Tensor]) -> tf.Tensor:
        """[B, columns]: the action as a log has it, with a text's place among its options."""
        dtype, found = self._dtype_of(np.dtype(np.float64)), {}
        for places, head in zip(group.parts.values(), heads, strict=True):
            for index, place in enumerate(places):
                own, values = group.columns[place], tf.reshape(head, (-1, len(places)))
                found[place] = tf.cast(values[:, index : index + 1], dtype)
                if own.needs_lookup:
                    is_chosen = tf.equal(found[place], np.arange(len(own.options), dtype=dtype))
                    found[place] = tf.cast(is_chosen, dtype) @ np.array(own.options, dtype)[:, None]
        return tf.concat([found[place] for place in sorted(found)], 1)

    def _by_path(self, inputs: Tensors) -> dict[LeafPath, tf.Tensor]:
        return {path: inputs[name] for path, name in self.input_names.items()}

    def _mask(self, inputs: Tensors) -> tf.Tensor | None:
        """Bool [B, logits]."""
        if not self._spec.actions.named_pointers:
            return inputs.get(MASK_KEY)
        counts = {name: own.count(self._by_path(inputs)) for name, own in self._sets.items()}
        return entity_inputs.pointer_mask(self._spec.actions, counts, inputs.get(MASK_KEY))

    def _forward(self, seen: Observation, mask: Any, memory: Any) -> list[tf.Tensor]:
        """Policy, value and next memory, [B, ...]. Converters merge reshapes, but not slices."""

        def as_one_step(each: Any) -> Any:
            if isinstance(each, list):  # A set's tables.
                return [tf.expand_dims(table, 0) for table in each]
            return tf.reshape(each, (1, -1, *each.shape[1:]))

        state = tf.zeros((1, 0), self._dtype) if memory is None else memory
        one_step = {name: as_one_step(each) for name, each in seen.items()}
        outputs = self._network(one_step, state, None if mask is None else as_one_step(mask))
        return [
            tf.reshape(each, (-1, each.shape[2])) if each.shape[2] else each for each in outputs
        ]

    def _observe(self, inputs: Tensors, begun: Any, stacks: list[Any]) -> Observation:
        """Casts the observation, and pushes it onto the stacks [B, entries] of the state."""
        spec, observation = self._spec.observations, {}
        for head, stack in itertools.zip_longest(spec.heads, stacks):
            if own := self._sets.get(head.name):
                observation[head.name] = own.tables(self._by_path(inputs), self._dtype)
                continue
            dtype = tf.int32 if head.kind == "category" else self._dtype
            seen = tf.cast(inputs[self.input_names[head.path]], dtype)
            if stack is not None:
                frame = tf.cast(_flat(seen), self._dtype)
                later, first = (spec.pushed(each, frame, tf, axis=1) for each in (stack, None))
                seen = tf.cast(
                    tf.reshape(tf.where(begun > 0, later, first), (-1, *head.shape)), dtype
                )
            observation[head.name] = seen
        return observation

    def _decode(self, policy: tf.Tensor) -> Tensors:
        actions, decoded = self._spec.actions, {}
        logits = _columns(policy, slice(0, actions.logit_count))
        if actions.choice_count:
            table = logits if actions.choice_count == 1 else by_choice(actions, logits)
            choices = _flat(tf.argmax(table, -1))
        for head in actions.heads:
            if isinstance(head, CategoricalHead):
                values = _columns(choices, head.columns)
                values = values + head.start if head.start.any() else values
            else:
                offset = actions.logit_count
                means = slice(offset + head.columns.start, offset + head.columns.stop)
                values = self._numbers(head, _columns(policy, means))
            typed = tf.cast(values, self._dtype_of(head.space.dtype))
            decoded[self.output_names[head.path]] = tf.reshape(typed, (-1, *head.space.shape))
        return decoded

    def _numbers(self, head: ContinuousHead, means: tf.Tensor) -> tf.Tensor:
        """In float64 where the format has it, so that it rounds as NumPy does."""
        means = tf.tanh(means) if self._spec.actions.form.is_squashed else means
        dtype = self._dtype_of(np.dtype(np.float64))
        low, high = _inwards(head.low, dtype, np.inf), _inwards(head.high, dtype, -np.inf)
        return dataclasses.replace(head, low=low, high=high).scaled(tf.cast(means, dtype), tf)


def tensor_names(root: str, paths: Iterable[LeafPath]) -> dict[LeafPath, str]:
    """A name of its own for each path, valid as a keyword and in a graph, so in plain ASCII."""
    texts = {path: "_".join([root, *map(str, path)]) for path in paths}
    counts = collections.Counter(map(_plain, texts.values()))
    names: dict[LeafPath, str] = {}
    # A transliterated key never takes the name of one that is written so.
    for path, text in sorted(texts.items(), key=lambda each: not each[1].isascii()):
        name = _plain(text)
        if counts[name] > 1 or not name.removeprefix(root).strip("_"):
            name = _plain(re.sub(r"\W", _spelled_out, text)).rstrip("_")
        while name in (*names.values(), MASK_KEY):
            name += "_"
        names[path] = name
    return {path: names[path] for path in texts}


def shape_text(shape: list[int | None]) -> str:
    return ", ".join(["batch", *("any" if size is None else str(size) for size in shape[1:])])


def _plain(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "_", anyascii(text).lower())


def _spelled_out(sign: re.Match[str]) -> str:
    return f"_{unicodedata.name(sign[0], '')}_"


def _inwards(bound: np.ndarray, dtype: np.dtype, towards: float) -> np.ndarray:
    """The bound in this type, rounded so that it stays within the space."""
    with np.errstate(over="ignore"):
        rounded = bound.astype(dtype)
    is_outside = rounded < bound if towards > 0 else rounded > bound
    return np.where(is_outside, np.nextafter(rounded, dtype.type(towards)), rounded)


def _is_finite(values: tf.Tensor) -> tf.Tensor:
    """Bool [B]. A sum carries any NaN or infinity along, and takes few operations."""
    wide = tf.cast(values, tf.float32) if values.dtype.size < 4 else values
    if None in wide.shape[1:].as_list():
        wide = tf.reduce_sum(wide, 1)
    return tf.abs(tf.reduce_sum(_flat(wide), 1)) <= wide.dtype.max


def _flat(values: tf.Tensor) -> tf.Tensor:
    is_flat = len(values.shape) == 2
    return values if is_flat else tf.reshape(values, (-1, math.prod(values.shape[1:])))


def _columns(values: Any, columns: slice) -> tf.Tensor:
    return values if columns.stop - columns.start == values.shape[1] else values[:, columns]
