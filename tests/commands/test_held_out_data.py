"""Training, validations and tests each keep to their own data."""

import json

import pytest

import tfrl
from tests.support.rig import (
    ROOT,
    rows,
    training_episodes,
)
from tests.support.task_runs import TEST, best_score, env
from tfrl.environment.items import Items
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.system.errors import UserError
from tfrl.system.seeds import Purpose


def test_what_chooses_a_checkpoint_never_sees_the_tests_arguments(train, command):
    flags = env("Wage") | {"validation_env_kwargs": {"wage": 2}}
    folder = train(**flags, test_env_kwargs={"wage": 3})
    assert best_score(folder) == 10
    assert tfrl.test(folder, TEST | {"checkpoint": "best"}).mean_return == 15
    (seed,) = rows(folder / "validations.jsonl")[0]["seeds"]
    assert tfrl.test(folder, {"episode_seed": seed, "show_episodes": "none"}).mean_return == 10

    folder = train("two", **flags)
    assert tfrl.test(folder, TEST).mean_return == 10
    with pytest.raises(UserError, match="flatter"):
        tfrl.test(folder, TEST | {"checkpoint": "best"})
    output = command("test", log_dir=folder, checkpoint="best", env_kwargs={"wage": 4}, **TEST)[1]
    assert '{"wage": 4}' in output and '{"wage": 2}' not in output and "return 20" in output

    with pytest.raises(UserError, match="flatter"):
        tfrl.test(folder, TEST | {"checkpoint": "best", "env_kwargs": {"length": 2}})
    train("two", **flags, test_env_kwargs={"wage": 5}, resume=True)
    assert tfrl.test(folder, TEST | {"checkpoint": "best"}).mean_return == 25

    stored = json.loads((folder / "config.json").read_text())
    del stored["config"]["test_env_kwargs"]
    (folder / "config.json").write_text(json.dumps(stored))
    assert tfrl.test(folder, TEST | {"checkpoint": "best"}).mean_return == 10


@pytest.mark.parametrize(("name", "counts"), [("Shelf", [10, 5, 5]), ("SplitShelf", [15, 5, 5])])
def test_a_data_set_has_three_splits(name, counts, train):
    folder = train(**env(name), held_out_share=0.2, validation_episode_count=8)
    tested = tfrl.test(folder, {"show_episodes": "none"}).episodes
    splits = [
        {row["extrinsic_reward"] for row in training_episodes(folder)},
        set(rows(folder / "validations.jsonl")[0]["returns"]),
        {row["extrinsic_reward"] for row in tested},
    ]
    assert list(map(len, splits)) == counts and len(set.union(*splits)) == sum(counts)
    if name == "Shelf":
        grown = tfrl.test(folder, {"env_kwargs": {"size": 40}, "show_episodes": "none"})
        assert {row["extrinsic_reward"] for row in grown.episodes} & set(range(20)) == splits[2]


@pytest.mark.quick
def test_items_keep_their_splits_as_a_data_set_grows():
    def ids(size, purpose):
        items = Items(size, 0.1, 0.1)
        return {items.data_id(size, purpose, index) for index in range(items.count(purpose))}

    for purpose, share in (Purpose.TRAINING, 0.8), (Purpose.VALIDATION, 0.1), (Purpose.TEST, 0.1):
        assert ids(300, purpose) == ids(1000, purpose) & set(range(300))
        assert len(ids(1000, purpose)) == pytest.approx(1000 * share, abs=3)


@pytest.mark.quick
def test_a_stored_run_holds_no_items_out():
    config = read_stored(RunFolder(ROOT / "tests/runs/stored/format_2_ensemble")).config
    assert config.environment.held_out_share == 0
    for purpose in Purpose.TRAINING, Purpose.VALIDATION, Purpose.TEST:
        assert {Items(7).data_id(1, purpose, index) for index in range(7)} == set(range(7))


def test_episodes_that_follow_each_other_are_not_repeated_across_instances(train):
    folder = train(**env("Cursor"), validation_episode_count=3, save_interval_step=16)
    validations = [row["returns"] for row in rows(folder / "validations.jsonl")]
    assert validations == [pytest.approx([1, 2, 3])] * 2
    assert tfrl.test(folder, TEST | {"episode_count": 9}).mean_return == pytest.approx(5)
