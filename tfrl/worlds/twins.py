"""Graph twins: TensorFlow versions of Gymnasium's classic control tasks and the built-in worlds."""

import math

import gymnasium as gym
import keras
import tensorflow as tf

from tfrl.config.environment import FORAGING, MAZE, ROOMS
from tfrl.environment.graph_world import GraphWorld
from tfrl.worlds import foraging_rules

Transition = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


class Twin(GraphWorld):
    """A graph world that reimplements `env_id`, and takes its spaces and time limit from it."""

    env_id: str

    def __init__(self) -> None:
        with gym.make(self.env_id) as original:
            self.observation_space = original.observation_space
            self.action_space = original.action_space
        self.max_episode_steps = gym.spec(self.env_id).max_episode_steps

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return state


def _wrap(angle: tf.Tensor) -> tf.Tensor:
    return angle - 2 * math.pi * tf.floor((angle + math.pi) / (2 * math.pi))


class CartPole(Twin):
    env_id = "CartPole-v1"
    noise_size = 4

    def reset(self, noise: tf.Tensor) -> tf.Tensor:
        return 0.1 * noise - 0.05

    def step(self, state: tf.Tensor, action: tf.Tensor, noise: tf.Tensor) -> Transition:
        gravity, total_mass, pole_mass, half_length, seconds = 9.8, 1.1, 0.1, 0.5, 0.02
        _, speed, angle, spin = tf.unstack(state, axis=1)
        sin, cos = tf.sin(angle), tf.cos(angle)
        force = 20.0 * tf.cast(action, tf.float32) - 10.0
        push = (force + pole_mass * half_length * spin * spin * sin) / total_mass
        inertia = half_length * (4 / 3 - pole_mass * cos * cos / total_mass)
        spin_change = (gravity * sin - cos * push) / inertia
        speed_change = push - pole_mass * half_length * spin_change * cos / total_mass
        state += seconds * tf.stack([speed, speed_change, spin, spin_change], axis=1)
        has_fallen = (tf.abs(state[:, 0]) > 2.4) | (tf.abs(state[:, 2]) > math.radians(12))
        return state, tf.ones_like(angle), has_fallen


class Pendulum(Twin):
    env_id = "Pendulum-v1"
    noise_size = 2

    def reset(self, noise: tf.Tensor) -> tf.Tensor:
        return (2 * noise - 1) * [math.pi, 1.0]

    def step(self, state: tf.Tensor, action: tf.Tensor, noise: tf.Tensor) -> Transition:
        seconds = 0.05
        angle, spin = tf.unstack(state, axis=1)
        torque = action[:, 0]
        cost = tf.square(_wrap(angle)) + 0.1 * spin * spin + 0.001 * torque * torque
        spin = tf.clip_by_value(spin + (15 * tf.sin(angle) + 3 * torque) * seconds, -8, 8)
        return tf.stack([angle + spin * seconds, spin], axis=1), -cost, tf.zeros_like(cost, tf.bool)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        angle, spin = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(angle), tf.sin(angle), spin], axis=1)


class Acrobot(Twin):
    """Two links of unit mass, length and inertia, with their centres of mass half way."""

    env_id = "Acrobot-v1"
    noise_size = 4

    def reset(self, noise: tf.Tensor) -> tf.Tensor:
        return 0.2 * noise - 0.1

    def step(self, state: tf.Tensor, action: tf.Tensor, noise: tf.Tensor) -> Transition:
        seconds = 0.2
        torque = tf.cast(action, tf.float32) - 1
        k1 = self._rates(state, torque)
        k2 = self._rates(state + seconds / 2 * k1, torque)
        k3 = self._rates(state + seconds / 2 * k2, torque)
        k4 = self._rates(state + seconds * k3, torque)
        state += seconds / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        limits = tf.constant([4 * math.pi, 9 * math.pi])
        angles, spins = _wrap(state[:, :2]), tf.clip_by_value(state[:, 2:], -limits, limits)
        is_up = -tf.cos(angles[:, 0]) - tf.cos(angles[:, 0] + angles[:, 1]) > 1
        return tf.concat([angles, spins], axis=1), tf.cast(is_up, tf.float32) - 1, is_up

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        upper, lower, *spins = tf.unstack(state, axis=1)
        return tf.stack(
            [tf.cos(upper), tf.sin(upper), tf.cos(lower), tf.sin(lower), *spins], axis=1
        )

    @staticmethod
    def _rates(state: tf.Tensor, torque: tf.Tensor) -> tf.Tensor:
        gravity = 9.8
        upper, lower, upper_spin, lower_spin = tf.unstack(state, axis=1)
        sin, cos = tf.sin(lower), tf.cos(lower)
        inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
        lower_load = 0.5 * gravity * tf.sin(upper + lower)
        upper_load = (
            1.5 * gravity * tf.sin(upper)
            + lower_load
            - sin * lower_spin * (0.5 * lower_spin + upper_spin)
        )
        lower_change = (
            torque
            + coupling / inertia * upper_load
            - 0.5 * upper_spin * upper_spin * sin
            - lower_load
        ) / (1.25 - coupling * coupling / inertia)
        upper_change = -(coupling * lower_change + upper_load) / inertia
        return tf.stack([upper_spin, lower_spin, upper_change, lower_change], axis=1)


