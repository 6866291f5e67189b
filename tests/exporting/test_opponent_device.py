"""A stored opponent must not start TensorFlow before --device has been applied."""

import tensorflow as tf

from tfrl.exporting import opponent

GAME = "examples/tic_tac_toe.py:make"


def test_the_device_is_chosen_before_an_opponent_starts_tensorflow(train, command, monkeypatch):
    rival = train("rival", env_type=GAME, max_timestep=16)
    events, load = [], opponent.load_agent
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["a GPU"])
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda gpus, kind: events.append(gpus))
    monkeypatch.setattr(opponent, "load_agent", lambda *each: events.append("load") or load(*each))
    folder = train(
        env_type=GAME, env_kwargs={"opponent": str(rival)}, device="cpu", max_timestep=16
    )
    assert events[:2] == [[], "load"]
    events.clear()
    opponent._load_once.cache_clear()
    assert (
        command("test", log_dir=folder, device="gpu", episode_count=1, show_episodes="none")[0] == 0
    )
    assert events[:2] == [["a GPU"], "load"]
