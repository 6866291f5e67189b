"""The kinds of rule, and how a flag's entry becomes one. See docs/experiments/baselines.md."""

import copy
import inspect
import traceback
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfrl.environment.spec import EnvironmentSpec, agent_spaces
from tfrl.environment.stepping.runner import AgentTurn, repeat_filler
from tfrl.environment.table_layout import check_same_layout, read_layout
from tfrl.exporting.opponent import load_opponent, space_difference
from tfrl.exporting.policy import LoadedAgent, Policy
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.named_code import RANDOM, check_code_is_trusted
from tfrl.runs.spaces_file import read_spaces
from tfrl.spaces import masks
from tfrl.spaces.action_values import Misfit, check_legal, read_action
from tfrl.spaces.actions import Action
from tfrl.spaces.nesting import assemble
from tfrl.system.errors import EnvironmentHung, UserError, short_cause, suggestion
from tfrl.system.files import user_path
from tfrl.system.imports import ClassReference, is_available, load_object
from tfrl.system.messages import warn_once
from tfrl.system.processes.portable import UNNAMED
from tfrl.system.watchdog import watched


class RuleFailure(UserError):
    """A rule raised, or chose an action that the environment cannot take."""


class Rule:
    """Chooses one agent's actions, in one episode at a time."""

    memory: Any = None
    """The user's object, if it remembers an episode."""

    def __init__(self, name: str) -> None:
        self.name = name

    def reset(self, generator: np.random.Generator) -> None:
        """Starts an episode, whose random choices come from this generator."""
        self._generator = generator

    def act(self, turn: AgentTurn) -> Any:
        """An action in the environment's own format, unchecked."""
        raise NotImplementedError

    def choose(self, turn: AgentTurn) -> tuple[Any, Action]:
        """The checked action: as the environment takes it, and flat [1, ...]."""
        actions, answer = turn.spec.actions, self.act(turn)
        try:
            values, was_clipped = read_action(actions, answer)
            action = actions.encode([each[None] for each in values])
            check_legal(actions, action, turn.mask[None])
        except Misfit as misfit:
            raise RuleFailure(
                f"The rule {self.name} returned {answer!r:.80}, where '{misfit.column}' {misfit}."
            ) from None
        if was_clipped:
            warn_once(f"The rule {self.name} leaves the action's bounds, and is clipped to them.")
        typed = (
            each if each.ndim or each.dtype.kind == "f" else each[()]  # As a Discrete's own.
            for each in values
        )
        return assemble(actions.space, typed), action


class RandomRule(Rule):
    """Takes legal actions, each as likely as any other."""

    def act(self, turn: AgentTurn) -> Any:
        return turn.spec.actions.uniform(turn.mask, self._generator)


class UserRule(Rule):
    """A user's function, or their object with a `reset()`."""

    def __init__(self, name: str, found: Any) -> None:
        super().__init__(name)
        owner = self._call(found) if isinstance(found, type) else found
        self._act: Any = getattr(owner, "act", owner)
        self._reset = getattr(owner, "reset", None)
        self.memory = owner if self._reset else None
        try:
            inspect.signature(self._act).bind(None, None, None)
        except (TypeError, ValueError):
            raise UserError(
                f"The rule {name} must take (observation, mask, generator) and return an action. "
                "A class does that in __call__() or act()."
            ) from None

    def reset(self, generator: np.random.Generator) -> None:
        super().reset(generator)
        if self._reset:
            self._call(self._reset)

    def act(self, turn: AgentTurn) -> Any:
        return self._call(self._act, copied(turn.raw_observation), own_mask(turn), self._generator)

    @watched()
    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except EnvironmentHung:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            own = [each for each in frames if each.filename == frames[0].filename]
            place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
            raise RuleFailure(
                f"The rule {self.name} raised {short_cause(error)}{place}."
            ) from error


