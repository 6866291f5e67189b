"""A trained policy that acts one decision at a time."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfrl.algorithms.acting.agent import Agent
from tfrl.algorithms.acting.compiler import make_compiler
from tfrl.config.fields import Trait, flatten_config
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import Actor
from tfrl.environment.table_layout import TableObservation, check_same_layout
from tfrl.networks.variables import assign, value_of, values_of
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.named_code import check_code_is_trusted
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.spaces_file import agent_called, read_spaces
from tfrl.spaces import masks
from tfrl.spaces.context import CONTEXT
from tfrl.spaces.observations import MASK_KEY, Observation, stack_observations
from tfrl.system.errors import UserError, suggestion
from tfrl.system.tensorflow_setup import import_tensorflow

_ACTING = ("actor", "normalizer/observation", "normalizer/return")


class LoadedAgent(NamedTuple):
    """An agent restored from a checkpoint, ready to act."""

    spec: EnvironmentSpec
    agent: Agent
    actor: Actor
    global_step: int
    agent_name: str | None = None
    """In a PettingZoo environment, the agent whose policy it is."""


def load_agent(
    folder: RunFolder,
    checkpoint: str | int,
    trusted: tuple[str, ...] = (),
    float_type: str | None = None,
    name: object = None,
) -> LoadedAgent:
    """Loads a run's agent from its folder alone, without the environment or its packages.

    float_type: for the weights, in place of the run's own.
    name: the agent or the policy, in a run with several agents.
    """
    config = read_stored(folder).located().for_acting()
    check_code_is_trusted(folder, flatten_config(config), trusted, Trait.POLICY_CODE)
    if float_type:
        network = dataclasses.replace(config.network, parameters_type=float_type)
        config = dataclasses.replace(config, network=network)
    chosen = Checkpoints(folder).choose(str(checkpoint))
    spec = read_spaces(folder).spec(config)
    own_name, lineup = agent_called(folder, spec, name), spec.lineup

    import_tensorflow()
    agent = Agent(config.agent, spec, make_compiler(config.agent, spec))
    agent.load(chosen.weights)
    agent = _one_policy(config, agent, lineup.policy_of[lineup.find_agent(own_name)])
    return LoadedAgent(agent.spec, agent, agent.actor(critic=False), chosen.global_step, own_name)


def _one_policy(config: TrainConfig, whole: Agent, index: int) -> Agent:
    """A single agent with one policy's weights. A central critic is left out, as is the state."""
    trained = whole.network.of_policy(index)
    if trained is whole.network:
        return whole
    spec = trained.spec
    if not spec.observations.state_heads:
        return Agent(config.agent, spec, make_compiler(config.agent, spec), trained)
    observations = copy.copy(spec.observations)
    observations.state_heads = []
    spec = dataclasses.replace(spec, observations=observations)
    network = dataclasses.replace(config.network, separate_actor_from_critic=True)
    own = dataclasses.replace(config, network=network).agent
    agent = Agent(own, spec, make_compiler(own, spec))
    shared = agent.network.variables.keys() & trained.variables.keys()  # No auxiliary task's.
    acting = {name: agent.network.variables[name] for name in shared if name.startswith(_ACTING)}
    assign(acting, values_of(trained.variables))
    if (own_novelty := agent.network.intrinsic) and trained.intrinsic:
        # The actor may read the predictor's last layer. The others read every policy's heads.
        last = [each.blocks["intrinsic/predictor"][-1] for each in (own_novelty, trained.intrinsic)]
        last[0].set_weights(last[1].get_weights())
    return agent


