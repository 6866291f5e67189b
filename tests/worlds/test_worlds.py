from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose
from optree import tree_map

from tfrl.environment.graph_world import TWINS, make_twin
from tfrl.worlds import foraging_rules, maze, rooms


def pumping(env_id, observation):
    """Actions that reach the goals and the walls, which random ones do not."""
    if env_id == "Acrobot-v1":
        return 2 * int(observation[5] > 0)
    if env_id == "MountainCar-v0":
        return 2 * int(observation[1] > 0)
    return np.sign(observation[-1:], dtype=np.float32) if "Continuous" in env_id else None


@pytest.mark.parametrize("env_id", TWINS)
def test_twin_matches_gymnasium_step_for_step(env_id):
    env, twin = gym.make(env_id), make_twin(env_id)
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    record = []
    for step in range(4000):
        action = pumping(env_id, observation) if step % 4 else None
        action = env.action_space.sample() if action is None else action
        state = np.array(env.unwrapped.state, np.float32)
        observation, reward, terminated, truncated, _ = env.step(action)
        record.append((state, action, observation, reward, terminated))
        if terminated or truncated:
            observation, _ = env.reset()
    states, actions, observations, rewards, ends = tree_map(lambda *x: np.array(x), *record)

    step = tf.function(twin.step, jit_compile=True)
    after, reward, terminated = step(states, actions, tf.zeros((4000, twin.noise_size)))
    tree_map(partial(assert_allclose, atol=2e-4, rtol=1e-4), twin.observe(after), observations)
    assert_allclose(reward, rewards, atol=1e-4, rtol=1e-4)
    assert (terminated.numpy() == ends).all()
    assert ends.any() or env_id in ("Pendulum-v1", "KeyDoorMaze-v0", "Rooms-v0", "Foraging-v0")
    assert twin.max_episode_steps == env.spec.max_episode_steps


@pytest.mark.parametrize("env_id", TWINS)
def test_twin_starts_where_gymnasium_does(env_id):
    env, twin = gym.make(env_id), make_twin(env_id)
    real = []
    env.reset(seed=0)
    for _ in range(2000):
        env.reset()
        real.append(np.array(env.unwrapped.state, float))
    ours = twin.reset(
        tf.constant(np.random.default_rng(0).random((2000, twin.noise_size), np.float32))
    )
    spread = np.ptp(real, axis=0)
    for quantile in (0, 0.4, 1):
        assert (
            abs(np.quantile(ours, quantile, 0) - np.quantile(real, quantile, 0)) <= 0.06 * spread
        ).all()


def walk(start, key, moves):
    env, twin = gym.make("KeyDoorMaze-v0").unwrapped, make_twin("KeyDoorMaze-v0")
    env.state = np.array([maze.INDEX[start, key, maze.Stage.SEEKING_KEY]])
    state, rewards = tf.constant(env.state[None], tf.float32), []
    for action in map("URDL".index, moves):
        _, reward, terminated, _, info = env.step(action)
        state, twin_reward, twin_terminated = twin.step(state, tf.constant([action]), None)
        assert (state[0, 0], twin_reward[0], twin_terminated[0]) == (
            env.state[0],
            reward,
            terminated,
        )
        rewards += [reward] if reward else []
    return env, rewards, info


def test_the_door_needs_the_key():
    env, rewards, _ = walk((5, 7), (1, 1), "RR")
    assert rewards == [] and "@D" in env.get_screen()["ASCII"]


@pytest.mark.quick
def test_key_door_and_goal_pay_once_each():
    _, rewards, info = walk((5, 7), (7, 7), "DDUDUURLRRRRUULLUURR")
    assert rewards == [0.25, 0.25, 0.5] and info["success"]


def test_maze_map_holds_the_agents_own_view_at_its_cell():
    env = gym.make("KeyDoorMaze-v0").unwrapped
    observation, _ = env.reset(seed=3)
    text = env.get_screen()["ASCII"].split("\n")
    row = next(index for index, line in enumerate(text) if "@" in line)
    cells = env.get_heatmap_observations()
    assert (cells[row][text[row].index("@")] == observation).all() and cells[0][0] is None


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("env_id", "shape"), [("KeyDoorMaze-v0", (61,)), ("CartPoleHiddenVelocity-v1", (2,))]
)
def test_built_in_worlds_pass_gymnasiums_checks(env_id, shape):
    env = gym.make(env_id)
    check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
    assert env.reset(seed=0)[0].shape == shape


def test_chance_does_not_cross_the_rooms_but_a_plan_does():
    env, tables = gym.make("Rooms-v0"), rooms.tables()
    check_env(env.unwrapped)
    chance, distance = tables.is_goal.astype(float), np.where(tables.is_goal, 0, np.inf)
    for _ in range(env.spec.max_episode_steps):
        chance = np.where(tables.is_goal, 1, chance[tables.following].mean(1))
        distance = np.minimum(distance, 1 + distance[tables.following].min(1))
    assert chance[tables.starts].max() < 1e-9

    observation, _ = env.reset(seed=0)
    rewards, terminated = [], False
    while not terminated:
        action = distance[tables.following[observation.argmax()]].argmin()
        observation, reward, terminated, truncated, info = env.step(action)
        rewards.append(reward)
        assert not truncated
    assert rewards == [0] * (len(rewards) - 1) + [1] and info["success"]


def test_a_forager_needs_a_tool_for_a_prize_and_sees_and_smells_what_is_left():
    rules, env = foraging_rules, gym.make("Foraging-v0").unwrapped
    check_env(env, skip_render_check=True)
    env.reset(seed=0)

    def walk_onto(thing, heading=1):
        """From the west, or with heading 2 from the north."""
        cell = np.flatnonzero(rules.field().things == thing)[-1]
        env.state[:2] = cell - (1 if heading == 1 else rules.SIDE), heading
        assert env._observe()["view"][4, 5].tolist() in rules.COLOURS[[thing, rules.SAND]].tolist()
        seen, reward, terminated, *_ = env.step(rules.FORWARD)
        assert not terminated
        return reward, seen

    assert walk_onto(rules.ROCK)[1]["moved"] == 0
    reward, untouched = walk_onto(rules.PRIZE)
    assert (reward, untouched["moved"], walk_onto(rules.TOOL, 2)[0]) == (0, 1, 0)
    assert (env._observe()["view"][5, 5] == rules.AGENT_COLOURS[1]).all()
    reward, emptied = walk_onto(rules.PRIZE)
    assert reward == 10 and untouched["scent"][2] - emptied["scent"][2] == pytest.approx(1, 1e-4)
    assert [walk_onto(rules.FOOD)[0] for _ in range(2)] == [1, 0]

    ahead = env._observe()["view"]
    assert (env.step(rules.RIGHT)[0]["view"] == np.rot90(ahead)).all()
    env.state[:2] = 0, 0
    assert env.step(rules.FORWARD) and env.state[0] == rules.SIDE * (rules.SIDE - 1)
    screens = env.get_screen()
    assert "^" in screens["ASCII"] and screens["RGB"].ndim == 3 and screens["HeatMap"].max() > 0
