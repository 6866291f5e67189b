"""One Python environment, stepped decision by decision."""

import copy
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import gymnasium as gym
import numpy as np

from tfrl.environment.contract.generators import PrivateGenerators, make_seeded, seed_own_generator
from tfrl.environment.contract.values import ActionSpaceWatch
from tfrl.environment.episodes import (
    MAX_EVALUATED_STEPS,
    SUCCESS_KEYS,
    Ending,
    EpisodeStart,
    numeric_fields,
    with_success,
)
from tfrl.environment.failures import failing_as
from tfrl.environment.opening.factory import make_environment
from tfrl.environment.opening.raw_reward import RawRewardMeter, find_meter
from tfrl.environment.screens.frame_capture import FrameCapture, close_environment
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.summaries import InfoSums
from tfrl.spaces import masks
from tfrl.spaces.context import CONTEXT
from tfrl.spaces.nesting import assemble, leaves, pick
from tfrl.spaces.observations import MASK_KEY, Observation, ObservationHead
from tfrl.system.errors import EnvironmentFailure, EnvironmentHung, UserError
from tfrl.system.watchdog import watched

GOOD_STEP = "good_step"
_OLD_TIME_LIMIT = "TimeLimit.truncated"
"""How environments that were ported from Gym mark a time limit, beside a true `terminated`."""
KEYS_OF_NOTE = frozenset((GOOD_STEP, _OLD_TIME_LIMIT, *SUCCESS_KEYS))


class StepResult(NamedTuple):
    """The result of one decision, over all of its repeated steps."""

    raw_reward: float
    step_rewards: list[float]
    """One for each step of the longest repeat, 0 for those not taken."""
    steps: int
    terminated: bool
    truncated: bool
    is_over: bool
    """False after a lost life or an ensemble's switch, which end the return but not the episode."""
    is_flagged: bool
    """Whether `info[GOOD_STEP]` was set."""
    step_components: Any
    """[repeats, components]: a reward vector's components, whose sum is the reward."""


class AgentTurn(NamedTuple):
    """What the agent whose turn it is may read, in its own spaces."""

    spec: EnvironmentSpec
    env: gym.Env
    raw_observation: Any
    info: dict[str, Any]
    mask: np.ndarray
    step_count: int
    reward: float
    """Raw: all that it has received since its last decision."""
    is_first: bool
    """Whether it has just joined the episode."""
    agent: int = 0
    is_opponent: bool = False


