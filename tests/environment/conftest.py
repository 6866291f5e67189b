"""Fixtures for the tests of environments."""

import pytest

from tests.support.rig import QUICK


@pytest.fixture
def refusal(command, tmp_path):
    """The errors of a run that must be refused."""

    def run(**flags):
        status, _, err = command("train", **QUICK | {"log_dir": tmp_path / "refused"} | flags)
        assert status != 0
        return err

    return run
