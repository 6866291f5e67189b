import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.envs import basic as envs
from tests.support.random_spaces import random_space
from tests.support.rig import Rig, spec_of
from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.spec import observed
from tfrl.networks.distribution import ActionDistribution
from tfrl.spaces import masks
from tfrl.spaces.actions import Action, ActionSpec
from tfrl.spaces.nesting import leaves, pick
from tfrl.system.errors import UserError


def wild_policy(actions, generator, count):
    policy = generator.normal(0, 2, (count, actions.logit_count + 2 * actions.number_count))
    return policy.astype(np.float32), actions.draw_noise(generator, (count,), np.float32)


def test_every_action_of_random_nested_spaces_lies_inside_its_space():
    for seed in range(300):
        generator = np.random.default_rng(seed)
        space = random_space(generator)
        actions = ActionSpec(space)
        policy, noise = wild_policy(actions, generator, 8)
        action = actions.sample(policy, noise)
        in_graph = ActionDistribution(actions, tf.constant(policy)).sample(tf.constant(noise))
        assert_array_equal(in_graph.choices, action.choices)
        assert_allclose(in_graph.numbers, action.numbers, rtol=1e-4, atol=1e-5)
        for decoded in actions.decode(action):
            assert space.contains(decoded), (space, decoded)
            for path, leaf in leaves(space):
                assert (pick(decoded, path).shape, pick(decoded, path).dtype) == (
                    leaf.shape,
                    leaf.dtype,
                )


@pytest.mark.parametrize("seed", range(8))
def test_agents_train_on_random_nested_spaces(seed, monkeypatch):
    generator = np.random.default_rng(seed)
    pair = [spaces.Tuple([random_space(generator, 1) for _ in range(3)]) for _ in range(2)]
    monkeypatch.setattr(envs, "drawn", lambda: envs.Spaced(*pair), raising=False)
    assert np.isfinite(
        Rig(env_type="tests.support.envs.basic:drawn", batch_size=4).learn(2)["loss"]
    )


def decoded(space, numbers):
    numbers = np.array(numbers, np.float32)
    return np.array(
        ActionSpec(space).decode(Action(np.empty((len(numbers), 0), np.int32), numbers))
    )


def test_continuous_actions_are_rescaled_and_clipped():
    space = spaces.Box(np.float32([10, 5, -np.inf]), np.float32([20, np.inf, np.inf]))
    assert_allclose(
        decoded(space, [[-1, -1, -7], [0.5, 2, 0], [9, 9, 9]]),
        [[10, 5, -7], [17.5, 7, 0], [20, 14, 9]],
    )


def test_each_value_of_an_integer_range_has_the_same_room():
    values = decoded(spaces.Box(0, 3, (1,), np.int64), np.linspace(-0.999, 0.999, 400)[:, None])
    assert np.bincount(values.ravel()).tolist() == [100] * 4


def test_sampling_follows_the_log_probabilities_of_unequal_choices():
    actions, generator = ActionSpec(spaces.MultiDiscrete([2, 3])), np.random.default_rng(0)
    policy = np.tile(np.log(np.float32([0.2, 0.8, 0.5, 0.3, 0.2])), (20_000, 1))
    action = actions.sample(policy, actions.draw_noise(generator, (20_000,), np.float32))
    assert_allclose(np.bincount(action.choices[:, 1]) / 20_000, [0.5, 0.3, 0.2], atol=0.01)
    log_prob = ActionDistribution(actions, policy[:1], [[True, True]]).log_prob(
        Action([[0, 1]], None)
    )
    assert_allclose(np.exp(log_prob), 0.2 * 0.3, 1e-5)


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
    with pytest.raises(UserError, match=f"{side} 'inner/list' is a Sequence"):
        spec_of("tests.support.envs.basic:unsupported", env_kwargs={"side": side})


def test_stacked_pictures_become_channels():
    config = dataclasses.replace(EnvironmentConfig(), frame_stack=4)
    (head,) = observed(spaces.Box(0, 255, (30, 40, 3), np.uint8), config, "float32").heads
    assert (head.shape, head.image_shape) == ((4, 30, 40, 3), (30, 40, 12))


@pytest.mark.parametrize(
    ("source", "name"),
    [("method", masks.METHOD), ("info", masks.INFO), ("observation", masks.OBSERVATION)],
)
def test_each_mask_source_is_found_and_obeyed(source, name):
    rig = Rig(
        env_type="tests.support.envs.basic:Masked",
        env_kwargs={"source": source},
        env_wrappers="tests.support.envs.basic:clipped",
        batch_size=40,
    )
    assert rig.spec.mask_source == name
    assert set(rig.collect().batch.trajectory.action.choices.flat) == {0, 2}


def test_a_mask_that_forbids_everything_is_tolerated_only_at_the_end():
    assert (
        Rig(env_type="tests.support.envs.basic:Masked", env_kwargs={"empty_at": 5})
        .collect()
        .episodes
    )
    with pytest.raises(UserError, match="forbids every option of 'action'"):
        Rig(env_type="tests.support.envs.basic:Masked", env_kwargs={"empty_at": 2}).collect()


MIXED = ActionSpec(
    spaces.Dict(
        {"a": spaces.MultiDiscrete([2, 3]), "b": spaces.Box(0, 1, (2,)), "c": spaces.MultiBinary(2)}
    )
)


@pytest.mark.parametrize(
    "given",
    [
        [1, 0, 0, 1, 1, 1, 0, 1, 1],
        {"a": (np.int8([1, 0]), np.int8([0, 1, 1])), "c": np.int8([0, 2])},
        {"a": [1, 0, 0, 1, 1], "b": None, "c": [[1, 0], [1, 1]]},
    ],
)
def test_flat_and_nested_masks_read_alike(given):
    assert_array_equal(masks.read_mask(MIXED, given), [1, 0, 0, 1, 1, 1, 0, 1, 1])


@pytest.mark.parametrize("given", [[1, 0, 1], [1, 1, 0, 0, 1, 1], {"a": True, "b": [0, 0], "c": 1}])
def test_active_flags_by_head_or_by_entry(given):
    assert_array_equal(masks.read_active(MIXED, given), [1, 1, 1, 1, 0, 0])


@pytest.mark.parametrize("read", [masks.read_mask, masks.read_active])
@pytest.mark.parametrize("given", [[1, 1], {"a": [1, 1, 1]}, [1] * 12])
def test_flags_of_the_wrong_size_are_refused(read, given):
    with pytest.raises(UserError, match="for each of the"):
        read(MIXED, given)
