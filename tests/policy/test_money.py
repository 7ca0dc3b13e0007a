from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy.money import MAX_MONEY, format_money, parse_money


@pytest.mark.parametrize("typed", [5, 5.0, Decimal("5.00"), "5", "5.", "$5", " $ 5.00 ", "5.00000000"])
def test_the_spelling_of_an_amount_does_not_change_it(typed):
    assert parse_money(typed) == 5_000_000


@pytest.mark.parametrize(
    ("typed", "millionths"),
    [("1,000.00", 10**9), ("1,000,000", 10**12), (".5", 500_000), (1e-06, 1), (0.29, 290_000), (10**9, MAX_MONEY)],
)
def test_amounts_are_exact(typed, millionths):
    assert parse_money(typed) == millionths


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        (-1, "negative"),
        ("-0.01", "negative"),
        ("0.0000001", "too many decimals"),
        (Decimal("1e-999999"), "too many decimals"),
        ("1.00000000000000000000000000000000001", "too many decimals"),
        ("1000000000.000001", "too large"),
        (Decimal("1e999999"), "too large"),
        pytest.param(1 << 100_000, "too large", id="huge"),
        *[(text, "ambiguous") for text in ("1,000", "0,50", "1.000,00", "0,500.00")],
        *[(value, "not an amount") for value in (True, None, "", "nan", float("inf"), "1e3", "\u0665", "1_0", [5])],
    ],
)
def test_no_amount_is_guessed(typed, cause):
    with pytest.raises(ValueError, match=cause):
        parse_money(typed)


def test_amounts_show_cents_and_no_needless_zeros():
    assert [format_money(m) for m in (5_000_000, 1000, 0, 1, -500_000)] == [
        "5.00",
        "0.001",
        "0.00",
        "0.000001",
        "-0.50",
    ]


@settings(derandomize=True, deadline=None)
@given(st.integers(0, MAX_MONEY))
def test_formatting_loses_nothing(amount):
    assert parse_money(format_money(amount)) == amount


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("0123456789.,$- e") | st.floats() | st.decimals() | st.integers())
def test_nothing_parses_to_an_amount_out_of_range(value):
    try:
        amount = parse_money(value)
    except ValueError:
        return
    assert type(amount) is int and 0 <= amount <= MAX_MONEY
