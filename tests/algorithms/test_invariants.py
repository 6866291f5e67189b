"""Seeded property tests: what must hold whatever the environment, the flags and the scale."""

import copy

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tfrl
from tests.support.envs.basic import Base
from tests.support.rig import Rig, rows
from tfrl.algorithms.learning.replay_layout import make_store
from tfrl.algorithms.learning.samples import samples_of
from tfrl.experience.replay.priorities import MIN_PRIORITY
from tfrl.networks.numpy_layers import numpy_input
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.spaces.nesting import assemble, leaves, pick
from tfrl.system.errors import UserError
from tfrl.training.worker_group import WorkerGroup

TD3 = {"algorithm": "td3", "minibatch_count": 2, "minibatch_size": 8, "replay_start": 16}
REPLAY = {"replay_mean": 1, "replay_sequence_length": 4}


@pytest.mark.parametrize(
    ("seed", "flags"),
    enumerate(
        [
            {},
            {"algorithm": "a3c", "thread_count": 1},
            {"value_loss": "pvo", "normalize_advantages": False, "from_step": 20},
            REPLAY | {"replay_priority": "value_error"},
            REPLAY | {"replay_priority": "reward", "from_step": 20},
            TD3 | {"normalize_rewards": True, "replay_priority": "value_error"},
        ]
    ),
)
def test_scaling_the_rewards_changes_no_learning(seed, flags, train):
    flags = dict(
        flags, env_type="tests.support.envs.contract:SteerGuess", max_timestep=80, seed=seed
    )
    from_step = flags.pop("from_step", 0)

    def weights(prize):
        kwargs = {"prize": prize, "from_step": from_step}
        folder = train(str(prize), **flags, env_kwargs=kwargs, validation_episode_count=0)
        found = Checkpoints(RunFolder(folder)).latest().weights
        return np.concatenate([v.ravel() for k, v in found.items() if k[:5] in ("actor", "criti")])

    exponent = np.random.default_rng(seed).uniform(4, 9) * (-1) ** (seed + 1)
    assert_allclose(weights(10.0**exponent), weights(1.0), atol=2e-5)


def test_the_first_update_sees_scaled_rewards():
    with Rig(env_type="tests.support.envs.contract:Guess", env_kwargs={"prize": 1000}) as rig:
        assert rig.learn()["value_loss"] < 10


def test_a_first_large_reward_is_not_scaled_by_the_tiny_ones_before_it():
    with Rig(env_type="tests.support.envs.contract:Guess", env_kwargs={"prize": 1e-9}) as rig:
        rig.learn()
        batch = rig.collect().batch
        batch = batch._replace(reward=1e9 * batch.reward, return_so_far=1e9 * batch.return_so_far)
        assert rig.global_agent.update(batch)["value_loss"] < 10


@pytest.mark.parametrize("source", ["numpy", "python", "space"])
def test_a_tests_result_depends_on_neither_threads_nor_back_end(source, train):
    flags = {"env_type": "tests.support.envs.contract:Draws", "env_kwargs": {"source": source}}
    generator, results = np.random.default_rng(len(source)), []
    for backend in ("gymnasium", "subprocess"):
        folder = train(backend, **flags, env_backend=backend)
        for threads in 1, int(generator.integers(2, 5)):
            settings = {"thread_count": threads, "environment_count": int(generator.integers(1, 5))}
            settings |= {"episode_count": 20, "greedy": False, "show_episodes": "none"}
            results.append(tfrl.test(folder, settings | {"redo": True}).episodes)
    assert all(each == results[0] for each in results)
    assert len({row["value"] for row in results[0]}) == 20


def random_space(generator, depth=2):
    shape = tuple(generator.integers(1, 4, generator.integers(3)).tolist())
    makers = [
        lambda: spaces.Box(-5, 5, shape, generator.choice(["float32", "float64", "int16"])),
        lambda: spaces.Box(0, 255, shape, np.uint8),
        lambda: spaces.Discrete(4, start=int(generator.integers(-2, 3))),
        lambda: spaces.MultiDiscrete([2, 5], start=[1, -1]),
        lambda: spaces.MultiBinary(3),
    ]
    if not depth:
        return makers[generator.integers(len(makers))]()
    parts = [random_space(generator, generator.integers(depth)) for _ in range(3)]
    named = list(zip("zam", parts, strict=False))
    return spaces.Tuple(parts) if generator.random() < 0.5 else spaces.Dict(named)


class Logged(Base):
    """Shows samples of a random space, in arrays that it reuses, and logs what it showed."""

    shown = {}  # noqa: RUF012

    def __init__(self, seed):
        self.observation_space = random_space(np.random.default_rng(seed))
        self.arrays = [np.zeros(s.shape, s.dtype) for _, s in leaves(self.observation_space)]

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(1000)))
        sample = self.observation_space.sample()
        self.shown[self.np_random_seed % 1000, self.t] = copy.deepcopy(sample)
        for array, (path, _) in zip(self.arrays, leaves(self.observation_space), strict=True):
            array[...] = pick(sample, path)
        return assemble(self.observation_space, iter(self.arrays))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.quick
