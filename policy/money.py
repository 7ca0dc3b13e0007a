"""Sums of money, as whole millionths of the policy's currency."""

import re
from decimal import Decimal
from typing import TypeAlias

from policy.quoting import quote

Money: TypeAlias = int

UNIT = 1_000_000
MAX_MONEY = 10**9 * UNIT  # thousands of these still add up within a 64-bit column

_PLAIN = re.compile(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)")
# "1,000" is left out: in much of the world it is one.
_GROUPED = re.compile(r"[1-9][0-9]{0,2}((,[0-9]{3})+\.[0-9]+|(,[0-9]{3}){2,})")


def parse_money(value: object) -> Money:
    number = _number(value)
    if number < 0:
        raise ValueError(f"{quote(value)} is negative. Write an amount of 0 or more.")
    if number > MAX_MONEY // UNIT:
        raise ValueError(f"{quote(value)} is too large. Write at most 1000000000, in the currency, not in base units.")
    exact = number.quantize(Decimal("0.000001"))
    if exact != number:
        raise ValueError(f"{quote(value)} has too many decimals. Round it to 6 decimal places or fewer.")
    return int(exact * UNIT)


def format_money(amount: Money) -> str:
    whole, fraction = divmod(abs(amount), UNIT)
    decimals = f"{fraction:06d}".rstrip("0").ljust(2, "0")
    return f"{'-' if amount < 0 else ''}{whole}.{decimals}"


def _number(value: object) -> Decimal:
    if isinstance(value, str) and len(value) <= 64:
        text = value.strip().removeprefix("$").lstrip()
        if _PLAIN.fullmatch(text) or _GROUPED.fullmatch(text):
            return Decimal(text.replace(",", ""))
        if "," in text:
            raise ValueError(
                f'The comma in {quote(value)} is ambiguous. Use a point for decimals and no commas, as in "1000.50".'
            )
    elif isinstance(value, int) and not isinstance(value, bool):
        return Decimal(max(-1, min(value, MAX_MONEY)))  # converting an enormous integer takes quadratic time
    elif isinstance(value, float | Decimal) and (number := Decimal(str(value))).is_finite():
        return number
    raise ValueError(f'{quote(value)} is not an amount. Write a decimal number such as "5.00".')
