"""The two EIP-3009 messages that a key can sign, and their EIP-712 digests."""

from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

from Crypto.Hash import keccak

Value = str | int | bytes


def keccak256(data: bytes) -> bytes:
    return keccak.new(data=data, digest_bits=256).digest()


class Struct:
    """An EIP-712 struct. The digest and a Ledger's screens both come from these fields and values."""

    TYPE: ClassVar[str]
    FIELDS: ClassVar[tuple[tuple[str, str], ...]]
    _type_hash: ClassVar[bytes]

    def __init_subclass__(cls) -> None:
        fields = ",".join(f"{kind} {name}" for kind, name in cls.FIELDS)
        cls._type_hash = keccak256(f"{cls.TYPE}({fields})".encode())

    def __post_init__(self) -> None:
        for (kind, name), value in zip(self.FIELDS, self.values(), strict=True):
            if not _fits(kind, value):
                raise ValueError(f"{self.TYPE}.{name} is not a valid {kind}")

    def values(self) -> tuple[Value, ...]:
        raise NotImplementedError

    def struct_hash(self) -> bytes:
        return keccak256(self._type_hash + b"".join(map(_word, self.values())))


@dataclass(frozen=True)
class Domain(Struct):
    TYPE = "EIP712Domain"
    FIELDS = (("string", "name"), ("string", "version"), ("uint256", "chainId"), ("address", "verifyingContract"))

    name: str
    version: str
    chain_id: int
    contract: bytes

    def values(self) -> tuple[Value, ...]:
        return self.name, self.version, self.chain_id, self.contract


@dataclass(frozen=True)
class Transfer(Struct):
    TYPE = "TransferWithAuthorization"
    FIELDS = (
        ("address", "from"),
        ("address", "to"),
        ("uint256", "value"),
        ("uint256", "validAfter"),
        ("uint256", "validBefore"),
        ("bytes32", "nonce"),
    )

    domain: Domain
    sender: bytes
    recipient: bytes
    value: int
    valid_after: int
    valid_before: int
    nonce: bytes

    def values(self) -> tuple[Value, ...]:
        return self.sender, self.recipient, self.value, self.valid_after, self.valid_before, self.nonce

    def digest(self) -> bytes:
        return keccak256(_prefix(self.domain) + self.struct_hash())


@dataclass(frozen=True)
class Cancel(Struct):
    TYPE = "CancelAuthorization"
    FIELDS = (("address", "authorizer"), ("bytes32", "nonce"))

    domain: Domain
    sender: bytes
    nonce: bytes

    def values(self) -> tuple[Value, ...]:
        return self.sender, self.nonce

    def digest(self) -> bytes:
        return keccak256(_prefix(self.domain) + self.struct_hash())


Message = Transfer | Cancel


@lru_cache(maxsize=256)
def _prefix(domain: Domain) -> bytes:
    return b"\x19\x01" + domain.struct_hash()


def _fits(kind: str, value: Value) -> bool:
    if kind == "uint256":
        return isinstance(value, int) and 0 <= value < 1 << 256
    if kind == "string":
        return isinstance(value, str)
    return isinstance(value, bytes) and len(value) == (20 if kind == "address" else 32)


def _word(value: Value) -> bytes:
    if isinstance(value, bytes):
        return value.rjust(32, b"\0")
    if isinstance(value, int):
        return value.to_bytes(32)
    return keccak256(value.encode())