def test_the_network_receives_what_the_environment_returned(seed):
    flags = {"env_kwargs": {"seed": seed}, "normalize_observations": False}
    with Rig(env_type=f"{__name__}:Logged", network_configuration="mlp", **flags) as rig:
        observation = rig.collect().batch.trajectory.observation
    in_graph = rig.network.prepare(observation).heads
    first = (1 << 32) % 1000
    shown = [Logged.shown[first + t // 5 * 2 + b, t % 5] for t in range(8) for b in range(2)]
    for head, (path, space) in zip(
        rig.spec.observations.heads, leaves(rig.spec.observations.space), strict=True
    ):
        expected = np.float32([spaces.flatten(space, pick(each, path)) for each in shown])
        assert_array_equal(in_graph[head.name], expected)
        values = observation[head.name].reshape(16, *head.shape)
        assert_array_equal(numpy_input(rig.network.inputs[head.name])(values), expected)


LAYERS = ["auto", "tests.support.layers:Normed", "tests.support.layers:with_dropout"]


@pytest.mark.parametrize("seed", range(9))
def test_ppos_ratio_is_1_before_the_first_step_of_an_update(seed):
    generator = np.random.default_rng(seed)
    switches = ["network_has_internal_state", "history_input", "separate_actor_from_critic"]
    flags = {name: bool(generator.integers(2)) for name in [*switches, "asynchronous"]}
    env_type = "tests.support.envs.basic:" + generator.choice(
        ["Corridor", "Masked", "HalfActive", "Uneven"]
    )
    flags |= {"network_configuration": LAYERS[seed % 3], "learning_rate": 0.05, "seed": seed}
    with Rig(env_type=env_type, frame_stack=1 + seed % 2, **flags) as rig:
        for _ in range(2):
            metrics = rig.learn()  # One gradient step, so its metrics come before it.
            assert abs(metrics["kl"]) < 1e-7 and metrics["clip_frequency"] == 0
        batch = rig.collect().batch
        minibatch = rig.minibatch(samples_of(batch, rig.network, rig.config))
        assert_allclose(np.ravel(minibatch.log_prob), batch.log_prob.ravel(), atol=1e-5)


@pytest.mark.parametrize("layer", ["AlwaysNoisy", "CentresBatch"])
def test_a_layer_that_no_ratio_survives_is_refused(layer):
    with pytest.raises(UserError, match="likelihood ratios"):
        Rig(network_configuration=f"tests.support.layers:{layer}")


def test_dropout_is_reported_as_off_only_where_it_is(train):
    train(network_configuration="tests.support.layers:with_dropout")
    assert "stays off" in train.output
    flags = {
        "env_type": "tests.support.envs.basic:Steady",
        "network_configuration": "tests.support.layers:with_dropout",
    }
    train("td3", **flags, **TD3)
    assert "stays off" not in train.output


@pytest.mark.parametrize(
    ("layer", "flags"),
    [
        ("regularised", {"compilation": "graph"}),
        ("PenalisedInTraining", {"algorithm": "a3c", "thread_count": 1}),
        ("regularised", TD3),
    ],
)
def test_a_layers_own_losses_are_minimised(layer, flags, train):
    flags = flags | {
        "env_type": "tests.support.envs.basic:Steady",
        "max_timestep": 320,
        "learning_rate": 0.05,
    }
    folder = train(network_configuration=f"tests.support.layers:{layer}", **flags)
    weights = Checkpoints(RunFolder(folder)).latest().weights
    # The observation is 0, so nothing else moves these kernels.
    kernels = [v for k, v in weights.items() if k.endswith("user/0") and k[:5] != "targe"]
    assert len(kernels) >= 2 and np.abs(kernels).max() < 0.25
    assert rows(folder / "metrics.jsonl")[-1]["layer_loss"] > 0


def stored_priorities(**flags):
    """A TD3 group, after one rollout has entered its store with measured priorities."""
    flags |= {"replay_priority": "value_error", "replay_new_priority": "measured"}
    with Rig(**TD3 | {"batch_size": 40, "replay_buffer_size": 500} | flags) as rig:
        store = make_store(rig.config, rig.spec)
        WorkerGroup(rig.global_agent, rig.workers, store).receive([rig.collect()])
    drawn = store.draw(50, 1, np.random.default_rng(0), starts_at_step=True)
    return rig, drawn, store.storage.priority[store.storage.find(drawn.ids[0])[2]] - MIN_PRIORITY


def test_td3s_new_priorities_are_its_own_td_errors():
    rig, drawn, priorities = stored_priorities(
        env_type="tests.support.envs.basic:Steady", twin_critics=False
    )
    assert_allclose(priorities, 1, atol=0.1)  # A reward of 1, and Q values near 0.
    losses = rig.global_agent.held_out_losses(drawn)
    assert_allclose(np.mean(priorities**2), losses["value_loss"], rtol=1e-4)


def test_errors_of_opposite_sign_do_not_cancel_in_a_priority():
    _, drawn, priorities = stored_priorities(
        env_type="tests.support.envs.basic:Tradeoff", objective_weights="1,-1"
    )
    assert_allclose(priorities, np.abs(drawn.components[0]).sum(1), atol=0.15)


@pytest.mark.parametrize("env_type", ["tests.support.envs.basic:Steady", "Pendulum-v1"])
def test_td3s_warm_up_is_uniform_whatever_the_actor_says(env_type):
    flags = {"batch_size": 100, "replay_start": 200, "compilation": "graph"}
    with Rig(**TD3 | flags, env_type=env_type) as rig:
        rig.network.variables["actor/group_0/policy/head/1"].assign([5.0])
        warm_up, later = (rig.collect().batch.trajectory.action.numbers for _ in range(2))
    assert np.histogram(warm_up, 4, (-1, 1))[0].min() > 30 and np.abs(warm_up).max() <= 1
    assert later.mean() > 0.9
