"""Formats an environment's own statistics for the console, so that none is hidden or misread."""

from collections.abc import Mapping

from tfrl.environment.summaries import SUM_SUFFIX


def describe_figures(figures: Mapping[str, float]) -> list[str]:
    """Each figure with its name. One that differs from its episode's sum says that it is the last
    step's, and a sum that equals it is left out.
    """
    described = []
    for name, value in figures.items():
        if name.endswith(SUM_SUFFIX) and figures.get(name.removesuffix(SUM_SUFFIX)) == value:
            continue
        is_partial = figures.get(name + SUM_SUFFIX, value) != value
        label = f"{name} at the last step" if is_partial else name
        described.append(f"{label} {value:.4g}")
    return described


def percent(share: float, decimals: int = 0) -> str:
    """A percentage with more decimals where rounding would make it read as never or always."""
    while 0 < share < 1 and round(100 * share, decimals) in (0, 100):
        decimals += 1
    return f"{share:.{decimals}%}"