class AgentRule(Rule):
    """A trained policy. It keeps its own action repeat, frame stack and memory."""

    def __init__(self, name: str, loaded: LoadedAgent, greedy: bool) -> None:
        super().__init__(name)
        self._loaded, self._greedy = loaded, greedy
        self._filler = repeat_filler(loaded.spec)

    def reset(self, generator: np.random.Generator) -> None:
        self._policy = Policy(self._loaded, generator)
        self._next_decision, self._reward = 0, 0.0

    def act(self, turn: AgentTurn) -> Any:
        self._reward += turn.reward
        if turn.step_count < self._next_decision:
            return self._action if self._filler is None else self._filler
        mask = turn.mask if turn.spec.mask_source else None
        if mask is None and self._loaded.spec.mask_source:
            mask = np.ones(turn.spec.actions.logit_count, bool)
        self._action: Any = self._policy.act(
            turn.raw_observation, mask, greedy=self._greedy, reward=self._reward
        )
        self._next_decision, self._reward = turn.step_count + self._policy.repeat, 0.0
        return self._action


def copied(value: Any) -> Any:
    """An environment may reuse its observation, and change its action in place."""
    return value.copy() if isinstance(value, np.generic | np.ndarray) else copy.deepcopy(value)


def own_mask(turn: AgentTurn) -> Any:
    """The mask in the environment's own shape or nesting, as bools where it is one array."""
    if not turn.spec.mask_source:
        return None
    hook = masks.find_hook(turn.env, "action_masks")
    given = masks.given_mask(hook, turn.raw_observation, turn.info)
    if given is None or masks.is_flat(given):
        is_alike = np.size(given) == turn.mask.size
        if given is not None and not is_alike and turn.spec.actions.named_pointers:
            return np.array(given, bool)  # As long as the set.
        return turn.mask.reshape(np.shape(given) if is_alike else -1).copy()
    return copy.deepcopy(given)


class Team(NamedTuple):
    """A rule for each of an environment's agents."""

    name: str
    rules: list[Rule]


class RuleEntry(NamedTuple):
    """What an entry of a flag names. It is an `Opponent`, which each process opens for itself."""

    name: str
    flag: str
    greedy: bool = True
    trusted: tuple[str, ...] = ()
    checkpoint: str = "latest"

    @property
    def run(self) -> RunFolder | None:
        """The run that it names, to which the last three fields apply."""
        folder = RunFolder(user_path(self.name))
        return folder if self.name.lower() != RANDOM and folder.is_run() else None

    def check(self, spec: EnvironmentSpec, agent: str | None) -> None:
        """Refuses what could not play this agent, without loading any weights."""
        if folder := self.run:
            check_fits(folder, self.flag, spec, agent)
        else:
            self.open_player(spec, agent)

    def open_team(self, spec: EnvironmentSpec) -> Team:
        """The rule in the place of every agent."""
        agents = agents_of(spec)
        if folder := self.run:
            for agent in agents:
                self.check(*agent)
            _check_wrappers(folder, self.flag, spec, self.trusted)
        rules = [self.open_player(*agent) for agent in agents]
        memories = [id(each.memory) for each in rules if each.memory is not None]
        if len(set(memories)) < len(memories):
            raise UserError(
                f"--{self.flag}: {self.name} is one object with a reset(), whose memory the agents "
                "would share. Give its class, so that each gets an instance."
            )
        return Team(self.name, rules)

    def open_player(self, spec: EnvironmentSpec, agent: str | None) -> Rule:
        """spec: that of the agent's policy. agent: its name, if it is one of several."""
        entry, flag = self.name, self.flag
        if entry.lower() == RANDOM:
            return RandomRule(entry)
        if isinstance(entry, ClassReference):
            return UserRule(entry, entry.portable.open())
        if not is_available(entry):
            raise UserError(
                f"--{flag}: the rule {entry.removeprefix(UNNAMED)} came from a Python program and "
                f"cannot be imported. Pass it again, as '{flag}' in the config."
            )
        if folder := self.run:
            # A run with one policy plays any agent of its spaces, whatever it called its own.
            own = agent if len(read_spaces(folder).policies) > 1 else None
            loaded = load_opponent(folder, self.checkpoint, own, self.trusted)
            return AgentRule(entry, loaded, self.greedy)
        if entry.endswith(".py"):
            raise UserError(f"--{flag}={entry}: name the function too, as in {entry}:my_rule.")
        if ":" in entry:
            return UserRule(entry, self._part_for(agent, load_object(entry, flag)))
        if seeds := RunFolder(user_path(entry)).seeds():
            raise UserError(f"--{flag}: {entry} holds several seeds. Name one, such as {seeds[0]}.")
        raise UserError(
            f"--{flag}: '{entry}' is neither {RANDOM}, nor file.py:function, nor a run's folder."
            + suggestion(entry, [RANDOM])
        )

    def _part_for(self, agent: str | None, found: Any) -> Any:
        """A dict holds rules by agent. An agent's own name counts before the first pattern."""
        if not isinstance(found, Mapping) or agent is None:
            return found
        rules = {str(key): rule for key, rule in found.items()}
        for key in (agent, *rules):
            if key in rules and (key == agent or fnmatchcase(agent, key)):
                return rules[key]
        raise UserError(f"--{self.flag}: the dict {self.name} has no rule for {agent}. Add one.")


