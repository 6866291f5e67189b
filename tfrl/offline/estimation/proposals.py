"""log_proposals.json: the logged and the proposed actions of a held-out part, for the report."""

import json
from typing import Any, NamedTuple

import numpy as np

from tfrl.offline.estimation.estimator import Estimate, describe_estimate
from tfrl.offline.estimation.evidence import Evidence
from tfrl.report.pages import compact
from tfrl.runs.folder import RunFolder
from tfrl.spaces.actions import Action, CategoricalHead
from tfrl.spaces.columns import ColumnGroup
from tfrl.spaces.names import HeadNames
from tfrl.system.files import jsonable, write_text

_MOST_DRAWN, _MOST_ACTIONS, _MOST_INPUTS, _MOST_SHOWN_INPUTS = 3000, 12, 200, 6
_LARGEST, _TELLING, _BINS = 10, 3, 10


class _Series(NamedTuple):
    name: str
    values: np.ndarray
    """[N], in the log's units. A text is its place among the options."""
    options: tuple[Any, ...]

    def shown(self, row: int) -> Any:
        is_text = self.options and isinstance(self.options[0], str)
        return self.options[int(self.values[row])] if is_text else compact(self.values[row])


def write_proposals(
    folder: RunFolder, evidence: Evidence, proposed: Action, found: Estimate, about: dict[str, Any]
) -> None:
    """about: its `source`, test or validation, and its `step`."""
    log, rows = evidence.log, np.flatnonzero(evidence.is_decision)
    pairs = list(
        zip(*(_actions(evidence, each) for each in (evidence.logged, proposed)), strict=True)
    )
    inputs = _inputs(evidence)
    distance = np.linalg.norm(
        evidence.encoded(proposed) - evidence.encoded(evidence.logged), axis=1
    )
    has_options = [bool(logged.options) for logged, _ in pairs]
    by_input = [_by_input(inputs, a, b, rows) for a, b in pairs[:_MOST_ACTIONS]]
    telling = {x["name"] for each in by_input for x in each}
    shown = sorted(inputs, key=lambda each: each.name not in telling)[:_MOST_SHOWN_INPUTS]
    shown = [each for each in inputs if any(each is other for other in shown)]
    drawn = rows[:_MOST_DRAWN] if len(rows) > 4 * _MOST_DRAWN else rows
    largest = rows[np.argsort(-distance[rows], kind="stable")[:_LARGEST]]

    def places(own: np.ndarray) -> list[str]:
        if not len(log.times):
            return [f"row {each:,}" for each in log.lines[evidence.rows[own]]]
        seconds = np.nan_to_num(log.times[evidence.rows[own]]).astype("datetime64[s]")
        return [str(each).replace("T", " ") for each in seconds]

    content = about | {
        "estimate": found,
        "lines": describe_estimate(found),
        "places": places(drawn),
        "starts": np.flatnonzero(evidence.offset[drawn] == 0),
        "actions": [
            {
                "name": logged.name,
                "options": [each for each in logged.options if isinstance(each, str)],
                "isChoice": is_choice,
                "logged": compact(logged.values[drawn]),
                "proposed": compact(own.values[drawn]),
                "byInput": curves,
            }
            for (logged, own), is_choice, curves in zip(pairs, has_options, by_input, strict=False)
        ],
        "inputs": [each.name for each in shown],
        "largest": [
            {
                "place": place,
                "inputs": [each.shown(row) for each in shown],
                "actions": [[x.shown(row) for x in each] for each in pairs[:_MOST_ACTIONS]],
            }
            for row, place in zip(largest, places(largest), strict=True)
        ],
    }
    text = json.dumps(jsonable(content), separators=(",", ":")) + "\n"
    folder.with_disk_space(lambda: write_text(folder.proposals, text))


def _actions(evidence: Evidence, action: Action) -> list[_Series]:
    actions, layout = evidence.spec.actions, evidence.spec.config.columns
    heads = actions.decode_heads(action)
    if layout:
        return _columns(layout.acted, heads)
    return [
        each._replace(
            options=tuple(np.unique(each.values)) if isinstance(head, CategoricalHead) else ()
        )
        for head, values in zip(actions.heads, heads, strict=True)
        for each in _entries(actions.names[head.name], values)
    ]


def _inputs(evidence: Evidence) -> list[_Series]:
    observations, layout = evidence.spec.observations, evidence.spec.config.columns
    heads = [] if evidence.is_too_wide else observations.heads
    arrays = [evidence.log.observation[each.name][evidence.rows] for each in heads]
    if layout and arrays:
        return _columns(layout.observed, arrays)[:_MOST_INPUTS]
    pairs = zip(heads, arrays, strict=True)
    return [x for head, own in pairs for x in _entries(observations.names[head.name], own)][
        :_MOST_INPUTS
    ]


def _entries(names: HeadNames, values: np.ndarray) -> list[_Series]:
    columns = values.reshape(len(values), -1).T.astype(float)
    return [_Series(names.entry(index), each, ()) for index, each in enumerate(columns)]


def _columns(group: ColumnGroup, heads: list[np.ndarray]) -> list[_Series]:
    found = {}
    for places, values in zip(group.parts.values(), heads, strict=True):
        for place, codes in zip(places, values.reshape(len(values), -1).T, strict=True):
            own = group.columns[place]
            is_valued = own.options and not own.is_text
            units = np.array(own.options)[codes - own.first_code] if is_valued else codes
            found[place] = _Series(own.name, units.astype(float), own.options)
    return [found[place] for place in sorted(found)]


def _by_input(
    inputs: list[_Series], logged: _Series, proposed: _Series, rows: np.ndarray
) -> list[dict[str, Any]]:
    """Along the inputs that explain most of the difference: both mean actions or, for a choice,
    the share of the decisions in which the two differ.
    """
    ours, theirs = proposed.values[rows], logged.values[rows]
    difference = (ours != theirs).astype(float) if logged.options else ours - theirs
    scored = []
    for each in inputs:
        values = each.values[rows]
        edges = np.unique(values if each.options else np.quantile(values, np.arange(_BINS) / _BINS))
        bins = np.unique(np.searchsorted(edges, values, "right"), return_inverse=True)[1]
        if len(counts := np.bincount(bins)) < 2:
            continue
        means = {
            name: np.bincount(bins, own) / counts
            for name, own in {
                "x": values,
                "logged": theirs,
                "proposed": ours,
                "differs": difference,
            }.items()
        }
        score = counts @ np.square(means["differs"] - difference.mean())
        about = {"name": each.name, "options": [x for x in each.options if isinstance(x, str)]}
        scored.append((score, about | {name: compact(own) for name, own in means.items()}))
    return [curve for _, curve in sorted(scored, key=lambda each: -each[0])[:_TELLING]]
