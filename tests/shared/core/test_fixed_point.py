import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cork_shared.core.fixed_point import (
    ONE,
    divide_rounded,
    exp_negative,
    format_decimal,
    isqrt,
    logistic,
)


@given(st.integers(0, 1 << 100))
def test_isqrt_matches_standard_library(value):
    assert isqrt(value) == math.isqrt(value)


@given(st.integers(-(1 << 70), 1 << 70), st.integers(1, 1 << 40))
def test_divide_rounded_rounds_ties_up(numerator, denominator):
    exact = Fraction(numerator, denominator)
    assert divide_rounded(numerator, denominator) == math.floor(exact + Fraction(1, 2))


@given(st.integers(0, 40 * ONE))
def test_exp_negative_and_logistic_match_float_functions(value):
    assert exp_negative(value) / ONE == pytest.approx(math.exp(-value / ONE), abs=4e-4)
    assert logistic(-value) / ONE == pytest.approx(1 / (1 + math.exp(value / ONE)), abs=4e-4)
    assert logistic(value) + logistic(-value) == ONE


def test_format_decimal_rounds_and_carries():
    assert [format_decimal(round(value * ONE)) for value in (0, 2.04, 9.96)] == [
        "0.0",
        "2.0",
        "10.0",
    ]
