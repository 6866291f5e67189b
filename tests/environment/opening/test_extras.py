"""The families of environments that need an optional install."""

import sys
import tomllib

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.support.rig import ROOT, TINY, Rig, spec_of
from tfrl.environment.backends.choice import choose_backend
from tfrl.environment.opening.factory import make_environment
from tfrl.runs.settings.resolve import resolve
from tfrl.system.errors import UserError

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SAMPLES = [
    ("atari", "ALE/Pong-v5", [(4, 84, 84)]),
    ("box2d", "LunarLander-v3", [(8,)]),
    ("minigrid", "MiniGrid-DoorKey-5x5-v0", [(7, 7, 3)]),
    ("mujoco", "Hopper-v5", [(11,)]),
]
ROBOTS = {"FetchReach-v4": 4, "HandReach-v3": 20, "FrankaKitchen-v1": 9, "PointMaze_UMaze-v3": 2}


@pytest.mark.parametrize(
    ("backend", "env_type", "shapes"),
    [("auto", *each[1:]) for each in SAMPLES] + [("envpool", *SAMPLES[i][1:]) for i in (0, 2)],
)
def test_extras_train_with_their_presets(backend, env_type, shapes):
    with Rig(env_type=env_type, env_backend=backend, preset="auto") as rig:
        assert [head.shape for head in rig.spec.observations.heads] == shapes
        batch, agent = rig.collect().batch, rig.workers[0].agent
        assert [each.shape[2:] for each in batch.trajectory.observation.values()] == shapes
        before = rig.weights()
        assert agent.update(batch)["skipped_steps"] == 0
        assert (rig.weights() != before).any()


@pytest.mark.parametrize(("env_type", "joints"), ROBOTS.items())
def test_the_robotics_extra_makes_and_steps_its_environments(env_type, joints):
    config = resolve(TINY | {"env_type": env_type}).config.environment
    with make_environment(config, training=True) as env:
        env.reset(seed=1)
        assert env.step(np.zeros(joints, np.float32))[0] in env.observation_space


@pytest.mark.quick
def test_every_extra_with_environments_has_a_sample():
    tools = {"envpool", "ray", "gpu", "dev", "tune", "minari", "onnx", "litert", "mlflow", "wandb"}
    sampled = {"robotics", "pettingzoo", *(each[0] for each in SAMPLES)}
    assert set(PROJECT["optional-dependencies"]) == sampled | tools


@pytest.mark.parametrize(
    ("env_type", "module", "extra"),
    [
        ("ALE/Pong-v5", "ale_py", "atari"),
        ("LunarLander-v3", "Box2D", "box2d"),
        ("Hopper-v5", "mujoco", "mujoco"),
        ("MiniGrid-Empty-5x5-v0", "minigrid", "minigrid"),
        ("CartPole-v1", "envpool", "envpool"),
    ],
)
def test_a_missing_extra_is_named_with_its_install_command(env_type, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=f"the {extra} extra .* pip install '?[a-z]"):
        choose_backend(spec_of(env_type, env_backend="envpool"))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("extra", "package", "broken", "working"),
    [
        ("atari", "opencv-python-headless", "4.10.0.82", "4.10.0.84"),
        ("robotics", "mujoco", "3.12.0", "3.11.0"),
    ],
)
def test_an_extra_excludes_the_versions_that_fail(extra, package, broken, working):
    requirements = map(Requirement, PROJECT["optional-dependencies"][extra])
    (versions,) = (each.specifier for each in requirements if each.name == package)
    assert list(versions.filter([broken, working])) == [working]


@pytest.mark.quick
def test_only_pythons_that_can_install_tensorflow_are_admitted():
    admitted = SpecifierSet(PROJECT["requires-python"]).filter(["3.10", "3.11", "3.13.5", "3.14"])
    assert list(admitted) == ["3.11", "3.13.5"]
