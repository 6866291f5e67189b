"""The best, median and worst episodes of an evaluation, and their replay from a seed."""

import dataclasses

import pytest

import tfrl
from tests.support.recorded import RECORDED, copy_of, shown, summary
from tests.support.rig import page_data, rows, spec_of
from tfrl.evaluation.plan import find_episode, split_among_environments
from tfrl.stats import episode_selector
from tfrl.system import seeds

DIALS = {"env_type": "tests.support.envs.report:Dials"}


def kept(run, source):
    """Each labelled episode's return, by its step and label."""
    found = map(summary, shown(run, source))
    return {(s["global_step"], k): s["extrinsic_reward"] for s in found for k in s["kept_as"]}


def ranks_of(step, returns):
    ordered = sorted(returns)
    return {(step, "worst"): ordered[0], (step, "median"): ordered[3], (step, "best"): ordered[6]}


@pytest.mark.parametrize("env_type", [DIALS["env_type"], "tests.support.envs.faulty:Unseeded"])
def test_every_validation_keeps_its_true_best_median_and_worst(train, env_type):
    run = train(env_type=env_type, **RECORDED, validation_episode_count=7, save_interval_step=16)
    validations = rows(run / "validations.jsonl")
    first, second = (ranks_of(each["global_step"], each["returns"]) for each in validations)
    assert kept(run, "validation") == first | second
    assert [each["step"] for each in page_data(run / "index.html")["outcomes"]] == [32, 16]


@pytest.mark.parametrize(
    ("flags", "room"),
    [({}, 128), ({}, 2), ({"process_count": 2}, 128)],
    ids=["plain", "beyond memory", "processes"],
)
def test_so_does_a_test(shared_run, play, tmp_path, monkeypatch, flags, room):
    run = copy_of(shared_run(**DIALS, validation_episode_count=3), tmp_path)
    monkeypatch.setattr(episode_selector, "_MAX_CANDIDATES", room)
    _, episodes = play(run, episode_count=7, **RECORDED, **flags)
    returns = [row["extrinsic_reward"] for row in episodes]
    assert kept(run, "test") == ranks_of(32, returns)
    test, _ = page_data(run / "index.html")["outcomes"]
    assert [each["reward"] for each in test["episodes"]] == sorted(returns)
    assert sum(test["histogram"]["counts"]) == 7


def test_the_disk_budget_takes_the_latest_worst_last(train):
    flags = {"validation_episode_count": 7, "save_interval_step": 16, "max_timestep": 64}
    run = train(**DIALS, **RECORDED, **flags, episode_disk_budget=0.06)
    assert "--episode_disk_budget" in train.output and (64, "worst") in kept(run, "validation")


def test_a_seed_replays_its_episode_and_is_no_test(shared_run, command, tmp_path):
    run = copy_of(shared_run(**DIALS, validation_episode_count=3), tmp_path)
    changed = {"env_kwargs": {"scale": 3}, "greedy": False, "show_episodes": "none"}
    tested = tfrl.test(run, changed | {"episode_count": 20}).episodes[19]
    (replayed,) = tfrl.test(run, changed | RECORDED | {"episode_seed": tested["seed"]}).episodes
    assert replayed == tested | {"global_step": 32}
    data = page_data(run / "index.html")
    assert len(data["tests"]) == 1 and [card["source"] for card in data["episodes"]] == ["replay"]
    assert data["outcomes"][0]["flags"] == """--nogreedy --env_kwargs='{"scale": 3}'"""
    (validation,) = rows(run / "validations.jsonl")
    again = tfrl.test(run, {"episode_seed": validation["seeds"][2], "show_episodes": "none"})
    assert again.mean_return == validation["returns"][2]
    assert command("test", log_dir=run, episode_seed=5, episode_count=2)[0] == 2


@pytest.mark.quick
def test_a_shortened_seed_finds_its_episode():
    spec = dataclasses.replace(spec_of(DIALS["env_type"]), needs_short_seeds=True)
    seed = seeds.episode_seed(7, seeds.Purpose.VALIDATION, 31)
    plan, number = find_episode(spec, spec.usable_seed(seed), 7)
    assert plan.start(number).seed == seed


@pytest.mark.quick
def test_episodes_of_one_row_of_the_batch_share_an_environment():
    assert split_among_environments([0, 1, 2, 4, 5, 6], 4, 2) == ((0, 2, 4, 6), (1, 5))
    assert split_among_environments([1, 5], 4, 2) == ((1, 5),)
