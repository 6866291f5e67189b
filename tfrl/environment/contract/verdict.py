"""Turns a survey's findings into refusals and warnings, each with its remedy."""

import dataclasses
from collections.abc import Iterator

from tfrl.environment.contract.scales import lost_signals
from tfrl.environment.contract.survey import Findings, Neighbours
from tfrl.environment.spec import EnvironmentSpec


def with_findings(spec: EnvironmentSpec, findings: Findings) -> EnvironmentSpec:
    """The spec, with what the back ends and the recorder must know of the survey."""
    can_replay = not spec.config.factory or spec.config.factory.is_picklable  # In another process.
    return dataclasses.replace(
        spec,
        shared_generators=spec.shared_generators | findings.shared_generators,
        step_seconds=findings.step_seconds,
        interference=findings.interference,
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
    return findings.running_statistics and (
        f"The wrapper {findings.running_statistics} normalises observations by statistics that no "
        "checkpoint holds, so tests and the exported policy would see other inputs than training "
        "does. Remove it: --normalize_observations, which is on by default, does the same and "
        "saves its statistics."
    )


def warnings_of(spec: EnvironmentSpec, findings: Findings) -> Iterator[str]:
    """What may be intended, but changes the meaning of a run's results."""
    name = spec.config.env_type
    yield from lost_signals(spec, findings.recording)
    if findings.running_statistics or findings.interference:
        return
    if findings.may_share:
        yield (
            f"Stepping one instance of {name} changes another's episode. If they share only a "
            "random generator, tests will vary: use self.np_random. If they share state, the "
            "results are wrong: give each its own, or use --env_backend=subprocess."
        )
    elif findings.depends_on_history:
        yield (
            f"An episode of {name} depends on those that its instance played before. Tests use new "
            "instances, so their results may differ from training's, and with the number of "
            "environments. If that is not intended, set all of its state in reset(). If it "
            "normalises observations, leave that to --normalize_observations, which is saved."
        )
    elif not findings.is_repeatable:
        yield (
            f"A seed does not repeat an episode of {name}, so runs and tests will vary. Draw its "
            "random numbers from self.np_random, after super().reset(seed=seed)."
        )
