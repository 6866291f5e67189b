"""What --env_type may name, and what a factory must return."""

import sys

import gymnasium as gym
import pytest

import tfrl
from tests.support.envs import contract as contract_envs
from tests.support.rig import spec_of
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Installs the package `arcade`, whose entry point for the namespace Arcade runs a line."""

    def install(line):
        about = tmp_path / "arcade-1.dist-info"
        about.mkdir()
        (about / "METADATA").write_text("Name: arcade\nVersion: 1\n")
        (about / "entry_points.txt").write_text("[gymnasium.envs]\nArcade = arcade:register\n")
        (tmp_path / "arcade.py").write_text(f"import gymnasium\ndef register():\n    {line}\n")
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    gym.registry.pop("Arcade/Walk-v1", None)
    sys.modules.pop("arcade", None)


@pytest.mark.parametrize("registered", ["Arcade/Walk-v1", "Walk-v1"])
@pytest.mark.parametrize("env_type", ["arcade:Arcade/Walk-v1", "Arcade/Walk-v1"])
def test_an_id_from_an_entry_point_is_found(install_plugin, registered, env_type):
    install_plugin(f"gymnasium.register('{registered}', 'tests.support.envs.basic:Corridor')")
    assert spec_of(env_type).observations.heads[0].shape == (2,)


def test_a_broken_entry_point_is_named_and_harms_no_other_id(install_plugin):
    install_plugin("raise ValueError('no ROMs')")
    with pytest.raises(UserError, match=r"arcade:register could not register.*no ROMs"):
        spec_of("Arcade/Walk-v1")
    assert gym.envs.registration.current_namespace is None
    with pytest.raises(UserError, match="not a registered environment"):
        spec_of("Other/Walk-v1")


@pytest.mark.parametrize(
    "factory",
    [
        lambda: gym.vector.SyncVectorEnv([contract_envs.Guess]),
        lambda: [contract_envs.Guess(), contract_envs.Guess()],
    ],
)
def test_a_factory_of_several_environments_is_told_what_to_return(factory, tmp_path):
    with pytest.raises(UserError, match=r"return one gymnasium\.Env.*--environment_count"):
        tfrl.train(factory, {"log_dir": tmp_path / "run"})


@pytest.mark.parametrize(
    ("env_type", "advice"),
    [
        ("tests/support/envs/basic.py", "name the class too"),
        ("mpe2.simple_v3", "name the function too"),
        ("Cartpole-v1", "Did you mean CartPole-v1"),
        (
            "tests.support.envs.basic:Coridor",
            "neither defines nor registers.*Did you mean Corridor",
        ),
        ("builtins:object", "gave a object. Derive it from gymnasium.Env"),
        ("gymnasium:Env", "has no observation_space"),
    ],
)
def test_a_name_that_leads_to_no_environment_gets_advice(env_type, advice):
    with pytest.raises(UserError, match=advice):
        spec_of(env_type)
