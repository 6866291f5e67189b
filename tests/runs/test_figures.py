"""How the console words figures."""

import pytest

from tfrl.runs.figures import describe_figures, percent

pytestmark = pytest.mark.quick


def test_the_console_drops_only_a_sum_that_repeats_its_figure():
    many = {f"count_{index}": 1e-6 for index in range(20)}
    described = describe_figures(many | {"won": 0.5, "won_episode_sum": 0.5})
    assert described == [*(f"{name} 1e-06" for name in many), "won 0.5"]


def test_a_rounded_share_never_reads_as_never_or_always():
    shares = 0, 0.0004, 0.5, 0.996, 1
    assert [percent(each) for each in shares] == ["0%", "0.04%", "50%", "99.6%", "100%"]
