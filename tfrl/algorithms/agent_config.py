"""Combines an algorithm with the enabled features into one config, network and list of terms."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfrl.algorithms.base import Algorithm
from tfrl.algorithms.component import explain_user_errors, is_built_in
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.feature import Feature
from tfrl.algorithms.loss_term import EntropyBonus, InverseLoss, LossTerm, ReplayConstraint
from tfrl.algorithms.registry import AlgorithmChoice, load_algorithm, load_loss_term
from tfrl.config.learning import ValueHead
from tfrl.environment.spec import EnvironmentSpec
from tfrl.networks.actor_critic import ActorCritic
from tfrl.networks.entities.inputs import make_input
from tfrl.networks.estimators.model import EstimatorModel
from tfrl.networks.inverse import InverseModel
from tfrl.networks.layers.encoders import LayerMaker
from tfrl.networks.model import NetworkParts, PolicyModel
from tfrl.networks.network import Network
from tfrl.networks.plan import plan_network
from tfrl.system import seeds


@dataclass(frozen=True)
class AgentConfig(LearningConfig):
    """Everything that an agent is built from."""

    choice: AlgorithmChoice
    algorithm: type[Algorithm]
    features: tuple[Feature, ...]
    """The enabled features."""

    def acting_in(self, spec: EnvironmentSpec) -> EnvironmentSpec:
        """The spec, with how this agent samples its actions and what it needs of a rollout."""
        return dataclasses.replace(
            spec,
            actions=spec.actions.with_form(self.algorithm.policy_form(self.settings)),
            keeps_final_mask=self.is_off_policy and spec.mask_size > 0,
            maps_visits=self.counts_visits,
        )

    def make_network(self, spec: EnvironmentSpec) -> Network:
        """Builds the network. The order in which layers are made decides their seeds."""
        assert spec.actions.form == self.algorithm.policy_form(self.settings), "Use acting_in."
        dtype = self.network.parameters_type
        plan = plan_network(self.network, spec.observations)
        make = LayerMaker(seeds.generator(self.run.seed, "weights"), dtype)
        heads = plan.heads + plan.state_heads
        inputs = {each.head.name: make_input(each, self.normalizers, dtype) for each in heads}
        intrinsic = _first(each.intrinsic_reward(self, plan) for each in self.features)
        given = spec, plan, inputs, make, len(self.value_heads), intrinsic, self._make_policy
        parts = NetworkParts(self.network, *given)
        model = _first(each.make_model(parts) for each in self.features) or self._make_policy(parts)

        network = Network(parts, model, self.normalizers.normalize_rewards)
        network.layers_may_differ = self.is_off_policy
        if self.replay.replay_priority == "curiosity":
            network.inverse = InverseModel(spec.actions, inputs, make)
            network.add_block("inverse/model", network.inverse.embedding.layers)
        for feature in self.features:
            feature.extend_network(self, network, make)
        return network

    def _make_policy(self, parts: NetworkParts) -> PolicyModel:
        declared = self.declare_networks(parts.spec)
        return EstimatorModel(declared, parts) if declared else ActorCritic(parts)

    def make_algorithm(self) -> Algorithm:
        with explain_user_errors(self.algorithm, "__init__"):
            return self.algorithm(**self.choice.algorithm_kwargs)

    def make_terms(self) -> list[LossTerm]:
        """The core's loss terms, then the features', then those of --loss_terms."""
        terms: list[LossTerm] = []
        if not (self.is_off_policy or self.is_offline):
            terms += [EntropyBonus(), *[ReplayConstraint()] * self.replay.constraining_replay]
        if self.has_store and self.replay.replay_priority == "curiosity":
            terms.append(InverseLoss())
        for feature in self.features:
            terms = feature.loss_terms(terms, self)
        for index, reference in enumerate(self.choice.loss_terms):
            kind = load_loss_term(reference)
            # Naming a built-in term that is already on only gives it a weight.
            term = _first(each for each in terms if is_built_in(kind) and isinstance(each, kind))
            if term is None:
                with explain_user_errors(kind, "__init__"):
                    terms.append(term := kind())
            if self.choice.loss_weights:
                term.weight = self.choice.loss_weights[index]
        return terms

    def check_environment(self, spec: EnvironmentSpec) -> None:
        for feature in self.features:
            feature.check_environment(self, spec)
        with explain_user_errors(self.network_type or self.algorithm, "__init__"):
            for index in range(len(spec.policy_names)):
                self.declare_networks(spec.of_policy(index))


def _first(found: Iterable[Any]) -> Any:
    return next((each for each in found if each is not None), None)


def assemble_agent_config(
    sections: Mapping[str, Any], settings: Mapping[str, Any], features: Sequence[Feature]
) -> AgentConfig:
    """Derives an agent's config from a run's sections by name, and the same flags as `settings`."""
    run, batches, returns, replay = (sections[k] for k in ("run", "batches", "returns", "replay"))
    algorithm = load_algorithm(sections["choice"].algorithm)
    heads = (ValueHead(returns.gamma, is_episodic=True, coefficient=1.0),)
    longest_return = (returns.n_step or 0) if algorithm.off_policy else 0
    # A burn-in cannot reach into the composite batch before, so few sequences should need to.
    burns_in = algorithm.off_policy and sections["network"].network_has_internal_state
    sequences = (8 if burns_in else 2) * replay.replay_sequence_length
    composite_length = max(batches.batch_size, sequences, 4 * longest_return)
    is_offline = algorithm.learns_offline(settings)
    config = AgentConfig(
        **{f.name: sections[f.name] for f in dataclasses.fields(AgentConfig) if f.name in sections},
        name=sections["choice"].name,
        settings=settings,
        network_type=algorithm.network_type,
        is_off_policy=algorithm.off_policy,
        is_offline=is_offline,
        is_asynchronous=run.asynchronous or algorithm.shares_gradients,
        has_store=not is_offline and (algorithm.off_policy or replay.replay_mean > 0),
        fine_tunes=bool(sections["demonstrations"].demonstrations)
        and not (algorithm.off_policy or is_offline),
        reward_heads=heads,
        value_heads=heads,
        composite_length=replay.composite_batch_size or composite_length,
        warmup_steps=min(sections["normalizers"].normalizer_warmup_steps, run.max_timestep),
        counts_visits=False,
        algorithm=algorithm,
        features=tuple(each for each in features if each.is_on),
    )
    for feature in config.features:
        config = dataclasses.replace(config, **feature.configure(config))
    return config
