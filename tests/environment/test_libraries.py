"""What tfrl assumes of Gymnasium, ALE, EnvPool, TensorBoard and TensorFlow, tried on each."""

import contextlib
import json
import os
import shlex
import sys
import tomllib

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import tfrl
from tests.support.rig import ROOT, TINY, Rig, spec_of
from tfrl.environment.backends.batched import open_envpool, open_vector_form
from tfrl.environment.backends.choice import choose_backend
from tfrl.environment.opening.factory import make_environment
from tfrl.exporting import opponent
from tfrl.exporting.formats import can_restore_variables
from tfrl.runs.config_file import read_stored, write_config
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.resolve import resolve
from tfrl.spaces.actions import Action
from tfrl.stats.loggers.built_in import TensorBoardLogger
from tfrl.system import compile_cache
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CARTPOLE = "gymnasium.envs.classic_control.cartpole:CartPole"
GAME = "examples/tic_tac_toe.py:make"
SAMPLES = {
    "atari": ["ALE/Pong-v5"],
    "box2d": ["LunarLander-v3"],
    "minigrid": ["MiniGrid-Empty-5x5-v0"],
    "mujoco": ["Hopper-v5"],
    "robotics": ["FetchReach-v4", "HandReach-v3", "FrankaKitchen-v1", "PointMaze_UMaze-v3"],
}


def choose(backend, option):
    """Steps a back end of one environment."""
    return backend.step(Action(np.array([[option]]), np.zeros((1, 0), np.float32)))


def first_episode_length(backend, most):
    """Of CartPole, balanced by a rule that never fails. None if it outlasts `most` steps."""
    view = backend.reset()
    for length in range(1, most + 1):
        (state,) = next(iter(view.observation.values()))
        step = choose(backend, int(state @ [0.1, 0.5, 10, 2] > 0))
        if step.finals:
            return length
        view = step.view
    return None


@pytest.mark.parametrize("env_type", [each for ids in SAMPLES.values() for each in ids])
def test_an_extra_makes_and_steps_a_real_environment(env_type):
    config = resolve(TINY | {"env_type": env_type}).config.environment
    with make_environment(config, training=True) as env:
        env.reset(seed=1)
        observation, reward, *_ = env.step(env.action_space.sample())
        assert observation in env.observation_space and np.isfinite(reward)


@pytest.mark.quick
def test_every_extra_with_environments_has_a_sample():
    tools = {"envpool", "ray", "gpu", "dev", "tune", "minari", "onnx", "litert", "mlflow", "wandb"}
    games = "pettingzoo"  # test_multi_agent.py trains in its environments.
    assert set(PROJECT["optional-dependencies"]) == {*SAMPLES, games, *tools}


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


@pytest.mark.quick
@pytest.mark.parametrize("backend", ["gymnasium", "envpool"])
@pytest.mark.parametrize(("limit", "length"), [(-1, None), (None, 200), (7, 7)])
def test_batched_back_ends_read_a_step_limit_as_gymnasium_does(backend, limit, length):
    spec = spec_of("CartPole-v0", env_kwargs={"max_episode_steps": limit})
    assert spec.step_limit == length
    opened = (open_envpool if backend == "envpool" else open_vector_form)(spec, 1, 1)
    if opened is None:
        assert (backend, limit) == ("gymnasium", -1)
    else:
        assert first_episode_length(opened, 510) == length


@pytest.mark.quick
@pytest.mark.parametrize("limit", [0, -2, 2.5, "9"])
def test_a_step_limit_that_means_nothing_is_refused(limit):
    with pytest.raises(UserError, match="-1 for no limit"):
        spec_of("CartPole-v1", env_kwargs={"max_episode_steps": limit})


@pytest.mark.quick
def test_an_entry_with_wrappers_steps_single_environments(monkeypatch):
    wrapper = gym.wrappers.TimeAwareObservation.wrapper_spec()
    entry = EnvSpec(
        "Timed-v0",
        f"{CARTPOLE}Env",
        max_episode_steps=5,
        additional_wrappers=(wrapper,),
        vector_entry_point=f"{CARTPOLE}VectorEnv",
    )
    monkeypatch.setitem(gym.registry, entry.id, entry)
    with Rig(env_type=entry.id) as rig:
        assert rig.spec.observations.heads[0].shape == (5,)
        assert {each.summary["step"] for each in rig.collect().episodes} == {5}


