"""Whether an environment has the spaces that a stored policy was trained on."""

from typing import NamedTuple

from gymnasium import Space

from tfrl.environment.spec import EnvironmentSpec
from tfrl.runs.spaces_file import describe_space


class Spaces(NamedTuple):
    observation: Space
    action: Space

    @classmethod
    def of(cls, spec: EnvironmentSpec) -> "Spaces":
        return cls(spec.observations.space, spec.actions.space)


def space_difference(trained: Spaces, here: Spaces) -> str:
    """Completes "The run ..." with the first space that differs. Empty if none does."""
    for side, old, new in zip(Spaces._fields, trained, here, strict=True):
        if describe_space(old) != describe_space(new):
            return f"has the {side} space {old!s:.120}, and this environment has {new!s:.120}."
    return ""
