"""Turns a survey's findings into refusals and warnings, each with its remedy."""

import dataclasses
from collections.abc import Iterator

from tfrl.environment.contract.scales import divided_twice, rounded_away
from tfrl.environment.contract.survey import Findings, Neighbours
from tfrl.environment.spec import EnvironmentSpec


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
