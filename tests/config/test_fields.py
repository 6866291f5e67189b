"""How a setting's text becomes its value."""

import pytest

from tfrl.config.fields import FRACTION, NOT_NEGATIVE, POSITIVE

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("bounds", "inside", "outside", "text"),
    [
        (POSITIVE, [1e-300, 1e300], [0, -1], "above 0"),
        (NOT_NEGATIVE, [0, 5], [-1e-300], "at least 0"),
        (FRACTION, [0, 0.5, 1], [-0.01, 1.01], "at least 0 and at most 1"),
    ],
)
def test_bounds_hold_their_ends_unless_they_exclude_them(bounds, inside, outside, text):
    assert [each for each in inside + outside if each in bounds] == inside
    assert str(bounds) == text
