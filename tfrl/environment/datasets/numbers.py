"""Parses numbers with decimal commas, digit groups, currency signs or percentages."""

import functools
import itertools
import math
import re

import numpy as np

from tfrl.environment.datasets.cells import JOINER, Distinct

_PATTERNS = {
    decimal: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{2,3}})*[{group} '\u2019]\d{{3}})"
        rf"(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for decimal, group in (".,", ",.")
}


@functools.lru_cache(maxsize=1 << 14)
def parse_number(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that makes it a number."""
    text = re.sub(
        r"^([+(-]?) ?[$€£¥] ?| ?[$€£¥](?=\)?$)", r"\1", cell.lstrip("'").replace("\u2212", "-")
    )
    text = text[1:-1] if text.startswith("(") and text.endswith(")") else text
    text = text[:-1].rstrip() if text.endswith("%") else text
    marks = [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(text)]
    found = {mark: _scale(cell) * float(_bare(text, mark)) for mark in marks}
    return {mark: value for mark, value in found.items() if math.isfinite(value)}


def shapes_of(column: str) -> Distinct:
    """The cells with 1 for each digit but 0. They parse alike, and a long column has only a few."""
    return Distinct.of(column.encode().translate(bytes.maketrans(b"23456789", b"1" * 8)).decode())


def parse_column(column: str, shapes: Distinct, mark: str) -> np.ndarray:
    """The values of a column under a decimal mark; NaN where a cell is not a number."""
    scales = [_scale(shape) if mark in parse_number(shape) else np.nan for shape in shapes.texts]
    values = np.array(scales)[shapes.codes]
    known = ~np.isnan(values)
    if not known.all():
        column = JOINER.join(itertools.compress(column.split(JOINER), known.tolist()))
    values[known] *= np.loadtxt([_bare(column, mark).replace(JOINER, " ")])
    return values


def _scale(number: str) -> float:
    return (-1 if "(" in number else 1) / (100 if "%" in number else 1)


def _bare(text: str, mark: str) -> str:
    """The text without what `float` cannot read."""
    for sign in "$€£¥()% '\u2019.,".replace(mark, ""):
        text = text.replace(sign, "")
    return text.replace(mark, ".").replace("\u2212", "-")
