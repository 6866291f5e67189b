"""Environments that break the contract get the right result, or a refusal with a remedy."""

import json
import random
import re
import shutil

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tfrl
from tests.support.envs import contract as contract_envs
from tests.support.rig import QUICK, Rig, rows, spec_of, training_episodes
from tfrl.config import environment as environment_config
from tfrl.environment.contract import verdict
from tfrl.environment.contract.survey import Neighbours, survey
from tfrl.environment.episodes import EpisodeStart
from tfrl.environment.stepping.runner import EnvRunner
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.stats.statistics import TrainingStatistics, means_of
from tfrl.system.errors import UserError
from tfrl.training.replay.transitions import TransitionReplay

TEST = {"episode_count": 4, "redo": True, "show_episodes": "none"}


def env(name, **kwargs):
    return {"env_type": f"tests.support.envs.contract:{name}", "env_kwargs": kwargs}


def findings_of(name, **kwargs):
    return survey(spec_of(**env(name, **kwargs)), Neighbours.SAME_PROCESS)


@pytest.fixture
def refusal(command, tmp_path):
    def run(**flags):
        status, _, err = command("train", **QUICK | {"log_dir": tmp_path / "refused"} | flags)
        assert status != 0
        return err

    return run


def returns_of_test(folder, **settings):
    return [row["extrinsic_reward"] for row in tfrl.test(folder, TEST | settings).episodes]


@pytest.mark.parametrize(
    "name", ["singleton", "wrapped_singleton", "ClassState", "NoisyClassState", "SharedSimulator"]
)
def test_instances_that_share_state_are_refused(name, refusal, command, tmp_path):
    assert "--environment_count=1" in refusal(**env(name))
    assert not (tmp_path / "refused").exists()
    status, out, _ = command("check", **env(name))
    assert status == 1 and "FAULT" in out and "state of its own" in out
    assert name != "singleton" or command("check", **env(name), environment_count=1)[0] == 0


def test_sharing_is_judged_where_the_instances_live(train, refusal, tmp_path):
    train(**env("singleton"), env_backend="subprocess")
    shared = env("FileState", path=str(tmp_path / "state"))
    assert "shares state" in refusal(**shared, env_backend="subprocess")


@pytest.mark.parametrize("name", ["Guess", "CountsInstances", "Curriculum", "SharedGenerator"])
@pytest.mark.quick
def test_independent_instances_are_not_refused(name):
    assert not findings_of(name).interference


def test_an_unseeded_environment_is_not_taken_for_a_shared_one():
    spec = spec_of("tests.support.envs.basic:Unseeded")
    findings = survey(spec, Neighbours.SAME_PROCESS)
    assert not findings.interference
    assert "does not repeat" in next(verdict.warnings_of(spec, findings))


@pytest.mark.parametrize("name", ["Licensed", "LockFile", "singleton"])
def test_one_instance_trains_validates_and_tests(name, train, refusal, tmp_path):
    flags = env(name, **({"path": str(tmp_path / "lock")} if name == "LockFile" else {}))
    assert "--environment_count=1" in refusal(**flags)
    settings = {"max_timestep": 64, "save_interval_step": 16, "test_after_saving": True}
    folder = train(**flags, environment_count=1, episode_count=2, **settings)
    reports, episodes = rows(folder / "metrics.jsonl"), training_episodes(folder)
    assert [row["validation_step"] for row in reports] == [6] * 4
    assert {row["step"] for row in episodes} == {6}
    assert len({row["seed"] for row in episodes}) == len(episodes) == 8
    sound = train("sound", **env("Guess"))
    shutil.rmtree(sound / "checkpoints")
    shutil.copytree(folder / "checkpoints", sound / "checkpoints")
    assert returns_of_test(folder) == returns_of_test(sound)


def test_validation_takes_the_place_of_training_when_instances_run_out(train, refusal):
    assert "lower --environment_count" in refusal(**env("Licensed", seats=3), environment_count=4)
    folder = train(**env("Licensed", seats=3), validation_episode_count=4, save_interval_step=16)
    assert [row["validation_step"] for row in rows(folder / "metrics.jsonl")] == [6, 6]
    assert contract_envs.Licensed.open_now == 0


FATAL = [kind for kind in contract_envs.WRONG_VALUES if kind != "outside"]
CAUSE = "holds only|unknown category"