class EnvRunner:
    """Steps one environment with action repeat, frame stacking, masks and checks.

    `observation`, `mask`, `active` and `info` describe the latest step, and are copies.
    """

    observation: Observation
    start: EpisodeStart
    agent = 0
    """The index of the agent whose turn it is."""
    events: Any = None
    """The latest step's `TurnEvents`, if it had any."""

    def __init__(
        self,
        spec: EnvironmentSpec,
        name: str,
        render: bool = False,
        env: gym.Env | None = None,
        seed: int = 0,
    ) -> None:
        """seed: for what the constructor draws from global generators."""
        if env is None and spec.draws_when_made:
            env, _ = make_seeded(spec.config, spec.training, render, seed)
        self.env = env or make_environment(spec.config, spec.training, render)
        self.generators: PrivateGenerators | None = None
        self._reset: Callable[..., Any] = self.env.reset
        self._step: Callable[..., Any] = self.env.step
        if spec.shared_generators:
            self.generators = generators = PrivateGenerators(self.env, spec.shared_generators)
            self._reset, self._step = generators.around(self._reset), generators.around(self._step)
        self._space = ActionSpaceWatch(self.env, spec.actions.space, spec.config.refuse)
        self.spec = spec
        self.name = name
        self.mask = np.ones(spec.mask_size, bool)
        self.active: np.ndarray | None = None
        self.info: dict[str, Any] = {}
        self.step_count = 0
        self.capture: FrameCapture | None = None
        self.expects_no_mask = not spec.mask_source and spec.actions.choice_count > 0
        self._meter = find_meter(self.env)
        self._action_masks = masks.find_hook(self.env, "action_masks")
        self._get_statistics = masks.find_hook(self.env, "get_statistics")
        self._filler = repeat_filler(spec)
        self._longest_repeat = spec.config.repeats[-1]
        self._no_components = np.zeros((self._longest_repeat, spec.paid_count))
        # Looked up once: on a cheap environment, each lookup in a step shows in the speed.
        self._has_context, self._has_members = spec.context.size > 0, spec.context.has_members
        self._has_components = spec.paid_count > 0
        self._reuses_action = self._has_context or self._longest_repeat > 1
        self.reward_shape: tuple[int, ...] | None = spec.reward_shape
        """The shape that rewards must have. None accepts the next reward's shape."""
        self._counts_lives = spec.config.terminal_on_life_loss or self._meter is not None

    @watched()
    def reset(self, start: EpisodeStart, max_frames: int = 0) -> None:
        """Starts an episode. With `max_frames`, its frames are captured as it runs."""
        self.step_count = self._decisions = 0
        self.start = start._replace(seed=self.spec.usable_seed(start.seed))
        self._info_sums = InfoSums()
        with failing_as(f"{self.name} failed in reset()."):
            if self.generators:
                self.generators.seed(self.start.seed)
            self._begin_episode(start)
        self.capture = FrameCapture(self.env, self.spec, max_frames) if max_frames else None
        if self.capture:
            self.capture.add_frame(0)

    @watched()
    def step(self, action: Any, given: Any = None) -> StepResult:
        """Takes a decision. given: what the environment returned, if it has already stepped."""
        try:
            result = self._take(action, given)
        except (Exception, SystemExit) as error:
            self._fail_step(error)
        self._decisions += 1
        if self.capture and self._decisions <= MAX_EVALUATED_STEPS:
            self.capture.add_info(self.info)
            self.capture.add_frame(self._decisions, result.is_over)
        return result

    quick_step: Callable[..., float | StepResult] = step
    """What back ends call. A `PlainRunner` gives only the reward where nothing else happened."""

    def ending(self) -> Ending:
        statistics = self._info_statistics()
        if self._get_statistics:
            statistics |= numeric_fields(self.call_for_dict("get_statistics"))
        captured = self.capture.captured if self.capture else None
        return Ending(self.start, with_success(statistics), captured)

    def agent_turn(self) -> AgentTurn:
        seen = self.raw_observation, self.info, self.mask
        since = self._turn_reward, not self._decisions
        return AgentTurn(self.spec, self.env, *seen, self.step_count, *since)

    def raw_head(self, head: ObservationHead) -> Any:
        """The head's latest values as the environment gave them."""
        return pick(self.raw_observation, head.path)

    @watched()
    def final_mask(self) -> np.ndarray:
        """The mask after an episode's last step. Unlike the others, it may allow nothing."""
        try:
            hook, actions = self._action_masks, self.spec.actions
            return masks.current_mask(actions, hook, self.raw_observation, self.info)
        except (Exception, SystemExit) as error:
            self._fail_step(error)

    def snapshot(self) -> np.ndarray:
        """The environment's state as uint8 [bytes]: from `get_snapshot()`, or else `state`."""
        state = self.call_hook("get_snapshot")
        try:
            if state is None:
                state = np.asarray(self.env.unwrapped.state, np.float64)  # type: ignore[attr-defined]
            snapshot = np.frombuffer(
                state if isinstance(state, bytes) else state.tobytes(), np.uint8
            )
            is_plain = isinstance(state, bytes) or not state.dtype.hasobject
        except (AttributeError, TypeError, ValueError):
            is_plain = False
        if not is_plain or len(snapshot) != (self.spec.snapshot_size or len(snapshot)):
            raise UserError(
                "--replay_snapshots needs a get_snapshot() method on the environment that returns "
                "bytes or an array of numbers, always of one size."
            )
        return snapshot

    @watched()
    def call_hook(self, name: str, *arguments: Any) -> Any:
        """Calls an optional method of the environment. Returns None if there is no such method."""
        hook = masks.find_hook(self.env, name)
        with failing_as(f"{self.name} failed in {name}()."):
            return hook(*arguments) if hook else None

    def call_for_dict(self, name: str, *arguments: Any) -> Mapping[Any, Any]:
        """As `call_hook`, for a hook that must return a dict. Empty if there is no such hook."""
        result = self.call_hook(name, *arguments)
        if not isinstance(result, Mapping) and masks.find_hook(self.env, name):
            raise UserError(f"The environment's {name}() must return a dict, not {result!r:.60}.")
        return result or {}

    def close(self) -> None:
        close_environment(self.env)

    def _fail_step(self, error: BaseException) -> NoReturn:
        if isinstance(error, UserError):
            raise UserError(f"{self.name}, at step {self.step_count}: {error}") from error.__cause__
        if isinstance(error, EnvironmentHung):
            raise error
        failure = f"{self.name} failed at step {self.step_count} of an episode."
        raise EnvironmentFailure(f"{failure} {self.spec.actions.naming_hint}".strip()) from error

    def _begin_episode(self, start: EpisodeStart) -> None:
        """start: as planned. `self.start` holds the seed that the environment takes."""
        self._turn_reward = 0.0
        self._success: dict[str, Any] = {}
        if self.spec.drops_seed:
            seed_own_generator(self.env, self.start.seed)
        self.raw_observation, self.info = reset_with(self._reset, self.start)
        self._space.check()
        self._receive(None, is_over=False, is_terminal=False)
        self.observation = self.spec.context.add_to(self.observation, self.spec.context.first)
        self._lives = self.info.get("lives", 0)
        if self._meter:
            self._meter.take()

    def _info_statistics(self) -> dict[str, Any]:
        return numeric_fields(self._success | self.info) | self._info_sums.statistics()

    def _take(self, action: Any, given: Any) -> StepResult:
        result, before, space = self._repeat(action, given), self.observation, self._space
        self._turn_reward = result.raw_reward
        self._receive(before, result.is_over, result.is_over and result.terminated)
        is_due = space.owner.action_space is not space.seen or self._decisions % 16 == 1
        if is_due and not result.is_over:
            space.check()
        active = self.info.get("active_actions")
        self.active = None if active is None else masks.read_active(self.spec.actions, active)
        if self._has_context:
            return self._follow_context(before[CONTEXT][None], action, result)
        return result

    def _repeat(self, action: Any, given: Any) -> StepResult:
        repeat, is_flagged = self._longest_repeat, False
        rewards = [0.0] * repeat
        components = self._no_components.copy() if self._has_components else self._no_components
        if self._has_members:
            repeat = self.spec.context.repeat(self.observation)
        for steps in range(1, repeat + 1):
            self.step_count += 1
            if (result := given) is None:  # An environment may change its action in place.
                result = self._step(copy.deepcopy(action) if self._reuses_action else action)
            if len(result) != 5 or not isinstance(result[4], dict):
                raise UserError(
                    "The environment's step() must return "
                    "(observation, reward, terminated, truncated, info), where info is a dict."
                )
            self.raw_observation, reward, terminated, truncated, self.info = result
            if type(reward) is not float or self._has_components:
                reward = self._read_reward(reward, components[steps - 1])
            rewards[steps - 1] = reward
            is_over = bool(terminated or truncated)
            if self.info:
                self._info_sums.add(self.info)
            if not KEYS_OF_NOTE.isdisjoint(self.info):
                is_flagged = is_flagged or bool(self.info.get(GOOD_STEP))
                self._success |= {
                    k: copy.copy(self.info[k]) for k in SUCCESS_KEYS if k in self.info
                }
                if terminated and self.info.get(_OLD_TIME_LIMIT):
                    terminated, truncated = False, True
            lives, self._lives = self._lives, self.info.get("lives", 0)
            lost_life = self._counts_lives and self._lives < lives
            terminated = terminated or (lost_life and self.spec.config.terminal_on_life_loss)
            if terminated or truncated:
                break
            action = action if self._filler is None else self._filler
        if self._meter and is_over and lost_life and not self._meter.game_is_over:
            is_over = self._wrapper_restarts_the_game(self._meter)
        raw = self._meter.take() if self._meter else sum(rewards)
        return StepResult(
            raw, rewards, steps, bool(terminated), bool(truncated), is_over, is_flagged, components
        )

    def _read_reward(self, reward: Any, components: np.ndarray) -> float:
        """Checks a reward's shape, writes it into `components`, and returns its sum."""
        try:
            values = np.asarray(reward)
            shape = values.shape if values.size != 1 else ()
            total = float(values.item() if values.size == 1 else values.sum(dtype=float))
        except (TypeError, ValueError):
            shape = None
        if self.reward_shape is None:
            self.reward_shape = shape
        if shape is None or shape != self.reward_shape or not values.size:
            wanted = (
                f"shaped {self.reward_shape}, as at first" if self.reward_shape else "one number"
            )
            raise UserError(f"The environment's reward must be {wanted}, not {reward!r}.")
        components[:] = values.ravel()[: len(components)]
        return total

    def _follow_context(self, before: np.ndarray, action: Any, result: StepResult) -> StepResult:
        context = self.spec.context
        after = context.after(before, action, result.raw_reward)
        self.observation = context.add_to(self.observation, after[0])
        if context.has_members and context.has_switched(before, after)[0]:
            return result._replace(truncated=True)
        return result

    def _wrapper_restarts_the_game(self, meter: RawRewardMeter) -> bool:
        """Whether reset() starts a new game, after a wrapper ended the episode at a lost life."""
        last, games = copy.deepcopy((self.raw_observation, self.info)), meter.game_count
        after = self._reset()
        restarts = meter.game_count > games
        self.raw_observation, self.info = last if restarts else after
        return restarts

    def _receive(self, previous: Observation | None, is_over: bool, is_terminal: bool) -> None:
        observations = self.spec.observations
        frame = observations.read(self.raw_observation, not is_terminal)
        self.observation = observations.stack(frame, previous)
        if self.expects_no_mask and MASK_KEY in self.info:
            raise UserError(
                f"{masks.INFO} appeared in the middle of an episode, too late to be used. "
                "Put it in the info of reset() too."
            )
        if not is_over:
            self.read_mask()

    def read_mask(self) -> None:
        if not self.spec.mask_size:
            return
        self.mask = masks.current_mask(
            self.spec.actions, self._action_masks, self.raw_observation, self.info
        )
        masks.check_some_action_is_legal(self.spec.actions, self.mask)


def reset_with(reset: Callable[..., Any], start: EpisodeStart) -> tuple[Any, dict[str, Any]]:
    """Calls an environment's reset() for this episode, and checks what it returns."""
    options = {} if start.data_id is None else {"options": {"data_id": start.data_id}}
    result = reset(seed=start.seed, **options)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise UserError("The environment's reset() must return (observation, info).")
    return result


def repeat_filler(spec: EnvironmentSpec) -> Any:
    """Parses --repeat_filler into an action, or returns None if it is not set."""
    text, space = spec.config.repeat_filler, spec.actions.space
    if text is None:
        return None
    try:
        given = json.loads(text)
        typed = (np.array(pick(given, path), leaf.dtype) for path, leaf in leaves(space))
        filler = assemble(space, (value[()] for value in typed))
        if space.contains(filler):
            return filler
    except (LookupError, TypeError, ValueError, OverflowError):
        pass
    raise UserError(f"--repeat_filler={text} must be JSON for an action in {space}.")
