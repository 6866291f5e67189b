"""Sizes that cannot fit in memory are refused, and named."""

import numpy as np
import pytest

from tests.support.rig import QUICK, TINY, spec_of
from tfrl.config.fields import Trait, flags_with, settings_of
from tfrl.environment.probe import describe
from tfrl.runs.settings import memory
from tfrl.runs.settings.resolve import resolve
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick


@pytest.fixture
def check(monkeypatch):
    """As on a machine with 8 GB and no GPU."""
    monkeypatch.setattr(memory, "machine_memory", lambda: 8e9)

    def run(**flags):
        config = resolve(TINY | {"device": "cpu"} | flags).config
        memory.check_before_probing(config)
        memory.check_fits_memory(config, describe(config.environment, "float32"))

    return run


@pytest.mark.parametrize(
    ("sizes", "others"),
    [
        *(
            ({name: size}, {})
            for name in ("environment_count", "batch_size", "big_batch_size", "epoch_count")
            for size in ("1e10", "1e18")
        ),
        ({"batch_size": "1e300"}, {}),
        ({"frame_stack": "1e30"}, {}),
        ({"action_repeat": "1e12"}, {}),
        ({"frame_stack": "1e7"}, {"hidden_sizes": "auto"}),
        ({"hidden_sizes": "1e5,1e5"}, {}),
        ({"recurrent_size": "1e12"}, {"network_has_internal_state": True, "replay_mean": 1}),
        ({"intrinsic_size": "1e5"}, {"intrinsic_reward": True}),
        ({"training_state_size": "1e6"}, {"intrinsic_reward": True}),
        ({"validation_episode_count": "1e9"}, {}),
        ({"episode_count": "1e9"}, {"test_after_saving": True}),
        ({"environment_count": "1e5", "batch_size": "1e5"}, {}),
        ({"hidden_sizes": "1e5,1e5", "epoch_count": "1e15"}, {}),
        ({"thread_count": 200, "hidden_sizes": "3000,3000"}, {"environment_count": 200}),
    ],
)
def test_sizes_that_cannot_fit_are_named(check, sizes, others):
    with pytest.raises(UserError, match=r"at least .* GB, and this machine has 8\.0 GB") as caught:
        check(**sizes, **others)
    named = {word[2:].partition("=")[0] for word in str(caught.value).split() if "--" in word}
    assert named == set(sizes)


def test_large_sizes_that_fit_or_are_idle_pass(check):
    check(environment_count=4096, batch_size=1024, hidden_sizes="64,64", frame_stack=100)
    check(hidden_sizes="4096,4096", max_timestep="1e30", minibatch_size="1e12")
    check(
        recurrent_size="1e9", intrinsic_size="1e9", replay_buffer_size="1e12", episode_count="1e12"
    )


def test_tests_that_cannot_fit_are_refused(check):
    memory.check_test_fits(10**6, 10**12, 4)
    with pytest.raises(UserError, match="--episode_count=1000000000 would"):
        memory.check_test_fits(10**9, 2, None)
    with pytest.raises(UserError, match="--thread_count"):
        memory.check_test_fits(100, 10**12, None)


def test_the_command_refuses_before_it_writes(command, tmp_path):
    status, _, error = command("train", log_dir=tmp_path / "run", batch_size="1e13")
    assert status == 2 and "--batch_size" in error and error.count("\n") == 1
    assert not list(tmp_path.iterdir())


PICTURE = {"env_type": "tests.support.envs.basic:picture", "env_kwargs": {"shape": [45, 70, 3]}}


@pytest.mark.parametrize(
    "flags",
    [
        {"env_type": "FrozenLake-v1", "frame_stack": 3},
        {"network_has_internal_state": True, "recurrent_cell": "gru"},
        {"intrinsic_reward": True, "training_state_size": 4},
        *(PICTURE | {"network_configuration": n} for n in ("small_cnn", "nature_cnn", "impala")),
    ],
)
def test_the_count_of_weights_is_a_close_lower_bound(flags):
    config = resolve(TINY | {"hidden_sizes": "256,32"} | flags).config
    spec = describe(config.environment, "float32")
    real = sum(np.prod(each.shape) for each in config.agent.make_network(spec).variables.values())
    counted = memory.weight_count(config, spec)
    assert 0.6 * real < counted <= real  # Kernels of convolutions are left out.


@pytest.mark.parametrize("flags", [{"env_restarts": 1}, {"env_backend": "subprocess"}])
def test_the_memory_check_counts_subprocesses_whoever_chose_them(flags, monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 1e8)
    spec, sizes = spec_of("tests.support.envs.basic:Corridor"), QUICK | {"environment_count": 16}
    memory.check_fits_memory(resolve(sizes).config, spec)
    with pytest.raises(UserError, match="--environment_count=16 would need"):
        memory.check_fits_memory(resolve(sizes | flags).config, spec)


def test_the_memory_check_counts_a_tests_subprocesses(monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 1e8)
    memory.check_test_fits(100, 8, 32)
    with pytest.raises(UserError, match="--thread_count=8 would need"):
        memory.check_test_fits(100, 8, 32, in_subprocesses=True)


def test_every_size_may_be_lowered_to_one_in_the_search_for_a_remedy():
    for name in flags_with(TrainConfig, Trait.SIZE):
        assert settings_of(TrainConfig)[name].parse(1) in (1, (1,))
