"""Instances that share state, or of which only so many may be open."""

import shutil

import gymnasium as gym
import pytest

from tests.support.envs import contract as contract_envs
from tests.support.rig import rows, spec_of, training_episodes
from tests.support.surveys import env, findings_of, returns_of_test, surveyed, task
from tfrl.environment.contract import verdict
from tfrl.environment.contract.survey import Neighbours, survey


@pytest.mark.quick
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (env("singleton"), "gives the same object every time"),
        (env("wrapped_singleton"), "gives the same object every time"),
        (env("ClassState"), "stepping one changes another's episode"),
        (env("NoisyClassState"), "stepping one changes another's episode"),
        (task("SharedClock"), "stepping one changes another's episode"),
        (env("SharedSimulator"), "all of them change the object 'simulator'"),
        (env("Licensed"), "while another instance is open (no licence left)"),
    ],
    ids=str,
)
def test_the_survey_finds_how_instances_interfere(flags, cause):
    spec = surveyed(**flags)
    fault = verdict.interference_fault(spec, Neighbours.SAME_PROCESS)
    assert cause in fault and "--environment_count=1" in fault and not spec.replays_exactly
    assert ("state of its own" in fault) == ("Licensed" not in flags["env_type"])
    assert "--env_backend=subprocess" in fault
    assert "subprocess" not in verdict.interference_fault(spec, Neighbours.OTHER_PROCESSES)


@pytest.mark.parametrize("name", ["Guess", "CountsInstances", "Curriculum", "SharedGenerator"])
@pytest.mark.quick
def test_independent_instances_are_not_refused(name):
    assert not findings_of(name).interference


def test_an_unseeded_environment_is_not_taken_for_a_shared_one():
    spec = spec_of("tests.support.envs.faulty:Unseeded")
    findings = survey(spec, Neighbours.SAME_PROCESS)
    assert not findings.interference
    assert "does not repeat" in next(verdict.warnings_of(spec, findings))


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


def test_training_and_check_refuse_instances_that_share_state(refusal, command, tmp_path):
    assert "--environment_count=1" in refusal(**env("singleton"))
    assert not (tmp_path / "refused").exists()
    status, out, _ = command("check", **env("singleton"))
    assert status == 1 and "FAULT" in out and "state of its own" in out
    assert command("check", **env("singleton"), environment_count=1)[0] == 0


def test_sharing_is_judged_where_the_instances_live(train, refusal, tmp_path):
    folder = train(**env("singleton"), env_backend="subprocess")
    assert {row["step"] for row in training_episodes(folder)} == {6}
    shared = env("FileState", path=str(tmp_path / "state"))
    assert "shares state" in refusal(**shared, env_backend="subprocess")


@pytest.mark.parametrize("name", ["LockFile", "singleton"])
def test_one_instance_trains_validates_and_tests(name, train, refusal, shared_run, tmp_path):
    flags = env(name, **({"path": str(tmp_path / "lock")} if name == "LockFile" else {}))
    assert "--environment_count=1" in refusal(**flags)
    settings = {"max_timestep": 32, "save_interval_step": 16, "test_after_saving": True}
    folder = train(**flags, environment_count=1, episode_count=2, **settings)
    reports, episodes = rows(folder / "metrics.jsonl"), training_episodes(folder)
    assert [row["validation_step"] for row in reports] == [6] * 2
    assert {row["step"] for row in episodes} == {6}
    assert len({row["seed"] for row in episodes}) == len(episodes) == 4
    sound = shutil.copytree(shared_run(**env("Guess")), tmp_path / "sound")
    shutil.rmtree(sound / "checkpoints")
    shutil.copytree(folder / "checkpoints", sound / "checkpoints")
    assert returns_of_test(folder) == returns_of_test(sound)


def test_validation_takes_the_place_of_training_when_instances_run_out(train, refusal):
    assert "lower --environment_count" in refusal(**env("Licensed", seats=3), environment_count=4)
    folder = train(**env("Licensed", seats=3), validation_episode_count=4, save_interval_step=16)
    assert [row["validation_step"] for row in rows(folder / "metrics.jsonl")] == [6, 6]
    assert contract_envs.Licensed.open_now == 0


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
