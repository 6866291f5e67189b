"""`--seeds` and searches in an environment that allows one run at a time, or that has changed."""

import fcntl
import threading
from pathlib import Path

import pytest

from tests.support.envs.basic import Bandit
from tests.support.rig import QUICK
from tests.support.searches import (
    SMALL_SEARCH,
    ScriptedSlot,
    space_file,
)
from tfrl.commands import several_seeds
from tfrl.commands.train import train
from tfrl.commands.tuning.command import fit_to_environment
from tfrl.commands.tuning.plan import plan_search
from tfrl.config.fields import parse_values
from tfrl.runs.search_file import Run, read_search, write_search
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError
from tfrl.system.seeds import Purpose, split_episode_seed


class Licensed(Bandit):
    """One instance on the whole machine."""

    def __init__(self, path):
        super().__init__()
        self.licence = Path(path).open("w")  # noqa: SIM115
        fcntl.flock(self.licence, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def close(self):
        self.licence.close()


class Priced(Bandit):
    """A file adds to its reward: always, or only in validations."""

    def __init__(self, path):
        super().__init__()
        self.path = Path(path)

    def reset(self, *, seed=None, options=None):
        self.is_validation = seed is not None and split_episode_seed(seed)[1] is Purpose.VALIDATION
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        always, in_validations = map(float, self.path.read_text().split())
        return observation, reward + always + in_validations * self.is_validation, *rest


def own(name, path):
    return {"env_type": f"{__name__}:{name}", "env_kwargs": {"path": str(path)}}


def fitted(**flags):
    return fit_to_environment(plan_search(SMALL_SEARCH | flags), threading.Event())


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(4), raising=False)


@pytest.mark.usefixtures("four_cores")
def test_runs_take_turns_where_only_one_instance_can_be_open(tmp_path):
    def seeds_at_once(**flags):
        flags = parse_values(TrainConfig, QUICK | flags | {"seeds": "1,2", "log_dir": tmp_path})
        return several_seeds._plan(flags, threading.Event()).max_running

    licensed = own("Licensed", tmp_path / "licence") | {"environment_count": 1}
    assert fitted(**licensed, log_dir=tmp_path).slot_count == seeds_at_once(**licensed) == 1
    assert fitted(env_type="CartPole-v1", log_dir=tmp_path).slot_count == 4
    assert seeds_at_once(env_type="CartPole-v1") == 8
    with pytest.raises(UserError, match="--parallel_trials=2"):
        fitted(**licensed, log_dir=tmp_path, parallel_trials=2)


@pytest.mark.quick
def test_a_search_does_not_test_on_the_data_that_picks_its_winner(tmp_path):
    flags = SMALL_SEARCH | own("Priced", tmp_path / "training") | {"log_dir": tmp_path}
    flags |= {"validation_env_kwargs": {"path": "validation"}}
    (tmp_path / "training").write_text("0 0")
    with pytest.raises(UserError, match="Give --test_env_kwargs"):
        plan_search(flags)
    plan = plan_search(flags | {"test_env_kwargs": {"path": "test"}})
    assert plan.config.evaluated_environment.env_kwargs == {"path": "test"}


@pytest.mark.quick
def test_a_search_of_a_changed_environment_is_refused_and_can_start_over(
    command, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "tfrl.commands.tuning.command.Slot", lambda: ScriptedSlot(lambda job, step: None)
    )
    (price := tmp_path / "price").write_text("0 0")
    flags = SMALL_SEARCH | own("Priced", price) | {"log_dir": tmp_path / "search"}
    flags |= {"trial_count": 2, "parallel_trials": 1}
    assert command("tune", **flags)[0] == command("tune", **flags)[0] == 0
    before = read_search(tmp_path / "search")
    price.write_text("5 0")
    status, _, errors = command("tune", **flags | {"trial_count": 3})
    assert status == 2 and "has changed" in errors and "--start_over" in errors
    assert command("tune", **flags | {"trial_count": 1, "start_over": True})[0] == 0
    assert len(read_search(tmp_path / "search").trials) == 1
    assert [read_search(each) for each in tmp_path.glob("search_old_*")] == [before]


def test_a_stored_trial_shows_former_defaults_and_changes_that_random_play_misses(tmp_path):
    (price := tmp_path / "price").write_text("0 0")
    flags = own("Priced", price) | {"log_dir": tmp_path / "search", "parallel_trials": 1}
    plan = fitted(**flags, search_space=space_file(tmp_path))
    trial = Run(0, 1, plan.search.start, state="complete", validations=[(128, 1.0)], score=1.0)
    plan.search.trials, plan.search.chose_by_tests = [trial], True
    train(plan.flags_of(trial) | {"weight_decay": 0.25})
    write_search(plan.folder, plan.search)
    assert fitted(**flags).flags["weight_decay"] == 0.25
    price.write_text("0 5")
    with pytest.raises(UserError, match=r"for trial 0, its best checkpoint scored.*--start_over"):
        fitted(**flags)


def test_seeds_of_a_changed_environment_are_refused_and_can_start_over(
    command, tmp_path, monkeypatch
):
    def train_in_this_process(waiting, *_):
        for each in waiting:
            train(each)
        return {}

    monkeypatch.setattr(several_seeds, "_train_each", train_in_this_process)
    (price := tmp_path / "price").write_text("0 0")
    flags = QUICK | own("Priced", price) | {"log_dir": tmp_path / "seeds"}
    assert command("train", **flags, seeds="1")[0] == 0
    assert "is finished" in command("train", **flags, seeds="1")[1]
    price.write_text("5 0")
    for seeds in "1", "2":
        status, _, errors = command("train", **flags, seeds=seeds)
        assert status == 2 and "has changed" in errors and "--start_over" in errors
    assert command("train", **flags, seeds="2", start_over=True)[0] == 0
    assert [each.parent.name for each in tmp_path.glob("seeds/*/config.json")] == ["seed_2"]
    assert len(list(tmp_path.glob("seeds_old_*/seed_1/config.json"))) == 1


@pytest.mark.quick
def test_a_new_seed_takes_the_others_settings_but_not_their_earlier_budgets(tmp_path):
    history = {"gamma": 0.5, "earlier_budgets": (16, 1000)}
    train(QUICK | history | {"seed": 1, "log_dir": tmp_path / "seed_1"})
    (flags,) = several_seeds._plan({"seeds": (2,), "log_dir": tmp_path}, threading.Event()).waiting
    assert flags["gamma"] == 0.5 and "earlier_budgets" not in flags
