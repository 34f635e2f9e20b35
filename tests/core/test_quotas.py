from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsample.core.quotas import row_quotas

classes = st.lists(st.tuples(st.integers(1, 10**7), st.integers(1, 100)), min_size=2, max_size=6)


@pytest.mark.parametrize(("method", "pivot"), [("under", min), ("over", max)])
@given(classes=classes)
def test_quotas_are_the_nearest_whole_numbers_to_the_exact_ones(method, pivot, classes):
    counts, shares = (dict(enumerate(values)) for values in zip(*classes, strict=True))
    level = pivot(Fraction(count, share) for count, share in classes)
    exact = {label: max(int(level * share + Fraction(1, 2)), 1) for label, share in shares.items()}
    assert row_quotas(counts, shares, method) == exact


def test_rounding_down_forgives_floating_point_error():
    assert row_quotas({0: 100, 1: 28}, {0: 1, 1: 0.29}, "over", round_down=True) == {0: 100, 1: 29}


def test_a_share_of_zero_drops_a_class_or_is_refused():
    counts, shares = {"a": 5, "b": 9, "c": 7}, {"a": 1, "b": 1, "c": 0}
    assert row_quotas(counts, shares, "under") == {"a": 5, "b": 5, "c": 0}
    with pytest.raises(ValueError, match="'c' has 7 rows"):
        row_quotas(counts, shares, "over")
