"""Adds auxiliary tasks (Jaderberg et al., 2016, arXiv:1611.05397) to an agent."""

from __future__ import annotations

import warnings
from typing import Any

from optree import tree_map

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.feature import Feature, HookContext, Metrics, Sampler
from tfrl.algorithms.loss_term import LossTerm
from tfrl.config.fields import check_name
from tfrl.environment.spec import EnvironmentSpec
from tfrl.features.auxiliary.config import TASK_WEIGHTS, AuxiliaryConfig, task_name
from tfrl.features.auxiliary.loss import (
    AUXILIARY,
    SKEWED,
    SKEWED_LENGTH,
    AuxiliaryBatches,
    AuxiliaryLoss,
    AuxiliarySteps,
    draw_batches,
    kind_of,
    task_losses,
)
from tfrl.networks.layers.encoders import LayerMaker
from tfrl.networks.layers.user_layer import keras_defaults
from tfrl.networks.network import Network
from tfrl.system.errors import UserError, short_cause
from tfrl.system.imports import load_object
from tfrl.system.lazy import keras, tf

_NAMES_OF_LOSSES = {"policy", "value", "predictor", "inverse", "replay"}


class AuxiliarySampler(Sampler):
    """Draws the tasks' batches for each update, and reports their losses."""

    def __init__(self, config: AuxiliaryConfig, context: HookContext) -> None:
        self._config, self._context = config, context
        self._batches: AuxiliaryBatches = {}
        self._task_losses = context.compile(
            "task_losses", lambda drawn: task_losses(drawn, context.network, context.config, False)
        )

    def draw(self, gradient_steps: int) -> dict[str, Any]:
        self._batches = self._draw(gradient_steps, held_out=False)
        return {AUXILIARY: self._batches}

    def after(self, metrics: Metrics) -> Metrics:
        """Drops the losses of tasks that had nothing to learn from, and adds held-out ones."""
        tasks = self._config.auxiliary_tasks
        for task in tasks:
            if not _has_data(self._batches, task):
                metrics.pop(f"{task_name(task)}_loss", None)
        if self._context.config.replay.replay_hold_out:
            unseen = self._draw(1, held_out=True)
            for task, loss in zip(tasks, self._task_losses(unseen), strict=True):
                if _has_data(unseen, task):
                    metrics[f"held_out_{task_name(task)}_loss"] = float(loss)
        return metrics

    def _draw(self, gradient_steps: int, held_out: bool) -> AuxiliaryBatches:
        store, length = self._context.store, self._context.config.replay.replay_sequence_length
        assert store is not None
        # Seeds derive from these labels, so stored runs depend on them.
        generator = self._context.generator("held out" if held_out else "lessons")
        return draw_batches(store, self._config, length, gradient_steps, generator, held_out)


def _has_data(batches: AuxiliaryBatches, task: str) -> bool:
    return bool(batches[kind_of(task)].stored.weight.any())


class AuxiliaryTasks(Feature):
    own: AuxiliaryConfig
    switch = "auxiliary_tasks"

    def configure(self, config: LearningConfig) -> dict[str, Any]:
        return {"has_store": True}

    def check_flags(self, config: LearningConfig) -> None:
        tasks, weights = self.own.auxiliary_tasks, self.own.auxiliary_weights
        for task in tasks:
            check_name("auxiliary_tasks", task, TASK_WEIGHTS)
        names = [task_name(task) for task in tasks]
        if len(set(names)) < len(names) or set(names) & _NAMES_OF_LOSSES:
            raise UserError("--auxiliary_tasks: each task needs a name that no other loss has.")
        if weights and len(weights) != len(tasks):
            raise UserError(
                f"--auxiliary_weights needs {len(tasks)}, one for each of --auxiliary_tasks."
            )
        if "reward_prediction" in tasks and config.composite_length < 3:
            raise UserError(
                "Reward prediction needs three steps in a row. Raise --composite_batch_size."
            )

    def check_environment(self, config: LearningConfig, spec: EnvironmentSpec) -> None:
        if "pixel_control" not in self.own.auxiliary_tasks:
            return
        if not spec.observations.largest_image:
            raise UserError(
                "Pixel control needs an image or a grid. Drop it from --auxiliary_tasks."
            )
        if not spec.actions.choice_count:
            raise UserError("Pixel control needs discrete actions. Drop it from --auxiliary_tasks.")

    def decisions_per_step(self) -> int:
        return self.own.auxiliary_batch_size

    def extend_network(self, config: LearningConfig, network: Network, make: LayerMaker) -> None:
        tasks = network.extensions[AUXILIARY] = {}
        for name in self.own.auxiliary_tasks:
            is_skewed = kind_of(name) == SKEWED
            length = SKEWED_LENGTH if is_skewed else config.replay.replay_sequence_length
            tasks[name] = _make_task(name, network, length, make, self.own.value_replay_huber_delta)
            partition = f"actor{network.model.owners[-1]}"
            network.add_block(f"{partition}/task_{task_name(name)}/user", [tasks[name]])
        if "pixel_control" in tasks:
            network.feature_maps["Pixel control"] = tasks["pixel_control"].best_change_maps

    def loss_terms(self, terms: list[LossTerm], config: LearningConfig) -> list[LossTerm]:
        return [*terms, AuxiliaryLoss(self.own, config.main_source)]

    def sampler(self, context: HookContext) -> Sampler:
        return AuxiliarySampler(self.own, context)


def _make_task(
    reference: str, network: Network, length: int, make: LayerMaker, huber_delta: float
) -> keras.Layer:
    """Makes a task's layer, builds it on sequences of this length, and checks its output."""
    # Defining a Keras layer imports TensorFlow, which the flags must not wait for.
    from tfrl.features.auxiliary.tasks import PixelControl, RewardPrediction, ValueReplay

    example, spec = _example_steps(network, length), network.spec
    with keras_defaults(make), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Keras warns at length of the error that follows.
        try:
            match reference, spec.observations.largest_image:
                case "value_replay", _:
                    task = ValueReplay(huber_delta)
                case "reward_prediction", _:
                    task = RewardPrediction(make)
                case "pixel_control", image if image:
                    task = PixelControl(network.inputs[image.name], spec.actions, make)
                case _:
                    task = load_object(reference, "auxiliary_tasks")()
            loss = task(example) if isinstance(task, keras.Layer) else None
        except UserError:
            raise
        except Exception as error:
            cause = short_cause(error)
            raise UserError(f"--auxiliary_tasks: {reference} failed. {cause}") from error
    if not tf.is_tensor(loss) or loss.shape != example.reward.shape:  # type: ignore[union-attr]
        raise UserError(
            f"--auxiliary_tasks: {reference} must be a Keras layer that returns a loss for each "
            "decision, shaped like steps.reward."
        )
    return task


def _example_steps(network: Network, length: int) -> AuxiliarySteps:
    """Two blank sequences of this length."""
    actions, shape = network.spec.actions, (length, 2)
    blank = network.spec.blank_observation(length + 1, 2)
    observation = tree_map(tf.constant, network.spec.observations.padded(blank))
    outputs, activations = network.unroll(
        observation, tf.zeros((2, network.state_size), network.dtype)
    )
    return AuxiliarySteps(
        *activations,
        tf.ones((length + 1, 2, actions.logit_count), tf.bool),
        tf.zeros((*shape, actions.choice_count), tf.int32),
        tf.zeros((*shape, actions.number_count), network.dtype),
        tf.zeros(shape, network.dtype),
        *[tf.zeros(shape, tf.bool)] * 2,
        *[outputs.value[:-1]] * 2,
    )
