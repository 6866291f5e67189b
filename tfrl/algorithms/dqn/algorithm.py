"""Deep Q-learning (Mnih et al., 2015, doi:10.1038/nature14236).

It has double Q-learning (van Hasselt et al., 2016, arXiv:1509.06461), a dueling head (Wang et al.,
2016, arXiv:1511.06581) and n-step targets. An action of several choices gets a branch of Q-values
for each (Tavakoli et al., 2018, arXiv:1711.08946).
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.dqn.model import QNetwork
from tfrl.algorithms.learning.minibatch import Minibatch, TransitionMinibatch
from tfrl.algorithms.ops.q_losses import huber
from tfrl.algorithms.q_learner import CriticLosses, QLearner
from tfrl.config.fields import FRACTION, NOT_NEGATIVE, POSITIVE, Trait, setting
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.exploration import EpsilonGreedy, PolicyNoise
from tfrl.networks.distribution import by_choice
from tfrl.networks.model import NetworkParts, PolicyModel
from tfrl.spaces.actions import ActionSpec, ContinuousHead, PolicyForm
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf


@dataclass(frozen=True)
class DQNConfig:
    """DQN."""

    initial_epsilon: float = setting(1.0, "The chance of a random action at the start.", FRACTION)
    final_epsilon: float = setting(0.05, "That chance after --epsilon_decay_steps.", FRACTION)
    epsilon_decay_steps: int | None = setting(
        None, "Steps over which that chance falls; auto is a fifth of the run.", POSITIVE
    )
    double_q: bool = setting(
        True, "The online network chooses the next action, and the target network values it."
    )
    dueling: bool = setting(
        True, "Q is a state's value plus each action's advantage.", traits=Trait.SHAPES_NETWORK
    )
    layer_normalization: bool = setting(
        True, "Normalise the Q network's hidden layers.", traits=Trait.SHAPES_NETWORK
    )
    huber_delta: float = setting(
        0.0,
        "The TD error beyond which the loss is linear, so that Q tends to a median; 0 is off.",
        NOT_NEGATIVE,
    )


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
    config_type = DQNConfig
    discrete_policy = "Q-values"
    exploration_flag = "epsilon_decay_steps"
    _model: QNetwork
    _own: DQNConfig

    def update(self, batch: Minibatch) -> dict[str, tf.Tensor]:
        """Steps the Q network, then the target network."""
        assert isinstance(batch, TransitionMinibatch)
        metrics = self._step_critics(batch, train=None)
        self._update_targets(batch)
        return metrics

    def schedules(self, global_step: int) -> dict[str, float]:
        epsilon = epsilon_at(self._context.config, global_step)
        return super().schedules(global_step) | {"exploration_epsilon": epsilon}

    def _critic_losses(self, minibatch: TransitionMinibatch, training: bool) -> CriticLosses:
        """Q(s, a) regresses on r + gamma Q'(s', a'), where a' is the best legal action."""
        model, network, own = self._model, minibatch.network, self._own
        samples, transition, actions = minibatch.samples, minibatch.n_step, network.spec.actions

        def pick(table: tf.Tensor, choices: tf.Tensor) -> tf.Tensor:
            """From table [B, choices, options], the entries [B, choices] of the options."""
            is_chosen = tf.equal(choices[..., None], tf.range(table.shape[-1]))
            return tf.reduce_sum(tf.where(is_chosen, table, tf.zeros_like(table)), -1)

        later = network.prepare(transition.observation)
        next_q = by_choice(actions, model.q_values(model.target, later, transition.mask))
        ranked = next_q
        if own.double_q:
            ranked = by_choice(actions, model.q_values(model.online, later, transition.mask))
        next_value = tf.reduce_mean(pick(next_q, tf.argmax(ranked, -1, tf.int32)), 1)
        target = tf.stop_gradient(transition.reward + transition.discount * next_value)

        now = network.prepare(samples.observation, training)
        table = by_choice(actions, model.q_values(model.online, now, samples.mask))
        q_values = pick(table, samples.action.choices[0])
        errors = q_values - target[:, None]

        def over_branches(values: tf.Tensor) -> tf.Tensor:
            """The mean [B] over the choices that took effect."""
            active = tf.cast(samples.active[0], values.dtype)
            return tf.reduce_sum(values * active, 1) / tf.maximum(tf.reduce_sum(active, 1), 1)

        estimates = self._estimates(
            minibatch, tf.reduce_mean(q_values, 1), target, over_branches(tf.abs(errors))
        )
        return {"value_loss": over_branches(huber(errors, own.huber_delta))[None]}, estimates

    @classmethod
    def check_flags(cls, config: LearningConfig) -> None:
        super().check_flags(config)
        if "entropy" in config.settings["loss_terms"]:
            raise UserError(
                f"--loss_terms=entropy would only pull {config.name}'s Q-values together. "
                "To explore more, raise --final_epsilon."
            )

    @classmethod
    def check_environment(cls, config: LearningConfig, spec: EnvironmentSpec) -> None:
        for head in spec.actions.heads:
            if isinstance(head, ContinuousHead):
                others = "ppo" if spec.actions.choice_count else "sac or ppo"
                raise UserError(
                    f"{config.name} needs a Q-value for every action, and '{head.name}' is "
                    f"continuous. Use --algorithm={others}."
                )

    @classmethod
    def unused_flags(cls, config: LearningConfig) -> dict[str, str]:
        return {"gae_lambda": "algorithm=ppo", "policy_delay": "algorithm=td3"}

    @classmethod
    def policy_form(cls, own: DQNConfig) -> PolicyForm:
        return PolicyForm(epsilon=own.final_epsilon)

    @classmethod
    def make_model(cls, own: DQNConfig, parts: NetworkParts) -> PolicyModel:
        return QNetwork(parts, own.dueling, own.layer_normalization)

    @classmethod
    def make_noise(
        cls,
        config: LearningConfig,
        actions: ActionSpec,
        generator: np.random.Generator,
        width: int,
        global_step: int,
    ) -> PolicyNoise:
        steps_per_row = config.run.environment_count * config.environment.action_repeat
        schedule = functools.partial(epsilon_at, config)
        return EpsilonGreedy(actions, generator, schedule, global_step, steps_per_row)


def epsilon_at(config: LearningConfig, global_step: int) -> float:
    """The chance of a random action: 1 until the store has filled, then on a falling line."""
    own = config.own
    if global_step < config.replay.replay_start * config.environment.action_repeat:
        return 1.0
    period = own.epsilon_decay_steps
    done = min(global_step / period if period else 5 * config.budget.progress(global_step), 1)
    return own.initial_epsilon + (own.final_epsilon - own.initial_epsilon) * done
