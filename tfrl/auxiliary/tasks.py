"""Builds the tasks that `--auxiliary_tasks` names.

A task is a Keras layer that turns `AuxiliarySteps` into a loss for each decision, [L, N].
"""

import warnings

import keras
import tensorflow as tf

from tfrl.auxiliary.pixel_control import PixelControl
from tfrl.auxiliary.reward_prediction import RewardPrediction
from tfrl.auxiliary.steps import AuxiliarySteps
from tfrl.auxiliary.value_replay import ValueReplay
from tfrl.environment.spec import EnvironmentSpec
from tfrl.errors import UserError
from tfrl.imports import load_object
from tfrl.networks.encoders import LayerMaker
from tfrl.networks.inputs import HeadInput
from tfrl.networks.user_layer import cause_of, keras_defaults


def make_task(
    reference: str,
    spec: EnvironmentSpec,
    inputs: dict[str, HeadInput],
    example: AuxiliarySteps,
    make: LayerMaker,
) -> keras.Layer:
    """The example's shapes build its weights."""
    with keras_defaults(make), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Keras warns at length of the error that follows.
        try:
            task = _unbuilt(reference, spec, inputs, make)
            loss = task(example) if isinstance(task, keras.Layer) else None
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"--auxiliary_tasks: {reference} failed. {cause_of(error)}") from error
    if not tf.is_tensor(loss) or loss.shape != example.reward.shape:  # type: ignore[union-attr]
        raise UserError(
            f"--auxiliary_tasks: {reference} must be a Keras layer that returns a loss for each "
            "decision, shaped like steps.reward."
        )
    return task


def _unbuilt(
    reference: str, spec: EnvironmentSpec, inputs: dict[str, HeadInput], make: LayerMaker
) -> keras.Layer:
    match reference, spec.observations.largest_image:
        case "value_replay", _:
            return ValueReplay()
        case "reward_prediction", _:
            return RewardPrediction(make)
        case "pixel_control", image if image:
            return PixelControl(inputs[image.name], spec.actions, make)
    return load_object(reference, "auxiliary_tasks")()
