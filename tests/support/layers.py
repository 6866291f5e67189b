"""Users' networks and graph worlds, for the tests."""

import gymnasium as gym
import keras
import tensorflow as tf

import tfrl


class Normed(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.dense, self.norm = keras.layers.Dense(4), keras.layers.BatchNormalization()

    def call(self, inputs, training=False):
        return self.norm(self.dense(inputs), training=training)


class TakesDict(keras.layers.Layer):
    def call(self, inputs):
        return tf.concat([inputs["seen/0"], inputs["seen/1"]], axis=1)


class Joins(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(4)

    def call(self, inputs):
        return self.dense(tf.concat(tf.nest.flatten(inputs), axis=1))


class WrongRank(keras.layers.Layer):
    def call(self, inputs):
        return inputs[..., None]


class Explodes(keras.layers.Layer):
    """A finite output with an infinite gradient."""

    def build(self, shape):
        self.zero = self.add_weight((), "zeros")

    def call(self, inputs):
        return inputs + tf.sqrt(self.zero)


class CounterWorld(tfrl.GraphWorld):
    """The graph form of `envs.Counter`, with a mask and the last action in its state."""

    observation_space = gym.spaces.Box(0, 100, (1,))
    action_space = gym.spaces.Discrete(3)
    max_episode_steps = 3

    def __init__(self, terminates=False):
        self.terminates = terminates

    def reset(self, noise):
        return tf.zeros((noise.shape[0], 2))

    def step(self, state, action, noise):
        time = state[:, 0] + 1
        return tf.stack([time, tf.cast(action, tf.float32)], 1), time, (time == 3) & self.terminates

    def observe(self, state):
        return state[:, :1]

    def action_masks(self, state):
        return tf.tile([[True, True, False]], (state.shape[0], 1))

    def get_statistics(self, state):
        return {"last_action": state[:, 1]}

    def get_screen(self, state):
        return {"ASCII": f"time {state[0]:.0f}"}


class BranchingWorld(CounterWorld):
    def observe(self, state):
        return state[:, :1] if state[0, 0] > 0 else -state[:, :1]


class ColumnRewardWorld(CounterWorld):
    def step(self, state, action, noise):
        state, reward, terminated = super().step(state, action, noise)
        return state, reward[:, None], terminated


class CallsPython(keras.layers.Layer):
    def call(self, inputs):
        return tf.ensure_shape(tf.numpy_function(abs, [inputs], inputs.dtype), inputs.shape)


class ScalarLoss(keras.layers.Layer):
    def call(self, steps):
        return tf.reduce_sum(steps.features)


class HalvesWorld(CounterWorld):
    """From its second step on, it shows fractions in a space of bytes."""

    observation_space = gym.spaces.Box(0, 255, (1,), "uint8")

    def observe(self, state):
        return state[:, :1] + 0.5 * tf.cast(state[:, :1] > 1, tf.float32)


class ButtonWorld(CounterWorld):
    action_space = gym.spaces.MultiBinary(2)

    def step(self, state, action, noise):
        return super().step(state, action[:, 0], noise)

    def action_masks(self, state):
        return tf.tile([[True, False]], (state.shape[0], 1))


def regularised():
    return keras.layers.Dense(4, "tanh", kernel_regularizer=keras.regularizers.L2(10.0))


class PenalisedInTraining(keras.layers.Dense):
    def __init__(self):
        super().__init__(4, "tanh")

    def call(self, inputs, training=False):
        if training:
            self.add_loss(10.0 * tf.reduce_sum(tf.square(self.kernel)))
        return super().call(inputs)


def with_dropout():
    return keras.Sequential([keras.layers.Dense(16, "tanh"), keras.layers.Dropout(0.5)])


class AlwaysNoisy(keras.layers.GaussianNoise):
    def __init__(self):
        super().__init__(0.5)

    def call(self, inputs):
        return super().call(inputs, training=True)


class CentresBatch(keras.layers.Layer):
    def call(self, inputs):
        return inputs - tf.reduce_mean(inputs, 0)


class LevelWorld(tfrl.GraphWorld):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)
    max_episode_steps, level = 4, 0

    def reset(self, noise):
        return noise

    def step(self, state, action, noise):
        return state, 0 * state[:, 0] + self.level, tf.zeros_like(action, tf.bool)

    def observe(self, state):
        return state

    def promote(self, by=1):
        self.level += by
        return self.level, 0


class KnowsItsBatch(keras.layers.Layer):
    def call(self, inputs):
        return inputs + tf.zeros((inputs.shape[0], 1))
