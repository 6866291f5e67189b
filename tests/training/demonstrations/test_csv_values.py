"""A CSV log's values, checked against the environment's spaces."""

import pytest

from tests.support.rig import spec_of
from tests.training.demonstrations.loading import CLEAN, HEADER, assert_same, from_text
from tfrl.config.demonstrations import DemonstrationConfig
from tfrl.environment.supervisor import Supervisor
from tfrl.runs.demonstrations_file import read_demonstrations, write_demonstrations
from tfrl.runs.folder import RunFolder
from tfrl.system.errors import UserError
from tfrl.training.demonstrations import csv_file
from tfrl.training.demonstrations.source import DemonstrationSource

pytestmark = pytest.mark.quick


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
    ("entry", "settings", "complaint"),
    [
        ("random", {"demonstration_format": {"decimal": ","}}, "is for a CSV file"),
        ("log.csv", {"dagger_rounds": 1}, "needs a rule to ask"),
        ("copy.npz", {}, "name its source again"),
        ("absent.csv", {}, "there is no file or Minari dataset"),
    ],
)
def test_a_source_that_cannot_serve_is_refused(entry, settings, complaint):
    spec = spec_of("tests.support.envs.basic:Corridor")
    config = DemonstrationConfig(entry, **settings)
    with pytest.raises(UserError, match=complaint):
        DemonstrationSource(config, spec, 1, (), Supervisor(spec.config)).load()