class MountainCar(Twin):
    env_id = "MountainCar-v0"
    goal = 0.5

    def reset(self, noise: tf.Tensor) -> tf.Tensor:
        return tf.concat([0.2 * noise - 0.6, tf.zeros_like(noise)], axis=1)

    def step(self, state: tf.Tensor, action: tf.Tensor, noise: tf.Tensor) -> Transition:
        state, has_arrived = self._drive(state, 0.001 * (tf.cast(action, tf.float32) - 1))
        return state, -tf.ones_like(state[:, 0]), has_arrived

    def _drive(self, state: tf.Tensor, push: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        position, speed = tf.unstack(state, axis=1)
        speed = tf.clip_by_value(speed + push - 0.0025 * tf.cos(3 * position), -0.07, 0.07)
        position = tf.clip_by_value(position + speed, -1.2, 0.6)
        speed = tf.where(position <= -1.2, tf.maximum(speed, 0.0), speed)
        return tf.stack([position, speed], axis=1), (position >= self.goal) & (speed >= 0)


class MountainCarContinuous(MountainCar):
    env_id = "MountainCarContinuous-v0"
    goal = 0.45

    def step(self, state: tf.Tensor, action: tf.Tensor, noise: tf.Tensor) -> Transition:
        force = action[:, 0]
        state, has_arrived = self._drive(state, 0.0015 * force)
        return state, 100 * tf.cast(has_arrived, tf.float32) - 0.1 * force * force, has_arrived


class TabularTwin(Twin):
    """The twin of a `TabularEnv`. Its state is an index into the tables."""

    def __init__(self) -> None:
        super().__init__()
        self._tables = gym.make(self.env_id).get_wrapper_attr("tables")

    def reset(self, noise: tf.Tensor) -> tf.Tensor:
        count = len(self._tables.starts)
        drawn = tf.minimum(tf.cast(noise * count, tf.int32), count - 1)
        return tf.cast(tf.gather(self._tables.starts, drawn), tf.float32)

    def step(self, state: tf.Tensor, action: tf.Tensor, noise: tf.Tensor) -> Transition:
        move = tf.stack([_index(state), tf.cast(action, tf.int32)], axis=1)
        after = tf.gather_nd(self._tables.following, move)
        reward = tf.gather_nd(self._tables.reward, move)
        return tf.cast(after, tf.float32)[:, None], reward, tf.gather(self._tables.is_goal, after)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._tables.observation, _index(state))

    def get_statistics(self, state: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"success": tf.gather(self._tables.is_goal, _index(state))}


class MazeWorld(TabularTwin):
    env_id = MAZE


class RoomsWorld(TabularTwin):
    env_id = ROOMS


def _index(state: tf.Tensor) -> tf.Tensor:
    return tf.cast(state[:, 0], tf.int32)


class ForagingWorld(Twin):
    env_id = FORAGING
    noise_size = 2

    def reset(self, noise: tf.Tensor) -> tf.Tensor:
        counts = [len(foraging_rules.starts()), 4]
        drawn = tf.minimum(tf.cast(noise * counts, tf.int32), [each - 1 for each in counts])
        return tf.cast(
            foraging_rules.first_state(drawn[:, :1], drawn[:, 1:], keras.ops), tf.float32
        )

    def step(self, state: tf.Tensor, action: tf.Tensor, noise: tf.Tensor) -> Transition:
        choice = tf.cast(action, tf.int32)[:, None]
        after, reward = foraging_rules.step(tf.cast(state, tf.int32), choice, keras.ops)
        return tf.cast(after, tf.float32), reward, tf.zeros_like(reward, tf.bool)

    def observe(self, state: tf.Tensor) -> dict[str, tf.Tensor]:
        return foraging_rules.observe(tf.cast(state, tf.int32), keras.ops)
