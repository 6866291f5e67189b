"""Tries a user's algorithm and loss terms on blank data, before anything is written.

That builds their layers, whose variables must exist before the optimisers do, and it finds
mistakes that would otherwise go unnoticed once the code has been traced into a graph.
"""

from __future__ import annotations

import functools
import itertools
import math
import numbers
import re
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from optree import tree_map

from tfrl.algorithms.base import Algorithm
from tfrl.algorithms.component import Component, Losses, explain_user_errors, is_built_in
from tfrl.algorithms.config import FRESH, REPLAYED, LearningConfig
from tfrl.algorithms.learning.minibatch import Minibatch, UpdateInputs
from tfrl.algorithms.learning.minimizer import SIDES, total_loss
from tfrl.algorithms.learning.optimizers import is_trained
from tfrl.algorithms.learning.replay_layout import blank_step
from tfrl.algorithms.learning.samples import Correction, sequences_of
from tfrl.algorithms.learning.transitions import Draw, TransitionMinibatch
from tfrl.algorithms.loss_term import LossTerm
from tfrl.algorithms.ops.schedules import Scheduled
from tfrl.experience.batch import ExperienceBatch
from tfrl.experience.replay.ring_storage import ENTRY, RingStorage
from tfrl.networks.network import Network
from tfrl.networks.variables import Variables, tf_variable
from tfrl.spaces.padding import Padding
from tfrl.system.errors import UserError
from tfrl.system.lazy import keras, tf

_LENGTH, _WIDTH = 3, 5
"""Unequal and above 1, so that a wrong broadcast fails."""
_DEEPEST_ATTRIBUTE = 5
_NO_GRADIENT = (
    "Its loss does not depend on any weight, so nothing would be learned. Compute it from "
    "minibatch.log_prob, .policy or .values, with TensorFlow's operations."
)
_UNSEEDED_OPS = {"RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal"}
_UNSEEDED_OPS |= {"Multinomial", "RandomShuffle"}


def own_variables(component: Component) -> dict[str, list[Any]]:
    """The variables in each of a component's attributes. A shared one counts for the first."""
    seen: dict[int, Any] = {}

    def walk(value: Any, depth: int) -> Iterator[Any]:
        is_foreign = isinstance(value, type | types.ModuleType) or is_built_in(type(value))
        if id(value) in seen or is_foreign or depth > _DEEPEST_ATTRIBUTE:
            return
        seen[id(value)] = value
        if isinstance(value, keras.Variable | tf.Variable):
            yield value
            return
        if isinstance(value, keras.Layer | keras.Optimizer):
            value = value.variables
        elif isinstance(value, Mapping):
            value = value.values()
        elif not isinstance(value, list | tuple):
            value = getattr(value, "__dict__", {}).values()
        for each in value:
            yield from walk(each, depth + 1)

    found = {name: list(walk(value, 0)) for name, value in vars(component).items()}
    return {name: variables for name, variables in found.items() if variables}


