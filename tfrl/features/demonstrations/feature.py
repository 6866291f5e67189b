"""Keeps fine-tuning from destroying a clone (Rajeswaran et al., 2018, arXiv:1709.10087)."""

from __future__ import annotations

from typing import Any

from tfrl.algorithms.component import Losses
from tfrl.algorithms.config import FRESH, LearningConfig
from tfrl.algorithms.feature import Feature, HookContext, Sampler
from tfrl.algorithms.learning.demonstration_samples import DemonstrationSamples
from tfrl.algorithms.learning.minibatch import Minibatch, NetworkView
from tfrl.algorithms.learning.optimizers import ACTOR_TRAINS
from tfrl.algorithms.loss_term import BuiltInTerm, LossTerm
from tfrl.algorithms.ops.losses import weighted_mean
from tfrl.config.demonstrations import DemonstrationConfig
from tfrl.system.errors import UserError

_EXTRA = "demonstrations"
_DECISIONS_PER_STEP = 64


class CloningTerm(BuiltInTerm):
    """The cloning loss on demonstrations, by a falling weight. It also holds the actor at first."""

    applies_to = (FRESH,)
    is_in_logged_loss = False

    def schedules(self, global_step: int) -> dict[str, float]:
        own = self._context.config.demonstrations
        assert own.cloning_decay_steps and own.critic_warmup_steps is not None
        left = max(0.0, 1 - global_step / own.cloning_decay_steps)
        return {
            "cloning_coefficient": own.cloning_coefficient * left,
            ACTOR_TRAINS: float(global_step >= own.critic_warmup_steps),
        }

    def loss(self, minibatch: Minibatch) -> Losses:
        shown, network = minibatch.extras[_EXTRA], minibatch.network
        policy = NetworkView(shown, network).policy
        smoothing = self._context.config.demonstrations.label_smoothing
        loss = weighted_mean(policy.imitation_loss(shown.action, smoothing), shown.weight)
        return {"loss": minibatch.scheduled("cloning_coefficient") * loss, "cloning_loss": loss}


class DemonstrationSampler(Sampler):
    """Draws the cloning term's samples for each update."""

    def __init__(self, context: HookContext) -> None:
        self._context = context
        episodes, state_size = list(context.demonstrations), context.network.state_size
        self._samples = DemonstrationSamples(episodes, context.config, state_size, 1.0)

    def draw(self, gradient_steps: int) -> dict[str, Any]:
        count = gradient_steps * self._samples.columns_for(_DECISIONS_PER_STEP)
        drawn = self._samples.draw(count, self._context.generator("demonstrations"))
        return {_EXTRA: drawn}


class FineTuning(Feature):
    """The feature behind --demonstrations, for an on-policy algorithm other than cloning."""

    own: DemonstrationConfig
    switch = "demonstrations"

    def check_flags(self, config: LearningConfig) -> None:
        if self.is_on and self.own.dagger_rounds and not self.own.cloning_patience:
            raise UserError(
                "--dagger_rounds begin when --cloning_patience runs out, so it cannot be 0."
            )

    def decisions_per_step(self) -> int:
        return _DECISIONS_PER_STEP

    def loss_terms(self, terms: list[LossTerm], config: LearningConfig) -> list[LossTerm]:
        return [*terms, CloningTerm()] if config.fine_tunes else terms

    def sampler(self, context: HookContext) -> Sampler | None:
        return DemonstrationSampler(context) if context.config.fine_tunes else None