@pytest.mark.quick
def test_a_vector_form_cannot_add_a_step_limit_of_its_own(monkeypatch):
    entry = EnvSpec("Endless-v0", f"{CARTPOLE}Env", vector_entry_point=f"{CARTPOLE}VectorEnv")
    monkeypatch.setitem(gym.registry, entry.id, entry)
    assert open_vector_form(spec_of(entry.id), 1, 1) is None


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


@pytest.mark.quick
@pytest.mark.parametrize("registered", ["Arcade/Walk-v1", "Walk-v1"])
@pytest.mark.parametrize("env_type", ["arcade:Arcade/Walk-v1", "Arcade/Walk-v1"])
def test_an_id_from_an_entry_point_is_found(install_plugin, registered, env_type):
    install_plugin(f"gymnasium.register('{registered}', 'tests.support.envs.basic:Corridor')")
    assert spec_of(env_type).observations.heads[0].shape == (2,)


@pytest.mark.quick
def test_a_broken_entry_point_is_named_and_harms_no_other_id(install_plugin):
    install_plugin("raise ValueError('no ROMs')")
    with pytest.raises(UserError, match=r"arcade:register could not register.*no ROMs"):
        spec_of("Arcade/Walk-v1")
    assert gym.envs.registration.current_namespace is None
    with pytest.raises(UserError, match="not a registered environment"):
        spec_of("Other/Walk-v1")


@pytest.mark.parametrize(
    ("env_type", "flags", "shape"),
    [
        ("ale_py:Pong-v4", {}, (4, 84, 84)),
        ("Pong-v0", {"env_kwargs": {"max_episode_steps": -1}}, (4, 84, 84)),
        ("PongNoFrameskip-v0", {"env_kwargs": {"continuous": True}}, (4, 84, 84)),
        ("ALE/Backgammon-v5", {}, (4, 84, 84)),
        ("ALE/VideoCheckers-v5", {}, (4, 84, 84)),
        ("ale_py:Pong-v4", {"atari_preprocessing": False}, (210, 160, 3)),
        ("Pong-v4", {"env_wrappers": "gymnasium.wrappers:GrayscaleObservation"}, (210, 160)),
    ],
)
def test_atari_is_preprocessed_under_any_of_its_ids(env_type, flags, shape):
    assert spec_of(env_type, preset="auto", **flags).observations.heads[0].shape == shape


@pytest.mark.quick
def test_a_users_own_pong_is_not_atari(monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Pong-v0", EnvSpec("Pong-v0", "tests.support.envs.basic:Corridor")
    )
    for env_type in ("Pong-v0", "tests.support.envs.basic:Pong-v0"):
        assert spec_of(env_type, preset="auto").observations.heads[0].shape == (2,)


@pytest.mark.quick
def test_a_run_from_before_the_preprocessing_flag_keeps_the_raw_screen(tmp_path):
    write_config(RunFolder(tmp_path), resolve(TINY | {"env_type": "ale_py:Pong-v4"}).config, 0)
    assert read_stored(RunFolder(tmp_path)).config.environment.atari_preprocessing is None
    stored = json.loads((tmp_path / "config.json").read_text())
    del stored["config"]["atari_preprocessing"]
    (tmp_path / "config.json").write_text(json.dumps(stored))
    write_config(
        RunFolder(tmp_path), read_stored(RunFolder(tmp_path)).config, 100
    )  # As a resume does.
    run = read_stored(RunFolder(tmp_path))
    with make_environment(run.config.environment, training=False) as env:
        assert env.observation_space.shape == (210, 160, 3) and run.changes == []


@pytest.mark.parametrize("env_type", ["ale_py:ALE/Breakout-v5", "Breakout-v4"])
def test_envpool_leaves_the_serve_to_the_agent_as_tests_do(env_type):
    spec = spec_of(env_type, env_backend="envpool", frame_stack=2, max_episode_steps=60)
    assert choose_backend(spec) == "envpool"
    with contextlib.closing(open_envpool(spec, 1, 1)) as backend:
        backend.reset()
        steps = [choose(backend, 0) for _ in range(60)]
    assert steps[-1].finals[0][1].statistics["lives"] == 5  # A served ball would be lost by now.


