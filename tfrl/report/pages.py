"""Builds self-contained HTML pages, each with its style, scripts and data in one file.

The scripts build the document from the data, and set all text through `textContent`.
"""

import base64
import contextlib
import functools
import html
import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tfrl.system.files import as_json, jsonable, write_text
from tfrl.system.masking import masked
from tfrl.system.messages import warn_once

COMPARISON_PAGE = "comparison.html"
_ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = {
    "run": (
        "charts",
        "colours",
        "maps",
        "inputs",
        "entities",
        "rules",
        "plots",
        "episode",
        "game",
        "matches",
        "player",
        "gallery",
        "outcomes",
        "log",
        "run",
    ),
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
                warn_once(
                    f"{path} is not tfrl's page, so it is left alone. Move it to get that page."
                )
                return
    write_text(path, page)


def comparison_rendered_again(path: Path) -> str | None:
    """A comparison of ours, made anew from its data so that nothing else in the file can run.

    The data are masked, since an older page may hold secrets.
    """
    text = path.read_text(encoding="utf-8", errors="replace")
    if text.startswith(_HEAD) and (found := re.search(r'id="data">(.*?)</script>', text)):
        with contextlib.suppress(ValueError):
            return render("comparison", "Comparison", masked(json.loads(found[1])))
    return None


def printable(text: str) -> str:
    """Replaces what UTF-8 cannot encode, since file names may hold arbitrary bytes."""
    return text.encode(errors="replace").decode()


def compact(values: Any, digits: int = 5) -> list[Any]:
    """Rounds an array to a few significant digits for JSON, with None for what is not finite."""
    exact = np.asarray(values, float)
    with np.errstate(all="ignore"):
        places = digits - 1 - np.floor(np.log10(np.abs(exact)))
        # Powers of ten are exact only above 1, so there is a form for each sign.
        power = 10.0 ** np.abs(places)
        scaled = np.where(
            places > 0, np.round(exact * power) / power, np.round(exact / power) * power
        )
    return as_json(np.where(np.isfinite(scaled), scaled, exact))


def image_url(pixels: np.ndarray) -> str:
    """Encodes an image: PNG keeps drawings and small grids sharp, and JPEG keeps photos small."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    is_drawing = max(image.size) <= 100 or image.getcolors(256) is not None
    kind = "png" if is_drawing else "jpeg"
    image.save(file, kind, compress_level=3, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


@functools.cache
def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
