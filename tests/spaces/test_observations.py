"""Observation spaces as named heads."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.rig import Rig, spec_of
from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.spec import observed
from tfrl.spaces.actions import ActionSpec
from tfrl.spaces.context import Context
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick


def test_observation_offsets_apply_to_the_one_hot_code():
    head = Rig(env_type="tests.support.envs.basic:Recall").network.inputs["seen/0"]
    assert_array_equal(head(tf.constant([-1, 0, 1])), np.eye(3))


def test_text_and_masks_are_left_out_and_keys_can_be_picked():
    observations = spec_of("tests.support.envs.basic:Recall").observations
    assert [head.name for head in observations.heads] == ["seen/0", "seen/1"]
    assert observations.text_leaves == ["story"]
    picked = spec_of(
        "tests.support.envs.basic:Recall", observation_keys="seen/1,action_mask"
    ).observations
    assert {head.name for head in picked.heads} == {"seen/1", "action_mask"}
    with pytest.raises(UserError, match="Did you mean seen/1"):
        spec_of("tests.support.envs.basic:Recall", observation_keys="sen/1")


@pytest.mark.parametrize("side", ["observation", "action"])
def test_an_unsupported_leaf_is_named_by_its_path(side):
    with pytest.raises(UserError, match=f"{side} 'inner/list' is a OneOf"):
        spec_of("tests.support.envs.odd:unsupported", env_kwargs={"side": side})


def test_stacked_pictures_become_channels():
    config = dataclasses.replace(EnvironmentConfig(), frame_stack=4)
    (head,) = observed(spaces.Box(0, 255, (30, 40, 3), np.uint8), config, "float32").heads
    assert (head.shape, head.image_shape) == ((4, 30, 40, 3), (30, 40, 12))


@pytest.mark.parametrize(
    ("shape", "chosen", "layout"),
    [
        ((5,), "auto", ""),
        ((5, 6), "auto", "hw"),
        ((8, 8, 3), "auto", "hwc"),
        ((9, 3, 3), "auto", "chw"),
        ((3, 30, 40), "auto", "chw"),
        ((2, 3, 4), "auto", "hwc"),
        ((4, 8, 8, 3), "auto", "shwc"),
        ((8, 8, 3), "chw", "chw"),
    ],
)
def test_the_axes_of_an_image_follow_from_its_shape_or_the_flag(shape, chosen, layout):
    config = EnvironmentConfig(image_layout=chosen)
    assert observed(spaces.Box(0, 1, shape), config, "float32").heads[0].layout == layout


def test_the_context_holds_the_last_action_and_the_squashed_reward():
    actions = ActionSpec(spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(10, 20, (1,))]))
    context = Context(actions, "float32", has_history=True, repeats=(1,), switching=None)
    assert context.first.tolist() == [0] * 5
    assert_allclose(context.after(context.first[None], (1, [12.5]), -3), [[0, 0, 1, -0.5, -0.75]])


@pytest.mark.parametrize(
    ("space", "settings", "complaint"),
    [
        (spaces.Text(3), {}, "no numbers to learn from"),
        (spaces.Box(0, 1, (4, 8, 8, 3)), {"frame_stack": 2}, "stacked already"),
        (spaces.Box(0, 1, (8, 8, 3)), {"image_layout": "shwc"}, "shwc does not fit"),
    ],
)
def test_a_space_that_does_not_suit_the_settings_is_refused(space, settings, complaint):
    with pytest.raises(UserError, match=complaint):
        observed(space, EnvironmentConfig(**settings), "float32")
