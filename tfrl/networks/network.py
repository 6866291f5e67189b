"""An agent's whole network: preprocessing, model, normalisers, and any layers that features add."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from optree import tree_leaves, tree_map

from tfrl.environment.rewards import Visits
from tfrl.networks.inverse import InverseModel
from tfrl.networks.layers.encoders import Layers
from tfrl.networks.layers.user_layer import user_input
from tfrl.networks.model import NetworkInputs, NetworkParts, Outputs, PolicyModel, leading_sizes
from tfrl.networks.moments import Moments, RunningMoments
from tfrl.networks.opponent_pool import OpponentPool
from tfrl.networks.variables import Variables
from tfrl.spaces.context import CONTEXT, MEMORY
from tfrl.spaces.observations import Observation
from tfrl.system.lazy import tf


class ActorActivations(NamedTuple):
    """The actor's preprocessed inputs, encoder output and last hidden layer, each [T, B, ...]."""

    observation: dict[str, tf.Tensor]
    encoded: tf.Tensor
    features: tf.Tensor


class Network:
    """Runs a `PolicyModel` on raw observations, and names every variable for checkpoints."""

    def __init__(self, parts: NetworkParts, model: PolicyModel, normalizes_rewards: bool) -> None:
        self.spec, self.plan, self.inputs = parts.spec, parts.plan, parts.inputs
        self.dtype, self.model, self.state_size = parts.make.dtype, model, model.state_size
        self.intrinsic = parts.intrinsic
        self.return_moments = RunningMoments(1) if normalizes_rewards else None
        self.user_layers = parts.make.user_layers
        self.layers_may_differ = False
        """Whether a loss may run the user's layer in training mode: only off-policy."""
        self.layer_losses: dict[int, list[tf.Tensor]] = {}
        """What the user's layer has added to the loss that is being computed."""
        self.inverse: InverseModel | None = None
        self.opponent_pool: OpponentPool | None = None
        self.pooled_heads: tuple[str, ...] = ()
        """Observation heads that are standardised by their pooled moments."""
        self.extensions: dict[str, Any] = {}
        """Layers that features have added, for their own loss terms."""
        self.feature_maps: dict[str, Callable[[tf.Tensor], np.ndarray]] = {}
        """Further heatmaps by title: from features [1, N, F] to grids [N, rows, columns]."""
        self.variables: Variables = {}
        """All variables by name. These names are part of the checkpoint format."""
        blocks = model.blocks() | (self.intrinsic.blocks if self.intrinsic else {})
        blocks |= {f"normalizer/{name}": [each] for name, each in self.normalizers.items()}
        for name, layers in blocks.items():
            self.add_block(name, layers)

    def add_block(self, name: str, layers: Layers) -> None:
        """Registers layers' variables. The name starts with the partition that trains them."""
        # A user's layer may draw random numbers, and then its seed is state too.
        is_users = name.endswith("/user")
        found = [v for each in layers for v in (each.variables if is_users else each.weights)]
        self.variables |= {f"{name}/{index}": each for index, each in enumerate(found)}

    def of_policy(self, index: int) -> Network:
        """One policy as a single agent's network, on the same variables."""
        if not self.spec.roster:
            return self
        model, parts = self.model.of_policy(index)
        own = Network(parts._replace(spec=self.spec.of_policy(index)), model, False)
        if self.return_moments:
            own.return_moments = self.return_moments
            own.add_block("normalizer/return", [self.return_moments])
        return own

    @property
    def normalizers(self) -> dict[str, RunningMoments]:
        found = {f"observation_{i}": each.moments for i, each in enumerate(self.inputs.values())}
        found["return"] = self.return_moments
        found.update(self.intrinsic.normalizers if self.intrinsic else {})
        return {name: moments for name, moments in found.items() if moments is not None}

    def reward_scale(self) -> tf.Tensor:
        """The scalar that extrinsic rewards are divided by."""
        return self.reward_scales()[0]

    def reward_scales(self, first: Moments | None = None) -> tf.Tensor:
        """[rewards]: the extrinsic reward's divisor, then the intrinsic reward's.

        first: the moments of returns that are not yet merged, as in `RunningMoments.scale`.
        """
        own = self.return_moments
        scales = [own.scale(first) if own else tf.ones((), tf.float64)]
        if self.intrinsic:
            scales.append(self.intrinsic.return_moments.scale())
        return tf.cast(tf.stack(scales), self.dtype)

    def intrinsic_reward(self, before: Observation, after: Observation) -> tf.Tensor:
        """[N]: the normalised reward for N decisions between these observations, if it is paid."""
        assert self.intrinsic is not None
        return self.intrinsic.reward(before, after) / self.reward_scales()[1]

    def make_visits(self, environment_count: int) -> Visits | None:
        """What decides whether an intrinsic reward is paid; None if it always is."""
        if not (self.intrinsic and self.intrinsic.is_episodic):
            return None
        return Visits(self.intrinsic.visit_keys, environment_count)

    def prepare(self, observation: Observation, training: bool = False) -> NetworkInputs:
        """Preprocesses observation [T, B, ...] for the model."""
        shape, context = leading_sizes(tree_leaves(observation)[0], 2), self.spec.context
        heads = {name: each(observation[name]) for name, each in self.inputs.items()}
        history = training_state = None
        if context.history_size:
            history = tf.reshape(context.history(observation[CONTEXT]), (-1, context.history_size))
        if self.intrinsic and self.intrinsic.summary_size:
            training_state = self.intrinsic.training_state()
        return NetworkInputs(
            shape,
            heads,
            observation.get(CONTEXT),
            history,
            training and self.layers_may_differ,
            training_state,
            {},
            self.layer_losses if training else None,
            observation.get(MEMORY),
        )

    def update_layer_statistics(self, observation: Observation) -> None:
        """Lets batch normalisation and its like see observation [T, B, ...], where no loss does."""
        for layer, modes, names in self.user_layers:
            if modes.has_statistics and not self.layers_may_differ:
                heads = {name: self.inputs[name](observation[name]) for name in names}
                layer(user_input(heads), training=True)

    def __call__(
        self,
        observation: Observation,
        state: tf.Tensor,
        mask: tf.Tensor | None = None,
        restarts: tf.Tensor | None = None,
        **switches: bool,
    ) -> Outputs:
        return self.unroll(observation, state, mask, restarts, **switches)[0]

    def unroll(
        self,
        observation: Observation,
        state: tf.Tensor,
        mask: tf.Tensor | None = None,
        restarts: tf.Tensor | None = None,
        *,
        actor: bool = True,
        critic: bool = True,
        training: bool = False,
        burn_in: int = 0,
    ) -> tuple[Outputs, ActorActivations]:
        """Runs the network over T steps. The output of a part that is switched off may be empty.

        observation [T, B, ...]; state [B, S]; mask [T, B, logits]; restarts [T, B].
        """
        prepared = self.prepare(observation, training)
        prepared = prepared._replace(state=state, mask=mask, restarts=restarts, burn_in=burn_in)
        outputs, features = self.model(prepared, actor, critic)
        return outputs, ActorActivations(tree_map(prepared.unflattened, prepared.heads), *features)
