"""A comparison as a page, a table and lines for the console."""

import csv
import io
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tfrl.config.fields import format_value
from tfrl.report.comparison import Comparison, Group
from tfrl.report.pages import compact, printable, render
from tfrl.runs.folder import INDEX
from tfrl.system.files import write_text

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_TEST_FIELDS = ("global_step", "episode_count", "extrinsic_reward", "extrinsic_reward_std")


def comparison_page(comparison: Comparison, home: Path) -> str:
    """The comparison as HTML. home: the page's folder, to which its links are relative."""
    groups = [
        {
            "label": group.label,
            "bands": {
                axis: dict(zip(("x", "y", "low", "high"), map(compact, (x, *rest)), strict=True))
                for axis, (x, rest) in group.bands.items()
            },
            "score": group.score and [each[0] for each in group.score],
            "settings": [format_value(group.runs[0].settings[k]) for k in comparison.differing],
            "runs": [
                {
                    "name": (path := Path(os.path.relpath(run.folder.path, home))).as_posix(),
                    "url": quote(os.fsencode((path / INDEX).as_posix())),
                    "seed": run.seed,
                    "steps": run.steps,
                    "seconds": run.seconds,
                    "curves": {
                        k: {"x": compact(x), "y": compact(y)} for k, (x, y) in run.curves.items()
                    },
                    "games": run.test and run.opponents and [run.test["win_rate"], run.opponents],
                    "test": run.test and {name: run.test.get(name) for name in _TEST_FIELDS},
                }
                for run in group.runs
            ],
        }
        for group in comparison.groups
    ]
    data = {
        "measure": comparison.measure,
        "warnings": comparison.warnings(),
        "differing": comparison.differing,
        "groups": groups,
    }
    return render("comparison", "Comparison", data)


def write_scores(comparison: Comparison, path: Path) -> None:
    """Writes a CSV of the final test scores, with one row for each run."""
    header = ["group", "run", "seed", "steps", "seconds", *(f"test_{k}" for k in _TEST_FIELDS)]
    rows: list[list[Any]] = [[*header, "group_iqm", "group_low", "group_high"]]
    rows[0] += comparison.differing
    for group in comparison.groups:
        score = compact([each[0] for each in group.score], 8) if group.score else [None] * 3
        for run in group.runs:
            settings = [run.settings[name] for name in comparison.differing]
            rows.append(
                [
                    *(group.label, str(run.folder), run.seed, run.steps, round(run.seconds, 2)),
                    *map((run.test or {}).get, _TEST_FIELDS),
                    *score,
                    *(v if type(v) in (int, float) else format_value(v) for v in settings),
                ]
            )
    _write_csv(path, rows)


def write_curves(comparison: Comparison, path: Path) -> None:
    rows: list[list[Any]] = [["group", "axis", "x", "iqm", "low", "high"]]
    for group in comparison.groups:
        for axis, (x, estimate) in group.bands.items():
            columns = [compact(each, 8) for each in (x, *estimate)]
            rows += [[group.label, axis, *point] for point in zip(*columns, strict=True)]
    _write_csv(path, rows)


def describe_group(group: Group) -> list[str]:
    scores = ", ".join(
        f"seed {run.seed}: " + (f"{run.test['extrinsic_reward']:.5g}" if run.test else "untested")
        for run in group.runs
    )
    lines = [group.label, f"  Final tests  {scores}"]
    won = [
        f"{run.test['win_rate']:.1%} against {', '.join(run.opponents)}"
        for run in group.runs
        if run.test and run.opponents
    ]
    if won:
        lines.append(f"  Won  {'; '.join(won)}")
    if group.score:
        centre, low, high = (each[0] for each in group.score)
        interval = f", 95% interval {low:.5g} to {high:.5g}" if low <= high else ""
        lines.append(f"  Interquartile mean {centre:.5g}{interval}")
    return lines


def _write_csv(path: Path, rows: list[list[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([_escape_formula(cell) for cell in row] for row in rows)
    write_text(path, printable(text.getvalue()))


def _escape_formula(cell: Any) -> Any:
    """Prefixes an apostrophe to text that a spreadsheet would run as a formula."""
    is_risky = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_risky else cell
