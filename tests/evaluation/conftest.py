"""Fixtures for testing a run."""

import pytest

from tests.support.rig import rows


@pytest.fixture
def play(command):
    """Gives the test's line of statistics and its episodes."""

    def run(folder, **flags):
        status, run.output, error = command(
            "test", log_dir=folder, **{"show_episodes": "none"} | flags
        )
        assert status == 0, error
        line = rows(folder / "test_statistics.log")[-1]
        return line, rows(folder / line["file"])

    return run