@pytest.mark.parametrize("kind", FATAL)
@pytest.mark.parametrize("env_type", ["tests.support.envs.contract:WrongValue", "WrongValue-v0"])
@pytest.mark.quick
def test_a_value_that_its_space_cannot_hold_is_refused_whenever_it_comes(kind, env_type):
    with Rig(env_type=env_type, env_kwargs={"kind": kind, "at": 20}) as rig:
        rig.collect(), rig.collect()
        with pytest.raises(UserError, match=CAUSE):
            rig.collect()


@pytest.mark.parametrize("kind", ["fraction as byte", "unknown category"])
def test_a_wrong_value_is_refused_in_subprocesses_tests_and_policies(kind, train, command):
    flags = env("WrongValue", kind=kind, at=4) | {"env_backend": "subprocess"}
    with Rig(**flags) as rig, pytest.raises(UserError, match=CAUSE):
        rig.collect()
    folder = train(**env("WrongValue", kind=kind, at=1000))
    with pytest.raises(UserError, match=CAUSE):
        tfrl.test(folder, {"env_kwargs": {"at": 3}})
    _, right, wrong = contract_envs.WRONG_VALUES[kind]
    policy = tfrl.load_policy(folder)
    assert policy.act(right) in (0, 1)
    with pytest.raises(UserError, match=CAUSE):
        policy.act(wrong)
    status, out, err = command("check", **env("WrongValue", kind=kind, at=3))
    assert status and re.search(CAUSE, out + err)


def test_a_wrong_value_is_refused_on_the_graph_back_end():
    with (
        Rig(env_type="tests.support.layers:HalvesWorld") as rig,
        pytest.raises(UserError, match=CAUSE),
    ):
        rig.collect()


@pytest.mark.parametrize("kind", ["fraction as byte", "unknown category"])
def test_a_terminal_observation_may_be_anything_finite(kind):
    with Rig(**env("WrongValue", kind=kind, only_terminal=True)) as rig:
        assert len(rig.collect().episodes) == 2


def test_a_number_outside_its_box_warns_once_and_is_passed_on(train):
    train(**env("WrongValue", kind="outside", at=3), thread_count=2, max_timestep=64)
    assert train.output.count("outside its space") == 1
    with Rig(**env("WrongValue", kind="outside")) as rig:
        assert (rig.collect().batch.trajectory.observation["observation"] == 7).all()


def test_a_wrapper_with_running_statistics_is_refused(refusal, train, command):
    assert "--normalize_observations" in refusal(**env("normalized"))
    assert "Centred" in refusal(**env("Guess"), env_wrappers="tests.support.envs.contract:Centred")
    assert command("check", **env("normalized"))[0] == 1
    folder = train(**env("normalized", frozen=True))
    with pytest.raises(UserError, match="NormalizeObservation"):
        tfrl.test(folder, {"env_kwargs": {"frozen": False}})


@pytest.mark.parametrize(
    "flags",
    [
        env("normalized"),
        env("ClassState"),
        env("WrongValue", kind="fraction as byte"),
        env("ChangesSpace", when="reset"),
        {"network_configuration": "tests.support.layers:AlwaysNoisy"},
    ],
)
def test_a_run_from_before_the_contract_opens_with_a_warning(flags, train, command, monkeypatch):
    monkeypatch.setattr(environment_config, "warn_once", (warnings := []).append)
    folder = train(**flags, strict_contract=False)
    stored = json.loads((folder / "config.json").read_text())
    del stored["config"]["strict_contract"]
    (folder / "config.json").write_text(json.dumps(stored))
    warnings.clear()
    assert len(returns_of_test(folder)) == 4
    assert command("train", log_dir=folder, max_timestep=64, resume=True)[0] == 0
    assert "cannot be trusted" in warnings[0]


def test_a_constructor_may_draw_a_name_that_must_be_new(tmp_path):
    flags = env("Scratch", path=str(tmp_path))
    for _ in range(2):
        Rig(**flags).close()
    assert len(list(tmp_path.iterdir())) == 6


def test_a_legacy_generator_is_seeded_and_keeps_its_kind():
    assert findings_of("LegacyGenerator").is_repeatable


def test_waiting_for_the_global_generators_is_no_hang(train):
    folder = train(**env("SlowDraws", source="numpy", limit=1), max_timestep=2, batch_size=1)
    assert len(returns_of_test(folder, episode_count=8, thread_count=8, env_timeout=0.7)) == 8


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("Curriculum", "played before"),
        ("staged", "played before"),
        ("SharedGenerator", "random generator"),
    ],
)
@pytest.mark.quick
def test_what_may_be_intended_is_warned_of(name, warning):
    (found,) = verdict.warnings_of(spec_of(**env(name)), findings_of(name))
    assert warning in found
    assert not list(verdict.warnings_of(spec_of(**env("Guess")), findings_of("Guess")))


