"""Vector forms and EnvPool play by the rules of the single environments that tests use."""

import contextlib
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from tests.support.envs.values import Bumps
from tests.support.rig import Rig, spec_of
from tfrl.environment.backends.batched import NextStepBackend, open_envpool, open_vector_form
from tfrl.environment.backends.choice import choose_backend
from tfrl.spaces.actions import Action
from tfrl.system.errors import EnvironmentFailure, UserError

CARTPOLE = "gymnasium.envs.classic_control.cartpole:CartPole"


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


@pytest.mark.quick
@pytest.mark.filterwarnings("error:.*precision lowered")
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


def test_a_vector_form_leaves_its_resets_out_of_the_sums():
    backend = NextStepBackend(
        spec_of("tests.support.envs.values:Bumps"), gym.vector.SyncVectorEnv([Bumps] * 2), 2, 0
    )
    backend.reset()
    action = Action(np.zeros((2, 1), np.int32), np.zeros((2, 0), np.float32))
    endings = [end for _ in range(13) for _, end in backend.step(action).finals.values()]
    sums = [[end.statistics[f"{k}_episode_sum"] for k in ("cost", "crash")] for end in endings]
    assert sums == [[2, 1]] * 4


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
@pytest.mark.parametrize(
    ("result", "kind", "complaint"),
    [
        ((np.zeros((1, 1)), 0, 0, 0, {"action_mask": 0}), UserError, "--nouse_vector_form"),
        ((np.zeros((1, 2)), 0, 0, 0, {}), UserError, r"shapes 'observation' \(2,\)"),
        (None, EnvironmentFailure, r"failed in step\(\)"),
    ],
)
def test_a_vector_form_that_differs_from_its_environment_is_refused(result, kind, complaint):
    vector = SimpleNamespace(step=lambda _: tuple(result))
    with pytest.raises(kind, match=complaint):
        choose(NextStepBackend(spec_of("tests.support.envs.basic:Base"), vector, 1, 0), 0)


@pytest.mark.parametrize(
    ("env_type", "arguments", "complaint"),
    [
        ("tests.support.envs.basic:Base", {}, "EnvPool has no"),
        ("Pendulum-v1", {"g": 5}, "EnvPool refuses these --env_kwargs"),
        ("MiniGrid-MultiRoom-N2-S4-v0", {}, "lays MultiRoom out differently"),
    ],
)
def test_envpool_refuses_what_it_cannot_imitate(env_type, arguments, complaint):
    with pytest.raises(UserError, match=complaint):
        open_envpool(spec_of(env_type, env_kwargs=arguments), 1, 1)
