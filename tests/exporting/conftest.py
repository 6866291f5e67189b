"""Shortens the check of each export, which takes most of its time on an eager network."""

import pytest

from tfrl.exporting import check


@pytest.fixture(scope="module", autouse=True)
def short_checks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(check, "_DECISIONS", 20)
        yield
