from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsample.neighbors.interpolation import between, takes_partner, whole_between

fractions = st.floats(0, 1, exclude_max=True, width=32)
floats = st.floats(-1e150, 1e150)


@given(floats, floats, fractions)
def test_a_float_lies_between_its_parents_as_a_scalar_and_in_an_array(source, partner, fraction):
    value = between(source, partner, fraction)
    assert min(source, partner) <= value <= max(source, partner)
    assert between(np.array([source]), np.array([partner]), fraction) == [value]
    assert between(source, source, fraction) == source


@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "u8", "i8"])
@given(data=st.data(), fraction=fractions)
def test_whole_numbers_span_their_whole_type(dtype, data, fraction):
    limits = np.iinfo(dtype)
    wholes = st.integers(limits.min, limits.max) | st.sampled_from([limits.min, limits.max])
    source, partner = data.draw(wholes), data.draw(wholes)
    value = whole_between(source, partner, fraction)
    assert min(source, partner) <= value <= max(source, partner)
    array = whole_between(np.array([source], dtype), np.array([partner], dtype), fraction)
    assert array.dtype == dtype and array.tolist() == [value]


@pytest.mark.parametrize(("source", "partner"), [(10, 13), (13, 10), (2**60, 2**60 + 3)])
def test_each_whole_number_is_equally_likely(source, partner):
    values = Counter(whole_between(source, partner, step / 400) for step in range(400))
    assert list(values.values()) == [100] * 4


@given(fractions)
def test_zero_and_one_follow_the_nearer_parent(fraction):
    assert whole_between(0, 1, fraction) == takes_partner(fraction)
    assert whole_between(1, 0, fraction) != takes_partner(fraction)
