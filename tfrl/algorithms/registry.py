"""The names of the built-in algorithms and loss terms, and the flags that choose among them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfrl.algorithms.base import Algorithm
from tfrl.algorithms.built_in.a2c import A2C, A3C
from tfrl.algorithms.built_in.bc import BehaviorCloning
from tfrl.algorithms.built_in.dqn import DQN
from tfrl.algorithms.built_in.iql import IQL
from tfrl.algorithms.built_in.ppo import PPO
from tfrl.algorithms.built_in.sac import SAC
from tfrl.algorithms.built_in.td3 import DDPG, TD3
from tfrl.algorithms.built_in.td3_bc import TD3BC
from tfrl.algorithms.loss_term import EntropyBonus, LossTerm, ReplayConstraint
from tfrl.config.fields import NOT_NEGATIVE, Trait, name_or_code, setting
from tfrl.networks.estimators.declaration import Networks
from tfrl.system.errors import UserError
from tfrl.system.imports import class_name, is_available, load_class
from tfrl.system.processes.portable import UNNAMED
from tfrl.system.tensorflow_setup import import_modules

ALGORITHMS: dict[str, type[Algorithm]] = {
    "ppo": PPO,
    "a2c": A2C,
    "a3c": A3C,
    "ddpg": DDPG,
    "td3": TD3,
    "sac": SAC,
    "dqn": DQN,
    "bc": BehaviorCloning,
    "iql": IQL,
    "td3_bc": TD3BC,
}
DEFAULT_FOR_LOGS = "iql"
LOSS_TERMS: dict[str, type[LossTerm]] = {
    "entropy": EntropyBonus,
    "replay_constraint": ReplayConstraint,
}


@dataclass(frozen=True)
class AlgorithmChoice:
    """Algorithm."""

    algorithm: str = setting(
        "ppo",
        f"The learning rule: {', '.join(ALGORITHMS)}, or a tfrl.Algorithm as file.py:Class. "
        f"With a log and no environment, the default is {DEFAULT_FOR_LOGS}.",
        traits=Trait.FIXED | Trait.POLICY_CODE | Trait.TAKES_CLASSES,
        normalize=name_or_code,
    )
    algorithm_kwargs: dict[str, Any] = setting(
        {}, "JSON arguments for your algorithm's constructor."
    )
    loss_terms: tuple[str, ...] = setting(
        (),
        f"Terms added to the loss: {', '.join(LOSS_TERMS)}, or a tfrl.LossTerm as file.py:Class.",
        traits=Trait.FIXED | Trait.TRAINING_CODE | Trait.TAKES_CLASSES,
        normalize=name_or_code,
    )
    loss_weights: tuple[float, ...] = setting(
        (), "One for each of --loss_terms; empty takes each class's own.", NOT_NEGATIVE
    )

    @property
    def name(self) -> str:
        """For messages and pages: PPO, or the name of the user's class."""
        if self.algorithm in ALGORITHMS:
            return self.algorithm.upper().replace("_", "+")
        return class_name(self.algorithm)

    def for_acting(self) -> "AlgorithmChoice":
        """The choice for acting only. The default replaces a user's class that cannot be loaded,
        since both act with the same network.
        """
        if is_available(self.algorithm):
            return self
        return AlgorithmChoice()


def load_algorithm(reference: str) -> type[Algorithm]:
    kind = _load(reference, "algorithm", ALGORITHMS, Algorithm)
    if kind.loss is Algorithm.loss and kind.update is Algorithm.update:
        raise UserError(f"--algorithm: {kind.__name__} must define loss(self, minibatch).")
    own = kind.network_type
    if own is not None and Networks not in getattr(own, "__mro__", ()):
        raise UserError(f"{kind.__name__}.network_type must be a subclass of toolkit.Networks.")
    if own is not None and reference.startswith(UNNAMED):
        raise UserError(
            f"{kind.__name__} has networks of its own, so tests and exports must import it. "
            "Move it into a file of its own, and import it from there."
        )
    return kind


def load_loss_term(reference: str) -> type[LossTerm]:
    kind = _load(reference, "loss_terms", LOSS_TERMS, LossTerm)
    if kind.loss is LossTerm.loss:
        raise UserError(f"--loss_terms: {kind.__name__} must define loss(self, minibatch).")
    return kind


def _load(reference: str, flag: str, built_in: Mapping[str, type], base: type) -> Any:
    if ":" in reference:
        import_modules()  # Before the user's file imports TensorFlow without tfrl's settings.
    kind = load_class(reference, flag, built_in)
    if not issubclass(kind, base):
        raise UserError(f"--{flag}: {kind.__name__} must be a subclass of tfrl.{base.__name__}.")
    return kind
