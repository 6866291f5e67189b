"""The pictures that are files of their own: the learning curve, and a checkpoint's heatmap."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.stats.digest import Digest
from tfrl.stats.pictures import style
from tfrl.system.files import atomic_file


def draw_learning_curve(
    path: Path, title: str, metrics: Digest, returns: Digest, baselines: dict[str, Any]
) -> None:
    """baselines: each one's statistics in validation, by its name."""
    figure = Figure(figsize=(8, 4.2), dpi=110, layout="constrained")
    axes = figure.subplots()
    if len(metrics.series("validation_rating").step):
        _plot_rating(axes, metrics)
        _mark_levels(axes, baselines, "rating")
    else:
        _plot_returns(axes, metrics, returns, baselines)
    axes.set_title(title, loc="left", color=style.INK, parse_math=False)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(color=style.FAINT, linewidth=0.6)
    style.tidy(axes, 9)
    save_figure(figure, path)


def draw_value_map(path: Path, row: dict[str, Any]) -> None:
    """For experiment trackers. row: a line of value_maps.jsonl."""
    figure = Figure(figsize=(4.8, 3.8), dpi=100, layout="constrained")
    axes, (across, up) = figure.subplots(), row.get("axes") or (None, None)
    placed: dict[str, Any] = {}
    if across:
        placed = {"extent": (*across[1:3], *(up[1:3] if up else (0, 1))), "aspect": "auto"}
    figure.colorbar(axes.imshow(np.array(row["grid"], float), **placed))
    axes.set_title(f"{row['title']} at step {row['global_step']:,}", size=10, parse_math=False)
    for axis, named in ((axes.xaxis, across), (axes.yaxis, up)):
        axis.set_label_text(named[0] if named else "", parse_math=False)
        axis.set_visible(bool(named))
    style.tidy(axes, 8)
    save_figure(figure, path)


def save_figure(figure: Figure, path: Path) -> None:
    """In the format of the path's suffix. Users' names may hold letters that the font lacks."""
    with atomic_file(path) as file, warnings.catch_warnings(action="ignore"):
        figure.savefig(file, format=path.suffix[1:])


def _mark_levels(axes: Axes, baselines: dict[str, Any], measure: str) -> None:
    for name, level in ((k, v[measure]) for k, v in baselines.items() if measure in v):
        axes.axhline(level, color=style.MUTED, linestyle="--", linewidth=1)
        text = axes.text(0.99, level, name, color=style.MUTED, size=8, parse_math=False)
        text.set(transform=axes.get_yaxis_transform(), ha="right", va="bottom")


def _plot_rating(axes: Axes, metrics: Digest) -> None:
    rating, low, high = (metrics.series(f"validation_rating{end}") for end in ("", "_low", "_high"))
    axes.fill_between(
        rating.step, low.mean, high.mean, color=style.HIGHLIGHT, alpha=0.15, linewidth=0
    )
    label = "against the fixed opponents, with its 95% interval"
    axes.plot(rating.step, rating.mean, "o-", color=style.HIGHLIGHT, markersize=5, label=label)
    if len((pool := metrics.series("self_play_rating")).step):
        axes.plot(pool.step, pool.mean, color=style.ACCENT, label="among past versions")
    axes.legend(frameon=False, fontsize=9, labelcolor=style.INK)
    axes.set_xlabel("environment steps", color=style.MUTED)
    axes.set_ylabel("Elo rating", color=style.MUTED)


def _plot_returns(axes: Axes, metrics: Digest, returns: Digest, baselines: dict[str, Any]) -> None:
    steps, mean, std, lowest, highest, _ = returns.series("extrinsic_reward")
    low, high = np.maximum(mean - std, lowest), np.minimum(mean + std, highest)
    validations = metrics.series("validation_extrinsic_reward")
    rates, logged = metrics.series("rollout_reward_per_step"), metrics.series("validation_logged")

    if len(steps):
        axes.fill_between(steps, low, high, color=style.ACCENT, alpha=0.15, linewidth=0)
        label = "training episodes: mean and standard deviation"
        marker = "." if len(steps) < 20 else ""
        axes.plot(steps, mean, color=style.ACCENT, marker=marker, label=label)
    has_returns = len(steps) > 0 or (len(validations.step) > 0 and not len(rates.step))
    if has_returns:
        if len(validations.step):
            points = validations.step, validations.mean
            axes.plot(*points, "o", color=style.HIGHLIGHT, markersize=5, label="validation")
        if len(logged.step):
            baselines = {"the log's own": {"extrinsic_reward": logged.mean[-1]}}
        _mark_levels(axes, baselines, "extrinsic_reward")
        axes.legend(frameon=False, fontsize=9, labelcolor=style.INK)
    else:
        axes.plot(rates.step, rates.mean, ".-", color=style.ACCENT)
    is_cloning = not len(rates.step) and (has_returns or len(logged.step))
    axes.set_xlabel("gradient steps" if is_cloning else "environment steps", color=style.MUTED)
    measure = "return" if has_returns else "reward per step"
    axes.set_ylabel("estimate" if len(logged.step) else measure, color=style.MUTED)
