"""What a run's weights assume about its table, which the run stores in table.json."""

import base64
import contextvars
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.config.environment import EnvironmentConfig
from tfrl.system.errors import UserError
from tfrl.system.files import write_text

LAYOUT_FILE = "table.json"
OPENING: contextvars.ContextVar[EnvironmentConfig | None] = contextvars.ContextVar(
    "opening", default=None
)
"""The settings of the environment that tfrl is making. They reach a table this way even if a
user's function makes it."""


class Feature(NamedTuple):
    name: str
    categories: tuple[str, ...] = ()
    """Empty for a number, which is observed as (value - mean) / deviation."""
    mean: float = 0.0
    deviation: float = 1.0


@dataclass(frozen=True)
class Layout:
    """Two layouts are equal if they give observations and actions the same meaning."""

    features: tuple[Feature, ...]
    label: str = field(compare=False)
    classes: tuple[str, ...]
    split_seed: int = field(compare=False)
    trained: bytes = field(compare=False, repr=False)
    """A key of eight bytes for each row that has been in the training split."""
    held_out: bytes = field(compare=False, repr=False)
    """Likewise for the test split."""

    def describe(self) -> dict[str, Any]:
        """As JSON, without the split."""
        features = [each._asdict() for each in self.features]
        return {"features": features, "label": self.label, "classes": self.classes}


class TableObservation(np.ndarray):
    """An observation that knows its layout, so that a loaded policy can refuse another one."""

    layout: Layout | None = None


def check_same_layout(trained: Layout | None, given: Layout | None) -> None:
    if trained and given and trained != given:
        raise UserError(
            "The policy was trained on a table with other columns, classes or scales, or with "
            'another order of them. Give the environment "run": the policy\'s folder, so that it '
            "matches them by name."
        )


def write_layout(folder: Path, layout: Layout) -> None:
    rows = {name: base64.b64encode(vars(layout)[name]).decode() for name in ("trained", "held_out")}
    stored = layout.describe() | {"split_seed": layout.split_seed} | rows
    write_text(folder / LAYOUT_FILE, json.dumps(stored, indent=2) + "\n")


def read_layout(folder: Path) -> Layout | None:
    """None if the run has stored none."""
    if not (path := folder / LAYOUT_FILE).exists():
        return None
    try:
        stored = json.loads(path.read_bytes())
        features = tuple(
            Feature(x["name"], tuple(x["categories"]), float(x["mean"]), float(x["deviation"]))
            for x in stored["features"]
        )
        rows = (
            np.frombuffer(base64.b64decode(stored[name], validate=True), "<u8").tobytes()
            for name in ("trained", "held_out")
        )
        return Layout(
            features, stored["label"], tuple(stored["classes"]), stored["split_seed"], *rows
        )
    except (OSError, ValueError, LookupError, TypeError):
        raise UserError(f"{path} is damaged. Restore it.") from None
