"""Fixed-point sums against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedweave.crypto.rings import RING64, WIDE, Ring64
from fedweave.errors import RangeError

RINGS = [(RING64, 2.0**22), (Ring64(fraction_bits=28), 2.0**34), (WIDE, 2.0**222)]
"""Each with the largest sum that it takes."""


def summed(ring, rows, terms):
    total, *others = (ring.encode(np.array(row, float), terms) for row in rows)
    for other in others:
        ring.add(total, other)
    return ring.decode(total, terms, len(rows))


@pytest.mark.parametrize(("ring", "limit"), RINGS)
@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(data=st.data(), terms=st.integers(1, 20), width=st.integers(0, 4))
def test_a_sum_of_any_of_the_terms_is_exact_to_the_last_bit(ring, limit, data, terms, width):
    value = st.floats(-0.999 * limit / terms, 0.999 * limit / terms)
    rows = data.draw(st.lists(st.lists(value, min_size=width, max_size=width), min_size=1, max_size=terms))
    for found, column in zip(summed(ring, rows, terms), zip(*rows, strict=True), strict=True):
        exact = sum(map(Fraction, column))
        assert abs(Fraction(found) - exact) <= Fraction(len(rows), 2 ** (ring.fraction_bits + 1)) + abs(exact) / 2**52


@pytest.mark.parametrize(("ring", "limit"), RINGS)
@pytest.mark.parametrize("terms", [1, 3, 64])
def test_the_largest_values_do_not_wrap_and_larger_ones_are_refused(ring, limit, terms):
    largest = np.nextafter(limit / terms, 0)
    row = [largest, -largest, 0, largest]
    np.testing.assert_allclose(summed(ring, [row] * terms, terms), np.multiply(row, terms), rtol=1e-14)
    for sign in (1, -1):
        with pytest.raises(RangeError, match="overflow"):
            ring.encode(np.array([0, sign * 1.001 * largest]), terms)


@pytest.mark.parametrize("ring", [RING64, WIDE])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_are_refused(ring, value):
    with pytest.raises(RangeError, match="finite"):
        ring.encode(np.array([1.0, value, -1.0]), 2)


@pytest.mark.parametrize("ring", [RING64, WIDE])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_encoding_leaves_its_input_alone(ring, dtype):
    values = np.array([[1, -2], [3, 0]], dtype)
    assert ring.decode(ring.encode(values, 1), 1, 1).tolist() == values.ravel().tolist() == [1, -2, 3, 0]


@pytest.mark.parametrize("ring", [RING64, WIDE])
@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(words=st.lists(st.sampled_from([0, 1, 2**63, 2**64 - 1]) | st.integers(0, 2**64 - 1), min_size=24, max_size=24))
def test_subtracting_a_mask_undoes_adding_it_whatever_the_carries(ring, words):
    plain, mask = np.array(words, np.uint64).reshape(2, -1)
    vector = plain.copy()
    ring.add(vector, mask)
    ring.add(vector, mask, -1)
    assert np.array_equal(vector, plain)
