"""Turns a device's r‖s into the signature that a token contract accepts, or refuses it."""

from functools import lru_cache

from coincurve import PublicKey

from hardware.errors import WrongSignature
from hardware.messages import Message, keccak256

ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141


def verified(message: Message, raw: bytes) -> bytes:
    """r‖s‖v with low s and v of 27 or 28, which recovers to the message's sender."""
    signature = signed_by(message.sender, message.digest(), raw)
    if signature is None:
        raise WrongSignature(
            f"the device's signature does not come from 0x{message.sender.hex()}, so it was discarded. "
            "The device may hold another key or seed: run `signerd doctor`"
        )
    return signature


def signed_by(address: bytes, digest: bytes, raw: bytes) -> bytes | None:
    r, s = int.from_bytes(raw[:32]), int.from_bytes(raw[32:])
    if len(raw) != 64 or not (0 < r < ORDER and 0 < s < ORDER):
        return None
    low = raw[:32] + min(s, ORDER - s).to_bytes(32)
    for parity in (0, 1):
        try:
            key = PublicKey.from_signature_and_message(low + bytes([parity]), digest, hasher=None)
        except ValueError:  # r is on no point of the curve
            return None
        if address_of(key.format(compressed=False)) == address:
            return low + bytes([27 + parity])
    return None


@lru_cache(maxsize=4096)
def address_of(point: bytes) -> bytes:
    """The address of an uncompressed public key."""
    return keccak256(point[1:])[12:]
