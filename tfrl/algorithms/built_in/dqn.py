"""Deep Q-learning (Mnih et al., 2015, doi:10.1038/nature14236).

It has double Q-learning (van Hasselt et al., 2016, arXiv:1509.06461), a dueling head (Wang et al.,
2016, arXiv:1511.06581) and n-step targets. An action of several choices gets a branch of Q-values
for each (Tavakoli et al., 2018, arXiv:1711.08946).
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from tfrl.algorithms import toolkit
from tfrl.algorithms.built_in.q_learner import CriticLosses, QLearner
from tfrl.algorithms.toolkit import Settings, TransitionMinibatch, UserError, View, tf


class QNetwork(toolkit.Networks):
    """A Q-value for each option of each choice, which are the policy's logits, and a target."""

    def __init__(self, make: toolkit.NetworkMaker) -> None:
        self.actions = actions = make.actions
        for head in actions.heads:
            if not isinstance(head, toolkit.CategoricalHead):
                others = "ppo" if actions.choice_count else "sac or ppo"
                raise UserError(
                    f"{make.name} needs a Q-value for every action, and '{head.name}' is "
                    f"continuous. Use --algorithm={others}."
                )
        self.is_dueling = make.settings["dueling"]
        self.description = f"a {'dueling ' * self.is_dueling}Q network and its target"
        size = actions.logit_count + int(self.is_dueling)
        kind = "layer" if make.settings["layer_normalization"] else "none"
        self.online = make.estimator("critic/q", size, normalization=kind, has_options=True)
        self.target = make.target(self.online)
        sizes = actions.choice_sizes
        self.members = np.repeat(np.eye(len(sizes), dtype=make.dtype), sizes, 0)
        """[logits, choices]: 1 where the option belongs to the choice."""
        self.sizes = np.array(sizes, make.dtype)
        self.options = np.minimum(np.arange(max(sizes)), np.array(sizes)[:, None] - 1)
        self.options += np.cumsum([0, *sizes[:-1]])[:, None]
        """[choices, largest size]: each choice's logits, of which the last fills up the row."""

    def q_values(self, estimator: toolkit.Estimator, view: View) -> Any:
        """Q [N, logits]. A dueling output is each option's advantage, then the state's value.

        Advantages count from their mean over the choice's legal options.
        """
        output, ops = estimator(view), view.ops
        if not self.is_dueling:
            return output
        advantages, value = output[:, :-1], output[:, -1:]
        if view.mask is None:
            means = advantages @ self.members / self.sizes
        else:  # A mask after a true ending may allow nothing.
            legal = ops.where(view.mask, ops.ones_like(advantages), 0)
            means = (advantages * legal) @ self.members / (legal @ self.members + 1e-9)
        return value + advantages - means @ self.members.T

    def table(self, estimator: toolkit.Estimator, view: View) -> tf.Tensor:
        """Q [N, choices, largest size] in a graph, where illegal options are the lowest."""
        q_values = self.q_values(estimator, view)
        if view.mask is not None:
            q_values = tf.where(view.mask, q_values, toolkit.MASKED_LOGIT)
        return toolkit.by_choice(self.actions, q_values)

    def policy(self, view: View) -> Any:
        return self.q_values(self.online, view)

    def value(self, view: View, policy: Any) -> Any:
        """The best legal Q, averaged over the choices."""
        best = view.ops.reduce_max(view.ops.gather(policy, self.options, axis=1), axis=2)
        return view.ops.reduce_mean(best, axis=1, keepdims=True)


class DQN(QLearner):
    """A Q-value for each discrete action, with epsilon-greedy exploration."""

    defaults: ClassVar[Mapping[str, Any]] = {
        **QLearner.defaults,
        "batch_size": 128,
        "minibatch_size": 128,
        "learning_rate": 1e-3,
        "normalize_rewards": True,
        "n_step": 3,
        "tau": 0.02,
    }
    network_type = QNetwork
    flag_groups = ("dqn", "targets")
    policy_name = "Q-values"
    exploration_flag = "epsilon_decay_steps"

    def update(self, batch: Any) -> dict[str, tf.Tensor]:
        """Steps the Q network, then the target network."""
        metrics = self.step_critics(batch, train=None)
        self.step_targets(batch)
        return metrics

    def schedules(self, global_step: int) -> dict[str, float]:
        epsilon = epsilon_at(self.settings, global_step)
        return super().schedules(global_step) | {"exploration_epsilon": epsilon}

    def critic_losses(self, batch: TransitionMinibatch) -> CriticLosses:
        """Q(s, a) regresses on r + gamma Q'(s', a'), where a' is the best legal action."""
        networks, (reward, discount, later) = batch.networks, batch.n_step

        def pick(table: tf.Tensor, choices: tf.Tensor) -> tf.Tensor:
            """From table [B, choices, options], the entries [B, choices] of the options."""
            is_chosen = tf.equal(choices[..., None], tf.range(table.shape[-1]))
            return tf.reduce_sum(tf.where(is_chosen, table, tf.zeros_like(table)), -1)

        next_q = networks.table(networks.target, later)
        ranked = networks.table(networks.online, later) if self.settings["double_q"] else next_q
        next_value = tf.reduce_mean(pick(next_q, tf.argmax(ranked, -1, tf.int32)), 1)
        target = tf.stop_gradient(reward + discount * next_value)
        q_values = pick(networks.table(networks.online, batch.view), batch.taken.choices)
        errors = q_values - target[:, None]

        def over_branches(values: tf.Tensor) -> tf.Tensor:
            """The mean [B] over the choices that took effect."""
            active = tf.cast(batch.active_choices, values.dtype)
            return tf.reduce_sum(values * active, 1) / tf.maximum(tf.reduce_sum(active, 1), 1)

        value, error = tf.reduce_mean(q_values, 1), over_branches(tf.abs(errors))
        loss = over_branches(toolkit.huber(errors, self.settings["huber_delta"]))
        return {"value_loss": loss[None]}, batch.estimates_for(value, target, error)

    @classmethod
    def check_flags(cls, settings: Settings) -> None:
        if "entropy" in settings["loss_terms"]:
            raise UserError(
                "--loss_terms=entropy would only pull DQN's Q-values together. "
                "To explore more, raise --final_epsilon."
            )

    @classmethod
    def unused_flags(cls, settings: Settings) -> dict[str, str]:
        return {"gae_lambda": "algorithm=ppo", "policy_delay": "algorithm=td3"}

    @classmethod
    def policy_form(cls, settings: Settings) -> toolkit.PolicyForm:
        return toolkit.PolicyForm(epsilon=settings["final_epsilon"])

    @classmethod
    def make_noise(
        cls,
        settings: Settings,
        actions: toolkit.ActionSpec,
        generator: np.random.Generator,
        width: int,
        global_step: int,
    ) -> toolkit.PolicyNoise:
        repeat = round(np.mean(settings["ensemble_repeats"] or settings["action_repeat"]))
        schedule, row = functools.partial(epsilon_at, settings), settings["environment_count"]
        return toolkit.EpsilonGreedy(actions, generator, schedule, global_step, row * repeat)


def epsilon_at(settings: Settings, global_step: int) -> float:
    """The chance of a random action: 1 until the store has filled, then on a falling line."""
    if global_step < settings["replay_start"] * settings["action_repeat"]:
        return 1.0
    first, last = settings["initial_epsilon"], settings["final_epsilon"]
    period = settings["epsilon_decay_steps"]
    done = global_step / period if period else 5 * toolkit.progress_of(settings, global_step)
    return first + (last - first) * min(done, 1)
