"""DDPG and TD3: a global agent whose updates are all replayed."""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl import seeds
from tfrl.algorithms import q_losses
from tfrl.algorithms.compiler import Compiler
from tfrl.algorithms.global_agent import GlobalAgent, Metrics
from tfrl.algorithms.losses import explained_variance, weighted_mean
from tfrl.algorithms.schedules import scheduled_values, tau_at
from tfrl.config.schema import TrainConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.arrays import map_arrays
from tfrl.experience.batch import Appraisal, ExperienceBatch, Reanalysis, Sequences
from tfrl.experience.lessons import Lessons
from tfrl.networks.deterministic import GroupNetworks
from tfrl.networks.tower import Given


class Critique(NamedTuple):
    """Of M drawn steps, each [M]. Values are summed over groups and weighted objectives."""

    terms: dict[str, tf.Tensor]
    """The losses."""
    appraisal: Appraisal


class OffPolicyAgent(GlobalAgent):
    def __init__(self, config: TrainConfig, spec: EnvironmentSpec, compiler: Compiler) -> None:
        super().__init__(config, spec, compiler)
        assert self.network.deterministic is not None
        self._groups, self._own = self.network.deterministic.groups, config.off_policy
        optional = {
            "attention_loss": self._own.objective_attention,
            "inverse_loss": self.network.inverse,
        }
        self._terms = ("value_loss", *(name for name, is_on in optional.items() if is_on))
        self._practise = compiler.compile(
            "practice", self._practice_graph, [*self.variables.values()]
        )

    def learn(self, batch: ExperienceBatch, lessons: Lessons | None = None) -> Metrics:
        """Fresh steps only feed the normalisers here, and are learned from once stored."""
        self.observe(batch)
        return {}

    def relearn(self, stored: Sequences, importance: np.ndarray) -> tuple[Metrics, Reanalysis]:
        """--minibatch_count gradient steps, of which step i takes every i-th of the N sequences."""
        with self.lock:
            scheduled = scheduled_values(self.config, self.global_step)
            tau = tau_at(self.config, self.global_step)
            generator = seeds.generator(self.config.run.seed, "smoothing", self.update_count)
            numbers = stored.trajectory.action.numbers
            noise = generator.standard_normal(numbers.shape, numbers.dtype)
            metrics, appraisal = self._practise(stored, importance, noise, scheduled, np.array(tau))
            self.count_update(stored)
        names = (
            *self._terms,
            "gradient_norm",
            "policy_loss",
            "explained_variance",
            "skipped_steps",
        )
        named = dict(zip(names, metrics.tolist(), strict=True))
        if math.isnan(named["policy_loss"]):  # The actor had no turn.
            del named["policy_loss"]
        named |= {"learning_rate": float(scheduled[0]), "tau": tau}
        nothing = np.zeros((*importance.shape, 0))
        return named, Reanalysis(appraisal, nothing, np.zeros(importance.shape, bool))

    def _practice_graph(
        self,
        stored: Sequences,
        importance: tf.Tensor,
        noise: tf.Tensor,
        scheduled: tf.Tensor,
        tau: tf.Tensor,
    ) -> tuple[tf.Tensor, Appraisal]:
        count, dtype = self._own.minibatch_count, self.network.dtype
        size = importance.shape[1] // count

        def by_step(values: tf.Tensor) -> tf.Tensor:
            split = tf.reshape(values, (values.shape[0], size, count, *values.shape[2:]))
            return tf.transpose(split, [2, 0, 1, *range(3, split.shape.rank)])

        dealt = map_arrays(by_step, (stored, importance, noise))

        def step(index: tf.Tensor, sums: tf.Tensor, rows: tf.TensorArray) -> tuple[tf.Tensor, ...]:
            drawn, weights, own_noise = map_arrays(lambda values: values[index], dealt)
            figures, appraisal = self._step(
                drawn, weights, own_noise, scheduled, tf.cast(tau, dtype)
            )
            return index + 1, sums + figures, rows.write(index, tf.stack(appraisal))

        start = tf.constant(0), tf.zeros(len(self._terms) + 4, dtype), tf.TensorArray(dtype, count)
        _, sums, rows = tf.while_loop(lambda index, *_: index < count, step, start)
        columns = tf.reshape(tf.transpose(rows.stack(), [1, 2, 0]), (3, 1, size * count))
        appraisal = Appraisal(*tf.unstack(columns))
        *of_critic, policy_loss, actor_steps, skipped = tf.unstack(sums)
        metrics = [
            *(each / count for each in of_critic),
            policy_loss / actor_steps,
            explained_variance(appraisal.value, appraisal.target, stored.weight[:1]),
            skipped,
        ]
        return tf.stack(metrics), appraisal

    def _step(
        self,
        stored: Sequences,
        importance: tf.Tensor,
        noise: tf.Tensor,
        scheduled: tf.Tensor,
        tau: tf.Tensor,
    ) -> tuple[tf.Tensor, Appraisal]:
        """The critics, then perhaps the actors, then perhaps the targets."""
        optimizers, weight, dtype = self.learner.optimizers, stored.weight[0], self.network.dtype
        with tf.GradientTape() as tape:
            terms, appraisal = self.critique(stored, noise, training=True)
            loss = weighted_mean(tf.add_n(list(terms.values())) * importance[0], weight)
        norm = optimizers.descend(tape, loss, ["critic", "inverse"], scheduled)
        number = optimizers.step_count("critic")

        def improve_actors() -> tf.Tensor:
            with tf.GradientTape() as tape:
                loss = weighted_mean(self.policy_loss(stored), weight)
            is_finite = tf.math.is_finite(optimizers.descend(tape, loss, ["actor"], scheduled))
            return tf.stack([loss, tf.ones((), dtype), tf.cast(~is_finite, dtype)])

        def follow() -> None:
            for group in self._groups:
                for target, online in zip(
                    group.target.variables, group.online.variables, strict=True
                ):
                    target.assign((1 - tau) * target + tau * online)

        is_due = number % self._own.policy_delay == 0
        of_actor = tf.cond(is_due, improve_actors, lambda: tf.zeros(3, dtype))
        tf.cond(number % self._own.target_update_interval == 0, follow, lambda: None)
        skipped = tf.maximum(of_actor[2], tf.cast(~tf.math.is_finite(norm), dtype))
        means = [weighted_mean(terms[name], weight) for name in self._terms]
        return tf.stack([*means, norm, of_actor[0], of_actor[1], skipped]), appraisal

    def critique(self, stored: Sequences, noise: tf.Tensor, training: bool) -> Critique:
        """noise: standard normal, like the stored numbers."""
        network, trajectory = self.network, stored.trajectory
        first = map_arrays(lambda values: values[:1], trajectory)
        now, later = (
            network.given(first.observation, training),
            network.given(trajectory.final_observation),
        )
        taken = tf.clip_by_value(first.action.numbers[0], -1, 1)  # As the environment saw it.
        components = (
            stored.reward[..., None] if isinstance(stored.components, tuple) else stored.components
        )
        scale, zeros = network.reward_scale(), tf.zeros_like(stored.reward[0])
        terms, value, target = dict.fromkeys(self._terms, zeros), zeros, zeros
        for each in self._groups:
            reward = tf.reduce_sum(
                components[..., None] * each.group.credit.astype(network.dtype), -2
            )
            wanted = tf.stop_gradient(self._target(each, reward / scale, later, noise, stored))
            action = tf.gather(taken, each.group.numbers, axis=1)
            estimates = [critic(now, action) for critic in each.online.critics]
            terms["value_loss"] += tf.reduce_sum(tf.square(tf.stack(estimates) - wanted), [0, 2])
            if each.attention:
                logits = each.attention(now, action)
                terms["attention_loss"] += q_losses.attention_loss(logits, wanted - estimates[0])
            value += tf.reduce_sum(estimates[0] * each.weights, 1) * scale
            target += tf.reduce_sum(wanted * each.weights, 1) * scale
        curiosity = zeros
        if network.inverse:
            seen = first.observation, first.final_observation
            loss, curiosity = (x[0] for x in network.inverse(*seen, first.action, first.active))
            terms["inverse_loss"] = loss
        return Critique(terms, Appraisal(value, target, curiosity))

    def policy_loss(self, stored: Sequences) -> tf.Tensor:
        """[M]: minus the weighted sum of each group's first critic."""
        first = map_arrays(lambda values: values[:1], stored.trajectory.observation)
        given, losses = self.network.given(first, training=True), []
        for each in self._groups:
            action, weights = each.online.act(given), each.weights
            if each.attention:
                weights = weights * q_losses.attention_weights(each.attention(given, action))
            losses.append(-tf.reduce_sum(each.online.critics[0](given, action) * weights, 1))
        return tf.add_n(losses)

    def _target(
        self,
        group: GroupNetworks,
        reward: tf.Tensor,
        later: Given,
        noise: tf.Tensor,
        stored: Sequences,
    ) -> tf.Tensor:
        own, loss, action = self._own, self.config.loss, group.target.act(later)
        if own.target_noise:
            noise = tf.reshape(tf.gather(noise, group.group.numbers, axis=2), action.shape)
            action = q_losses.smoothed(action, noise, own.target_noise, own.target_noise_clip)
        least = tf.reduce_min([critic(later, action) for critic in group.target.critics], 0)
        trace_decay = loss.gae_lambda if own.credit == "lambda" else 1.0
        next_value = later.unflattened(least)
        return q_losses.credited_target(
            reward, next_value, stored.trajectory, loss.gamma, trace_decay
        )

    def _held_out_graph(self, stored: Sequences) -> dict[str, tf.Tensor]:
        terms, _ = self.critique(stored, tf.zeros_like(stored.trajectory.action.numbers), False)
        return {name: weighted_mean(each, stored.weight[0]) for name, each in terms.items()}


def make_global_agent(
    config: TrainConfig, spec: EnvironmentSpec, compiler: Compiler
) -> GlobalAgent:
    return (OffPolicyAgent if config.is_off_policy else GlobalAgent)(config, spec, compiler)
