"""Running moments, and the scales that come from them."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfrl.networks.moments import Moments, is_outgrown, merged, moments_of, scale_of

pytestmark = pytest.mark.quick


def moments(count, mean, variance):
    return Moments(*(tf.constant(each, tf.float64) for each in (count, [mean], [variance])))


def test_moments_merge():
    old = moments_of(tf.constant([[1.0], [2], [3]]), tf.ones(3))
    new = moments_of(tf.constant([[5.0], [7], [99]]), tf.constant([1, 1, 0]))
    assert_allclose(np.hstack(merged(old, new)), [5, 3.6, 4.64])


@pytest.mark.parametrize(
    ("given", "scale"),
    [((9, 5, 4), 2), ((9, 0, 1e-20), 1e-10), ((9, -5, 1e-20), 5), ((9, 0, 0), 7), ((0, 0, 1), 7)],
    ids=["varied", "tiny", "constant", "zero", "empty"],
)
def test_a_scale_is_the_deviation_or_else_the_size_or_else_the_fallback(given, scale):
    assert_allclose(scale_of(moments(*given), 7), scale)


@pytest.mark.parametrize(("count", "variance", "expected"), [(9, 190, 0), (9, 210, 1), (0, 1, 1)])
def test_a_scale_is_outgrown_if_it_would_grow_tenfold(count, variance, expected):
    assert int(is_outgrown(moments(count, 0, 1), moments(9, 0, variance))) == expected
