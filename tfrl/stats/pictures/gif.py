"""An episode's GIF: the screens side by side, above the critic's value over time.

matplotlib draws what never changes, once. Each frame is then pasted onto a copy, which is many
times quicker than redrawing a figure.
"""

import functools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageColor, ImageDraw, ImageFont

from tfrl.environment.screens.frame_capture import Frame
from tfrl.stats.pictures import style
from tfrl.stats.pictures.heatmaps import Axis, Heatmap
from tfrl.stats.pictures.style import Colouring

_PANEL_HEIGHT, _WIDEST_PANEL = 288, 448
_MARGIN, _TOP, _COLOUR_BAR_ROOM, _AXIS_ROOM, _PLOT_HEIGHT = 18, 66, 74, 52, 56
_MAX_TEXT_LINES, _MAX_TEXT_COLUMNS = 48, 100
_MAX_LABELLED_COLUMNS = 8
_FONTS = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
_TICK_MS = 10
_SHORTEST_MS = 20
"""Browsers stretch shorter delays to 100 ms."""


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    def at(self, across: float, down: float) -> tuple[float, float]:
        return self.left + across * self.width, self.top + down * self.height


class GifFrames:
    """The frames of an episode's GIF, each drawn on demand."""

    def __init__(
        self,
        title: str,
        frames: list[Frame],
        heatmaps: list[Heatmap],
        values: np.ndarray,
        captions: list[str],
    ) -> None:
        """values [L]: the critic's value at each decision. captions: one for each frame."""
        self._frames, self._values, self._captions = frames, values, captions
        self._maps = {each.title: (each, Colouring(each)) for each in heatmaps}
        self._panels: dict[str, Box] = {}
        self._right = _MARGIN
        self._lay_out()
        below = _TOP + _PANEL_HEIGHT + (50 if any(each.axes for each in heatmaps) else 30)
        text_end = _glyph(" ", 12).width * min(max(map(len, captions)), _MAX_TEXT_COLUMNS)
        self._size = max(self._right, text_end + 2 * _MARGIN, 560), below + _PLOT_HEIGHT + 28
        self._plot = Box(_MARGIN + 40, below, self._size[0] - 2 * _MARGIN - 46, _PLOT_HEIGHT)
        with warnings.catch_warnings(action="ignore"):  # The font may lack letters of users' names.
            self._background = self._draw_background(title)

    def __len__(self) -> int:
        return len(self._frames)

    def __iter__(self) -> Iterator[Image.Image]:
        return map(self.frame, range(len(self._frames)))

    def colour_sample(self) -> np.ndarray:
        """Pixels [N, 3] to build a palette from: one whole frame, and part of each RGB screen."""
        screens = [frame.rgb for frame in self._frames if frame.rgb is not None]
        step = 1 + int(np.sqrt(sum(screen.size for screen in screens) / 3e6))
        parts = [np.asarray(self.frame(0)), *(screen[::step, ::step] for screen in screens)]
        return np.concatenate([part.reshape(-1, 3) for part in parts])

    def frame(self, index: int) -> Image.Image:
        frame, image = self._frames[index], self._background.copy()
        draw = ImageDraw.Draw(image)
        if frame.rgb is not None:
            box = self._panels["RGB"]
            grows = box.height >= 2 * len(frame.rgb)
            method = Image.Resampling.NEAREST if grows else Image.Resampling.BILINEAR
            image.paste(Image.fromarray(frame.rgb).resize(box[2:], method), box[:2])
        if frame.text is not None:
            self._draw_text(image, frame.text)
        for title in self._maps:
            self._draw_heatmap(image, title, index)
        x = self._plot.at(frame.step / len(self._values), 0)[0]
        draw.line([x, self._plot.top, x, self._plot.top + self._plot.height], style.HIGHLIGHT, 2)
        _write(image, (_MARGIN, 28), self._captions[index], 12, style.MUTED)
        return image

    def _lay_out(self) -> None:
        pictures = [frame.rgb for frame in self._frames if frame.rgb is not None]
        texts = [_lines(frame.text) for frame in self._frames if frame.text is not None]
        if pictures:
            self._add_panel("RGB", pictures[0].shape[1] / pictures[0].shape[0])
        if texts:
            rows = max(len(lines) for lines in texts)
            columns = max(len(line) for lines in texts for line in lines) or 1
            fitting = min((_PANEL_HEIGHT - 20) / rows / 1.2, (_WIDEST_PANEL - 20) / columns / 0.62)
            self._font_size = max(4, min(22, int(fitting)))
            cell = _glyph(" ", self._font_size)
            self._text_size = columns * cell.width, rows * cell.height
            self._add_panel(
                "ASCII", max(self._text_size[0] + 20, 60) / _PANEL_HEIGHT, may_shrink=False
            )
        for title, (heatmap, _) in self._maps.items():
            _, rows, columns = heatmap.grids.shape
            self._right += _AXIS_ROOM if heatmap.axes else 0
            self._add_panel(title, 1.0 if heatmap.axes else columns / rows)
            self._right += _COLOUR_BAR_ROOM - _MARGIN

    def _add_panel(self, name: str, aspect: float, may_shrink: bool = True) -> None:
        width = max(24, round(_PANEL_HEIGHT * aspect))
        height = _PANEL_HEIGHT
        if width > _WIDEST_PANEL and may_shrink:
            width, height = _WIDEST_PANEL, max(24, round(_WIDEST_PANEL / aspect))
        self._panels[name] = Box(self._right, _TOP, width, height)
        self._right += width + _MARGIN

    def _draw_background(self, title: str) -> Image.Image:
        width, height = self._size
        figure = Figure(
            ((width + 0.5) / 100, (height + 0.5) / 100), 100, facecolor=style.BACKGROUND
        )

        def axes_at(box: Box) -> Axes:
            bottom = height - box.top - box.height
            fractions = box.left / width, bottom / height, box.width / width, box.height / height
            axes = figure.add_axes(fractions)
            style.tidy(axes, 7.5)
            return axes

        def label(
            left: float, baseline: float, text: str, size: float, weight: str = "normal"
        ) -> None:
            place = left / width, 1 - baseline / height
            figure.text(*place, text, color=style.INK, size=size, weight=weight, parse_math=False)

        label(_MARGIN, 21, title, 10.5, "bold")
        for name, box in self._panels.items():
            label(box.left, _TOP - 6, name, 8.5)
        for name, (heatmap, colouring) in self._maps.items():
            box = self._panels[name]
            bar_axes = axes_at(Box(box.left + box.width + 8, box.top, 12, box.height))
            _draw_colour_bar(bar_axes, colouring)
            if heatmap.axes:
                _label_plane(axes_at(box), *heatmap.axes)
        label(_MARGIN, self._plot.top - 8, "Value along the episode", 8.5)
        plot = axes_at(self._plot)
        plot.plot([*self._values, self._values[-1]], color=style.ACCENT, linewidth=1.3)
        plot.set_xlim(0, len(self._values))
        plot.xaxis.set_major_locator(MaxNLocator(integer=True))
        plot.yaxis.set_major_locator(MaxNLocator(3))
        plot.yaxis.set_major_formatter("{x:.4g}")
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")

    def _draw_text(self, image: Image.Image, text: str) -> None:
        box = self._panels["ASCII"]
        image.paste(style.TERMINAL, (*box[:2], box.left + box.width, box.top + box.height))
        left = box.left + (box.width - self._text_size[0]) // 2
        top = box.top + (box.height - self._text_size[1]) // 2
        _write(image, (left, top), text, self._font_size, style.BACKGROUND)

    def _draw_heatmap(self, image: Image.Image, title: str, index: int) -> None:
        (heatmap, colouring), box = self._maps[title], self._panels[title]
        panel = Image.fromarray(colouring.pixels(index)).resize(box[2:], Image.Resampling.NEAREST)
        draw = ImageDraw.Draw(panel)
        _, rows, columns = heatmap.grids.shape
        for cell, label in enumerate(heatmap.labels if columns <= _MAX_LABELLED_COLUMNS else ()):
            row, column = divmod(cell, columns)
            corner = 3 + column * box.width // columns, 2 + row * box.height // rows
            text = label.partition("\n")[0][: box.width // columns // 7]
            _write(panel, (corner[0] + 1, corner[1] + 1), text, 11, style.INK)  # Its shadow.
            _write(panel, corner, text, 11, style.BACKGROUND)
        if heatmap.visits is not None:
            visited = heatmap.visits[: self._frames[index].step] * box[2:]
            for x, y in visited[:: 1 + len(heatmap.visits) // 1000].tolist():
                draw.rectangle([x - 1, y - 1, x + 1, y + 1], style.HIGHLIGHT)
        if heatmap.markers is not None and np.isfinite(heatmap.markers[index]).all():
            x, y = heatmap.markers[index] * box[2:]
            draw.ellipse([x - 7, y - 7, x + 7, y + 7], style.HIGHLIGHT, style.BACKGROUND, 2)
        image.paste(panel, box[:2])


def delay_ms(seconds: float) -> int:
    return max(_SHORTEST_MS, round(seconds * 1000 / _TICK_MS) * _TICK_MS)


def write_gif(path: Path, frames: GifFrames, seconds_per_frame: float, compress: bool) -> None:
    """All frames share one palette."""
    strip = Image.fromarray(frames.colour_sample()[None])
    palette = strip.quantize(48 if compress else 255, Image.Quantize.FASTOCTREE)
    first, *rest = (each.quantize(palette=palette, dither=Image.Dither.NONE) for each in frames)
    first.save(
        path,
        save_all=True,
        append_images=rest,
        duration=delay_ms(seconds_per_frame),
        loop=0,
        optimize=compress,
    )


def write_screens(folder: Path, frames: GifFrames, steps: list[int]) -> None:
    folder.mkdir()
    for step, frame in zip(steps, frames, strict=True):
        frame.save(folder / f"step_{step:05d}.png", compress_level=3)


def _draw_colour_bar(axes: Axes, colouring: Colouring) -> None:
    scale = colouring.scale
    bar = axes.figure.colorbar(ScalarMappable(scale, colouring.colours), axes, format="%.4g")
    bar.outline.set_visible(False)
    if isinstance(scale, LogNorm):  # Its own ticks are whole decades, of which there may be none.
        ticks = scale.inverse(np.linspace(0, 1, 5)).tolist()
        bar.set_ticks(ticks, labels=[f"{each:.2g}" for each in ticks])
        bar.minorticks_off()


def _label_plane(plane: Axes, across: Axis, up: Axis | None) -> None:
    text: dict[str, Any] = {"color": style.MUTED, "size": 8, "labelpad": 2, "parse_math": False}
    plane.set_xlim(across.low, across.high)
    if up:
        plane.set_ylim(up.low, up.high)
    else:
        plane.set_yticks([])
    plane.set_xlabel(across.label, **text)
    plane.set_ylabel(up.label if up else "", **text)
    plane.locator_params(axis="both" if up else "x", nbins=5)
    for axis, named in ((plane.xaxis, across), (plane.yaxis, up)):
        if named and 0 < len(named.categories) <= _MAX_LABELLED_COLUMNS:
            places = named.low + 0.5 + np.arange(len(named.categories))
            axis.set_ticks(places, [each[:6] for each in named.categories], parse_math=False)


def _lines(text: str) -> list[str]:
    return [line[:_MAX_TEXT_COLUMNS] for line in text.expandtabs().split("\n")[:_MAX_TEXT_LINES]]


def _write(image: Image.Image, corner: tuple[int, int], text: str, size: int, colour: str) -> None:
    ink = ImageColor.getrgb(colour)
    for row, line in enumerate(_lines(text)):
        for column, letter in enumerate(line):
            glyph = _glyph(letter, size)
            image.paste(
                ink, (corner[0] + column * glyph.width, corner[1] + row * glyph.height), glyph
            )


@functools.lru_cache(maxsize=2048)
def _glyph(letter: str, size: int) -> Image.Image:
    font = ImageFont.truetype(_FONTS / "DejaVuSansMono.ttf", size)
    glyph = Image.new("L", (round(font.getlength("M")), round(size * 1.2)))
    top = -1 if letter == "_" else 0  # At some sizes it would fall below the cell.
    ImageDraw.Draw(glyph).text((0, top), letter, 255, font)
    return glyph
