"""What a search's result may rest on, and what the preset that it writes gives other algorithms."""

import json
import tomllib

import pytest

import tfrl
from tests.support.searches import (
    SMALL_SEARCH,
    ScriptedSlot,
    scripted_search,
)
from tfrl.commands.tuning.slot import Outcome
from tfrl.config.fields import flatten_config
from tfrl.runs.search_file import SEARCH_FILE, read_search, write_search
from tfrl.runs.settings.resolve import resolve, write_preset
from tfrl.system.errors import UserError

quick = pytest.mark.quick


def contrary_test(job, step):
    test = {"extrinsic_reward": -job.flags["learning_rate"]}
    return Outcome("complete", test=test) if step == 1000 else None


def rate_of(search, candidate):
    return (search.start | candidate.settings)["learning_rate"]


@quick
def test_validations_choose_the_winner_and_its_test_is_only_reported(tmp_path):
    search = scripted_search(tmp_path, contrary_test)
    highest = max(rate_of(search, each) for each in search.candidates())
    assert rate_of(search, search.winner()) == highest
    assert search.winner().mean == pytest.approx(-highest)


@quick
def test_a_stored_search_keeps_the_winner_that_its_tests_chose_until_it_is_extended(tmp_path):
    scripted_search(tmp_path, contrary_test)
    path = tmp_path / "search" / SEARCH_FILE
    stored = json.loads(path.read_text())
    del stored["chose_by_tests"], stored["fingerprint"]
    path.write_text(json.dumps(stored))
    for trial_count, pick in (4, min), (5, max):
        search = scripted_search(tmp_path, contrary_test, trial_count=trial_count)
        rates = [rate_of(search, each) for each in search.candidates()]
        assert rate_of(search, search.winner()) == pick(rates)


@quick
@pytest.mark.parametrize(
    ("fails", "failure"),
    [
        (lambda job: job.flags["log_dir"].endswith("trials/trial_1"), ""),
        (lambda job: job.flags["seed"] % 4 and not job.test_flags, "3 of the 4 trials failed. No."),
        (lambda job: "/reruns/trial" in job.flags["log_dir"], "9 of the 12 reruns failed. No."),
    ],
)
def test_a_search_that_mostly_failed_says_so_and_tries_again(tmp_path, fails, failure):
    def outcome(job, step):
        return Outcome("failed", "No.") if fails(job) else None

    assert scripted_search(tmp_path, outcome, seed=0).failure() == failure
    again = scripted_search(tmp_path, seed=0)
    assert len(again.ranked_trials()) == (4 if failure else 3) and not again.failure()


@quick
def test_a_search_that_mostly_failed_exits_with_an_error(command, tmp_path, monkeypatch):
    def outcome(job, step):
        return None if job.flags["seed"] == 0 else Outcome("failed", "No licence.")

    monkeypatch.setattr("tfrl.commands.tuning.command.Slot", lambda: ScriptedSlot(outcome))
    flags = {"log_dir": tmp_path / "search", "trial_count": 3, "seed": 0, "parallel_trials": 1}
    status, out, errors = command("tune", **SMALL_SEARCH | flags)
    assert status == 2 and "2 of the 3 trials failed. No licence." in errors
    assert "No trial beat" not in out


@quick
def test_a_trial_that_is_killed_again_without_progress_has_failed(tmp_path):
    starts = []

    def outcome(job, step):
        if job.flags["log_dir"].endswith("trials/trial_1") and step == 300:
            starts.append(job.may_resume)
            return Outcome("failed", "Killed.", was_killed=True)
        return None

    assert scripted_search(tmp_path, outcome).trials[1].state == "failed"
    assert starts == [False, True]


@quick
def test_a_searchs_secrets_are_kept_apart_and_come_back(tmp_path):
    search = scripted_search(tmp_path)
    search.untuned["env_kwargs"] = {"api_key": "hunter2hunter2"}
    write_search(tmp_path, search)
    assert "hunter2" not in (tmp_path / SEARCH_FILE).read_text()
    assert read_search(tmp_path).untuned == search.untuned
    write_preset(tmp_path / "best.toml", search.untuned)
    assert "hunter2" not in (tmp_path / "best.toml").read_text()


def settings(**flags):
    return flatten_config(resolve(flags).config) | {"preset": ""}


@quick
@pytest.mark.parametrize("algorithm", ["ppo", "examples/custom_algorithm.py:AdvantageWeighted"])
def test_a_written_preset_keeps_one_algorithms_settings_from_the_others(tmp_path, algorithm):
    task = {"env_type": "Pendulum-v1", "max_episode_steps": 50}
    own = task | {"algorithm": algorithm, "environment_count": 32, "gamma": 0.5}
    tfrl.save_preset(path := tmp_path / "mine.toml", own)
    assert tomllib.loads(path.read_text())[algorithm]["environment_count"] == 32
    assert settings(preset=path) == settings(**own)
    assert settings(preset=path, algorithm="sac") == settings(**task, algorithm="sac")


@quick
def test_a_flat_preset_of_one_algorithm_is_refused_for_another(tmp_path):
    (path := tmp_path / "flat.toml").write_text('algorithm = "ppo"\nenvironment_count = 8\n')
    assert settings(preset=path)["environment_count"] == 8
    with pytest.raises(UserError, match=r"sac would take its environment_count.*\[ppo\]"):
        settings(preset=path, algorithm="sac")
