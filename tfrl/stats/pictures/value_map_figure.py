"""A checkpoint's heatmap as a picture of its own, for experiment trackers."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tfrl.stats.pictures import style


def draw_value_map(path: Path, row: dict[str, Any]) -> None:
    """row: a line of value_maps.jsonl."""
    figure = Figure(figsize=(4.8, 3.8), dpi=100, layout="constrained")
    axes, (across, up) = figure.subplots(), row.get("axes") or (None, None)
    placed = (
        {"extent": (*across[1:3], *(up[1:3] if up else (0, 1))), "aspect": "auto"} if across else {}
    )
    figure.colorbar(axes.imshow(np.array(row["grid"], float), **placed))  # type: ignore[arg-type]
    axes.set_title(f"{row['title']} at step {row['global_step']:,}", size=10, parse_math=False)
    for axis, named in ((axes.xaxis, across), (axes.yaxis, up)):
        axis.set_label_text(named[0] if named else "", parse_math=False)
        axis.set_visible(bool(named))
    style.tidy(axes, 8)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Users' names may hold letters that the font lacks.
        figure.savefig(path)
