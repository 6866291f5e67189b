"""Judges a survey's findings: refusals and warnings with their remedies, and odd scales."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from tfrl.environment.contract.players import Recording
from tfrl.environment.contract.survey import Findings, Neighbours
from tfrl.environment.rewards import make_manipulator
from tfrl.environment.spec import EnvironmentSpec
from tfrl.spaces.observations import ObservationHead

_PLAIN_REWARDS = (1e-2, 1e3)
_TINY_SPREAD = 1e-3
_LEAST_LEVELS = 16
"""How many values of the network's float type an entry's range must span."""


def with_findings(spec: EnvironmentSpec, findings: Findings) -> EnvironmentSpec:
    """The spec, with what the back ends and the recorder must know of the survey."""
    can_replay = not spec.config.factory or spec.config.factory.is_picklable  # In another process.
    new_instances_agree = findings.is_repeatable or findings.depends_on_history
    return dataclasses.replace(
        spec,
        shared_generators=spec.shared_generators | findings.shared_generators,
        step_seconds=findings.step_seconds,
        interference=findings.interference,
        reaches_out=findings.reaches_out,
        is_repeatable=findings.is_repeatable,
        fingerprint=findings.recording.fingerprint if new_instances_agree else "",
        replays_exactly=findings.is_repeatable and can_replay and not findings.interference,
    )


def interference_fault(spec: EnvironmentSpec, neighbours: Neighbours) -> str:
    """Why a run cannot step several of these environments at once; empty if it can."""
    if not spec.interference:
        return ""
    remedy = "Give --environment_count=1, and training, validation and tests take turns."
    if neighbours is Neighbours.SAME_PROCESS:
        remedy += " Or give each instance a process, with --env_backend=subprocess."
    if not spec.interference.startswith("cannot"):
        remedy = f"Give each instance a state of its own. Or: {remedy}"
    return f"{spec.config.env_type} {spec.interference}. {remedy}"


def normalization_fault(findings: Findings) -> str:
    """Why tests could not match training; empty if they can."""
    name = findings.running_statistics
    return _hidden_normalization(f"The wrapper {name}") if name else ""


def input_faults(spec: EnvironmentSpec, findings: Findings) -> list[str]:
    """Why the network would not get the observations that are meant. They stop a new run."""
    faults = [rounded_away(spec, findings.recording), divided_twice(spec, findings.recording)]
    if own := ", ".join(findings.own_statistics):
        faults.append(_hidden_normalization(f"{spec.config.env_type}, in its {own},"))
    return [each for each in faults if each]


def _hidden_normalization(subject: str) -> str:
    return (
        f"{subject} normalises observations by statistics that no checkpoint holds, so tests and "
        "the exported policy would see other inputs than training does. Remove that: "
        "--normalize_observations, which is on by default, does the same and saves its statistics."
    )


def warnings_of(spec: EnvironmentSpec, findings: Findings) -> Iterator[str]:
    """Why results, though right, may not repeat."""
    name = spec.config.env_type
    if findings.running_statistics or findings.interference:
        return
    if findings.shares_generator:
        yield (
            f"The instances of {name} share a random generator, so runs and tests will vary. "
            "Draw from self.np_random instead."
        )
    elif findings.depends_on_history:
        yield (
            f"An episode of {name} depends on those that its instance played before. So each "
            "validation or test plays its episodes in order, on one new instance. If that is not "
            "intended, set all of its state in reset()."
        )
    elif not findings.is_repeatable:
        yield (
            f"A seed does not repeat an episode of {name}, so runs and tests will vary. Draw its "
            "random numbers from self.np_random, after super().reset(seed=seed)."
        )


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
