"""What an episode records of its observations, their names, and their effects on the decision."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optree import tree_map

from tests.support.recorded import MIXED, RECORDED
from tests.support.rig import Rig, page_data, player_data, rows, spec_of
from tfrl.spaces.actions import MASKED_LOGIT
from tfrl.stats.explanation.effects import Decisions, _usual_values
from tfrl.stats.explanation.episode import explain
from tfrl.stats.input_ranges import InputRanges, Range, read_ranges
from tfrl.stats.pictures.inspector import Inspector
from tfrl.stats.pictures.value_plane import PlaneAxes

DIALS = "tests.support.envs.report:Dials"


def explained(weight_of_each_input, ranges=None, **flags):
    """An episode of a policy whose first layer reads each input with the given weight."""
    rig = Rig(env_type=DIALS, show_episodes="best", normalize_observations=False, **flags)
    weights = rig.global_agent.snapshot().weights
    first, *later = (k for k, v in weights.items() if k.startswith("actor") and v.ndim == 2)
    weights[first][:] = np.float32(weight_of_each_input)[:, None]
    for name in later:
        weights[name][:] = np.float32([-0.2, 0.2])[-weights[name].shape[1] :]
    trace = rig.collect().episodes[0].trace.build()
    critic = Inspector(rig.config.make_network(rig.spec)).load(weights)
    return explain(rig.spec, trace, critic, ranges or {}, [], PlaneAxes())


@pytest.mark.quick
@pytest.mark.parametrize("is_continuous", [False, True])
def test_only_the_input_that_the_policy_reads_has_an_effect(is_continuous):
    found = explained([0, 100, 0], env_kwargs={"is_continuous": is_continuous})
    wide, narrow, stuck = found.effects.values[..., 0].T
    assert narrow.min() > 0.05 and not wide.any() and not stuck.any()
    (rule,) = found.rules
    assert [each.entry for each in rule.inputs] == [1]
    assert (np.diff(rule.decisions[0, :, -1]) >= 0).all() and np.ptp(rule.decisions[..., -1]) > 0.5


def test_effects_follow_the_range_of_an_input_and_not_its_weight():
    wide, narrow, stuck = explained([0.003, 1, 0.05]).effects.values[..., 0].mean(0)
    assert wide > 10 * narrow > 0 == stuck
    assert [len(each.inputs) for each in explained([0.005, 50, 0]).rules] == [2]


def test_an_input_that_has_left_its_constant_has_an_effect():
    constant = Range.of(np.float32([[0, 0, 0]] * 2))
    assert explained([0, 0, 0.1], {"observation": constant}).effects.values[:, 2].min() > 0.05


@pytest.mark.quick
def test_a_change_of_decision_is_a_share_of_the_probability_or_of_the_range():
    policies = np.array([[np.log(3), MASKED_LOGIT, 0, 0.5, 0], [0, MASKED_LOGIT, 0, -7, 0]])
    decisions = Decisions(spec_of("tests.support.envs.basic:Recall").actions, policies)
    first, second = decisions.of(policies)
    assert_allclose([first, second], [[0.75, 0, 0.25, 0.5], [0.5, 0, 0.5, -1]])
    assert_allclose(decisions.distance(first, second), [0.25, 0.75])


@pytest.mark.quick
def test_ranges_equal_those_of_all_live_rows_and_survive_a_resume(tmp_path):
    spec, generator = spec_of(DIALS, frame_stack=2).observations, np.random.default_rng(0)
    seen = generator.normal([0, 5, 7], [1, 3, 0], (60, 32, 4, 2, 3)).astype(np.float32)
    is_live = generator.random((60, 32, 4)) > np.arange(60)[:, None, None] % 2 * 0.2
    for half in np.split(np.arange(60), 2):
        ranges = InputRanges(tmp_path / "input_ranges.npz", spec)
        for index in half:
            ranges.add(
                {"observation": np.where(is_live[index, ..., None, None], seen[index], np.nan)},
                is_live[index],
            )
        ranges.save()
    stored, expected = read_ranges(tmp_path / "input_ranges.npz"), Range.of(seen[is_live][:, -1])
    assert stored.decision_count == is_live.sum()
    assert_allclose(stored.ranges["observation"][:2], expected[:2])
    assert_allclose(stored.ranges["observation"][2:4], expected[2:4], rtol=0.25, atol=0.2)
    (tmp_path / "input_ranges.npz").write_bytes(b"PK torn")
    assert InputRanges(tmp_path / "input_ranges.npz", spec).ranges == {}


def test_a_value_far_outside_training_is_marked(train, command):
    run = train(env_type=DIALS, batch_size=64)
    command("test", log_dir=run, episode_count=1, env_kwargs={"scale": 50}, **RECORDED)
    (episode,) = run.glob("episodes/test*")
    wide, narrow, stuck = player_data(episode)["inputs"]
    values = np.array([row["observation"][1] for row in rows(episode / "episode.log")])
    assert set(np.flatnonzero(abs(values) > 0.02)) <= set(narrow["farSteps"]) != set()
    assert wide["farSteps"] == stuck["farSteps"] == [] and stuck["range"] == [7, 7]


def test_steps_hold_observations_by_key_and_masks(shared_run):
    run = shared_run(**MIXED)
    (episode,) = run.glob("episodes/train*")
    steps = json.loads((episode / "episode.json").read_text())["steps"]
    assert steps == rows(episode / "episode.log")
    assert np.shape(steps[0]["observation"]["board"]) == (3, 3, 2)
    assert min(steps[0]["observation"]["Far away"]) >= 900
    masks = [(step["mask"][k], step["distribution"][k]) for step in steps for k in step["mask"]]
    pairs = [tree_map(lambda a, b: a == (b > 0), *each) for each in masks if each[0] is not None]
    assert "False" in str(masks) and "False" not in str(pairs)


def test_an_image_is_stored_beside_the_log_and_shown_as_received(train):
    flags = {"env_type": "tests.support.envs.basic:picture", "env_kwargs": {"shape": [2, 12, 12]}}
    run = train(**flags, frame_stack=2, network_configuration="mlp", max_timestep=16, **RECORDED)
    (episode,) = run.glob("episodes/validation*")
    log, (image,) = rows(episode / "episode.log"), player_data(episode)["images"]
    assert log[0]["observation"] == "observations.npz"
    assert np.load(episode / "observations.npz")["observation"].shape == (len(log), 2, 12, 12)
    assert image["tiles"][::3] == ["frame 1, channel 0", "frame 2, channel 1"]


def test_errors_use_one_set_of_weights_though_training_changed_them(train):
    flags = {
        "env_type": "tests.support.envs.basic:Counter",
        "env_kwargs": {"limit": 20},
        "learning_rate": 0.05,
    }
    run = train(**flags, max_timestep=48, **RECORDED)
    trained, validated = (player_data(*run.glob(f"episodes/{k}*")) for k in ("train", "valid"))
    assert_allclose(trained["surprise"], validated["surprise"], rtol=1e-2, atol=1e-2)
    assert trained["valueWhenActing"] != trained["value"] and not validated["valueWhenActing"]
    assert [card["weightsStep"] for card in page_data(run / "index.html")["episodes"]] == [48, None]


def test_every_category_and_the_past_are_tried(train):
    flags = {"history_input": True, "network_has_internal_state": True, "max_episode_steps": 5}
    run = train(env_type="FrozenLake-v1", max_timestep=16, **flags, **RECORDED)
    inputs = player_data(next(run.glob("episodes/validation*")))["inputs"]
    assert [each["name"] for each in inputs] == ["cell", "memory", "last action and reward"]
    (head,) = spec_of("FrozenLake-v1").observations.heads
    assert sorted(_usual_values(head, 0, Range.of(np.array([[0], [4]])))) == [0, 1, 2, 3, 4]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("env_type", "flags", "first_input", "first_action"),
    [
        ("CartPole-v1", {}, "cart position", "push left"),
        ("Pendulum-v1", {}, "cos angle", "torque"),
        ("Acrobot-v1", {"frame_stack": 2}, "cos joint 1", "torque -1"),
        ("MountainCarContinuous-v0", {}, "position", "force"),
        ("LunarLanderContinuous-v3", {}, "x", "main engine"),
        ("Blackjack-v1", {}, "player's sum", "stick"),
        (
            "Blackjack-v1",
            {"env_wrappers": "gymnasium.wrappers:FlattenObservation"},
            "observation[0]",
            "stick",
        ),
        ("MiniGrid-Empty-5x5-v0", {}, "direction", "turn left"),
        ("ALE/Pong-v5", {}, "screen[0]", "NOOP"),
        ("KeyDoorMaze-v0", {}, "in row 1, column 1", "up"),
        ("Rooms-v0", {}, "in row 1, column 1", "up"),
        ("PointReach-v0", {}, "position x", "move x"),
        ("CartPoleHiddenVelocity-v1", {}, "cart position", "push left"),
    ],
)
def test_known_environments_have_names(env_type, flags, first_input, first_action):
    spec = spec_of(env_type, **flags)
    seen, done = (next(iter(each.names.values())) for each in (spec.observations, spec.actions))
    assert seen.entry(0) == first_input
    assert (done.options[0][0] if done.options else done.entry(0)) == first_action


@pytest.mark.parametrize("names", [["one", "two"], {"a": ["b"]}, 3])
def test_names_that_do_not_fit_only_warn(command, names):
    status, out, error = command("check", env_type=DIALS, env_kwargs={"names": names})
    assert status == 0 and "get_observation_names() is left out" in out + error


def test_an_environment_from_a_function_is_called_by_its_class():
    assert spec_of("tests.support.envs.report:make").title == "Dials"