class Policy:
    """A trained policy that acts in one episode at a time. `tfrl.load_policy` makes it."""

    def __init__(self, loaded: LoadedAgent, generator: np.random.Generator) -> None:
        self._spec, self._actor, self._generator = loaded.spec, loaded.actor, generator
        self._variables = loaded.agent.network.variables
        self.observation_space: gym.Space[Any] = loaded.spec.observations.space
        self.action_space: gym.Space[Any] = loaded.spec.actions.declared_space
        self.global_step: int = loaded.global_step
        self.reset()

    def reset(self) -> None:
        """Clears the recurrent state and the stacked frames. Call it before each episode."""
        self._seen: Observation | None = None
        self._state = self._actor.initial_state(1)
        self._context = self._spec.context.first[None]
        self._action: Any = None

    @property
    def repeat(self) -> int:
        """The number of environment steps for which to repeat the latest action."""
        return self._spec.context.repeat({CONTEXT: self._context[0]})

    def act(
        self,
        observation: Any,
        mask: Any = None,
        *,
        greedy: bool = True,
        reward: float | None = None,
    ) -> Any:
        """Returns the action for an observation, both in the environment's own format.

        mask: the legal actions, in any form that training accepts. It is required if the run was
        trained with masks, unless the observation holds them.
        reward: the raw reward since the last call. Runs with `history_input` or an ensemble need
        it, except at an episode's first call.
        """
        observations, actions = self._spec.observations, self._spec.actions
        if isinstance(observation, TableObservation):
            check_same_layout(self._spec.config.table_layout, observation.layout)
        try:
            frame = observations.read(observation)
        except UserError as error:
            space = f"{observations.space!s:.200}"
            raise UserError(f"The observation does not fit {space}. {error}") from None
        legal, stacked = self._read_mask(observation, mask), observations.stack(frame, self._seen)
        for name, values in frame.items():
            if not values.dtype.hasobject and not np.isfinite(values).all():
                raise UserError(f"The '{name}' given to the policy is NaN or infinite.")
        self._spec.value_check.enforce(stacked, lambda _: ("The policy's caller", ""))
        if self._spec.context.size and self._seen is not None:
            self._update_context(reward)
        self._seen = stacked
        seen = self._spec.context.add_to(stack_observations([self._seen]), self._context)
        policy, _, self._state = self._actor(seen, legal[None, : self._spec.mask_size], self._state)
        policy = actions.masked(policy, legal[None])
        noise = np.zeros((1, actions.logit_count + actions.number_count), policy.dtype)
        if not greedy:
            noise = actions.draw_noise(self._generator, (1,), policy.dtype)
        self._action = actions.decode(actions.sample(policy, noise))[0]
        return copy.deepcopy(self._action) if self._spec.context.size else self._action

    def get_weights(self) -> dict[str, np.ndarray]:
        """Copies of the network's weights and of its normalisers' statistics, by name."""
        return {name: np.array(each) for name, each in values_of(self._variables).items()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Replaces some or all of what `get_weights` gives. The run's folder is not changed."""
        if not isinstance(weights, Mapping):
            raise UserError("set_weights() takes a dict of arrays, as get_weights() returns.")
        checked = {name: self._checked_weight(name, values) for name, values in weights.items()}
        assign({name: self._variables[name] for name in checked}, checked)
        self._actor.refresh()

    def _checked_weight(self, name: str, given: Any) -> np.ndarray:
        if name not in self._variables:
            hint = suggestion(str(name), self._variables)
            raise UserError(f"The policy has no weight {name!r}.{hint}")
        own, values = value_of(self._variables[name]), np.asarray(given)
        if values.shape != own.shape:
            raise UserError(f"The weight '{name}' needs the shape {own.shape}, not {values.shape}.")
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise UserError(f"The weight '{name}' must hold finite numbers.")
        return values.astype(own.dtype)

    def _update_context(self, reward: float | None) -> None:
        if reward is None or not np.isfinite(reward):
            raise UserError(
                "This policy observes its rewards. Pass the last one, finite, as `reward`."
            )
        context, before = self._spec.context, self._context
        self._context = context.after(before, self._action, reward)
        if context.has_members and context.has_switched(before, self._context)[0]:
            self._state = self._actor.initial_state(1)

    def _read_mask(self, observation: Any, mask: Any) -> np.ndarray:
        source, actions = self._spec.mask_source, self._spec.actions
        if mask is None and source and isinstance(observation, dict):
            mask = observation.get(MASK_KEY)
        if mask is None and source:
            raise UserError(f"This policy was trained with masks. Pass the {source} as `mask`.")
        if not actions.choice_count:
            return np.ones(0, bool)
        legal = masks.legal_options(actions, mask, observation)
        masks.check_some_action_is_legal(actions, legal)
        return legal
