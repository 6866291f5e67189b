"""The kinds of rule, and how a flag's entry becomes one. See docs/experiments/baselines.md."""

import copy
import inspect
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.runner import EnvRunner, repeat_filler
from tfrl.environment.table_layout import check_same_layout, read_layout
from tfrl.exporting.opponent import space_difference
from tfrl.exporting.policy import LoadedAgent, Policy, load_agent
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.runs.opening import find_run
from tfrl.runs.settings.named_code import check_code_is_trusted
from tfrl.runs.spaces_file import StoredPolicy, StoredSpaces, read_spaces
from tfrl.spaces import masks
from tfrl.system.errors import EnvironmentHung, UserError, short_cause, suggestion
from tfrl.system.files import user_path
from tfrl.system.imports import ClassReference, is_available, load_object
from tfrl.system.processes.portable import UNNAMED
from tfrl.system.watchdog import watched

RANDOM = "random"


class RuleFailure(UserError):
    """A rule raised, or chose an action that the environment cannot take."""


class Rule:
    """Chooses the actions of one episode at a time."""

    def __init__(self, name: str) -> None:
        self.name = name

    def reset(self, generator: np.random.Generator) -> None:
        """Starts an episode, whose random choices come from this generator."""
        self._generator = generator

    def act(self, runner: EnvRunner, reward: float) -> Any:
        """An action as the environment takes it. reward: the raw one since the last call."""
        raise NotImplementedError


class RandomRule(Rule):
    """Takes legal actions, each as likely as any other."""

    def act(self, runner: EnvRunner, reward: float) -> Any:
        return runner.spec.actions.uniform(runner.mask, self._generator)


class UserRule(Rule):
    """A user's function, or their object with a `reset()`."""

    def __init__(self, name: str, found: Any) -> None:
        super().__init__(name)
        owner = self._call(found) if isinstance(found, type) else found
        self._act: Any = getattr(owner, "act", owner)
        self._reset = getattr(owner, "reset", None)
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

    def act(self, runner: EnvRunner, reward: float) -> Any:
        observation = copy.deepcopy(runner.raw_observation)  # The environment may reuse it.
        return self._call(self._act, observation, own_mask(runner), self._generator)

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

    def act(self, runner: EnvRunner, reward: float) -> Any:
        self._reward += reward
        if runner.step_count < self._next_decision:
            return self._action if self._filler is None else self._filler
        mask = runner.mask if runner.spec.mask_source else np.ones(runner.spec.actions.logit_count)
        self._action: Any = self._policy.act(
            runner.raw_observation, mask, greedy=self._greedy, reward=self._reward
        )
        self._next_decision, self._reward = runner.step_count + self._policy.repeat, 0.0
        return self._action


def own_mask(runner: EnvRunner) -> Any:
    """The mask in the environment's own shape or nesting, as bools where it is one array."""
    if not runner.spec.mask_source:
        return None
    hook = masks.find_hook(runner.env, "action_masks")
    given = masks.given_mask(hook, runner.raw_observation, runner.info)
    if given is None or masks.is_flat(given):
        is_alike = np.size(given) == runner.mask.size
        return runner.mask.reshape(np.shape(given) if is_alike else -1).copy()
    return copy.deepcopy(given)


def names_a_rule(entry: str) -> bool:
    is_code = ":" in entry and not user_path(entry).exists()
    is_named = is_code or entry.lower() == RANDOM or entry.endswith(".py")
    return is_named or RunFolder(user_path(entry)).is_run()


def open_rule(
    entry: str,
    flag: str,
    spec: EnvironmentSpec,
    greedy: bool = True,
    trusted: tuple[str, ...] = (),
    checkpoint: str = "latest",
) -> Rule:
    """The rule that an entry of `flag` names. The last three arguments are for a run's folder."""
    if entry.lower() == RANDOM:
        return RandomRule(entry)
    if isinstance(entry, ClassReference):
        return UserRule(entry, entry.portable.open())
    if not is_available(entry):
        raise UserError(
            f"--{flag}: the rule {entry.removeprefix(UNNAMED)} came from a Python program and "
            f"cannot be imported. Pass it again, as '{flag}' in the config."
        )
    folder = RunFolder(user_path(entry))
    if folder.is_run():
        check_fits(folder, flag, spec)
        _check_wrappers(folder, flag, spec, trusted)
        return AgentRule(entry, load_agent(find_run(folder.path), checkpoint, trusted), greedy)
    if entry.endswith(".py"):
        raise UserError(f"--{flag}={entry}: name the function too, as in {entry}:my_rule.")
    if ":" in entry:
        return UserRule(entry, load_object(entry, flag))
    if seeds := folder.seeds():
        raise UserError(f"--{flag}: {entry} holds several seeds. Name one, such as {seeds[0]}.")
    raise UserError(
        f"--{flag}: '{entry}' is neither {RANDOM}, nor file.py:function, nor a run's folder."
        + suggestion(entry, [RANDOM])
    )


def check_fits(
    folder: RunFolder, flag: str, spec: EnvironmentSpec, agent: str | None = None
) -> None:
    """Refuses a run with other spaces. agent: whose policy is to act, if it has several."""
    stored, wrappers = read_spaces(folder), read_stored(folder).config.environment.env_wrappers
    check_same_layout(read_layout(folder.path), spec.config.table_layout)
    theirs: StoredSpaces | StoredPolicy = stored
    if stored.game and len(stored.game.policies) > 1:
        if agent not in stored.game.agents:
            named = "a single agent" if agent is None else agent
            raise UserError(f"--{flag}: the run in {folder} has no policy for {named}.")
        theirs = stored.game.policies[stored.game.agents[agent]]
    here = spec.observations.space, spec.actions.space
    if difference := space_difference((theirs.observation, theirs.action), here):
        hint = " It had --env_wrappers." if wrappers else ""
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
