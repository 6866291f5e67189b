"""Writes an episode's data and thumbnail for the report's player.

Browsers let a page on disk load scripts but not JSON, so the data are one call in a script.
"""

import base64
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tfrl.environment.episodes import EpisodeTrace, Steps
from tfrl.environment.frame_capture import CapturedFrames
from tfrl.environment.spec import EnvironmentSpec
from tfrl.report.gallery import PLAYER_FILE, THUMBNAIL_FILE
from tfrl.report.pages import compact
from tfrl.spaces.actions import CategoricalHead, ContinuousHead
from tfrl.stats.episode_log import gaussians, members_of, probabilities, q_values
from tfrl.stats.pictures.colouring import Colouring
from tfrl.stats.pictures.heatmaps import Heatmap
from tfrl.system.files import jsonable

MAX_ACTION_PLOTS = 24
MAX_OPTIONS = 8
_LONGEST_INFO = 400
_THUMBNAIL = (240, 160)


def write_player_files(
    folder: Path,
    spec: EnvironmentSpec,
    trace: EpisodeTrace,
    captured: CapturedFrames,
    heatmaps: list[Heatmap],
    seconds_per_step: float,
) -> None:
    steps, frames = trace.steps, captured.frames
    returns, td_errors = returns_and_td_errors(steps)
    plots = [plot for head in spec.actions.heads for plot in _action_plots(spec, head, steps)]
    data = {
        "isWhole": trace.final_observation is not None,
        "secondsPerStep": seconds_per_step,
        "value": compact(steps.value),
        "followed": compact(returns),
        "surprise": compact(td_errors),
        "reward": compact(steps.raw_reward, 7),
        "intrinsic": [compact(each) for each in steps.intrinsic.T],
        "members": members_of(spec, steps),
        "repeats": spec.config.repeats,
        "actions": plots[:MAX_ACTION_PLOTS],
        "actionsLeftOut": max(0, len(plots) - MAX_ACTION_PLOTS),
        "infos": [_brief(each) for each in captured.infos] if any(captured.infos) else [],
        "frameSteps": [frame.step for frame in frames],
        "screens": [None if frame.rgb is None else _data_url(frame.rgb) for frame in frames],
        "texts": [frame.text for frame in frames],
        "heatmaps": [_heatmap(each) for each in heatmaps],
    }
    text = json.dumps(data, separators=(",", ":"))
    (folder / PLAYER_FILE).write_text(f"receiveEpisode({text});\n", encoding="utf-8")
    # A late frame, since the last is often blank and the first is the same in every episode.
    thumbnail_frame = (len(frames) - 1) * 3 // 4
    if (rgb := frames[thumbnail_frame].rgb) is not None:
        _write_thumbnail(folder, rgb)
    elif heatmaps:
        _write_thumbnail(folder, Colouring(heatmaps[0]).pixels(thumbnail_frame))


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


def _action_plots(
    spec: EnvironmentSpec, head: CategoricalHead | ContinuousHead, steps: Steps
) -> list[dict[str, Any]]:
    taken = head.decode(steps.action, np)
    names = [f"{head.name}[{i}]" if taken.shape[1] > 1 else head.name for i in range(len(taken[0]))]
    if isinstance(head, ContinuousHead):
        means, stds = gaussians(spec.actions, head, steps.policy)
        columns = zip(names, taken.T, means.T, stds.T, strict=True)
        return [
            {"name": name, "taken": compact(t, 4), "mean": compact(m, 4), "spread": compact(s, 4)}
            for name, t, m, s in columns
        ]
    has_q_values = spec.actions.has_q_values
    tables = (q_values if has_q_values else probabilities)(head, steps.policy)
    plots = []
    for name, table, start, values in zip(names, tables, head.start, taken.T, strict=True):
        labels = spec.action_names or [str(start + option) for option in range(table.shape[1])]
        chosen = values - start
        plot = (_q_plot if has_q_values else _probability_plot)(table, chosen, labels)
        plots.append({"name": name, "taken": [labels[option] for option in chosen]} | plot)
    return plots


def _probability_plot(
    probs: np.ndarray, chosen: np.ndarray, labels: Sequence[str]
) -> dict[str, Any]:
    """The likeliest options' probabilities. probs [L, options]; chosen [L]."""
    likeliest = _highest(probs.max(0))
    named, shown = [labels[option] for option in likeliest], probs.T[likeliest]
    if len(labels) > MAX_OPTIONS:
        named, shown = [*named, "others"], np.vstack([shown, 1 - shown.sum(0)])
    return {
        "takenShare": compact(probs[np.arange(len(chosen)), chosen], 3),
        "options": named,
        "shares": jsonable(shown.round(3)),
    }


def _q_plot(values: np.ndarray, chosen: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    """The Q-values of the options that come nearest the best. values [L, options]; chosen [L]."""
    gaps = np.nan_to_num(values - np.nanmax(values, 1, keepdims=True), nan=-np.inf)
    best = _highest((gaps == 0).sum(0) + np.exp(gaps.max(0)))
    return {
        "takenValue": compact(values[np.arange(len(chosen)), chosen]),
        "options": [labels[option] for option in best],
        "qValues": [compact(each) for each in values.T[best]],
        "optionsLeftOut": len(labels) - len(best),
    }


def _highest(scores: np.ndarray) -> np.ndarray:
    """The indices of the options with the highest scores, in their own order."""
    return np.sort(np.argsort(-scores, kind="stable")[:MAX_OPTIONS])


def _heatmap(heatmap: Heatmap) -> dict[str, Any]:
    colouring = Colouring(heatmap)
    return jsonable(
        {
            "title": heatmap.title,
            "low": colouring.scale.vmin,
            "high": colouring.scale.vmax,
            "colours": colouring.colours(np.linspace(0, 1, 9), bytes=True)[:, :3],
            "axes": heatmap.axes,
            "images": [_data_url(colouring.pixels(i)) for i in range(len(heatmap.grids))],
            "markers": None if heatmap.markers is None else heatmap.markers.round(3),
            "visits": None if heatmap.visits is None else heatmap.visits.round(3),
        }
    )


def _data_url(pixels: np.ndarray) -> str:
    """Encodes an image: PNG keeps drawings and small grids sharp, and JPEG keeps photos small."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    is_drawing = max(image.size) <= 100 or image.getcolors(256) is not None
    kind = "png" if is_drawing else "jpeg"
    image.save(file, kind, compress_level=3, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _write_thumbnail(folder: Path, pixels: np.ndarray) -> None:
    image = Image.fromarray(pixels)
    factor = min(most / size for most, size in zip(_THUMBNAIL, image.size, strict=True))
    size = max(1, round(image.width * factor)), max(1, round(image.height * factor))
    method = Image.Resampling.NEAREST if factor > 1 else Image.Resampling.LANCZOS
    image.resize(size, method).save(folder / THUMBNAIL_FILE)


def _brief(info: dict[str, Any]) -> str:
    parts = (f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in info.items())
    text = " · ".join(parts)
    return text if len(text) <= _LONGEST_INFO else text[:_LONGEST_INFO] + "…"
