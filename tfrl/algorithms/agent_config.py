"""Combines an algorithm with the enabled features into one config, network and list of terms."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfrl.algorithms.base import Algorithm
from tfrl.algorithms.component import explain_user_errors, is_built_in
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.feature import Feature
from tfrl.algorithms.loss_term import LossTerm
from tfrl.algorithms.registry import AlgorithmChoice, load_algorithm, load_loss_term
from tfrl.config.learning import ValueHead
from tfrl.environment.spec import EnvironmentSpec
from tfrl.networks.inverse import InverseModel
from tfrl.networks.layers.encoders import HeadInput, LayerMaker
from tfrl.networks.model import NetworkParts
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
            actions=spec.actions.with_form(self.algorithm.policy_form(self.own)),
            keeps_final_mask=self.is_off_policy and spec.mask_size > 0,
            maps_visits=self.counts_visits,
        )

    def make_network(self, spec: EnvironmentSpec) -> Network:
        """Builds the network. The order in which layers are made decides their seeds."""
        assert spec.actions.form == self.algorithm.policy_form(self.own), "Use acting_in(spec)."
        dtype = self.network.parameters_type
        plan = plan_network(self.network, spec.observations)
        make = LayerMaker(seeds.generator(self.run.seed, "weights"), dtype)
        heads = plan.heads + plan.state_heads
        inputs = {each.head.name: HeadInput(each, self.normalizers, dtype) for each in heads}
        intrinsic = _first(each.intrinsic_reward(self, plan) for each in self.features)
        value_count = len(self.value_heads)
        parts = NetworkParts(self.network, spec, plan, inputs, make, value_count, intrinsic)
        model = _first(each.make_model(parts) for each in self.features)
        model = model or self.algorithm.make_model(self.own, parts)

        network = Network(parts, model, self.normalizers.normalize_rewards)
        network.layers_may_differ = self.is_off_policy
        if self.replay.replay_priority == "curiosity":
            network.inverse = InverseModel(spec.actions, inputs, make)
            network.add_block("inverse/model", network.inverse.embedding.layers)
        for feature in self.features:
            feature.extend_network(self, network, make)
        return network

    def make_algorithm(self) -> Algorithm:
        with explain_user_errors(self.algorithm, "__init__"):
            return self.algorithm(**self.choice.algorithm_kwargs)

    def make_terms(self) -> list[LossTerm]:
        """The algorithm's loss terms, then the features', then those of --loss_terms."""
        terms = self.algorithm.built_in_terms(self)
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
        self.algorithm.check_environment(self, spec)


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
    composite_length = max(
        batches.batch_size, 2 * replay.replay_sequence_length, 4 * longest_return
    )
    config = AgentConfig(
        **{f.name: sections[f.name] for f in dataclasses.fields(AgentConfig) if f.name in sections},
        name=sections["choice"].name,
        own=next((s for s in sections.values() if type(s) is algorithm.config_type), None),
        settings=settings,
        is_off_policy=algorithm.off_policy,
        is_asynchronous=run.asynchronous or algorithm.is_asynchronous,
        has_store=algorithm.off_policy or replay.replay_mean > 0,
        fine_tunes=bool(sections["demonstrations"].demonstrations)
        and not (algorithm.off_policy or algorithm.only_clones),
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
