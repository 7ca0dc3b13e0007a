"""Ethereum addresses, always in their EIP-55 spelling so that equal addresses are equal strings."""

import re
from functools import lru_cache
from typing import NewType

from policy.quoting import quote

Address = NewType("Address", str)

ZERO_ADDRESS = Address("0x" + "0" * 40)

_ADDRESS = re.compile(r"0[xX][0-9a-fA-F]{40}")


def parse_address(text: str) -> Address:
    text = text.strip()
    if not _ADDRESS.fullmatch(text):
        raise ValueError(f"{quote(text)} is not an address. Write 0x and 40 hexadecimal digits.")
    digits = text[2:]
    address = _checksummed(digits.lower())
    # The right spelling is not offered: with a mistyped digit it would be a valid address that nobody owns.
    if digits not in (address[2:], digits.lower(), digits.upper()):
        raise ValueError(f"{text} has a bad checksum, so a character is probably wrong. Copy it again from its source.")
    return address


def address_bytes(address: Address) -> bytes:
    return bytes.fromhex(address[2:])


@lru_cache(maxsize=16384)
def _checksummed(digits: str) -> Address:
    from Crypto.Hash import keccak  # slow to import, and `freeze` seldom needs it

    digest = keccak.new(digest_bits=256, data=digits.encode()).digest().hex()
    return Address("0x" + "".join([d.upper() if h >= "8" else d for d, h in zip(digits, digest, strict=False)]))
