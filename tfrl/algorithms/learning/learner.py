"""An algorithm with its loss terms and optimisers, as functions of tensors that agents compile."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from optree import tree_map

from tfrl.algorithms.agent_config import AgentConfig
from tfrl.algorithms.base import Algorithm
from tfrl.algorithms.component import Component, ComponentContext, FrozenPolicy, explain_user_errors
from tfrl.algorithms.config import FRESH
from tfrl.algorithms.learning.dry_run import DryRun, own_variables
from tfrl.algorithms.learning.minibatch import (
    Minibatch,
    RunningAdvantageScale,
    UpdateInputs,
    share,
)
from tfrl.algorithms.learning.minimizer import (
    Minimizer,
    algorithm_partition,
    checked_metrics,
    mean_metrics,
    summarize_steps,
    term_partition,
)
from tfrl.algorithms.learning.optimizers import ACTOR_TRAINS, Optimizers, StepPlan, is_trained
from tfrl.algorithms.learning.reanalysis import inverse_model_outputs
from tfrl.algorithms.learning.samples import Samples
from tfrl.algorithms.learning.transitions import Draw, TransitionMinibatch
from tfrl.algorithms.loss_term import BuiltInTerm
from tfrl.algorithms.ops.loops import repeat
from tfrl.algorithms.ops.losses import explained_variance
from tfrl.algorithms.ops.schedules import Scheduled, optimizer_schedules
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.batch import Sequences, ValueEstimates
from tfrl.networks.layers.encoders import LayerMaker
from tfrl.networks.layers.user_layer import keras_defaults
from tfrl.networks.network import Network
from tfrl.networks.variables import Variables
from tfrl.system import seeds
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf
from tfrl.system.messages import log

UNLOGGED = ("progress", "encoders_train", ACTOR_TRAINS)
Batch = TypeVar("Batch", bound=Minibatch)


class Learner:
    """Builds the algorithm, its terms and optimisers on one network, and runs their updates."""

    def __init__(self, config: AgentConfig, network: Network, warns: bool = True) -> None:
        """warns: whether to log the dry run's warnings, which every agent of a run shares."""
        self._config, self._network = config, network
        self._frozen: dict[str, FrozenPolicy] = {}
        self._is_built = False
        # Seeded apart from the network, whose first weights a user's class must not change.
        make = LayerMaker(seeds.generator(config.run.seed, "components"), network.dtype)
        with keras_defaults(make):
            count = len(network.model.members) if config.network_type else 1
            self._algorithms = [config.make_algorithm() for _ in range(count)]
            """One for each policy that has the algorithm's own networks, or one for all."""
            self.algorithm, self.terms = self._algorithms[0], config.make_terms()
            replays_critic = config.trains_critic_in_replay
            self._minimizer = Minimizer(network, self.algorithm, self.terms, replays_critic)
            frozen = self._build_components()
            dry_run = DryRun(config, network, self._algorithms, self.terms)
            self._minimize: Callable[..., dict[str, tf.Tensor]] = dry_run.minimize
            dry_run.run(self._update, self.schedules(0), network.variables | frozen)
        warnings = [*dry_run.warnings, *_check_user_layer(config, network)]
        if warns:
            for warning in warnings:
                log.warning(warning)
        self._minimize = self._minimizer.minimize
        self.own_variables = self._component_variables()
        """The variables of the user's algorithm and loss terms."""
        built_in = [term for term in self.terms if isinstance(term, BuiltInTerm)]
        rates = {name: rate for term in built_in for name, rate in term.partitions.items()}
        self.side_terms = [t for t in built_in if t.partitions and t.applies_to == (FRESH,)]
        """Those that train parts of their own on fresh steps, whatever the algorithm does."""
        variables = network.variables | self.own_variables
        has_several_policies = len(network.model.owners) > 1
        self.optimizers = Optimizers(config.optimizer, variables, rates, has_several_policies)
        self._minimizer.optimizers = self.optimizers
        self.variables = self.own_variables | frozen
        """Every variable that it adds to the network's, except for the optimisers' state."""
        self._advantage_scale = None
        returns = config.returns
        is_running = returns.normalize_advantages and returns.advantage_scale == "running"
        if is_running and not (config.is_off_policy or config.is_offline):
            self._advantage_scale = RunningAdvantageScale(network)
            self.variables["advantage_scale"] = self._advantage_scale.sums

    def schedules(self, global_step: int) -> dict[str, float]:
        """The values of all schedules at this step, and the run's `progress`."""
        total_steps = self._config.run.max_timestep
        values = optimizer_schedules(self._config.optimizer, global_step, total_steps)
        for component in (self.algorithm, *self.terms):
            values |= component.schedules(global_step)
        return values | {"progress": min(self._config.budget.progress(global_step), 1)}

    def refresh_frozen_policies(self) -> None:
        for each in self._frozen.values():
            each.refresh()

    def update(
        self, samples: Samples, order: tf.Tensor, scheduled: Scheduled, extras: Any
    ) -> dict[str, tf.Tensor]:
        """An on-policy update, with a gradient step for each row of order [steps, minibatch]."""
        batch = self._begin_update(Minibatch(samples, self._inputs(scheduled, order), extras))
        metrics = self._update(batch)
        self._after_update(batch)
        return metrics | _explained_variance(samples)

    def gradients(
        self, samples: Samples, scheduled: Scheduled, extras: Any
    ) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
        """One gradient from all samples, for `apply_gradients`, and the metrics."""
        batch = self._begin_update(Minibatch(samples, self._inputs(scheduled), extras))
        minimizer, found = self._minimizer, []
        terms = minimizer.terms_for(batch.is_replayed)
        for algorithm, part in self._parts(batch):
            plan = minimizer.plan(batch.is_replayed, member=part.inputs.member)
            found.append(minimizer.gradients(algorithm.loss, terms, part, plan))
        self._after_update(batch)
        gradients, rows = zip(*found, strict=True)
        summed = [tf.add_n(each) for each in zip(*gradients, strict=True)]
        return summed, _over_policies(rows) | _explained_variance(samples)

    def apply_gradients(
        self, gradients: list[tf.Tensor], scheduled: Scheduled, is_replayed: bool
    ) -> dict[str, tf.Tensor]:
        return self.optimizers.step(gradients, self._minimizer.plan(is_replayed), scheduled)

    def update_side_terms(self, samples: Samples, scheduled: Scheduled) -> dict[str, tf.Tensor]:
        """One gradient step on `side_terms`, for an algorithm that takes no fresh samples."""
        batch, terms = Minibatch(samples, self._inputs(scheduled)), self.side_terms
        plan = StepPlan([], [[name] for term in terms for name in term.partitions])
        gradients, metrics = self._minimizer.gradients(lambda _: 0.0, [*terms], batch, plan)
        del metrics["loss"]
        skipped = self.optimizers.step(gradients, plan, scheduled)["skipped_steps"]
        return metrics | {"skipped_steps": skipped}

    def update_from_transitions(
        self, drawn: Draw, scheduled: Scheduled, extras: Any
    ) -> tuple[dict[str, tf.Tensor], ValueEstimates]:
        """An off-policy update of C minibatches, of which number i takes every C-th sequence.

        The estimates are those of each sequence's learned rows, [length, sequences].
        """
        count, window = self._config.updates.minibatch_count, self._config.window

        def by_step(values: tf.Tensor) -> tf.Tensor:
            rows, width, *rest = values.shape
            split = tf.reshape(values, (rows, width // count, count, *rest))
            return tf.transpose(split, [2, 0, 1, *range(3, split.shape.rank)])

        def step(index: tf.Tensor) -> dict[Any, tf.Tensor]:
            own = tree_map(lambda values: values[index], minibatches)
            batch = TransitionMinibatch(own, self._inputs(scheduled), share(extras, index, count))
            parts = self._parts(batch)
            metrics = self._update_parts(parts)
            found = [part.estimates or a.value_estimates(part.renewed()) for a, part in parts]
            return {**metrics, ValueEstimates: tf.concat(_by_owner(batch, found), 0)}

        self._before_update(is_replayed=True)
        minibatches = tree_map(by_step, drawn)
        rows: dict[Any, tf.Tensor] = repeat(count, step, self._network.dtype)
        weight = drawn.sequences.weight[window.learned]
        columns = tf.reshape(tf.transpose(rows.pop(ValueEstimates), [1, 2, 0]), (3, *weight.shape))
        estimates = ValueEstimates(*tf.unstack(columns))
        explained = explained_variance(estimates.value, estimates.target, weight)
        return summarize_steps(rows) | {"explained_variance": explained}, estimates

    def held_out_losses(self, data: Samples | Sequences) -> dict[str, tf.Tensor]:
        """The mean held-out losses, from on-policy samples or off-policy transitions."""
        batch = self._measured(data)
        losses = _by_owner(batch, [a.held_out_losses(part) for a, part in self._parts(batch)])
        if self._network.inverse and batch.is_replayed:
            losses["inverse_loss"] = inverse_model_outputs(batch.samples, self._network)[0]
        return {name: batch.mean(each) for name, each in losses.items()}

    def value_estimates(self, stored: Sequences) -> ValueEstimates:
        """An off-policy algorithm's own estimates, [length, sequences], without learning."""
        batch = self._measured(stored)
        found = _by_owner(batch, [a.value_estimates(part) for a, part in self._parts(batch)])
        return tree_map(lambda each: tf.reshape(each, (self._config.window.length, -1)), found)

    def _measured(self, data: Samples | Sequences) -> Any:
        """A minibatch for losses that are not learned from."""
        config, inputs = self._config, self._inputs(Scheduled((), None))._replace(is_training=False)
        if isinstance(data, Samples):
            return Minibatch(data, inputs)
        rows = self.algorithm.noise_rows(config.settings)
        return TransitionMinibatch(Draw.noiseless(data, rows, config.window), inputs)

    def _inputs(self, scheduled: Scheduled, order: tf.Tensor | None = None) -> UpdateInputs:
        return UpdateInputs(self._config, self._network, scheduled, order)

    def _parts(self, batch: Batch) -> list[tuple[Algorithm, Batch]]:
        """Each instance of the algorithm, with the batch in which only its decisions count."""
        if len(self._algorithms) == 1:
            return [(self.algorithm, batch)]
        return [(each, batch.renewed(member=i)) for i, each in enumerate(self._algorithms)]

    def _begin_update(self, batch: Minibatch) -> Minibatch:
        if self._advantage_scale:
            batch = self._advantage_scale.applied_to(batch)
        self._before_update(batch.is_replayed)
        return batch

    def _before_update(self, is_replayed: bool) -> None:
        for term in self._minimizer.terms_for(is_replayed):
            with explain_user_errors(type(term), "before_update"):
                term.before_update()

    def _after_update(self, batch: Minibatch) -> None:
        if not batch.is_replayed:
            self._network.update_layer_statistics(batch.samples.observation)

    def _update(self, batch: Minibatch) -> dict[str, tf.Tensor]:
        return self._update_parts(self._parts(batch))

    def _update_parts(self, parts: list[tuple[Algorithm, Batch]]) -> dict[str, tf.Tensor]:
        rows = []
        for algorithm, batch in parts:
            with explain_user_errors(type(algorithm), "update"):
                metrics = algorithm.update(batch)
                if not isinstance(metrics, Mapping) or "skipped_steps" not in metrics:
                    raise UserError("update() must call self.minimize(), and return its metrics.")
            rows.append(mean_metrics(checked_metrics(algorithm, "update", metrics, batch), batch))
        return _over_policies(rows)

    def _build_components(self) -> Variables:
        """Attaches and builds each component. Returns the variables of their frozen policies."""
        spec, model = self._network.spec, self._network.model

        def build(component: Component, name: str, own: EnvironmentSpec, owner: str) -> None:
            component._attached = ComponentContext(
                self._config,
                own,
                functools.partial(self._frozen_policy, name),
                lambda *arguments: self._minimize(*arguments),
                lambda side: self._step_count(side + owner),
            )
            with explain_user_errors(type(component), "build"):
                component.build()

        for each, member, owner in zip(self._algorithms, model.members, model.owners, strict=False):
            build(each, "algorithm", member.parts.spec if member.networks else spec, owner)
        for term in self.terms:
            build(term, term_partition(term), spec, "")
        self._is_built = True
        return {
            f"frozen/{owner}/{name}": variable
            for owner, policy in self._frozen.items()
            for name, variable in policy.variables.items()
        }

    def _step_count(self, partition: str) -> tf.Tensor:
        if not hasattr(self, "optimizers"):  # The dry run comes before them.
            return tf.zeros((), tf.int64)
        return self.optimizers.step_count(partition)

    def _frozen_policy(self, owner: str) -> FrozenPolicy:
        if self._is_built:
            raise UserError("Call frozen_policy() in build(), and keep what it returns.")
        policy = FrozenPolicy(self._network, self._config.make_network(self._network.spec))
        policy.refresh()
        self._frozen[f"{owner}_{len(self._frozen)}"] = policy
        return policy

    def _component_variables(self) -> Variables:
        """The components' variables, under names that are part of the checkpoint format."""
        blocks = {}
        for algorithm, owner in zip(self._algorithms, self._network.model.owners, strict=False):
            for attribute, found in own_variables(algorithm).items():
                blocks[algorithm_partition(attribute) + owner] = found
                if not owner and any(map(is_trained, found)):
                    self._minimizer.own_partitions.append(attribute)
        for term in self.terms:
            blocks |= {f"{term_partition(term)}/{k}": v for k, v in own_variables(term).items()}
        return {
            f"{name}/{i}": each for name, found in blocks.items() for i, each in enumerate(found)
        }


def _over_policies(rows: Sequence[dict[str, tf.Tensor]]) -> dict[str, tf.Tensor]:
    """The metrics of all instances of the algorithm as one row."""
    if len(rows) == 1:
        return rows[0]
    return summarize_steps({name: tf.stack([each[name] for each in rows]) for name in rows[0]})


def _by_owner(batch: Minibatch, found: list[Any]) -> Any:
    """Each decision's figures from the policy that made it. found: [T, B] for each, in any nest."""
    chosen = found[0]
    for owns, own in zip(batch.shares[1:] if found[1:] else (), found[1:], strict=True):
        chosen = tree_map(functools.partial(tf.where, owns > 0), own, chosen)
    return chosen


def _check_user_layer(config: AgentConfig, network: Network) -> list[str]:
    """Refuses a layer with which no loss can see the policy that acted. Returns any warning."""
    flag, found = f"--network_configuration={network.plan.user_layer}", network.user_layers
    if config.is_off_policy or not found:
        return []
    if found[0][1].is_unsteady:
        config.environment.refuse(
            f"{flag} gives an observation different outputs from call to call, or among other "
            f"observations, so {config.name}'s likelihood ratios would be wrong. Make it random, "
            "or use the batch's statistics, only where its `training` argument is true."
        )
    unused = f"The dropout or noise in {flag} stays off, since it would distort {config.name}'s "
    return [unused + "likelihood ratios."] if found[0][1].is_random_in_training else []


def _explained_variance(samples: Samples) -> dict[str, tf.Tensor]:
    value, target = samples.value[..., 0], samples.target[..., 0]
    return {"explained_variance": explained_variance(value, target, samples.weight)}
