"""The names of an export's inputs and outputs. TensorFlow's graphs allow only plain ASCII."""

import collections
import re
import unicodedata
from collections.abc import Iterable

from anyascii import anyascii

from tfrl.spaces.nesting import LeafPath
from tfrl.spaces.observations import MASK_KEY


def tensor_names(root: str, paths: Iterable[LeafPath]) -> dict[LeafPath, str]:
    """A name of its own for each path, valid both as a keyword argument and in a graph."""
    texts = {path: "_".join([root, *map(str, path)]) for path in paths}
    counts = collections.Counter(map(_plain, texts.values()))
    names: dict[LeafPath, str] = {}
    # A transliterated key never takes the name of one that is written so.
    for path, text in sorted(texts.items(), key=lambda each: not each[1].isascii()):
        name = _plain(text)
        if counts[name] > 1 or not name.removeprefix(root).strip("_"):
            name = _plain(re.sub(r"\W", _spelled_out, text)).rstrip("_")
        while name in (*names.values(), MASK_KEY):
            name += "_"
        names[path] = name
    return {path: names[path] for path in texts}


def _plain(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "_", anyascii(text).lower())


def _spelled_out(sign: re.Match[str]) -> str:
    return f"_{unicodedata.name(sign[0], '')}_"
