"""The learning curve."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.files import atomic_file, read_json_lines
from tfrl.stats import style
from tfrl.stats.writers import METRICS_FILE

CURVE_FILE = "learning_curve.png"
_BINS = 120


def draw_learning_curve(folder: Path, title: str) -> None:
    validations, rates, last_step = [], [], 1
    for row in read_json_lines(folder / METRICS_FILE):
        last_step = max(row["global_step"], 1)
        if "validation_extrinsic_reward" in row:
            validations.append((last_step, row["validation_extrinsic_reward"]))
        if "rollout_reward_per_step" in row and not row["episode_count"]:
            rates.append((last_step, row["rollout_reward_per_step"]))
    steps, mean, low, high = _binned_returns(folder, last_step)

    figure = Figure(figsize=(8, 4.2), dpi=110, layout="constrained")
    axes = figure.subplots()
    if len(steps):
        axes.fill_between(steps, low, high, color=style.ACCENT, alpha=0.15, linewidth=0)
        label = "training episodes: mean and standard deviation"
        axes.plot(
            steps, mean, color=style.ACCENT, marker="." if len(steps) < 20 else "", label=label
        )
        if validations:
            points = np.transpose(validations)
            axes.plot(*points, "o", color=style.HIGHLIGHT, markersize=5, label="validation")
        axes.legend(frameon=False, fontsize=9, labelcolor=style.INK)
    elif rates:
        axes.plot(*np.transpose(rates), ".-", color=style.ACCENT)
    axes.set_title(title, loc="left", color=style.INK, parse_math=False)
    axes.set_xlabel("environment steps", color=style.MUTED)
    axes.set_ylabel("return" if len(steps) else "reward per step", color=style.MUTED)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(color=style.FAINT, linewidth=0.6)
    style.tidy(axes, 9)
    with atomic_file(folder / CURVE_FILE) as file:
        figure.savefig(file, format="png")


def _binned_returns(folder: Path, last_step: int) -> tuple[np.ndarray, ...]:
    """Step, mean, and one deviation either side within the returns seen, for each used bin."""
    bins = [[0.0] * 4 for _ in range(_BINS + 1)]
    lowest, highest = np.inf, -np.inf
    for path in folder.glob("performance/reward_*.log"):
        for row in read_json_lines(path):
            step, reward = row["global_step"], row["extrinsic_reward"]
            lowest, highest = min(lowest, reward), max(highest, reward)
            sums = bins[min(step * _BINS // last_step, _BINS)]
            for index, term in enumerate((1, step, reward, reward * reward)):
                sums[index] += term
    used = np.array([sums for sums in bins if sums[0]]).reshape(-1, 4)
    steps, mean, squares = used[:, 1:].T / used[:, 0]
    spread = np.sqrt(np.maximum(squares - mean * mean, 0))
    return steps, mean, np.maximum(mean - spread, lowest), np.minimum(mean + spread, highest)
