"""Which preset applies, and what wins over it."""

import pytest

from tfrl.algorithms.registry import ALGORITHMS
from tfrl.config.fields import PRESET_FOLDER
from tfrl.runs.settings.resolve import resolve

pytestmark = pytest.mark.quick


def test_flags_win_over_the_preset_which_wins_over_the_algorithm(tmp_path):
    (tmp_path / "mine.toml").write_text(
        "gamma = 0.5\nseed = 7\n[a2c]\nbatch_size = 3\n[ppo]\nseed = 8\n"
    )
    resolved = resolve({"preset": str(tmp_path / "mine.toml"), "algorithm": "a2c", "gamma": 0.25})
    config = resolved.config
    assert (config.returns.gamma, config.run.seed, config.batches.batch_size) == (0.25, 7, 3)
    assert [resolved.origins[name] for name in ("gamma", "seed", "optimizer")] == [
        "flags",
        "preset mine",
        "a2c's defaults",
    ]


def test_auto_picks_the_preset_by_environment():
    assert resolve({"env_type": "ALE/Pong-v5"}).origins["frame_stack"] == "preset atari"
    assert "frame_stack" not in resolve({"env_type": "ALE/Pong-v5", "preset": "none"}).origins


@pytest.mark.parametrize("preset", sorted(path.stem for path in PRESET_FOLDER.iterdir()))
def test_every_preset_resolves(preset):
    text = (PRESET_FOLDER / f"{preset}.toml").read_text()
    for algorithm, kind in ALGORITHMS.items():
        if not kind.off_policy or f"[{algorithm}]" in text:
            teacher = {"demonstrations": "random"} if kind.offline else {}
            config = resolve({"preset": preset, "algorithm": algorithm} | teacher).config
            assert config.choice.algorithm == algorithm
