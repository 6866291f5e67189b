"""Transforms rewards into those that the agent learns from, and finds those for first visits."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrl.config.learning import ValueHead
from tfrl.spaces.observations import Observation
from tfrl.system.errors import UserError, one_line, suggestion
from tfrl.system.imports import load_object
from tfrl.system.lazy import tf

Manipulator = Callable[[np.ndarray], np.ndarray]

_FLAG = "extrinsic_reward_manipulator"
_BUILT_IN: dict[str, Callable[[Any, Any], Any]] = {
    "identity": lambda ops, rewards: rewards,
    "clip": lambda ops, rewards: ops.minimum(ops.maximum(rewards, -1), 1),
    "sign": lambda ops, rewards: ops.sign(rewards),
}
VisitKeys = Callable[[Observation], np.ndarray]
"""Maps observations [N, ...] to int64 keys [N], which are equal for those that count as one."""

MOST_REMEMBERED = 10_000
"""Beyond this, an episode forgets its oldest observation, so an endless one's memory is bounded."""


def is_built_in(name: str) -> bool:
    return name.lower() in _BUILT_IN or name.lower().startswith("scale:")


def make_manipulator(name: str, ops: Any = np) -> Manipulator:
    """The transform that --extrinsic_reward_manipulator names. Built-in ones take `tf` as ops."""
    if name.lower() in _BUILT_IN:
        return functools.partial(_BUILT_IN[name.lower()], ops)
    if name.lower().startswith("scale:"):
        try:
            factor = float(name.partition(":")[2])
        except ValueError:
            factor = math.nan
        if not math.isfinite(factor):
            raise UserError(f"--{_FLAG}={name}: scale takes a number, as in scale:0.1.")
        return lambda rewards: rewards * factor
    if ":" not in name:
        raise UserError(
            f"--{_FLAG}={name}: choose from {', '.join(_BUILT_IN)}, scale:K or module:function."
            + suggestion(name, _BUILT_IN)
        )
    function = load_object(name, _FLAG)

    def one_by_one(rewards: np.ndarray) -> np.ndarray:
        try:
            changed = [float(function(reward)) for reward in rewards.ravel().tolist()]
        except Exception as error:
            raise UserError(
                f"--{_FLAG}={name} must turn one number into another. {one_line(error)}"
            ) from error
        return np.reshape(changed, rewards.shape)

    return one_by_one


def manipulate(
    manipulator: Manipulator, step_rewards: np.ndarray, components: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Transforms step_rewards [..., K], or each of their components [..., K, C] if there are any.

    Only the first steps [...] were taken. The rest stay 0.
    """
    taken = np.arange(step_rewards.shape[-1]) < steps[..., None]
    raw = components if components.size else step_rewards
    manipulated = np.zeros_like(raw)
    manipulated[taken] = manipulator(raw[taken])
    return (manipulated.sum(-1), manipulated) if components.size else (manipulated, components)


def discount_repeats(step_rewards: np.ndarray, gammas: np.ndarray) -> np.ndarray:
    """Sums repeated steps, sum_i gamma^i r_i: step_rewards [..., K], gammas [R] give [..., R]."""
    return step_rewards @ gammas ** np.arange(step_rewards.shape[-1])[:, None]


class ReturnFilter:
    """Tracks each environment's running discounted return, for the reward normaliser."""

    def __init__(self, environment_count: int, gamma: float) -> None:
        self.gamma = gamma
        self.carried = np.zeros(environment_count)

    def __call__(self, reward: np.ndarray, steps: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """The running return after each decision. The arguments and the result are [T, B]."""
        returns = reward.astype(np.float64)
        decay = self.gamma**steps
        returns[0] += decay[0] * self.carried
        decay[0] = 0
        decay[1:] *= ~ended[:-1]
        # A scan by doubling: log T array operations rather than T.
        span = 1
        while span < len(returns):
            returns[span:] += decay[span:] * returns[:-span]
            decay[span:] = decay[span:] * decay[:-span]
            span *= 2
        self.carried = returns[-1] * ~ended[-1]
        return returns


def running_returns_graph(
    reward: Any, ended: Any, carried: Any, heads: Sequence[ValueHead]
) -> tuple[Any, Any]:
    """`ReturnFilter` inside a graph, for decisions of one step.

    reward [T, B, R]; ended [T, B]; carried [R, B]. Returns the running returns, and what to carry.
    """
    goes_on = ~(ended[..., None] & tf.constant([head.is_episodic for head in heads]))
    kept = tf.cast(goes_on, reward.dtype)
    gammas = tf.constant([head.gamma for head in heads], reward.dtype)
    decay = gammas * tf.concat([tf.ones_like(kept[:1]), kept[:-1]], 0)
    returns = tf.scan(
        lambda before, now: now[0] + now[1] * before, (reward, decay), tf.transpose(carried)
    )
    return returns, tf.transpose(returns[-1] * kept[-1])


class Visits:
    """The observations that each agent has had in the running episodes of B environments."""

    def __init__(self, keys: VisitKeys, count: int) -> None:
        """count: the agents of all environments together."""
        self._keys = keys
        self._seen: list[dict[int, None]] = [{} for _ in range(count)]

    def mark_first(
        self,
        before: Observation,
        after: Observation,
        is_live: np.ndarray,
        ends: np.ndarray,
        agents: np.ndarray | None = None,
    ) -> np.ndarray:
        """Bool [T, B]: the decisions that led to an observation that is new to their episode.

        before, after [T, B, ...]. is_live, ends: bool [T, B], the decisions and episodes' ends.
        agents [T, B]: whose each row is, if an environment has several.
        """
        is_first = np.zeros_like(is_live)
        width = is_live.shape[1]
        firsts = np.arange(width) * (len(self._seen) // width)
        owners = np.broadcast_to(firsts if agents is None else firsts + agents, is_live.shape)
        for column in range(width):
            keys = self._keys({name: each[:, column] for name, each in after.items()}).tolist()
            rows = zip(keys, is_live[:, column].tolist(), ends[:, column].tolist(), strict=True)
            for time, (key, is_decision, is_end) in enumerate(rows):
                seen = self._seen[owners[time, column]]
                if is_decision and not seen:
                    start = {name: each[time, None, column] for name, each in before.items()}
                    seen[int(self._keys(start)[0])] = None
                if is_decision and key not in seen:
                    is_first[time, column], seen[key] = True, None
                    if len(seen) > MOST_REMEMBERED:
                        del seen[next(iter(seen))]
                if is_end:
                    seen.clear()
        return is_first

    def forget(self) -> None:
        self._seen = [{} for _ in self._seen]

    def state(self) -> list[np.ndarray]:
        return [np.array(list(seen), np.int64) for seen in self._seen]

    def restore(self, state: list[Any]) -> None:
        self._seen = [dict.fromkeys(keys.tolist()) for keys in state]
