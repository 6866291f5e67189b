"""Action masks and active-action flags, in every form that environments give them."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal

import tfrl
from tests.support.rig import Rig, spec_of
from tests.support.surveys import env
from tfrl.spaces import masks
from tfrl.spaces.actions import ActionSpec
from tfrl.system.errors import UserError

MIXED = ActionSpec(
    spaces.Dict(
        {"a": spaces.MultiDiscrete([2, 3]), "b": spaces.Box(0, 1, (2,)), "c": spaces.MultiBinary(2)}
    )
)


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


@pytest.mark.quick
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


@pytest.mark.quick
@pytest.mark.parametrize("given", [[1, 0, 1], [1, 1, 0, 0, 1, 1], {"a": True, "b": [0, 0], "c": 1}])
def test_active_flags_by_head_or_by_entry(given):
    assert_array_equal(masks.read_active(MIXED, given), [1, 1, 1, 1, 0, 0])


@pytest.mark.quick
@pytest.mark.parametrize("read", [masks.read_mask, masks.read_active])
@pytest.mark.parametrize("given", [[1, 1], {"a": [1, 1, 1]}, [1] * 12])
def test_flags_of_the_wrong_size_are_refused(read, given):
    with pytest.raises(UserError, match="for each of the"):
        read(MIXED, given)


def test_a_mask_of_logits_is_refused():
    with pytest.raises(UserError, match="added to logits"):
        spec_of(**env("AdditiveMask"))


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "list"])
def test_one_entry_for_each_bit_says_whether_it_may_be_set(dtype):
    with Rig(**env("Buttons", mask=[True, False, True], dtype=dtype)) as rig:
        pressed = rig.collect().batch.trajectory.action.choices
    assert [set(pressed[..., bit].flat) for bit in range(3)] == [{0, 1}, {0}, {0, 1}]


def test_a_stored_policy_reads_such_a_mask_as_its_run_did(train):
    folder = train(**env("Buttons", mask=[1, 0, 1], dtype="int8"), max_timestep=16)
    policy, mask = tfrl.load_policy(folder), np.int8([1, 0, 1])
    assert {int(policy.act([0], mask, greedy=False)[0]) for _ in range(30)} == {0, 1}


def test_gymnasiums_form_of_a_mask_still_forces_bits():
    with Rig(**env("Buttons", mask=[1, 0, 2], dtype="int8")) as rig:
        pressed = rig.collect().batch.trajectory.action.choices
    assert [set(pressed[..., bit].flat) for bit in range(3)] == [{1}, {0}, {0, 1}]


def test_a_graph_worlds_bits_may_be_set_too():
    with Rig(env_type="tests.support.layers:ButtonWorld") as rig:
        pressed = rig.collect().batch.trajectory.action.choices
    assert [set(pressed[..., bit].flat) for bit in range(2)] == [{0, 1}, {0}]
