"""Finds observations and rewards whose size would keep an agent from learning."""

from collections.abc import Iterator

import numpy as np

from tfrl.environment.contract.players import Recording
from tfrl.environment.rewards import make_manipulator
from tfrl.environment.spec import EnvironmentSpec
from tfrl.spaces.observations import ObservationHead

_PLAIN_REWARDS = (1e-2, 1e3)
_TINY_SPREAD = 1e-3
_LEAST_LEVELS = 16
"""How many values of the network's float type an entry's range must span."""


def odd_reward_scale(spec: EnvironmentSpec, recording: Recording) -> float | None:
    """The largest reward that the agent would learn from, if it is too far from 1 to use as is."""
    manipulator = make_manipulator(spec.config.extrinsic_reward_manipulator)
    rewards = recording.outcome[:, 1]
    largest = float(np.abs(manipulator(rewards[rewards != 0])).max(initial=0))
    is_odd = 0 < largest < _PLAIN_REWARDS[0] or _PLAIN_REWARDS[1] < largest < np.inf
    return largest if is_odd else None


def tiny_spread(spec: EnvironmentSpec, recording: Recording) -> float | None:
    """The smallest standard deviation among the heads whose entries all vary only minutely."""
    spreads = [
        float(recording.observation[head.name].std(0).max())
        for head in spec.observations.heads
        if head.dtype.kind == "f" and np.ptp(recording.observation[head.name], 0).any()
    ]
    return min((each for each in spreads if 0 < each < _TINY_SPREAD), default=None)


def rounded_away(spec: EnvironmentSpec, recording: Recording) -> str:
    """Describes an entry of which float32 would leave little. Empty if there is none."""
    for head, values in _numbers(spec, recording):
        if head.dtype == np.float32:
            # Values that already fit float32 lose nothing, and mere rounding noise is no signal.
            spread, size = np.ptp(values, 0), np.abs(values).max(0)
            is_coarse = (spread < _LEAST_LEVELS * 2.0**-24 * size) & (spread > 1e-12 * size)
            is_coarse &= (size > 1e4) & (values != values.astype(np.float32)).any(0)
            for entry in np.flatnonzero(is_coarse):
                return (
                    f"Entry {entry} of '{head.name}' varies by {spread[entry]:.3g} around "
                    f"{size[entry]:.3g}, which float32 rounds away. Subtract the offset in the "
                    "environment, or give --parameters_type=float64."
                )
    return ""


def divided_twice(spec: EnvironmentSpec, recording: Recording) -> str:
    """Describes an image that has already been divided by 255. Empty if there is none."""
    for head, values in _numbers(spec, recording):
        is_fractional = head.dtype.kind == "f" and (values % 1).any()
        if head.layout and np.all(head.high == 255) and is_fractional and values.max() <= 1:
            return (
                f"'{head.name}' is declared from 0 to 255, but its values lie below 1, so it would "
                "be divided by 255 twice. Declare the range that it has."
            )
    return ""


def _numbers(
    spec: EnvironmentSpec, recording: Recording
) -> Iterator[tuple[ObservationHead, np.ndarray]]:
    for head in spec.observations.heads:
        if head.kind == "number" and np.isfinite(values := recording.observation[head.name]).all():
            yield head, values
