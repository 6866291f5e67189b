"""Off-policy runs with features or several agents: resuming, tests, pictures and export."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfrl
from tests.support.q_values import SMALL_UPDATES
from tests.support.recorded import RECORDED, shown
from tests.support.rig import player_data, rows
from tfrl.exporting import check
from tfrl.report.run_page import Report
from tfrl.runs.folder import RunFolder

CUE, GAMES = "tests.support.envs.probes:Cue", "tests.support.envs.games"
CONTINUOUS = {"env_type": CUE, "env_kwargs": {"is_continuous": True}}
DIALS = {"env_type": f"{GAMES}:Dials", "central_critic": True}
MEMORY = {"network_has_internal_state": True, "recurrent_size": 4, "replay_sequence_length": 2}
NOVELTY = {"intrinsic_reward": True, "intrinsic_size": 4}
TASK = {"auxiliary_tasks": "reward_prediction"}
SEPARATE = {"agent_policies": {"*": "*"}}
CASES = {
    "sac": CONTINUOUS | MEMORY | NOVELTY | {"history_input": True},
    "dqn": {"env_type": CUE} | MEMORY | NOVELTY | TASK,
    "td3, shared": DIALS | MEMORY | TASK,
    "sac, separate": DIALS | SEPARATE,
    "dqn, separate": {"env_type": f"{GAMES}:Recall", "history_input": True} | SEPARATE | MEMORY,
    "dqn, self-play": {"env_type": f"{GAMES}:Nim", "self_play": True},
}


def assert_policies_repeat(run, steps):
    """Each agent's loaded policy, given what the log says that it saw."""
    for agent in {row.get("agent") for row in steps if "is_opponent" not in row}:
        policy, reward = tfrl.load_policy(run, agent=agent), None
        for row in (each for each in steps if each.get("agent") == agent):
            action = policy.act(row["observation"], row.get("mask"), reward=reward)
            assert_allclose(action, row["action"], atol=1e-5)
            reward = row["extrinsic_reward"]


@pytest.mark.parametrize("case", CASES)
def test_a_run_serves_every_command(train, command, monkeypatch, case):
    monkeypatch.setattr(check, "_DECISIONS", 12)
    flags = SMALL_UPDATES | RECORDED | {"batch_size": 4, "validation_episode_count": 0}
    flags |= {"algorithm": case.partition(",")[0], "replay_start": 8} | CASES[case]
    train(**flags, max_timestep=16)
    run = train(**flags, max_timestep=32, resume=True)
    assert "Resuming at step 16" in train.output and "warning" not in train.output
    assert [row["global_step"] for row in rows(run / "value_maps.jsonl")] == [16, 32]

    pictures = {"show_episodes": "best", "max_gif_frames": 2}
    status, _, warnings = command("test", log_dir=run, episode_count=1, **pictures)
    assert status == 0 and "could not" not in warnings
    (episode,) = shown(run, "test")
    steps, data = rows(episode / "episode.log"), player_data(episode)
    for own in [each["episode"] for each in data["agents"]] if "agents" in data else [data]:
        assert len(own["heatmaps"]) == 1 + ("intrinsic_reward" in flags)
        assert all(np.isfinite([each["low"], each["high"]]).all() for each in own["heatmaps"])
    assert (episode / "episode.gif").exists()
    report = Report(RunFolder(run)).data()
    assert report["finalTest"]["global_step"] == 32
    assert {card["source"] for card in report["episodes"]} == {"train", "test"}

    assert_policies_repeat(run, steps)
    export = tfrl.export(run, format="onnx", agent=steps[-1].get("agent"))
    checked = json.loads((export / "signature.json").read_text())["check"]
    assert checked["on"] == "decisions of real episodes" and checked["largest_difference"] < 1e-4
