"""Shows that a key can be found and can sign, before anybody is told its address."""

import secrets

from hardware.backend import Key
from hardware.device import Device
from hardware.messages import KeyProof
from hardware.signature import verified
from hardware.specs import Spec


async def prove(spec: Spec, key: Key) -> None:
    """In a new worker, as the daemon will: the one that made the key may know it only from its own cache."""
    device, proof = Device(spec), KeyProof(key.address, secrets.token_bytes(32))
    try:
        verified(proof, await device.sign(key.ref, proof))
    finally:
        await device.close()
