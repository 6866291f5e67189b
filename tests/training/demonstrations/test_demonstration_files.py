"""Demonstrations from CSV files and Minari datasets, and `tfrl record`."""

import minari
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.demonstrations import CLEAN, HEADER, assert_same, from_text, load
from tfrl.runs.demonstrations_file import read_demonstrations, write_demonstrations
from tfrl.runs.folder import RunFolder
from tfrl.system.errors import UserError
from tfrl.training.demonstrations import csv_file

pytestmark = pytest.mark.quick

INVENTORY, RULE = "examples/inventory.py:Inventory", "examples/rules.py:order_up_to"


def test_a_final_observation_stays_with_the_episode_that_it_ends(tmp_path):
    text = "obs0,obs1,action,truncated\n1,0,1,1\n2,1,,\n3,0,1,0\n4,1,0,1\n5,2,,\n"
    episodes = from_text(tmp_path, text)
    assert [each.observation["observation"][:, 0].tolist() for each in episodes] == [
        [1, 2],
        [3, 4, 5],
    ]


def test_a_csv_file_gives_its_episodes(tmp_path):
    first, second = from_text(tmp_path, CLEAN)
    assert first.observation["observation"].tolist() == [[1, 0], [2, 1], [2, 1]]
    assert first.action.choices.tolist() == [[1], [0]] and first.terminated.tolist() == [
        False,
        True,
    ]
    assert first.step_rewards.tolist() == [[0.5], [1.25]] and not first.has_final_observation
    assert second.length == 1 and second.observation["observation"][-1].tolist() == [4, 1]
    assert len(from_text(tmp_path, CLEAN, count=1)) == 1
    write_demonstrations(RunFolder(tmp_path), [first, second])
    assert_same(read_demonstrations(RunFolder(tmp_path)), [first, second])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace("\n", "\r\n\r\n"),
        "\ufeffOrders of March\n\n" + CLEAN.upper(),
        CLEAN.replace("observation[0],observation[1]", "Obs 1, obs_2").replace(",1\nb", ",True\nb"),
        HEADER + "a,1,2,1,0,1.25,1\nb,1,4,1,NaN,,\nb,0,3,0,1.0,0,0\na,0,1,0,1,0.5,0\n",
        "timestep,obs,action,reward,terminated,note\n0,[1. 0.],1,0.5,no,x\n"
        '1,"[2.0, 1.0]",0,1.25,yes,y\n0,"array([3., 0.], dtype=float32)",1,0,no,z\n'
        '1,"(4, 1)",,,,\n',
        "t,obs0,obs1,action,reward,terminated\n0,1,0,1,0.5,0\n0.02,2,1,0,1.25,1\n"
        "0.04,3,0,1,0,0\n0.06,4,1,,,\n",
    ],
    ids=["semicolons", "tabs", "title", "names", "shuffled", "lists", "ends alone"],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, text):
    assert_same(from_text(tmp_path, text), from_text(tmp_path, CLEAN))
    assert_same(
        from_text(tmp_path, text.lstrip("\ufeff"), encoding="utf-16"), from_text(tmp_path, CLEAN)
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a,1,2,1,0", "a,1,2,1,5", r"line 3 \(episode a, step 1\): column 'action' is 5, outside"),
        ("a,1,2,1,0", "a,1,2,1,0.5", "episode a, step 1.*'action' is 0.5, and must be a whole"),
        ("b,0,3", "b,0,99", r"episode b, step 0\): column 'observation\[0\]' is 99, outside"),
        ("b,0,3", "b,0,", r"episode b, step 0\): column 'observation\[0\]' has no finite"),
        ("b,0,3", "b,0,three", "episode b, step 0.*'three' is not a number"),
        ("1.25", "", "episode a, step 1.*'reward' has no finite"),
        ("b,1,4", "b,2,4", "episode b, step 2.*does not follow step 0"),
        ("observation[1]", "speed", r"need the columns observation\[0\] to observation\[1\]"),
        ("reward", "observation[2]", "more columns of 'observation' than the 2"),
        ("reward", "Action", "mean the same"),
        (CLEAN[len(HEADER) :], "", "log.csv"),
    ],
)
def test_data_that_do_not_fit_are_refused_with_their_place(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        from_text(tmp_path, CLEAN.replace(old, new))


def test_masks_limits_and_repeats_are_checked(tmp_path, monkeypatch):
    text = "observation,action,mask_0,mask_1,mask_2\n0,2,1,0,1\n0,1,1,0,1\n"
    with pytest.raises(UserError, match=r"step 1\): column 'action' is 1, which the action mask"):
        from_text(tmp_path, text, "tests.support.envs.basic:Masked")
    with pytest.raises(UserError, match="--action_repeat"):
        from_text(tmp_path, CLEAN, action_repeat=2)
    monkeypatch.setattr(csv_file, "MOST_BYTES", 10)
    with pytest.raises(UserError, match="is over"):
        from_text(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("env_type", "rule", "flags"),
    [
        (INVENTORY, RULE, {"frame_stack": 2, "history_input": True}),
        ("tests.support.envs.basic:Recall", "tests.support.rules:Remember", {}),
        ("MiniGrid-Empty-5x5-v0", "random", {}),
        ("Pendulum-v1", "random", {}),
    ],
)
def test_minari_loads_a_recording_which_equals_the_rules_own_play(
    command, monkeypatch, tmp_path, env_type, rule, flags
):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    given = {"env_type": env_type, "rule": rule, "dataset_id": "shop/rule-v0", "episode_count": 2}
    assert command("record", **given)[::2] == (0, "")
    dataset, played = minari.load_dataset("shop/rule-v0"), load(rule, env_type, 2, **flags)
    assert list(minari.list_local_datasets()) == ["shop/rule-v0"]
    assert dataset.total_steps == sum(each.length for each in played)
    assert_allclose(dataset[1].rewards, played[1].step_rewards[:, 0])
    for entry in ("shop/rule-v0", tmp_path / "shop/rule-v0"):
        read = load(entry, env_type, **flags)
        assert_same(*([e._replace(mask=e.mask[:-1]) for e in each] for each in (read, played)))
    status, _, errors = command("record", **given)
    assert status == 2 and "exists" in errors
    with pytest.raises(UserError, match="declares its observation as"):
        load("shop/rule-v0")


def test_a_run_is_recorded_in_its_own_environment(train, command, tmp_path):
    folder = train(env_type="CartPole-v1", max_episode_steps=8)

    def recorded(name, **flags):
        assert (
            command("record", log_dir=folder, output=tmp_path / name, episode_count=3, **flags)[0]
            == 0
        )
        return minari.MinariDataset(tmp_path / name / "data")

    greedy = recorded("greedy")
    env = greedy.recover_environment()
    (about,) = greedy.storage.get_episode_metadata([0])
    assert_array_equal(env.reset(seed=about["seed"])[0], greedy[0].observations[0])
    assert greedy.total_episodes == 3 and greedy.total_steps == 24
    assert recorded("capped", episode_step_cap=2, checkpoint="best").total_steps == 6
    assert (recorded("other", seed=2)[0].observations[0] != greedy[0].observations[0]).any()
    sampled = recorded("sampled", greedy=False)
    assert any(
        a.actions.tolist() != b.actions.tolist() for a, b in zip(sampled, greedy, strict=True)
    )
    status, _, errors = command("record", log_dir=folder, output=tmp_path / "x", checkpoint=7)
    assert status == 2 and "7" in errors


def test_a_rule_that_fails_leaves_the_episodes_before_it(command, tmp_path):
    (tmp_path / "late.py").write_text("n = iter([0] * 7)\ndef rule(*_):\n    return next(n)\n")
    flags = {"env_type": "tests.support.envs.basic:Counter", "output": tmp_path / "data"}
    status, _, errors = command("record", rule=f"{tmp_path}/late.py:rule", **flags)
    assert status == 2 and "late.py:rule" in errors and "episode 2, at step 1" in errors
    assert len(load(tmp_path / "data", "tests.support.envs.basic:Counter")) == 2
