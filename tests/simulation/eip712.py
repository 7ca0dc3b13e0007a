"""An EIP-3009 authorization as a token contract reads it, written from the two standards."""

from typing import NamedTuple

from coincurve import PublicKey
from eth_utils import keccak

DOMAIN = "EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)"
_TRANSFER = (
    "TransferWithAuthorization(address from,address to,uint256 value,uint256 validAfter,uint256 validBefore,"
    "bytes32 nonce)"
)


class Transfer(NamedTuple):
    """Addresses and the nonce are in lower-case hex, and times in seconds."""

    name: str
    version: str
    chain: int
    contract: str
    sender: str
    recipient: str
    value: int
    valid_after: int
    valid_before: int
    nonce: str

    def digest(self):
        domain = struct(DOMAIN, keccak(self.name.encode()), keccak(self.version.encode()), self.chain, self.contract)
        return keccak(b"\x19\x01" + domain + struct(_TRANSFER, *self[4:]))

    def is_signed_by_its_sender(self, signature):
        raw = bytes.fromhex(signature[2:])
        if len(raw) != 65 or raw[64] not in (27, 28):
            return False
        key = PublicKey.from_signature_and_message(raw[:64] + bytes([raw[64] - 27]), self.digest(), hasher=None)
        return f"0x{keccak(key.format(compressed=False)[1:])[12:].hex()}" == self.sender


def transfer(token, sender, recipient, cents, valid_before, nonce):
    domain = token.name, token.version, token.chain, token.contract.lower()
    return Transfer(*domain, sender.lower(), recipient.lower(), token.units(cents), 0, valid_before, nonce)


def struct(kind, *members):
    return keccak(keccak(kind.encode()) + b"".join(map(_word, members)))


def _word(member):
    if isinstance(member, bytes):
        return member
    return (int(member, 16) if isinstance(member, str) else member).to_bytes(32)