class DryRun:
    """Checks users' components. Its `minimize` replaces the real one, and takes no step."""

    def __init__(
        self,
        config: LearningConfig,
        network: Network,
        algorithms: list[Algorithm],
        terms: list[LossTerm],
    ) -> None:
        """algorithms: the instances of one class, which one update runs together."""
        self._config, self._network, self._algorithms = config, network, algorithms
        self._algorithm = algorithms[0]
        self._terms = [each for each in terms if not is_built_in(type(each))]
        self.warnings: list[str] = []
        self._trained_names: set[str] = set()
        self._terms_with_gradients: set[int] = set()

    def run(
        self, update: Callable[[Minibatch], Any], scheduled: Mapping[str, float], shared: Variables
    ) -> None:
        """Runs the checks. update: the algorithm's. shared: the network's and frozen variables."""
        kinds = [self._config.main_source]
        if kinds == [FRESH] and self._config.replay.replay_mean:
            kinds.append(REPLAYED)
        for term in self._terms:
            _check_declaration(term, kinds)

        def exercise(component: Component) -> None:
            for kind in kinds:
                batch = self._blank_batch(kind, scheduled)
                if isinstance(component, Algorithm):
                    update(batch)
                elif isinstance(component, LossTerm) and kind in component.applies_to:
                    with explain_user_errors(type(component), "before_update"):
                        component.before_update()
                    self._try_term(component, batch)

        for component in (self._algorithm, *self._terms):
            if not is_built_in(type(component)):
                self._check_component(component, functools.partial(exercise, component), shared)
        self._check_trained_names()
        for term in self._terms:
            if term.weight and id(term) not in self._terms_with_gradients:
                self._config.environment.refuse(
                    f"{type(term).__name__}: {_NO_GRADIENT} To only log, set weight = 0."
                )

    def minimize(
        self, loss: Callable[[Any], Losses], batch: Minibatch, train: Sequence[str] | None, _: Any
    ) -> dict[str, tf.Tensor]:
        if not isinstance(batch, Minibatch) or isinstance(train, str) or train in ([], ()):
            raise UserError("minimize() takes a loss function, the batch, and train=[names].")
        self._trained_names |= set(train or ())
        with tf.GradientTape() as tape:
            total, metrics = total_loss(self._algorithm, loss, [], batch.renewed())
        # A critic's own step has no gradient on replayed data, if the critic is fixed there.
        if batch.trains_critic and not _has_gradient(tape, total):
            raise UserError(_NO_GRADIENT)
        return metrics | dict.fromkeys(("gradient_norm", "skipped_steps"), tf.zeros_like(total))

    def _try_term(self, term: LossTerm, batch: Minibatch) -> None:
        with tf.GradientTape() as tape:
            total, _ = total_loss(self._algorithm, lambda _: 0.0, [term], batch)
        if tf.executing_eagerly() and _has_gradient(tape, total):
            self._terms_with_gradients.add(id(term))

    def _check_component(
        self, component: Component, exercise: Callable[[], None], shared: Variables
    ) -> None:
        """Runs it eagerly, undoes its writes, then traces it to find state that a graph loses."""

        def reachable() -> list[Any]:
            alike = self._algorithms if component is self._algorithm else [component]
            own = (found for each in alike for found in own_variables(each).values())
            return [*shared.values(), *itertools.chain(*own)]

        name, before = type(component).__name__, [(each, each.numpy()) for each in reachable()]
        exercise()
        for variable, value in before:
            variable.assign(value)
        for variable in itertools.chain(*own_variables(component).values()):
            if is_trained(variable) and tf.as_dtype(variable.dtype) != self._network.dtype:
                raise UserError(
                    f"{name}'s trained variables must be {self._network.dtype}, as "
                    "--parameters_type is."
                )
        if self._config.run.compilation == "eager":
            return
        counters = _python_state(component)
        graph = tf.function(lambda: exercise(), autograph=False).get_concrete_function()
        for attribute, _ in _python_state(component).items() - counters.items():
            raise UserError(
                f"{name} changes self.{attribute} as it learns, but its code runs only while it is "
                "traced into a graph. Use a tf.Variable(0, trainable=False) and assign_add()."
            )
        if _UNSEEDED_OPS & {each.type for each in graph.graph.get_operations()}:
            self.warnings.append(
                f"{name} draws from tf.random, which --seed does not repeat. Draw from a "
                'tf.random.Generator.from_seed(self.settings["seed"]) that you keep in build().'
            )
        if {id(each) for each in graph.variables} - {id(tf_variable(v)) for v in reachable()}:
            raise UserError(
                f"{name} uses a variable or layer that is not one of its attributes, so it could "
                "not be trained or saved. Make it in build(), and keep it on self."
            )

    def _check_trained_names(self) -> None:
        own = own_variables(self._algorithm)
        known = [*SIDES, *(name for name, found in own.items() if any(map(is_trained, found)))]
        for name in self._trained_names - set(known):
            raise UserError(
                f"{type(self._algorithm).__name__} asks minimize() to train '{name}'. "
                f"It can train {', '.join(known)}."
            )

    def _blank_batch(self, kind: str, scheduled: Mapping[str, float]) -> Minibatch:
        config, network = self._config, self._network
        values = tf.constant([*scheduled.values()], tf.float64)
        inputs = UpdateInputs(config, network, Scheduled(list(scheduled), values))
        length = config.window.size if config.is_off_policy else _LENGTH
        storage = RingStorage(blank_step(config, network.spec), size=1, end_rows=1)
        blank = storage.read(np.zeros(_WIDTH, ENTRY), np.zeros(_WIDTH, np.int64), length)
        stored = tree_map(tf.constant, Padding(network.spec.observations.layouts)(blank))
        ones = tf.ones_like(stored.reward)
        if config.is_off_policy:
            rows = self._algorithm.noise_rows(config.settings)
            return TransitionMinibatch(Draw.noiseless(stored, rows, config.window), inputs)
        value = tf.zeros((length, _WIDTH, len(config.value_heads)), network.dtype)
        batch = ExperienceBatch(stored.trajectory, (), (), stored.log_prob, value, value)
        correction = Correction(ones, ones) if kind == REPLAYED else ()
        samples = sequences_of(batch, value, with_next_observation=True)
        return Minibatch(samples._replace(weight=ones, correction=correction), inputs)


def _has_gradient(tape: tf.GradientTape, loss: tf.Tensor) -> bool:
    trained = [each for each in tape.watched_variables() if is_trained(each)]
    return any(each is not None for each in tape.gradient(loss, trained))


def _check_declaration(term: LossTerm, kinds: list[str]) -> None:
    name = type(term).__name__
    if not isinstance(term.weight, numbers.Real) or not math.isfinite(term.weight):
        raise UserError(
            f"{name}.weight must be a finite number, not {term.weight!r:.60}. "
            "For a schedule, use minibatch.progress in the loss."
        )
    if not isinstance(term.name, str) or not re.fullmatch(r"\w*", term.name):
        raise UserError(f"{name}.name may hold only letters, digits and underscores.")
    if not isinstance(term.applies_to, tuple | list) or set(term.applies_to) - {FRESH, REPLAYED}:
        raise UserError(f'{name}.applies_to must be a tuple of "fresh", "replayed" or both.')
    if not set(term.applies_to) & set(kinds):
        advice = " Add --replay_mean=1." if kinds == [FRESH] else ""
        raise UserError(
            f"{name} would never be used: this run has only {kinds[0]} minibatches.{advice}"
        )


def _python_state(component: Component) -> dict[str, Any]:
    """A component's numbers, list lengths and tensor identities, to detect changes to them."""
    state: dict[str, Any] = {}
    for name, value in vars(component).items():
        if isinstance(value, list):
            state[name] = len(value)
        elif tf.is_tensor(value):
            state[name] = id(value)
        elif isinstance(value, numbers.Real):
            state[name] = repr(value)
    return state
