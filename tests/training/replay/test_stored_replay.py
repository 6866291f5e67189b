"""The replay store in a run's checkpoints."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.rig import ROOT


def stored_replay(folder):
    return dict(np.load(max(folder.glob("checkpoints/replay_*.npz")), allow_pickle=False))


def test_the_store_is_saved_with_each_checkpoint_and_resumed(train, command):
    flags = {"replay_mean": 1, "replay_start": 999, "save_interval_step": 16}
    folder = train(**flags, checkpoints_to_keep=2, max_timestep=48, validation_episode_count=0)
    names = sorted(path.stem for path in folder.glob("checkpoints/*_*.npz"))
    assert names == [f"{kind}_{step:09}" for kind in ("replay", "step") for step in (32, 48)]
    before = stored_replay(folder)
    assert command("train", log_dir=folder, max_timestep=80, resume=True)[0] == 0
    after = stored_replay(folder)
    assert_array_equal(after["observation/0"][: len(before["reward"])], before["observation/0"])
    assert len(set(after["trajectory/episode"])) == len(after["trajectory/episode"])
    assert len(after["trajectory/episode"]) > len(before["trajectory/episode"])

    changed = {"extrinsic_reward_manipulator": "sign", "max_timestep": 96}
    assert "cannot go on" in command("train", log_dir=folder, resume=True, **changed)[2]

    path = max(folder.glob("checkpoints/replay_*.npz"))
    path.write_bytes(path.read_bytes().replace(after["log_prob"][:2].tobytes(), bytes(8)))
    status, _, error = command("train", log_dir=folder, max_timestep=96, resume=True)
    assert status == 0 and "is damaged" in error and path.with_suffix(".damaged").exists()
    assert command("test", log_dir=folder, episode_count=1, show_episodes="none")[0] == 0


@pytest.mark.parametrize("backend", ["gymnasium", "subprocess"])
def test_snapshots_are_stored_with_their_steps(train, backend):
    flags = {
        "env_type": "tests.support.envs.basic:Flagged",
        "replay_mean": 1,
        "env_backend": backend,
    }
    stored = stored_replay(train(**flags, replay_snapshots=True, replay_start=99))
    assert [row.tobytes() for row in stored["snapshot"][:12]] == [b"at %03d" % t for t in range(12)]


@pytest.mark.parametrize("backend", ["graph", "gymnasium"])
def test_without_the_hook_a_snapshot_is_the_state(train, backend):
    flags = {"env_type": "CartPole-v1", "max_episode_steps": 4, "env_backend": backend}
    stored = stored_replay(train(**flags, replay_mean=1, replay_snapshots=True, replay_start=99))
    assert_allclose(stored["snapshot"][:4].view(np.float64), stored["observation/0"][:4], 1e-6)


def test_images_are_stored_as_bytes(train):
    flags = {"env_type": "tests.support.envs.basic:picture", "env_kwargs": {"shape": [7, 7, 3]}}
    assert (
        stored_replay(train(**flags, replay_mean=1, replay_start=99, max_timestep=16))[
            "observation/0"
        ].dtype
        == np.uint8
    )


def test_the_stored_replay_of_format_1_opens_whole(command, tmp_path):
    folder = shutil.copytree(ROOT / "tests/runs/stored/format_1_replay", tmp_path / "run")
    before = stored_replay(folder)
    flags = {"max_timestep": 97, "replay_buffer_size": 200, "replay_start": 1000}
    assert command("train", log_dir=folder, resume=True, **flags)[0] == 0
    after = stored_replay(folder)
    assert len(before["trajectory/length"]) >= 2
    for name in before.keys() - {"header"}:
        assert_array_equal(after[name][: len(before[name])], before[name], name)
