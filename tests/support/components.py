"""Algorithms, loss terms and loggers as users write them, with only public names."""

import json
from typing import ClassVar

import keras
import numpy as np
import tensorflow as tf

import tfrl


class Reinforce(tfrl.Algorithm):
    defaults: ClassVar = {"gamma": 0.75, "entropy_coefficient": 0.0}

    def __init__(self, scale=1.0):
        self.scale = scale

    def loss(self, minibatch):
        value_loss = tf.reduce_sum(tf.square(minibatch.values - minibatch.returns), -1)
        loss = value_loss - minibatch.advantages * minibatch.log_prob
        return {"loss": self.scale * loss, "scale": self.scale, "progress_seen": minibatch.progress}


class Stateful(Reinforce):
    """Has a layer, a counter and a frozen policy, all of which its loss depends on."""

    def build(self):
        self.head = keras.layers.Dense(1)
        self.updates = tf.Variable(0.0, trainable=False)
        self.slow = self.frozen_policy()

    def update(self, batch):
        self.updates.assign_add(1.0)
        metrics = self.minimize(self.loss, batch)
        self.slow.refresh(0.25)
        return metrics | {"updates": self.updates}

    def loss(self, minibatch):
        error = self.head(minibatch.features) - self.slow.values(minibatch)[..., :1] - self.updates
        return super().loss(minibatch)["loss"] + tf.square(error[..., 0])


class TwoPhases(Reinforce):
    """Trains its critic at every update, and its actor at every second one."""

    def build(self):
        self.updates = tf.Variable(0, trainable=False)

    def update(self, batch):
        self.updates.assign_add(1)
        critic = self.minimize(self.loss, batch, train=["critic"])
        self.minimize(self.loss, batch, train=["actor"], only_if=self.updates % 2 == 0)
        return critic


class OwnCritic(Reinforce):
    def build(self):
        self.critic = keras.layers.Dense(1)

    def loss(self, minibatch):
        return super().loss(minibatch)["loss"] + self.critic(minibatch.features)[..., 0]


class SoftQ(tfrl.Algorithm):
    """Off-policy: learns action values in a layer of its own, and a policy that follows them."""

    off_policy = True

    def build(self):
        self.q = keras.layers.Dense(int(self.action_space.n))

    def loss(self, minibatch):
        q = self.q(minibatch.observation["observation"])
        next_values = tf.reduce_max(self.q(minibatch.next.observation["observation"]), -1)
        taken = tf.gather(q, minibatch.actions.choices[..., 0], batch_dims=2)
        q_loss = tf.square(taken - minibatch.bootstrapped_returns(next_values))
        expected = tf.nn.softmax(minibatch.policy.logits) * tf.stop_gradient(q)
        return {"loss": q_loss - tf.reduce_sum(expected, -1), "q": taken}


class ValueSum(tfrl.LossTerm):
    """Its gradient on the value head's bias is its weight."""

    weight = 3.0

    def loss(self, minibatch):
        return minibatch.values[..., 0]


class Kinds(tfrl.LossTerm):
    def loss(self, minibatch):
        kind = "saw_replayed" if minibatch.is_replayed else "saw_fresh"
        return {"loss": 0 * minibatch.log_prob, kind: 1.0}


class OnlyReplayed(Kinds):
    applies_to = ("replayed",)


class Tracker(tfrl.LossTerm):
    """Learns the mean value in a variable of its own, and pulls towards a frozen policy."""

    name = "tracking"

    def build(self):
        self.level = tf.Variable(0.0)
        self.reference = self.frozen_policy()

    def before_update(self):
        self.reference.refresh(0.1)

    def loss(self, minibatch):
        kl = self.reference(minibatch).kl_divergence(minibatch.policy)
        return {"loss": kl + tf.square(self.level - 2), "level": self.level, "drift": kl}


class Noisy(tfrl.LossTerm):
    def build(self):
        self.random = tf.random.Generator.from_seed(self.settings["seed"])
        self.updates = tf.Variable(0, trainable=False)

    def before_update(self):
        self.updates.assign_add(1)

    def loss(self, minibatch):
        draw = self.random.normal(())
        return {"loss": draw * minibatch.log_prob, "draw": draw}


class HalfThrottle(tfrl.LossTerm):
    weight = 100.0

    def loss(self, minibatch):
        return tf.reduce_sum(tf.square(minibatch.policy.means - 0.5), -1)


class Transcript(tfrl.Logger):
    """Writes each call into the run's folder."""

    def start(self, config, folder):
        self.path = folder / "transcript.jsonl"
        self.write("start", config)

    def log(self, global_step, metrics):
        assert type(global_step) is int and all(type(each) is float for each in metrics.values())
        self.write("log", {"global_step": global_step} | metrics)
        metrics.clear()

    def log_file(self, path):
        self.write("log_file", {"name": path.name, "exists": path.exists()})

    def close(self):
        self.write("close", {})

    def write(self, hook, details):
        with self.path.open("a") as file:
            file.write(json.dumps({"hook": hook} | details) + "\n")


class Printer:
    """A logger needs no base class."""

    def log(self, global_step, metrics):
        print(f"printer at {global_step}")


class Unreliable(tfrl.Logger):
    def log(self, global_step, metrics):
        raise ConnectionError("the server is down")


# Mistakes.


class NoLoss(tfrl.Algorithm):
    pass


class UnknownDefault(Reinforce):
    defaults: ClassVar = {"lerning_rate": 1}


class WrongShape(Reinforce):
    def loss(self, minibatch):
        return minibatch.values


class NoKey(Reinforce):
    def loss(self, minibatch):
        return {"policy_loss": minibatch.log_prob}


class Detached(Reinforce):
    def loss(self, minibatch):
        return minibatch.old_log_prob


class NeverSteps(Reinforce):
    def update(self, batch):
        return {}


class Misspelt(Reinforce):
    def loss(self, minibatch):
        return minibatch.logprob


class TrainsNothingKnown(Reinforce):
    def update(self, batch):
        return self.minimize(self.loss, batch, train=["policy"])


class OnlyContinuous(Reinforce):
    def build(self):
        raise tfrl.UserError(f"It needs a Box, not {self.action_space}.")


class CountsInPython(ValueSum):
    def build(self):
        self.count = 0

    def before_update(self):
        self.count += 1


class UsesNumpy(ValueSum):
    def loss(self, minibatch):
        return minibatch.log_prob * np.mean(minibatch.advantages)


class Branches(ValueSum):
    def loss(self, minibatch):
        return minibatch.log_prob if minibatch.progress < 0.5 else -minibatch.log_prob


class LayerInLoss(ValueSum):
    def loss(self, minibatch):
        return keras.layers.Dense(1)(minibatch.features)[..., 0]


class FreezesEarly(ValueSum):
    def __init__(self):
        self.reference = self.frozen_policy()


class ReturnsNothing(ValueSum):
    def loss(self, minibatch):
        pass


class Constant(ValueSum):
    def loss(self, minibatch):
        return minibatch.old_log_prob


class Unseeded(ValueSum):
    def loss(self, minibatch):
        return minibatch.log_prob * tf.random.normal(())


class Undefined(ValueSum):
    def loss(self, minibatch):
        return tf.sqrt(minibatch.log_prob)


class TakesName(ValueSum):
    name = "value"


class NeedsArgument(ValueSum, Printer):
    def __init__(self, size):
        pass


class WrongSignature(tfrl.Logger):
    def log(self, metrics):
        pass


class CannotStart(Printer):
    def start(self, config, folder):
        raise PermissionError("no key")
