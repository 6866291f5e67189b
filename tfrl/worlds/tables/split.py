"""Splits a labelled table into training and test rows, and encodes it for the agent."""

import hashlib
from typing import NamedTuple

import numpy as np

from tfrl.environment.table_layout import Feature, Layout
from tfrl.worlds.tables.labelled import Labelled, Values

_CLASS_BITS = 16
"""A row's key is a digest of its features, and then its class."""


class DataSet(NamedTuple):
    table: Labelled
    layout: Layout
    keys: np.ndarray
    is_test: np.ndarray
    encoded: np.ndarray
    """[rows, features]: a standardised number, or a category's index."""
    owners: np.ndarray
    """[entries]: the feature that each entry of an observation belongs to."""
    categories: np.ndarray
    """[entries]: the category that each one-hot entry stands for; -1 for a number."""


def split(table: Labelled, test_share: float, seed: int, stored: Layout | None) -> DataSet:
    """Rows that the `stored` layout knows stay in their split, and its scales are kept."""
    # Rows are ranked by their content, so that sorting the file does not move the split.
    ranks, step = np.empty(len(table.label.values), "S32"), 20_000 // len(table.features) + 1
    for rows in (slice(start, start + step) for start in range(0, len(ranks), step)):
        ranks[rows] = [hashlib.sha256(x).digest() for x in _contents(table.features, rows, seed)]
    is_test = np.zeros(len(ranks), bool)
    for index in range(len(table.label.categories)):
        members = np.flatnonzero(table.label.values == index)
        members = members[np.argsort(ranks[members], kind="stable")]
        is_test[members[: max(1, min(round(test_share * len(members)), len(members) - 1))]] = True

    keys = ranks.view("<u8")[::4] << _CLASS_BITS | table.label.values.astype("<u8")
    trained = np.frombuffer(stored.trained if stored else b"", "<u8")
    held_out = np.frombuffer(stored.held_out if stored else b"", "<u8")
    # Copies of one row can lie in both splits. A row whose class was corrected is still known.
    was_trained = np.isin(keys >> _CLASS_BITS, trained >> _CLASS_BITS)
    is_test = np.where(
        np.isin(keys, held_out), is_test | ~np.isin(keys, trained), is_test & ~was_trained
    )
    layout = Layout(
        stored.features if stored else tuple(_feature(x, ~is_test) for x in table.features),
        table.label.name,
        table.label.categories,
        seed,
        np.union1d(trained, keys[~is_test]).tobytes(),
        np.union1d(held_out, keys[is_test]).tobytes(),
    )
    encoded = [
        np.nan_to_num((column.values - each.mean) / each.deviation).astype(np.float32)
        for column, each in zip(table.features, layout.features, strict=True)
    ]
    entries = [range(len(column.categories)) or [-1] for column in table.features]
    owners = np.repeat(np.arange(len(entries)), [len(each) for each in entries])
    return DataSet(
        table, layout, keys, is_test, np.stack(encoded, 1), owners, np.concatenate(entries)
    )


def _contents(features: list[Values], rows: slice, seed: int) -> list[bytes]:
    """Each row as `repr((seed, (column.text(value), ...)))`, on which stored runs' splits depend.

    All rows are formatted in one call, for speed. A tab marks numbers, since `repr` leaves none.
    """
    cells = np.stack([column.values[rows] for column in features], axis=1).astype(object)
    for index, column in enumerate(features):
        if column.categories:
            names = np.array([*map(repr, column.categories), "'missing'"], object)
            cells[:, index] = names[np.nan_to_num(column.values[rows], nan=-1).astype(int)]
    row = ", ".join("%s" if column.categories else "'\t%.6g'" for column in features)
    line = f"({seed}, ({row}))\n" if len(features) > 1 else f"({seed}, ({row},))\n"
    text = line * len(cells) % tuple(cells.ravel().tolist())
    return text.encode().replace(b"\tnan", b"missing").translate(None, b"\t").splitlines()


def _feature(column: Values, is_training: np.ndarray) -> Feature:
    """Numbers are standardised by the training rows alone."""
    known = column.values[is_training & ~np.isnan(column.values)]
    if column.categories or not known.size:
        return Feature(column.name, column.categories)
    return Feature(column.name, (), float(known.mean()), float(known.std()) or 1.0)
