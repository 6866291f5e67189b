"""Checks an export: its runtime must decide as `load_policy` does, on the same episodes."""

import copy
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.episodes import DEFAULT_STEP_CAP
from tfrl.environment.probe import describe, play_randomly
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import Actor
from tfrl.environment.stepping.parts import open_runner
from tfrl.environment.stepping.runner import EnvRunner
from tfrl.environment.supervisor import Supervisor
from tfrl.experience.log import Log
from tfrl.exporting.entity_inputs import EntityInputs
from tfrl.exporting.formats import Arrays, Signature
from tfrl.exporting.greedy_policy import VALID
from tfrl.exporting.policy import LoadedAgent, Policy
from tfrl.runs.spaces_file import check_same_spaces
from tfrl.spaces.actions import CategoricalHead
from tfrl.spaces.nesting import assemble, leaves, pick
from tfrl.spaces.observations import MASK_KEY, Observation
from tfrl.system import seeds
from tfrl.system.errors import UserError
from tfrl.system.processes.parent import ChildProcess

TOLERANCE = 2e-3
_DECISIONS, _LONGEST_EPISODE, _RANDOM_EPISODE = 200, 100, 10


class Mismatch(UserError):
    """The export does not act as the policy does."""


class OtherSpaces(UserError):
    """The environment is not the one that the policy was trained on."""


class Sample(NamedTuple):
    """What the policy was given for one decision, and what it made of that."""

    observation: Any
    mask: np.ndarray
    reward: float
    policy: np.ndarray
    value: float
    action: Any
    repeat: int


Episodes = list[list[Sample]]
_Turn = tuple[Any, np.ndarray, float]
"""An observation, its mask, and the reward before it."""


class _Reference:
    """The policy that `load_policy` gives, which here also tells its outputs."""

    def __init__(self, loaded: LoadedAgent) -> None:
        self._actor: Actor = loaded.agent.actor(critic=True)
        self.initial_state, self.refresh = self._actor.initial_state, self._actor.refresh
        self._scale = float(loaded.agent.network.reward_scale())
        self.policy = Policy(loaded._replace(actor=self), np.random.default_rng(0))

    def __call__(self, observation: Observation, mask: np.ndarray, state: np.ndarray) -> Any:
        self._outputs: Any = self._actor(observation, mask, state)
        return self._outputs

    def decide(self, observation: Any, mask: np.ndarray, reward: float) -> Sample:
        action = self.policy.act(observation, mask if mask.size else None, reward=reward)
        outputs = self._outputs[0][0].copy(), float(self._outputs[1][0, 0]) * self._scale
        return Sample(observation, mask, reward, *outputs, action, self.policy.repeat)


class _Environment:
    """The run's environment, in a process whose crash the export survives.

    It stops at one agent's turns. Any others act at random.
    """

    def __init__(self, config: EnvironmentConfig, float_type: str, agent: str | None) -> None:
        spec = describe(config, float_type)
        self._runner, self._agent = (
            open_runner(spec, config.env_type),
            spec.lineup.find_agent(agent),
        )
        self._spec = spec.of_policy(policy := spec.lineup.policy_of[self._agent])
        self._key = spec.policy_names[policy] if spec.lineup.has_several_policies else None

    def difference(self, trained: EnvironmentSpec) -> str:
        """Returned rather than raised, which tells it from the environment's own errors."""
        try:
            check_same_spaces(trained, self._spec, "Nothing was written.")
        except UserError as error:
            return str(error)
        return ""

    def next_turn(self, number: int, action: Any) -> _Turn | None:
        """None once the episode is over. Without an action, it begins the episode `number`."""
        runner, reward = self._runner, 0.0
        self._action = action if self._key is None else {self._key: action}
        if action is None:
            self._results = play_randomly(runner, number, DEFAULT_STEP_CAP, self._choose)
        for result in self._results:
            reward += result.raw_reward if result else 0.0
            if runner.agent == self._agent and not (result and result.is_over):
                return runner.raw_observation, runner.agent_turn().mask, reward
        return None

    def close(self) -> None:
        self._runner.close()

    def _choose(self, runner: EnvRunner) -> Any:
        return self._action if runner.agent == self._agent else None


