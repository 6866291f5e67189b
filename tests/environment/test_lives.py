"""--terminal_on_life_loss where a library steps many games at once."""

from tests.support.rig import Rig


def test_a_lost_life_on_envpool_ends_the_return_but_not_the_episode():
    flags = {"env_type": "ALE/Breakout-v5", "env_backend": "envpool", "environment_count": 1}
    flags |= {"terminal_on_life_loss": True, "batch_size": 100, "network_configuration": "mlp"}
    with Rig(**flags, frame_stack=1) as rig:
        collected = rig.collect()
    terminated = collected.batch.trajectory.terminated
    assert not collected.episodes and 1 <= terminated.sum() < 5
    assert not terminated[:10].any(), "no ball is lost so soon"