def agents_of(spec: EnvironmentSpec) -> list[tuple[EnvironmentSpec, str | None]]:
    """Each agent's own spec, and its name if it is one of several."""
    agents = zip(spec.lineup.policy_of, spec.lineup.agents, strict=True)
    return [(spec.of_policy(i), name if spec.turns_per_round > 1 else None) for i, name in agents]


def check_fits(
    folder: RunFolder, flag: str, spec: EnvironmentSpec, agent: str | None = None
) -> None:
    """Refuses a run with other spaces. agent: whose policy is to act, if it has several."""
    stored, config = read_spaces(folder), read_stored(folder).config
    check_same_layout(read_layout(folder.path), spec.config.table_layout)
    if len(stored.policies) > 1 and agent not in stored.agents:
        named = "a single agent" if agent is None else agent
        raise UserError(f"--{flag}: the run in {folder} has no policy for {named}.")
    theirs = stored.policies[stored.agents.get(agent or "", 0)]
    here = spec.observations.space, spec.actions.space
    trained = theirs.observation, theirs.action
    pointers = agent_spaces(config.environment, *trained, "float32")[1].named_pointers
    if difference := space_difference(trained, here, pointers):
        hint = " It had --env_wrappers." if config.environment.env_wrappers else ""
        raise UserError(f"--{flag}: the run in {folder} {difference}{hint}")


def _check_wrappers(
    folder: RunFolder, flag: str, spec: EnvironmentSpec, trusted: tuple[str, ...]
) -> None:
    """A wrapper can change what observations or actions mean, and leave their spaces alone."""
    stored = read_stored(folder).located().environment.env_wrappers
    if stored == spec.config.env_wrappers:
        return
    check_code_is_trusted(folder, {"env_wrappers": stored}, trusted)
    there, here = map(_translating_wrappers, (stored, spec.config.env_wrappers))
    if there != here:
        raise UserError(
            f"--{flag}: the run in {folder} had its observations and actions changed by "
            f"{there or 'no wrapper'}, and here they are by {here or 'none'}. Its policy needs "
            "the same wrappers. Or call it from a rule that applies them, with tfrl.load_policy."
        )


def _translating_wrappers(references: tuple[str, ...]) -> str:
    found = (load_object(each, "env_wrappers") for each in references)
    return ", ".join(
        each.__name__
        for each in found
        if isinstance(each, type) and issubclass(each, gym.ObservationWrapper | gym.ActionWrapper)
    )
