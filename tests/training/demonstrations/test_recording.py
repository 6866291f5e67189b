"""What `tfrl record` writes loads as demonstrations."""

import minari
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.training.demonstrations.loading import assert_same, load
from tfrl.system.errors import UserError

INVENTORY, RULE = "examples/inventory.py:Inventory", "examples/rules.py:order_up_to"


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
