"""Parses numbers with decimal commas, digit groups, currency signs or percentages."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_CURRENCY, _SIGN = "[$€£¥]", "[-+\u2212]"


def fit(cells: pa.Array, mark: str) -> np.ndarray:
    """Bool [rows]: whether the cell is a number, if `mark` is the decimal mark."""
    gap = f"[{'.,'.replace(mark, '')} '\u2019]"
    whole = rf"\d+|[1-9]\d{{0,2}}({gap}\d{{2,3}})*{gap}\d{{3}}"
    digits = rf"(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE]{_SIGN}?\d+)?"
    amount = f"({_SIGN}?( ?{_CURRENCY} ?)?|{_CURRENCY} ?{_SIGN}){digits}( ?%)?( ?{_CURRENCY})?"
    return _matches(cells, rf"^'*({amount}|({_CURRENCY} ?)?\({amount}\)( ?{_CURRENCY})?)$")


def has_mark(cells: pa.Array) -> np.ndarray:
    return _matches(cells, "[.,]")


def parse(cells: pa.Array, fits: np.ndarray, mark: str) -> np.ndarray:
    """[rows]: the values of the cells that `fit`, and NaN for the others."""
    values, scales, cells = np.full(len(cells), np.nan), np.ones(fits.sum()), cells.filter(fits)
    if _matches(cells, noise := f"[^-+0-9eE{mark}]").any():
        scales = np.where(_matches(cells, r"\("), -1, 1) / np.where(_matches(cells, "%"), 100, 1)
        cells = pc.replace_substring_regex(pc.replace_substring(cells, "\u2212", "-"), noise, "")
    values[fits] = scales * np.asarray(pc.replace_substring(cells, mark, ".").cast(pa.float64()))
    return values


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern))
