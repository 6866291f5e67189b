"""The encoder and the head for sets and graphs."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from tests.support.agents import assert_numpy_acts_as_the_graph
from tests.support.envs.entities import Depot
from tests.support.rig import Rig
from tfrl.networks.numpy_policy import NumpyPolicy
from tfrl.spaces.observations import stack_observations

DEPOT = {
    "env_type": "tests.support.envs.entities:Depot",
    "action_entities": "job:jobs,truck:trucks",
    "entity_size": 6,
}


def disturbed(rig):
    """With random weights, as after learning."""
    generator = np.random.default_rng(0)
    for name, each in rig.network.variables.items():
        if not name.startswith("normalizer"):
            each.assign(generator.normal(0.05, 0.3, each.shape))
    return rig


def outputs(rig, *given):
    """Logits by action, and the value, for the first observation. The others only add padding."""
    seen = stack_observations([rig.spec.observations.read(each) for each in given])
    nothing = np.zeros((len(given), 0))
    policy, value, _ = NumpyPolicy(rig.network, critic=True)(seen, nothing > 0, nothing)
    return {head.name: policy[0, head.logits] for head in rig.spec.actions.heads}, value[0]


def full_depot(most=5):
    seen = (Depot(most).reset(seed=each)[0] for each in range(999))
    return next(x for x in seen if len(x["jobs"]) == most and len(x["roads"].edges) > most)


@pytest.mark.parametrize("flags", [{}, {"algorithm": "dqn"}, {"entity_attention": True}])
def test_permuting_the_entities_permutes_the_choice_and_leaves_the_value(flags):
    seen, order = full_depot(), [3, 0, 4, 1, 2]
    nodes, edges, links = seen["roads"]
    mirrored = spaces.GraphInstance(nodes[::-1], edges[::-1], len(nodes) - 1 - links[::-1])
    jobs = [seen["jobs"][index] for index in order]
    permuted = seen | {"jobs": jobs, "trucks": seen["trucks"][::-1], "roads": mirrored}
    with disturbed(Rig(**DEPOT, **flags, ordered_sequences=False)) as rig:
        (before, value), (after, same) = outputs(rig, seen), outputs(rig, permuted)
    assert np.ptp(before["job"]) > 1e-3 < np.ptp(before["truck"])
    assert_allclose(after["job"], before["job"][order], atol=1e-5)
    assert_allclose(after["truck"], before["truck"][::-1], atol=1e-5)
    assert_allclose([*after["speed"], *same], [*before["speed"], *value], atol=1e-5)


def test_the_order_of_a_sequence_counts_only_once_it_is_learned():
    seen = full_depot()
    both = seen, seen | {"jobs": seen["jobs"][::-1]}
    with Rig(**DEPOT) as rig:
        assert_allclose(*(outputs(rig, each)[1] for each in both), atol=1e-6)
        disturbed(rig)
        assert not np.allclose(*(outputs(rig, each)[1] for each in both), atol=1e-4)


@pytest.mark.parametrize("has_attention", [False, True])
def test_more_padding_changes_nothing_even_for_the_empty_set(has_attention):
    full = full_depot()
    no_roads = spaces.GraphInstance(np.zeros((0, 2)), None, None)
    with disturbed(Rig(**DEPOT, entity_attention=has_attention)) as rig:
        for seen in (full, full | {"jobs": (), "roads": no_roads}):
            (alone, value), (beside, same) = outputs(rig, seen), outputs(rig, seen, full_depot(12))
            assert np.isfinite(value).all()
            assert_allclose([*same, *beside["job"]], [*value, *alone["job"]], atol=1e-5)


@pytest.mark.parametrize("has_attention", [False, True])
def test_only_attention_lets_an_entity_see_the_others(has_attention):
    with disturbed(Rig(**DEPOT, entity_attention=has_attention, ordered_sequences=False)) as rig:
        network, seen = rig.network, full_depot()
        both = [rig.spec.observations.read(seen | {"jobs": seen["jobs"][:n]}) for n in (1, 5)]
        padded = rig.spec.observations.padded(stack_observations(both))
        prepared = network.prepare({name: each[None] for name, each in padded.items()})
        first = network.model.towers[0].embedded(prepared)["jobs"].features[:, 0]
    assert first.shape == (2, DEPOT["entity_size"])
    assert np.allclose(first[0], first[1], atol=1e-6) != has_attention


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_numpy_acts_as_the_graph(algorithm):
    flags = {"network_has_internal_state": True, "recurrent_size": 4, "entity_attention": True}
    with disturbed(Rig(**DEPOT, **flags, algorithm=algorithm)) as rig:
        assert_numpy_acts_as_the_graph(rig)
