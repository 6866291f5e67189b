"""Sets and graphs as spaces: reading, padding, masks and refusals."""

import numpy as np
import pytest
from gymnasium import spaces

from tests.support.envs.entities import NUMBER, Depot
from tests.support.rig import spec_of
from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.spec import agent_spaces, observed
from tfrl.runs.loop_state import pack, unpack
from tfrl.runs.spaces_file import build_space, describe_space
from tfrl.spaces import masks, padding
from tfrl.spaces.observations import stack_observations
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick
LIST = spaces.Sequence(NUMBER, stack=True)
GRAPH = spaces.Graph(NUMBER, NUMBER)


def read(space, *given):
    spec = observed(space, EnvironmentConfig(), "float32")
    return spec, stack_observations([spec.read(each) for each in given])


def test_stacked_and_plain_sequences_give_the_same_rows():
    card = spaces.Dict(suit=spaces.Discrete(4), marks=spaces.MultiBinary(2), name=spaces.Text(5))
    plain = [{"suit": 3, "marks": [0, 1]}, {"suit": 1, "marks": [1, 1]}]
    stacked = {"suit": [3, 1], "marks": [[0, 1], [1, 1]]}
    for space, given in (
        (spaces.Sequence(card), plain),
        (spaces.Sequence(card, stack=True), stacked),
    ):
        spec, seen = read(space, given)
        assert spec.names["observation"].entries == ("suit", "marks[0]", "marks[1]")
        assert spec.padded(seen)["observation"].tolist() == [[[3, 0, 1, 1], [1, 1, 1, 2]]]


def test_the_capacity_moves_in_few_steps_and_drops_no_entity():
    spec, capacities = read(LIST, [[0]])[0], []
    pad = padding.Padding(spec.layouts)
    for count in [*range(200), 150, 3]:
        items = np.arange(count, dtype=np.float32)[:, None]
        first, second = (
            each["observation"] for each in pad([read(LIST, x)[1] for x in (items, [])])
        )
        assert first.shape == second.shape and not second.any()
        assert np.array_equal(first[0, first[0, :, 1] > 0, :1], items)
        capacities.append(first.shape[1])
    assert sorted(set(capacities)) == [8, 16, 24, 32, 48, 64, 96, 128, 192, 256]
    assert capacities[-3:] == [256, 256, 8]


def test_a_batch_that_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(padding, "machine_memory", lambda: 1000)
    spec, seen = read(LIST, [[0]])
    with pytest.raises(UserError, match="Lower --batch_size"):
        padding.Padding(spec.layouts)(seen)


def test_sets_and_their_spaces_are_stored_without_pickle():
    env, arrays = Depot(), {}
    _, seen = read(env.observation_space, *(env.reset(seed=each)[0] for each in range(9)))
    again = unpack(pack(seen, arrays), arrays)
    assert all(np.array_equal(seen[name], again[name]) for name in seen)
    assert not any(each.dtype.hasobject for each in arrays.values())
    assert build_space(describe_space(env.observation_space)) == env.observation_space


@pytest.mark.parametrize(
    ("count", "given", "expected"),
    [
        (2, None, [1, 1, 0, 0]),
        (3, [1, 0, 1], [1, 0, 1, 0]),
        (2, [0, 1, 1, 1], [0, 1, 0, 0]),
        (0, [], [1, 0, 0, 0]),
    ],
)
def test_the_length_and_the_users_mask_both_apply(count, given, expected):
    config = EnvironmentConfig(action_entities=("observation",))
    _, actions = agent_spaces(config, LIST, spaces.Discrete(4), "float32")
    assert masks.legal_options(actions, given, np.zeros((count, 1))).tolist() == expected


@pytest.mark.parametrize(
    ("space", "given", "message"),
    [
        (LIST, np.zeros((4097, 1)), "4,097 entities, and the limit is 4,096"),
        (LIST, np.zeros((3, 2)), r"an entity has the shape \(2,\)"),
        (GRAPH, ([[0]], [[0]], [[0, 1]]), "names a node that is not among the 1"),
        (GRAPH, ([[0]], [[0], [0]], [[0, 0]]), "2 edges and 1 edge_links"),
        (GRAPH, ([[0]], [[0]], None), "edge_links has the shape"),
        (GRAPH, ([[0]], None, [[0, 0]]), "must come as an array"),
        (GRAPH, ([[0], [0]], [[0]], [[0, 0.5]]), "names a node"),
        (GRAPH, {}, "a dict, not a GraphInstance"),
        (spaces.Sequence(spaces.Dict(size=NUMBER)), [{}], "each has 'size'"),
        (spaces.Sequence(spaces.Discrete(10**9)), (), "limit is 4,096"),
        (spaces.Sequence(LIST), (), "holds a Sequence space"),
    ],
)
def test_a_wrong_set_is_refused(space, given, message):
    with pytest.raises(UserError, match=message):
        read(space, given)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"action_entities": "job:jbos"}, "no 'jbos' among .* Did you mean jobs"),
        ({"action_entities": "job:clock"}, "'clock' is no set"),
        ({"action_entities": "jobs"}, "Give job:jobs or speed:jobs or truck:jobs"),
        ({"action_entities": "job:jobs,job:trucks"}, "'job' twice"),
        ({"action_entities": "speed:trucks"}, "5 entities, and 'speed' only 2 options"),
        ({"frame_stack": 2}, "--network_has_internal_state"),
        ({"action_entities": "job:jobs", "history_input": True}, "another entity at each step"),
    ],
)
def test_wrong_flags_are_refused(flags, message):
    with pytest.raises(UserError, match=message):
        spec_of("tests.support.envs.entities:Depot", **flags)