def play_episodes(
    loaded: LoadedAgent, config: EnvironmentConfig, supervisor: Supervisor
) -> Episodes:
    """The starts of a few episodes."""

    def call(method: str, *arguments: Any, is_starting: bool = True) -> Any:
        child.send(method, *arguments)
        return supervisor.wait_for_result(child, "The environment", is_starting=is_starting)

    def next_turn(number: int, action: Any) -> _Turn | None:
        return call("next_turn", number, action, is_starting=not number and action is None)

    arguments = config, loaded.agent.network.dtype, loaded.agent_name
    with closing(ChildProcess(_Environment, *arguments)) as child:
        if difference := call("difference", loaded.spec):
            raise OtherSpaces(difference)
        return _decide(loaded, next_turn, _LONGEST_EPISODE)


def random_episodes(loaded: LoadedAgent) -> Episodes:
    """Random observations and masks, for where the environment cannot be opened."""
    spec, generator = loaded.spec, seeds.generator(0, "export")

    def next_turn(*_: Any) -> _Turn:
        mask = generator.random(spec.mask_size if spec.mask_source else 0) < 0.7
        mask[spec.actions.choice_offsets if mask.size else []] = True
        seen = assemble(spec.observations.space, _random_parts(spec, generator))
        return seen, mask, generator.normal()

    return _decide(loaded, next_turn, _RANDOM_EPISODE)


def logged_episodes(loaded: LoadedAgent, log: Log) -> Episodes:
    """The starts of a few stretches of the run's log."""
    observations, rows = loaded.spec.observations, iter(range(0))
    names = {head.path: head.name for head in observations.heads}

    def next_turn(number: int, action: Any) -> _Turn | None:
        nonlocal rows
        if action is None:
            start, length = log.stretches[number % len(log.stretches)][["start", "length"]]
            rows = iter(range(start, start + length))
        if (row := next(rows, None)) is None:
            return None
        parts = (
            log.observation[names[x]][row] if x in names else None
            for x, _ in leaves(observations.space)
        )
        return assemble(observations.space, parts), log.mask[row], float(log.reward[row - 1])

    return _decide(loaded, next_turn, _LONGEST_EPISODE)


def _decide(
    loaded: LoadedAgent, next_turn: Callable[[int, Any], _Turn | None], longest: int
) -> Episodes:
    """The policy's decisions. next_turn: as `_Environment.next_turn`."""
    reference, episodes = _Reference(loaded), list[list[Sample]]()
    while sum(map(len, episodes)) < _DECISIONS and len(episodes) < _DECISIONS:
        reference.policy.reset()
        episode, action = list[Sample](), None
        while len(episode) < longest and (turn := next_turn(len(episodes), action)):
            episode.append(reference.decide(*turn))
            action = episode[-1].action
        episodes.append(episode)
    if not any(episodes):
        raise UserError(f"{loaded.agent_name} had no turn in {len(episodes)} episodes.")
    return episodes


def _random_parts(spec: EnvironmentSpec, generator: np.random.Generator) -> Iterator[Any]:
    heads = {head.path: head for head in spec.observations.heads}
    for path, leaf in leaves(spec.observations.space):
        if (head := heads.get(path)) is None:
            yield None
            continue
        if head.entities:
            (own := copy.deepcopy(leaf)).seed(int(generator.integers(1 << 30)))
            yield own.sample()
            continue
        low, high = (head.frames(end[None])[0, 0].astype(float) for end in (head.low, head.high))
        is_wide = ~(high - low < 1e6)
        values = generator.uniform(np.where(is_wide, -1, low), np.where(is_wide, 1, high))
        values = np.clip(values, low, high)
        yield (values if head.dtype.kind == "f" else values.round()).reshape(head.frame_shape)


def largest_difference(
    run: Callable[[Arrays], Arrays],
    signature: Signature,
    spec: EnvironmentSpec,
    episodes: Episodes,
    tolerance: float,
) -> float:
    """Runs the episodes step by step, and then as one batch. Raises `Mismatch` if they differ."""
    checked: list[tuple[Arrays, Sample]] = []
    worst, value_scale = 0.0, max(abs(s.value) for each in episodes for s in each) or 1.0

    def compare(outputs: Arrays, row: int, sample: Sample, where: str) -> bool:
        nonlocal worst
        own = {name: each[row] for name, each in outputs.items()}
        differences = _differences(own, sample, signature, spec, value_scale)
        for name, difference in differences.items():
            if not difference <= (0 if name == VALID else tolerance):
                raise Mismatch(
                    f"Its '{name}' differs from the policy's by {difference:.3g}, {where}."
                )
        worst = max(worst, *differences.values())
        pairs = _actions(own, sample, signature)
        return all(np.allclose(ours, theirs, TOLERANCE, TOLERANCE) for _, ours, theirs in pairs)

    for number, episode in enumerate(episodes):
        state = None
        for step, sample in enumerate(episode):
            inputs = _inputs(spec, sample, signature, state)
            outputs = run(inputs)
            checked.append((inputs, sample))
            if not compare(outputs, 0, sample, f"at step {step} of episode {number}"):
                break  # It broke a tie the other way, and may remember that action.
            state = outputs.get("next_state")
    batch = {name: _batched([each[name] for each, _ in checked]) for name in checked[0][0]}
    outputs = run(batch)
    for row, (_, sample) in enumerate(checked):
        compare(outputs, row, sample, f"in row {row} of a batch")
    if VALID in outputs:
        _check_guards(run, checked[0][0])
    return worst


