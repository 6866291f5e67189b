"""What a search tries next, prunes and reruns, given made-up results."""

import pytest

from tests.support.searches import (
    SMALL_SEARCH,
    ScriptedSlot,
    made_up_search,
    scripted_search,
)
from tfrl.commands.tuning.progress import runs_done_and_left
from tfrl.commands.tuning.slot import Outcome
from tfrl.report.search_page import verdict
from tfrl.runs.search_file import read_search
from tfrl.system.errors import UserError


@pytest.mark.quick
@pytest.mark.parametrize("pruning", [True, False])
def test_the_search_homes_in_prunes_and_finds_what_mattered(tmp_path, pruning):
    search = made_up_search(tmp_path, trial_count=24, pruning=pruning)
    assert search.trials[0].settings["learning_rate"] == search.start["learning_rate"]
    assert len({each.seed for each in search.trials}) == 24
    assert search.winner().settings["learning_rate"] > 0.05
    assert search.importances["learning_rate"] > 2 * search.importances["gamma"]
    pruned = [each for each in search.trials if each.state == "pruned"]
    assert bool(pruned) == pruning and all(300 <= each.step < 1000 for each in pruned)
    assert runs_done_and_left(search)[1] == 0


@pytest.mark.quick
def test_the_winner_is_chosen_on_fresh_seeds_and_may_be_the_untuned_settings(tmp_path):
    def lucky_in_trials(flags, is_rerun):
        distance = abs(flags["learning_rate"] - 1e-3)
        return -distance if is_rerun else distance

    search = made_up_search(
        tmp_path, lucky_in_trials, trial_count=6, finalist_count=2, rerun_seed_count=4
    )
    assert [len(each.scores) for each in search.candidates()] == [4, 4, 4]
    assert not {each.seed for each in search.reruns} & {each.seed for each in search.trials}
    assert search.winner().name == "untuned" and "No trial beat" in verdict(search)


@pytest.mark.quick
def test_a_diverged_trial_is_recorded_and_the_search_goes_on(command, tmp_path, monkeypatch):
    def outcome(job, step):
        return Outcome("diverged", "Too fast.") if job.flags["seed"] == 1 else None

    monkeypatch.setattr("tfrl.commands.tuning.command.Slot", lambda: ScriptedSlot(outcome))
    flags = {"log_dir": tmp_path / "search", "trial_count": 3, "seed": 0, "parallel_trials": 1}
    status, out, _ = command("tune", **SMALL_SEARCH | flags)
    states = [each.state for each in read_search(tmp_path / "search").trials]
    assert status == 0 and states == ["complete", "diverged", "complete"]
    assert "Trial 1: diverged" in out and "Too fast." in out


@pytest.mark.quick
def test_a_search_whose_first_trials_all_fail_stops_with_the_cause(tmp_path):
    with pytest.raises(UserError, match=r"The first 5 trials have all failed\. No licence"):
        scripted_search(tmp_path, lambda *_: Outcome("failed", "No licence."), trial_count=9)
