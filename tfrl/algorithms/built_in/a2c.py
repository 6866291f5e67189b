"""Advantage actor-critic, synchronous and asynchronous (Mnih et al., 2016, arXiv:1602.01783).

Both are PPO's loss without the clip, and take one gradient step on each big batch.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from tfrl.algorithms.built_in.ppo import PPO
from tfrl.algorithms.toolkit import Settings, UserError


class A2C(PPO):
    """Synchronous advantage actor-critic: PPO's class with A2C's defaults."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "policy_loss": "vanilla",
        "batch_size": 10,
        "epoch_count": 1,
        "minibatch_size": None,
        "normalize_advantages": False,
        "optimizer": "rmsprop",
        "learning_rate": 7e-4,
    }

    @classmethod
    def unused_flags(cls, settings: Settings) -> dict[str, str]:
        has_several_steps = settings["minibatch_size"] or settings["epoch_count"] > 1
        return {} if has_several_steps else {"target_kl": "algorithm=ppo"}


class A3C(PPO):
    """Each thread computes a gradient on its own weights, and applies it to the global ones."""

    defaults: ClassVar[Mapping[str, Any]] = {
        **A2C.defaults,
        "thread_count": 2,
        "environment_count": 16,
    }
    shares_gradients = True

    @classmethod
    def check_flags(cls, settings: Settings) -> None:
        if settings["epoch_count"] > 1 or settings["minibatch_size"]:
            raise UserError(
                "A3C takes one gradient from each big batch. Drop --epoch_count and "
                "--minibatch_size, or use --algorithm=ppo --asynchronous."
            )
        super().check_flags(settings)

    @classmethod
    def unused_flags(cls, settings: Settings) -> dict[str, str]:
        return {"target_kl": "algorithm=ppo"}
