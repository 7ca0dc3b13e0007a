"""Shows that a key can be found and can sign, before anybody is told its address."""

import secrets

from hardware.backend import Key
from hardware.device import Device
from hardware.messages import KeyProof
from hardware.signature import verified


async def prove(device: Device, key: Key) -> None:
    """`device` must not be the one that made the key, whose worker may know it only from its own cache."""
    proof = KeyProof(key.address, secrets.token_bytes(32))
    verified(proof, await device.sign(key.ref, proof))
