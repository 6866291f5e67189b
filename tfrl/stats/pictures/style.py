"""The look that all pictures share, and the colours of heatmaps."""

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from PIL import ImageColor

from tfrl.stats.pictures.heatmaps import Heatmap

BACKGROUND = "#ffffff"
INK = "#222838"
MUTED = "#6b7385"
FAINT = "#dfe2e9"
TERMINAL = "#2b3245"
ACCENT = "#2f7de1"
HIGHLIGHT = "#e8590c"
SERIES = (ACCENT, HIGHLIGHT, "#2b9a66", "#a855c7", "#d4a017", "#17a2b8", "#d6457d", "#7a8499")


def tidy(axes: Axes, label_size: float) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(FAINT)
    axes.tick_params(colors=MUTED, labelsize=label_size, length=2, pad=2)


class Colouring:
    """Converts a heatmap's values to pixels, on one colour scale for all its frames."""

    def __init__(self, heatmap: Heatmap) -> None:
        self._heatmap = heatmap
        finite = heatmap.grids[np.isfinite(heatmap.grids)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        self.scale = Normalize(low, max(high, low + 1e-4 * max(abs(low), 1)))
        if heatmap.is_logarithmic and high > 0:
            self.scale = LogNorm(min(max(low, 1e-6 * high), high / 2), high, clip=True)
        self.colours = matplotlib.colormaps[heatmap.colours]

    def pixels(self, frame: int) -> np.ndarray:
        """One frame as RGB: uint8 [rows, columns, 3]."""
        grid, backdrops = self._heatmap.grids[frame], self._heatmap.backdrops
        levels = np.asarray(self.scale(np.nan_to_num(grid, posinf=0, neginf=0)))
        pixels = self.colours(levels, bytes=True)[..., :3]
        pixels[~np.isfinite(grid)] = ImageColor.getrgb(FAINT)
        if backdrops is None:
            return pixels
        grey = 150 * backdrops[frame] * (1 - levels)
        return np.minimum(pixels + grey[..., None], 255).astype(np.uint8)
