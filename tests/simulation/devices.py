"""Keys, and devices that answer only when the simulation says so."""

import asyncio
import base64
import hashlib
from contextvars import ContextVar
from types import SimpleNamespace
from typing import NamedTuple

from coincurve import PrivateKey
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from eth_utils import keccak, to_checksum_address

from tests.simulation.eip712 import Transfer
from tests.simulation.world import TREASURY, WALLETS_OF, Call

_NAMES = [TREASURY, *(name for names in WALLETS_OF.values() for name in names)]
KEYS = {name: PrivateKey(hashlib.sha256(name.encode()).digest()) for name in (*_NAMES, "another")}
WALLETS = {
    name: to_checksum_address(keccak(KEYS[name].public_key.format(compressed=False)[1:])[12:]) for name in _NAMES
}
WALLET_AT = {address: name for name, address in WALLETS.items()}
AGENT_OF = {WALLETS[name]: agent for agent, names in WALLETS_OF.items() for name in names}
_OWNER = Ed25519PrivateKey.from_private_bytes(bytes(32))

# The call on whose behalf a task runs.
CALL = ContextVar("call")


class Prompt(NamedTuple):
    call: Call
    key: str
    digest: bytes
    future: asyncio.Future

    def signature(self, key=None):
        return KEYS[key or self.key].sign_recoverable(self.digest, hasher=None)[:64]


class Device:
    """Is made when a call first needs it. `transfers` hears of that, with no message yet, and of the message."""

    def __init__(self, name, prompts, transfers):
        self.name, self.attended = name, name == "ledger"
        self.spec = SimpleNamespace(THREADS=1, workers=1)
        self._prompts, self._transfers = prompts, transfers
        if not CALL.get().purchase.sign_in:
            transfers.append((CALL.get(), None))

    async def sign(self, key, message):
        if not CALL.get().purchase.sign_in:
            self._transfers.append((CALL.get(), fields_of(message)))
        prompt = Prompt(CALL.get(), key, message.digest(), asyncio.get_running_loop().create_future())
        self._prompts.append(prompt)
        try:
            return await prompt.future
        finally:
            self._prompts.remove(prompt)


def fields_of(message):
    """A Ledger is given the fields, and other devices the digest."""
    domain = message.domain
    fields = domain.name, domain.version, domain.chain_id, domain.contract, message.sender, message.recipient
    fields += message.value, message.valid_after, message.valid_before, message.nonce
    return Transfer(*(f"0x{each.hex()}" if isinstance(each, bytes) else each for each in fields))


def _ssh(*parts):
    return b"".join(len(part).to_bytes(4) + part for part in parts)


_OWNER_KEY = _ssh(b"ssh-ed25519", _OWNER.public_key().public_bytes_raw())
OWNER = f"ssh-ed25519 {base64.b64encode(_OWNER_KEY).decode()}"


def owners_signature(text):
    """What `ssh-keygen -Y sign` would write."""
    about = b"signerd-policy", b"", b"sha512"
    value = _OWNER.sign(b"SSHSIG" + _ssh(*about, hashlib.sha512(text.encode()).digest()))
    blob = b"SSHSIG" + (1).to_bytes(4) + _ssh(_OWNER_KEY, *about, _ssh(b"ssh-ed25519", value))
    return f"-----BEGIN SSH SIGNATURE-----\n{base64.b64encode(blob).decode()}\n-----END SSH SIGNATURE-----\n"