@pytest.mark.parametrize(
    ("env_type", "arguments", "expected"),
    [
        ("ALE/Pong-v5", {"frameskip": 2}, (2, 0.25, 54_000)),
        ("PongNoFrameskip-v4", {}, (4, 0, 27_000)),
        ("ALE/TicTacToe3D-v5", {"repeat_action_probability": 0.5}, (4, 0.5, 27_000)),
        ("ALE/Backgammon-v5", {"max_episode_steps": -1}, (4, 0.25, 27_000)),
    ],
)
def test_envpool_plays_atari_by_the_ids_rules(env_type, arguments, expected):
    spec = spec_of(env_type, env_backend="envpool", env_kwargs=arguments)
    with contextlib.closing(open_envpool(spec, 1, 1)) as backend:
        backend.reset()
        names = "frame_skip", "repeat_action_probability", "max_episode_steps"
        assert tuple(backend._vector.config[name] for name in names) == expected


@pytest.mark.quick
def test_envpools_blackjack_gives_gymnasiums_tuple():
    with contextlib.closing(open_envpool(spec_of("Blackjack-v1"), 64, 1)) as backend:
        hand, dealer, ace = backend.reset().observation.values()
    assert hand.min() >= 4 and hand.max() > 11 and set(ace) == {0, 1}
    assert set(dealer) <= set(range(1, 11))
    with Rig(env_type="Blackjack-v1", env_backend="envpool") as rig:
        assert {each.summary["extrinsic_reward"] for each in rig.collect().episodes} <= {-1, 0, 1}


@pytest.mark.quick
def test_envpool_refuses_a_limit_that_would_change_minigrids_rewards():
    with pytest.raises(UserError, match="changes MiniGrid's rewards"):
        open_envpool(spec_of("MiniGrid-Empty-5x5-v0", max_episode_steps=20), 1, 1)


@pytest.mark.quick
@pytest.mark.parametrize(("resumed", "kept"), [(10, [10, 15]), (0, [15])])
def test_tensorboard_drops_the_points_that_a_resume_undoes(tmp_path, resumed, kept):
    for first, steps in ((0, [10, 20, 30]), (resumed, [15])):
        logger = TensorBoardLogger(first)
        logger.start({}, tmp_path)
        for step in steps:
            logger.log(step, {"loss": 1.0})
    board = EventAccumulator(str(tmp_path / "events")).Reload()
    assert [each.step for each in board.Tensors("loss")] == kept


@pytest.mark.quick
def test_xla_caches_in_a_folder_with_backslashes_and_quotes(tmp_path, monkeypatch):
    root = tmp_path / 'a\\\\b\\ "c" [d]'
    monkeypatch.setenv("TFRL_CACHE_DIR", str(root))
    monkeypatch.setenv("TF_XLA_FLAGS", "")
    compile_cache.enable()
    (flag,) = shlex.split(os.environ["TF_XLA_FLAGS"])  # XLA reads double quotes as a shell does.
    (folder,) = root.iterdir()
    assert flag.partition("=")[2] == str(folder)
    (folder / "xla_compile_cache_1.pb").touch()
    assert compile_cache.clear() and not list(folder.iterdir())


def test_an_export_loads_from_a_path_that_looks_like_a_pattern(train, tmp_path):
    folder = train("run[1]", env_type=GAME, network_has_internal_state=True, recurrent_size=4)
    inputs = {
        "observation": np.eye(2, 9, dtype=np.int64),
        "action_mask": np.eye(2, 9) == 0,
        "state": np.ones((2, 16), np.float32),
    }
    results = []
    for output in (tmp_path / "plain", None):
        model = tf.saved_model.load(str(tfrl.export(folder, output)))
        results.append(model.signatures["serving_default"](**inputs))
    plain, frozen = results
    assert frozen.keys() == plain.keys() and not can_restore_variables(tmp_path / "back\\slash")
    for name, values in frozen.items():
        np.testing.assert_allclose(values, plain[name], atol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="forbids every option"):
        model.signatures["serving_default"](**inputs | {"action_mask": np.zeros((2, 9), bool)})


def test_the_device_is_chosen_before_an_opponent_starts_tensorflow(train, command, monkeypatch):
    rival = train("rival", env_type=GAME)
    events, load = [], opponent.load_agent
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["a GPU"])
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda gpus, kind: events.append(gpus))
    monkeypatch.setattr(opponent, "load_agent", lambda *each: events.append("load") or load(*each))
    folder = train(env_type=GAME, env_kwargs={"opponent": str(rival)}, device="cpu")
    assert events[:2] == [[], "load"]
    events.clear()
    opponent._load_once.cache_clear()
    assert (
        command("test", log_dir=folder, device="gpu", episode_count=1, show_episodes="none")[0] == 0
    )
    assert events[:2] == [["a GPU"], "load"]
