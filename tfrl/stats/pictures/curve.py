"""The learning curve."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.stats.digest import Digest
from tfrl.stats.pictures import style
from tfrl.system.files import atomic_file


def draw_learning_curve(
    path: Path, title: str, metrics: Digest, returns: Digest, baselines: dict[str, float]
) -> None:
    figure = Figure(figsize=(8, 4.2), dpi=110, layout="constrained")
    axes = figure.subplots()
    if len(metrics.series("validation_rating").step):
        _plot_rating(axes, metrics)
    else:
        _plot_returns(axes, metrics, returns, baselines)
    axes.set_title(title, loc="left", color=style.INK, parse_math=False)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(color=style.FAINT, linewidth=0.6)
    style.tidy(axes, 9)
    with atomic_file(path) as file:
        figure.savefig(file, format="png")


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


def _plot_returns(
    axes: Axes, metrics: Digest, returns: Digest, baselines: dict[str, float]
) -> None:
    steps, mean, std, lowest, highest, _ = returns.series("extrinsic_reward")
    low, high = np.maximum(mean - std, lowest), np.minimum(mean + std, highest)
    validations = metrics.series("validation_extrinsic_reward")
    rates = metrics.series("rollout_reward_per_step")

    if len(steps):
        axes.fill_between(steps, low, high, color=style.ACCENT, alpha=0.15, linewidth=0)
        label = "training episodes: mean and standard deviation"
        axes.plot(
            steps, mean, color=style.ACCENT, marker="." if len(steps) < 20 else "", label=label
        )
    if has_returns := len(steps) or (len(validations.step) and not len(rates.step)):
        if len(validations.step):
            points = validations.step, validations.mean
            axes.plot(*points, "o", color=style.HIGHLIGHT, markersize=5, label="validation")
        for name, level in baselines.items():
            axes.axhline(level, color=style.MUTED, linestyle="--", linewidth=1)
            text = axes.text(0.99, level, name, color=style.MUTED, size=8, parse_math=False)
            text.set(transform=axes.get_yaxis_transform(), ha="right", va="bottom")
        axes.legend(frameon=False, fontsize=9, labelcolor=style.INK)
    else:
        axes.plot(rates.step, rates.mean, ".-", color=style.ACCENT)
    is_cloning = has_returns and not len(rates.step)
    axes.set_xlabel("gradient steps" if is_cloning else "environment steps", color=style.MUTED)
    axes.set_ylabel("return" if has_returns else "reward per step", color=style.MUTED)
