"""Builds self-contained HTML pages, each with its style, scripts and data in one file.

The scripts build the document from the data, and set all text through `textContent`.
"""

import functools
import html
import json
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.system.files import jsonable, write_text
from tfrl.system.messages import log

INDEX = "index.html"
_ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = {
    "run": ("charts", "colours", "episode", "player", "gallery", "value_maps", "run"),
    "comparison": ("charts", "comparison"),
    "search": ("charts", "search"),
    "runs": ("runs",),
}
_HEAD = '<!doctype html>\n<html lang="en">\n<meta name="generator" content="tfrl">\n'


def render(kind: str, title: str, data: dict[str, Any]) -> str:
    # With every < escaped, no text in the data can end its script element.
    embedded = json.dumps(jsonable(data), separators=(",", ":")).replace("<", "\\u003c")
    scripts = "\n".join(_asset(f"{name}.js") for name in ("page", *_SCRIPTS[kind]))
    return (
        f'{_HEAD}<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{html.escape(printable(title))} · tfrl</title>\n"
        '<link rel="icon" href="data:,">\n'
        f"<style>\n{_asset('style.css')}</style>\n"
        "<body>\n<noscript>This page needs JavaScript.</noscript>\n"
        f'<script type="application/json" id="data">{embedded}</script>\n'
        f'<script>\n"use strict";\n{scripts}</script>\n</html>\n'
    )


def write_page(path: Path, page: str) -> None:
    """Writes the page, unless the file exists and is not one that tfrl wrote."""
    if path.exists():
        with path.open("rb") as file:
            if (start := file.read(len(_HEAD))) and start != _HEAD.encode():
                _warn_not_ours(path)
                return
    write_text(path, page)


def printable(text: str) -> str:
    """Replaces what UTF-8 cannot encode, since file names may hold arbitrary bytes."""
    return text.encode(errors="replace").decode()


def compact(values: Any, digits: int = 5) -> list[Any]:
    """Rounds numbers [N] to a few significant digits for JSON, with None for non-finite ones."""
    return jsonable([float(f"{each:.{digits}g}") for each in np.asarray(values, float).tolist()])


@functools.cache
def _warn_not_ours(path: Path) -> None:
    log.warning(f"{path} is not tfrl's page, so it is left alone. Move it to get that page.")


@functools.cache
def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