@pytest.mark.parametrize("source", ["numpy", "seeds numpy", "python", "space", "drops seed"])
def test_shared_generators_give_the_same_episodes_on_any_threads(source, train):
    def episodes(name, **flags):
        played = training_episodes(train(name, **env("Draws", source=source), **flags))
        return sorted((row["seed"], row["value"]) for row in played)

    before = random.getstate(), np.random.get_state()[1].copy()
    first = episodes("first", thread_count=2)
    assert first == episodes("second", thread_count=2) and len({v for _, v in first}) == len(first)
    assert random.getstate() == before[0] and (np.random.get_state()[1] == before[1]).all()


@pytest.mark.parametrize("kwargs", [{"source": "constructor"}, {"source": "numpy", "after": 55}])
def test_draws_that_the_survey_misses_still_repeat(kwargs, train):
    flags = env("Draws", limit=60, **kwargs) | {"max_timestep": 128, "batch_size": 64}
    first, second = train("first", **flags), train("second", **flags)
    assert training_episodes(first) == training_episodes(second)
    threads = 1 if kwargs["source"] == "constructor" else 3
    assert returns_of_test(first, thread_count=1) == returns_of_test(first, thread_count=threads)


@pytest.mark.parametrize(
    "factory",
    [
        lambda: gym.vector.SyncVectorEnv([contract_envs.Guess]),
        lambda: [contract_envs.Guess(), contract_envs.Guess()],
    ],
)
def test_a_factory_of_several_environments_is_told_what_to_return(factory, tmp_path):
    with pytest.raises(UserError, match=r"return one gymnasium\.Env.*--environment_count"):
        tfrl.train(factory, {"log_dir": tmp_path / "run"})


def test_a_space_that_is_set_in_reset_is_the_one_used():
    with Rig(**env("ChangesSpace", when="reset")) as rig:
        assert set(rig.collect().batch.trajectory.action.choices.flat) == {0, 1, 2}


@pytest.mark.parametrize("when", ["reset", "step", "in place"])
@pytest.mark.quick
def test_a_space_that_changes_later_is_refused(when):
    with Rig(**env("ChangesSpace", when=when, at=10)) as rig:
        rig.collect()
        with pytest.raises(UserError, match="action_masks"):
            rig.collect()


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "list"])
def test_one_entry_for_each_bit_says_whether_it_may_be_set(dtype, train):
    flags = env("Buttons", mask=[True, False, True], dtype=dtype)
    with Rig(**flags) as rig:
        pressed = rig.collect().batch.trajectory.action.choices
    assert [set(pressed[..., bit].flat) for bit in range(3)] == [{0, 1}, {0}, {0, 1}]
    if dtype == "int8":
        policy, mask = tfrl.load_policy(train(**flags)), np.int8([1, 0, 1])
        assert {int(policy.act([0], mask, greedy=False)[0]) for _ in range(30)} == {0, 1}


def test_gymnasiums_form_of_a_mask_still_forces_bits():
    with Rig(**env("Buttons", mask=[1, 0, 2], dtype="int8")) as rig:
        pressed = rig.collect().batch.trajectory.action.choices
    assert [set(pressed[..., bit].flat) for bit in range(3)] == [{1}, {0}, {0, 1}]


def test_a_graph_worlds_bits_may_be_set_too():
    with Rig(env_type="tests.support.layers:ButtonWorld") as rig:
        pressed = rig.collect().batch.trajectory.action.choices
    assert [set(pressed[..., bit].flat) for bit in range(2)] == [{0, 1}, {0}]


def test_a_mask_of_logits_is_refused():
    with pytest.raises(UserError, match="added to logits"):
        spec_of(**env("AdditiveMask"))


@pytest.mark.parametrize(
    ("kwargs", "name"),
    [
        ({}, "success"),
        ({"as_array": True}, "success"),
        ({"key": "success", "at": 2}, "success"),
        ({"key": "crashed", "as_array": True}, "crashed"),
    ],
)
def test_a_flag_that_only_some_episodes_raise_counts_all_of_them(kwargs, name, train):
    folder = train(**env("Wins", **kwargs), max_timestep=80, validation_episode_count=8)
    report = rows(folder / "metrics.jsonl")[-1]
    assert report[name] == report[f"validation_{name}"] == 0.25
    assert tfrl.test(folder, TEST).statistics[name] == 0.25


def test_a_number_that_only_some_episodes_give_is_their_mean():
    assert means_of([{"level": 1.0}, {}]) == {"level": 1, "level_share": 0.5}


