"""The runs that earlier releases stored."""

import shutil

import pytest

from tests.support.rig import ROOT, rows
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder


@pytest.mark.parametrize(
    "stored", sorted((ROOT / "tests/runs/stored").iterdir()), ids=lambda path: path.name
)
def test_a_stored_run_of_each_format_tests_and_resumes(stored, play, command, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "run")
    expected = rows(folder / "test_statistics.log")[0]
    line, _ = play(folder, episode_count=expected["episode_count"], redo=True)
    for name in ("extrinsic_reward", "value"):
        assert line[name] == pytest.approx(expected[name], 1e-3)
    further = {"max_timestep": line["global_step"] + 1, "show_episodes": "none"}
    if stored.name == "format_2_ensemble":  # Its own 32 eager gradient steps take seconds.
        further["minibatch_count"] = 2
    assert command("train", log_dir=folder, resume=True, **further)[0] == 0
    assert Checkpoints(RunFolder(folder)).latest().global_step > line["global_step"]
