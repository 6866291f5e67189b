"""Writes an episode's data and thumbnail for the report's player.

Browsers let a page on disk load scripts but not JSON, so the data are one call in a script.
"""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tfrl.environment.episodes import EpisodeTrace, Steps
from tfrl.environment.screens.frame_capture import CapturedFrames, Frame
from tfrl.environment.spec import EnvironmentSpec
from tfrl.report.gallery import PLAYER_FILE, THUMBNAIL_FILE, VALUE_PLOT_FILE
from tfrl.report.pages import compact, image_url
from tfrl.report.player_actions import action_data
from tfrl.report.player_entities import entity_data
from tfrl.report.player_inputs import input_data, shown_inputs
from tfrl.stats.episode_log import members_of
from tfrl.stats.explanation.episode import Explanation
from tfrl.stats.pictures import style
from tfrl.stats.pictures.heatmaps import Heatmap
from tfrl.stats.pictures.style import Colouring
from tfrl.system.files import jsonable

_MAX_READABLE_CELLS = 2500
_LONGEST_INFO = 400
_THUMBNAIL = (240, 160)


def episode_data(
    spec: EnvironmentSpec, trace: EpisodeTrace, captured: CapturedFrames, explanation: Explanation
) -> dict[str, Any]:
    steps, frames = trace.steps, captured.frames
    heatmaps, frame_steps = explanation.heatmaps, [frame.step for frame in frames]
    returns, td_errors = returns_and_td_errors(steps._replace(value=explanation.values))
    is_steady = np.allclose(explanation.values, steps.value, rtol=1e-3, atol=1e-5)
    shown = shown_inputs(explanation, len(trace))
    return {
        "isWhole": trace.final_observation is not None,
        "isPastLiveCapture": captured.is_past_live_capture,
        "value": compact(explanation.values),
        "valueWhenActing": None if is_steady else compact(steps.value),
        "followed": compact(returns),
        "surprise": compact(td_errors),
        "reward": compact(steps.raw_reward, 7),
        "intrinsic": [compact(each) for each in steps.intrinsic.T],
        "members": members_of(spec, steps),
        "repeats": spec.config.repeats,
        **action_data(spec.actions, steps, explanation.rules, shown),
        **input_data(spec.observations, steps.observation, frame_steps, explanation, shown),
        "entities": entity_data(spec, steps),
        "infos": [_brief(each) for each in captured.infos] if any(captured.infos) else [],
        **screen_data(frames),
        "heatmaps": [_heatmap(each) for each in heatmaps],
    }


def screen_data(frames: list[Frame]) -> dict[str, Any]:
    return {
        "frameSteps": [frame.step for frame in frames],
        "screens": [None if each.rgb is None else image_url(each.rgb) for each in frames],
        "texts": [frame.text for frame in frames],
    }


def write_data(
    folder: Path,
    data: dict[str, Any],
    frames: list[Frame],
    heatmaps: list[Heatmap],
    values: np.ndarray,
) -> None:
    """Writes the data, and a thumbnail from the first of the other three that can give one."""
    text = json.dumps(data, separators=(",", ":"))
    (folder / PLAYER_FILE).write_text(f"receiveEpisode({text});\n", encoding="utf-8")
    # A late frame, since the last is often blank and the first is the same in every episode.
    thumbnail_frame = (len(frames) - 1) * 3 // 4
    if (rgb := frames[thumbnail_frame].rgb) is not None:
        _write_thumbnail(folder, rgb)
    elif heatmaps:
        _write_thumbnail(folder, Colouring(heatmaps[0]).pixels(thumbnail_frame))
    else:
        _write_value_plot(folder, values)


def returns_and_td_errors(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """The discounted return from each decision, and its one-step TD error: both [L].

    A truncated episode bootstraps from the critic's last value.
    """
    value, reward, discount = np.array(
        [steps.value, steps.discounted_reward, steps.discount], float
    )
    if discount[-1]:
        reward[-1] = value[-1]
    returns = reward.copy()
    for step in reversed(range(len(value) - 1)):
        returns[step] += discount[step] * returns[step + 1]
    return returns, reward + discount * np.append(value[1:], 0) - value


def _heatmap(heatmap: Heatmap) -> dict[str, Any]:
    colouring = Colouring(heatmap)
    return jsonable(
        {
            "title": heatmap.title,
            "low": colouring.scale.vmin,
            "high": colouring.scale.vmax,
            "colours": colouring.colours(np.linspace(0, 1, 9), bytes=True)[:, :3],
            "axes": heatmap.axes,
            "labels": heatmap.labels,
            "cells": _packed_values(heatmap.grids),
            "isFlat": heatmap.title.startswith("Value") and _is_flat(heatmap.grids),
            "images": [image_url(colouring.pixels(i)) for i in range(len(heatmap.grids))],
            "markers": None if heatmap.markers is None else heatmap.markers.round(3),
            "visits": None if heatmap.visits is None else heatmap.visits.round(3),
        }
    )


def _packed_values(grids: np.ndarray) -> dict[str, Any] | None:
    """For reading a cell under the pointer: 16-bit levels between two ends, and 65535 for none."""
    is_known = np.isfinite(grids)
    if grids[0].size > _MAX_READABLE_CELLS or not is_known.any():
        return None
    low, high = float(grids[is_known].min()), float(grids[is_known].max())
    levels = np.where(is_known, (grids.astype(float) - low) / (high - low or 1) * 65534, 65535)
    packed = base64.b64encode(levels.round().astype("<u2").tobytes()).decode()
    return {"shape": grids.shape[1:], "low": low, "high": high, "levels": packed}


def _is_flat(grids: np.ndarray) -> bool:
    """Whether the colours change with time, but hardly from cell to cell."""
    known = np.ma.masked_invalid(grids).reshape(len(grids), -1)
    return bool(
        known.count() and np.ma.median(known.max(1) - known.min(1)) <= 0.05 * np.ma.ptp(known)
    )


def _write_thumbnail(folder: Path, pixels: np.ndarray) -> None:
    image = Image.fromarray(pixels)
    factor = min(most / size for most, size in zip(_THUMBNAIL, image.size, strict=True))
    size = max(1, round(image.width * factor)), max(1, round(image.height * factor))
    method = Image.Resampling.NEAREST if factor > 1 else Image.Resampling.LANCZOS
    image.resize(size, method).save(folder / THUMBNAIL_FILE)


def _write_value_plot(folder: Path, values: np.ndarray) -> None:
    """Stands in for the thumbnail of an episode without pictures."""
    image, (width, height) = Image.new("RGBA", _THUMBNAIL), _THUMBNAIL
    drawn = np.nan_to_num(values[np.linspace(0, len(values) - 1, width).astype(int)])
    heights = 0.5 + 0.7 * (drawn.min() / 2 + drawn.max() / 2 - drawn) / (np.ptp(drawn) or 1)
    ImageDraw.Draw(image).line(list(enumerate((height * heights).tolist())), style.ACCENT, 3)
    image.save(folder / VALUE_PLOT_FILE, compress_level=1)


def _brief(info: dict[str, Any]) -> str:
    parts = (f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in info.items())
    text = " · ".join(parts)
    return text if len(text) <= _LONGEST_INFO else text[:_LONGEST_INFO] + "…"
