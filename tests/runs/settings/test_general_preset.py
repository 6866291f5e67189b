"""--preset=general: what it chooses, and that it never gets in the way."""

import numpy as np
import pytest

import tfrl
from tests.support.rig import Rig
from tfrl.commands.startup.fitting import fit_to_spaces
from tfrl.config.fields import flatten_config
from tfrl.environment.probe import describe
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.runs.opening import plan_run
from tfrl.runs.settings.resolve import resolve
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick

CONTINUOUS, DISCRETE = "tests.support.envs.basic:Target", "tests.support.envs.basic:Corridor"
SMALL = {"compilation": "eager", "show_episodes": "none", "validation_episode_count": 1}


def chosen(env_type=DISCRETE, **flags):
    """What the general preset sets."""
    resolved = resolve({"env_type": env_type, "max_timestep": 100_000} | flags)
    spec = describe(resolved.config.environment, "float32")
    fitted = fit_to_spaces(resolved, resolved.config.agent.acting_in(spec))
    values = flatten_config(fitted.config)
    return {k: values[k] for k, origin in fitted.origins.items() if origin == "preset general"}


def test_it_is_the_fallback_of_auto_and_none_leaves_the_defaults():
    assert chosen() == chosen(preset="General") != {}
    assert chosen(preset="none") == chosen("CartPole-v1") == {}
    assert chosen("CartPole-v1", preset="general") == chosen()  # Whatever the task's name.


def test_it_follows_the_spaces_the_algorithm_and_the_budget():
    assert chosen(CONTINUOUS)["entropy_coefficient"] == 0 and "entropy_coefficient" not in chosen()
    assert "initial_log_std" in chosen(CONTINUOUS) and "initial_log_std" not in chosen()
    assert "epoch_count" not in chosen(algorithm="a2c") | chosen(algorithm="dqn")
    assert chosen(algorithm="dqn", max_timestep=3000) == {"replay_start": 300}
    tiny, short, long = (chosen(max_timestep=each) for each in (10_000, 100_000, 10**7))
    assert tiny["batch_size"] < short["batch_size"]
    assert long["epoch_count"] < short["epoch_count"]


@pytest.mark.parametrize(("algorithm", "env_type"), [("sac", CONTINUOUS), ("dqn", DISCRETE)])
def test_a_plain_q_learner_with_steps_to_spare_takes_longer_gradient_steps(algorithm, env_type):
    def has_them(**flags):
        return "learning_rate" in chosen(env_type, algorithm=algorithm, **flags)

    assert has_them() and not has_them(max_timestep=50_000)
    assert not has_them(network_has_internal_state=True) and not has_them(novelty="rnd")
    assert not has_them(auxiliary_tasks="reward_prediction")


@pytest.mark.parametrize("count", [1, 4])
def test_sacs_share_of_gradient_steps_does_not_go_by_the_environments(count):
    assert chosen(CONTINUOUS, algorithm="sac", environment_count=count)["batch_size"] == 64 // count


@pytest.mark.parametrize(("shape", "is_dense"), [([7, 7, 3], True), ([84, 84, 3], False)])
def test_only_small_grids_get_dense_layers_and_more_epochs(shape, is_dense):
    found = chosen("tests.support.envs.basic:picture", env_kwargs={"shape": shape})
    assert ("epoch_count" in found, "network_configuration" in found) == (is_dense, is_dense)


@pytest.mark.parametrize(
    "flags",
    [
        {"learning_rate": 3e-4},  # tfrl's default, given on purpose.
        {"batch_size": 5, "environment_count": 1},
        {"minibatch_size": 1000},
        {"environment_count": 512},
        {"algorithm": "a3c"},
        {"entropy_schedule": "linear"},
        {"network_has_internal_state": True, "environment_count": 1},
        {"asynchronous": True, "thread_count": 2, "big_batch_size": 12},
        {"policy_loss": "vanilla", "epoch_count": 1, "minibatch_size": "auto"},
        {"use_GAE": False, "n_step": 100},
        {"replay_mean": 1, "replay_buffer_size": 300},
    ],
    ids=str,
)
def test_flags_win_and_never_clash(flags):
    found = chosen(CONTINUOUS, **flags)
    assert found and not found.keys() & flags.keys()
    resolve({"env_type": CONTINUOUS, "preset": "none"} | found | flags)


def test_the_summary_names_its_choices_and_a_stored_run_keeps_them(command, tmp_path):
    flags = SMALL | {"env_type": DISCRETE, "log_dir": tmp_path, "epoch_count": 1}
    status, out, _ = command("train", **flags, max_timestep=200)
    (line,) = [each for each in out.splitlines() if "preset general" in each]
    assert status == 0 and "learning_rate=0.001" in out and "epoch_count" not in line
    before = flatten_config(read_stored(RunFolder(tmp_path)).config)
    longer = flags | {"max_timestep": 10**6, "resume": True, "save_interval_step": 256}
    after = flatten_config(plan_run(longer)[1].config)
    changed = {k for k in before if before[k] != after[k]} - {
        "earlier_budgets",
        "log_dir",
        "resume",
    }
    assert changed == {"max_timestep", "save_interval_step"}


def test_a_preset_file_can_extend_it(tmp_path):
    path = tmp_path / "mine.toml"
    tfrl.save_preset(path, {"env_type": DISCRETE, "epoch_count": 2})
    assert chosen(preset=str(path)) == {k: v for k, v in chosen().items() if k != "epoch_count"}
    path.write_text("epoch_count = 2")
    assert chosen(preset=str(path)) == {}
    path.write_text('extends = "hopper"')
    with pytest.raises(UserError, match='extends can only be "general"'):
        chosen(preset=str(path))


@pytest.mark.parametrize("gain", [0, 1])
def test_a_critic_that_starts_at_zero_leaves_the_policy_alone_until_there_is_a_reward(gain):
    flags = {
        "env_type": "tests.support.envs.basic:Patches",
        "entropy_coefficient": 0,
    }  # Unpaid at first.
    rig = Rig(**flags, initial_value_gain=gain)
    before = rig.weights("actor")
    rig.learn(2)
    assert np.array_equal(rig.weights("actor"), before) == (gain == 0)