def test_success_falls_to_0_when_the_window_has_none():
    statistics = TrainingStatistics(1, 0, [{"extrinsic_reward": 1, "success": 1.0}])
    assert statistics.take_report()["success"] == 1
    statistics.add_rollout([{"extrinsic_reward": 0}], 1, 0)
    assert statistics.take_report()["success"] == 0


@pytest.mark.quick
def test_an_action_that_is_changed_in_place_is_repeated_and_shown_as_chosen():
    spec = spec_of(**env("ScalesAction"), action_repeat=3, history_input=True)
    runner = EnvRunner(spec, "it")
    runner.reset(EpisodeStart(0))
    assert runner.step(np.float32([0.5])).step_rewards == [5, 5, 5]
    assert runner.observation["#context"][0] == 0.5


@pytest.mark.quick
def test_gyms_old_mark_of_a_time_limit_truncates():
    with Rig(**env("PortedFromGym")) as rig:
        trajectory = rig.collect().batch.trajectory
    assert trajectory.truncated[4].all() and not trajectory.terminated.any()


def test_tiny_observations_reach_the_network(train):
    folder = train(**env("Faint"))
    floor = read_stored(RunFolder(folder)).config.normalizers.observation_variance_floor
    assert floor < 1e-20 and "--observation_variance_floor" in train.output
    for given, spread in (floor, 1), (1e-8, 0):
        with Rig(**env("Faint"), observation_variance_floor=given) as rig:
            rig.global_agent.observe(batch := rig.collect().batch)
            seen = rig.network.prepare(batch.trajectory.observation).heads["observation"]
        assert_allclose(np.std(seen), spread, atol=1e-3)


TD3 = {"algorithm": "td3", "minibatch_count": 2, "minibatch_size": 4, "replay_start": 8}


def test_td3_normalises_rewards_of_an_odd_size_or_says_that_it_should(train):
    def normalizes(name, **flags):
        return read_stored(
            RunFolder(train(name, **TD3 | flags))
        ).config.normalizers.normalize_rewards

    assert not normalizes("plain", **env("SteerGuess"))
    assert normalizes("tiny", **env("SteerGuess", prize=1e-5))
    told = {"normalize_rewards": False, "strict_contract": False}
    assert not normalizes("told", **env("SteerGuess", prize=1e-5), **told)
    assert "--normalize_rewards" in train.output.partition("too little")[2]


HINDSIGHT = TD3 | {"hindsight": True, "max_timestep": 160, "minibatch_size": 32}


def test_hindsight_refuses_a_reward_that_reads_info(refusal, train, command):
    assert "info['bump']" in refusal(**env("ReadsInfo"), **HINDSIGHT)
    assert "info['bump']" in refusal(**env("ReadsInfo", at=30), **HINDSIGHT)
    status, out, _ = command("check", **env("ReadsInfo"))
    assert status == 0 and "info['bump']" in out
    train(**env("ReadsInfo", key="never given"), **HINDSIGHT)


@pytest.mark.parametrize("is_dense", [False, True])
def test_a_relabelled_success_ends_the_episode_if_real_ones_do(is_dense, train, monkeypatch):
    draws, draw = [], TransitionReplay.draw
    monkeypatch.setattr(
        TransitionReplay, "draw", lambda self: draws.append(draw(self)) or draws[-1]
    )
    train(**env("EndsAtGoal", is_dense=is_dense), **HINDSIGHT | {"minibatch_size": 200})
    trajectory = draws[-1].trajectory
    reached, goal = (
        trajectory.final_observation[k][0, :, 0] for k in ("achieved_goal", "desired_goal")
    )
    assert trajectory.terminated[0, reached == goal].all() and (goal < 3).any()
    assert_array_equal(np.unique(reached[trajectory.terminated[0] & (reached != goal)]), [3])
    assert "another task" not in train.output


def installed_ids():
    import minigrid  # noqa: F401

    families = ("gymnasium.envs.classic", "gymnasium.envs.toy", "gymnasium.envs.box2d", "minigrid")
    by_class = {}
    for name, spec in gym.registry.items():
        if str(spec.entry_point).startswith(families) and "wfc" not in spec.entry_point:
            by_class.setdefault(spec.entry_point, name)
    return [name for name in by_class.values() if not name.startswith(("BabyAI", "CarRacing"))]


def test_installed_environments_pass():
    ids = installed_ids()
    assert len(ids) > 25
    for name in ids:
        spec = spec_of(name)
        findings = survey(spec, Neighbours.SAME_PROCESS, steps=10)
        assert not findings.interference and not findings.running_statistics, name