def _batched(rows: list[np.ndarray]) -> np.ndarray:
    """Joins arrays [1, ...]. Those of a set are padded to the longest."""
    batch = np.zeros((len(rows), *np.max([each.shape for each in rows], 0)[1:]), rows[0].dtype)
    for index, each in enumerate(rows):
        batch[index : index + 1][tuple(slice(size) for size in each.shape)] = each
    return batch


def _check_guards(run: Callable[[Arrays], Arrays], row: Arrays) -> None:
    """A converter may optimise a guard away."""
    for name, values in row.items():
        if values.dtype.kind == "f" or name == MASK_KEY:
            bad = np.zeros_like(values) if name == MASK_KEY else np.full_like(values, np.nan)
            if run(row | {name: bad})[VALID].any():
                raise Mismatch(f"It calls a row valid whose '{name}' is not.")


def _inputs(
    spec: EnvironmentSpec, sample: Sample, signature: Signature, state: np.ndarray | None
) -> Arrays:
    inputs, of_sets = {}, dict[Any, np.ndarray]()
    for head in spec.observations.sets:
        of_sets |= EntityInputs(head).arrays(sample.observation)
    for name, declared in signature["inputs"].items():
        shape = (1, *(size or -1 for size in declared["shape"][1:]))
        if name.startswith("observation"):
            path = tuple(declared.get("path", ()))
            value = of_sets[path] if path in of_sets else pick(sample.observation, path)
        else:
            memory = np.zeros(shape) if name == "state" and state is None else state
            value = {MASK_KEY: sample.mask, "reward": sample.reward, "state": memory}[name]
        inputs[name] = np.array(value, declared["dtype"]).reshape(shape)
    return inputs


def _actions(
    outputs: Arrays, sample: Sample, signature: Signature
) -> Iterator[tuple[str, Any, Any]]:
    """Each head's name, the export's action and the policy's, in the order of the heads."""
    has_parts = any(name.startswith("action_") for name in signature["outputs"])
    for name, declared in signature["outputs"].items():
        if name.startswith("action_" if has_parts else "action"):
            theirs = pick(sample.action, declared.get("path", ()))
            yield name, np.ravel(outputs[name]).astype(float), np.ravel(theirs).astype(float)


def _differences(
    outputs: Arrays, sample: Sample, signature: Signature, spec: EnvironmentSpec, value_scale: float
) -> dict[str, float]:
    """By output. A choice differs by how much less the policy likes it, so a tie does not count."""
    found = {"value": abs(float(outputs.get("value", sample.value)) - sample.value) / value_scale}
    found["repeat"] = abs(float(outputs.get("repeat", sample.repeat)) - sample.repeat)
    found[VALID] = float(not outputs.get(VALID, True))
    heads = {head.path: head for head in spec.actions.heads}
    for name, ours, theirs in _actions(outputs, sample, signature):
        head = heads[tuple(signature["outputs"][name].get("path", ()))]
        if isinstance(head, CategoricalHead):
            offsets = spec.actions.choice_offsets[head.columns] - head.start
            chosen, best = (sample.policy[offsets + each.astype(int)] for each in (ours, theirs))
            gaps = np.abs(best - chosen) / (1 + np.abs(best))
        else:
            gaps = np.abs(ours - theirs) / np.maximum(head.radius, 1e-9)
            if head.space.dtype.kind != "f":  # Half way between whole numbers, either is right.
                mean = sample.policy[spec.actions.logit_count :][head.columns]
                mean = np.tanh(mean) if spec.actions.form.is_squashed else mean
                beyond = np.abs(ours - head.centre - head.radius * mean) - 0.5
                gaps = np.minimum(gaps, np.maximum(beyond, 0) / head.radius)
        found[name] = float(gaps.max())
    return found
