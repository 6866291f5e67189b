"""Builds the tasks that `--auxiliary_tasks` names.

A task is a Keras layer that turns `AuxiliarySteps` into a loss for each decision, [L, N].
"""

from __future__ import annotations

import warnings

from optree import tree_map

from tfrl.environment.spec import EnvironmentSpec
from tfrl.features.auxiliary.config import AuxiliaryConfig
from tfrl.features.auxiliary.steps import AuxiliarySteps
from tfrl.networks.layers.encoders import LayerMaker
from tfrl.networks.layers.inputs import HeadInput
from tfrl.networks.layers.user_layer import keras_defaults
from tfrl.networks.network import Network
from tfrl.system.errors import UserError, short_cause
from tfrl.system.imports import load_object
from tfrl.system.lazy import keras, tf


def make_task(
    reference: str,
    spec: EnvironmentSpec,
    inputs: dict[str, HeadInput],
    example: AuxiliarySteps,
    make: LayerMaker,
    config: AuxiliaryConfig,
) -> keras.Layer:
    """Makes a task's layer, builds its weights on the example, and checks its output's shape."""
    with keras_defaults(make), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Keras warns at length of the error that follows.
        try:
            task = _unbuilt(reference, spec, inputs, make, config)
            loss = task(example) if isinstance(task, keras.Layer) else None
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"--auxiliary_tasks: {reference} failed. {short_cause(error)}"
            ) from error
    if not tf.is_tensor(loss) or loss.shape != example.reward.shape:  # type: ignore[union-attr]
        raise UserError(
            f"--auxiliary_tasks: {reference} must be a Keras layer that returns a loss for each "
            "decision, shaped like steps.reward."
        )
    return task


def _unbuilt(
    reference: str,
    spec: EnvironmentSpec,
    inputs: dict[str, HeadInput],
    make: LayerMaker,
    config: AuxiliaryConfig,
) -> keras.Layer:
    # Defining a Keras layer imports TensorFlow, which the flags must not wait for.
    from tfrl.features.auxiliary.pixel_control import PixelControl
    from tfrl.features.auxiliary.reward_prediction import RewardPrediction
    from tfrl.features.auxiliary.value_replay import ValueReplay

    match reference, spec.observations.largest_image:
        case "value_replay", _:
            return ValueReplay(config.value_replay_huber_delta)
        case "reward_prediction", _:
            return RewardPrediction(make)
        case "pixel_control", image if image:
            return PixelControl(inputs[image.name], spec.actions, make)
    return load_object(reference, "auxiliary_tasks")()


def example_steps(network: Network, length: int) -> AuxiliarySteps:
    """Two blank sequences of this length."""
    actions, shape = network.spec.actions, (length, 2)
    observation = tree_map(tf.constant, network.spec.blank_observation(length + 1, 2))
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
