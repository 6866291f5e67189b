"""The network sees what the environment showed, whatever its space."""

import copy

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal

from tests.support.envs.basic import Base
from tests.support.rig import Rig
from tfrl.networks.numpy_policy import numpy_input
from tfrl.spaces.nesting import assemble, leaves, pick

PICTURE = "tests.support.envs.basic:picture"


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


@pytest.mark.parametrize("seed", range(5))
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


def test_image_layout_overrides_the_guess_and_moves_the_channels():
    rig = Rig(env_type=PICTURE, env_kwargs={"shape": (5, 5, 3)}, image_layout="chw")
    image = np.arange(75, dtype=np.uint8).reshape(1, 5, 5, 3)
    assert_array_equal(
        rig.network.inputs["observation"].unnormalized(image), image.transpose(0, 2, 3, 1)
    )
