import pytest
from eth_utils import to_checksum_address
from hypothesis import given, settings
from hypothesis import strategies as st

from policy.address import address_bytes, parse_address
from tests.support.deciding import PAY_TO


@settings(derandomize=True, deadline=None)
@given(st.binary(min_size=20, max_size=20))
def test_our_checksum_never_differs_from_eth_utils(raw):
    expected = to_checksum_address(raw)
    for typed in (expected, expected.lower(), expected.upper(), f" {expected}\n"):
        assert parse_address(typed) == expected
    assert address_bytes(expected) == raw


def test_a_mistyped_address_is_refused_and_not_corrected():
    mistyped = PAY_TO[:-1] + "8"
    with pytest.raises(ValueError, match="bad checksum") as error:
        parse_address(mistyped)
    assert parse_address(mistyped.lower()) not in str(error.value)


@pytest.mark.parametrize("text", ["", PAY_TO[2:], PAY_TO[:-1], PAY_TO + "0", PAY_TO[:-1] + "\u0669", "shop.eth"])
def test_only_forty_hex_digits_are_an_address(text):
    with pytest.raises(ValueError, match="not an address"):
        parse_address(text)
