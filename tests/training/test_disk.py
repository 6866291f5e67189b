"""Disks that fill up, and folders that are in use."""

import errno
import resource
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.recorded import copy_of
from tests.support.rig import rows
from tfrl.config.outputs import RecordingConfig
from tfrl.report.render_process import RenderProcess
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.system.errors import UserError
from tfrl.system.files import append_bytes


def test_a_full_disk_costs_pictures_and_never_the_last_checkpoint(
    shared_run, train, command, tmp_path, monkeypatch
):
    folder, savez = copy_of(shared_run(), tmp_path), np.savez
    for reward in range(4):
        (episode := folder / f"episodes/{reward}").mkdir(parents=True)
        summary = f'{{"extrinsic_reward": {reward}, "global_step": 1}}'
        (episode / "episode.json").write_text(f'{{"summary": {summary}}}')

    def crowded(file, *unnamed, **arrays):
        savez(file, *unnamed, **arrays)
        if len(list(folder.glob("episodes/*"))) > room:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", crowded)
    room = 2
    train(log_dir=folder, max_timestep=48, resume=True)
    assert sorted(path.name for path in folder.glob("episodes/*")) == ["2", "3"]
    room = 0
    status, output, error = command("train", log_dir=folder, max_timestep=64, resume=True)
    assert status == 1 and "No space left" in error and "Saved at step 48" in output
    assert Checkpoints(RunFolder(folder)).latest().global_step == 48
    assert (folder / "episodes/3").exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    with pytest.raises(UserError, match="nearly full"):
        RenderProcess.write(
            SimpleNamespace(_folder=RunFolder(folder), _config=RecordingConfig()), *[None] * 5
        )


def test_a_row_that_does_not_fit_is_not_torn(tmp_path):
    path = tmp_path / "log"
    append_bytes(path, b"row\n")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (6, limits[1]))
    try:
        with pytest.raises(OSError):
            append_bytes(path, b"another\n")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"row\n"


def test_a_live_run_refuses_a_trainer_untouched_and_admits_a_tester(shared_run, command, tmp_path):
    folder = copy_of(shared_run(), tmp_path)
    with RunFolder(folder).locked():
        (folder / "index.html").unlink()
        assert "Another process" in command("train", log_dir=folder)[2]
        assert not (folder / "index.html").exists()
        assert command("test", log_dir=folder, episode_count=1, show_episodes="none")[0] == 0
    assert rows(folder / "test_statistics.log")
