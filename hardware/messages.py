"""Every message that a key can sign, and its digest. Each is built from typed fields, never from a caller's bytes."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

from Crypto.Hash import keccak

Value = str | int | bytes

# Both have the same address on every network. Only the proxy's code makes the money go to a witness's `to`.
PERMIT2 = "0x000000000022D473030F116dDEE9F6B43aC78BA3"
UPTO_PROXY = "0x4020A4f3b7b90ccA423B9fabCc0CE57C6C240002"
_PERMIT2, _UPTO_PROXY = bytes.fromhex(PERMIT2[2:]), bytes.fromhex(UPTO_PROXY[2:])


def keccak256(data: bytes) -> bytes:
    return keccak.new(data=data, digest_bits=256).digest()


def _fits(kind: str, value: Value) -> bool:
    if kind == "uint256":
        return isinstance(value, int) and 0 <= value < 1 << 256
    if kind == "string":
        return isinstance(value, str)
    return isinstance(value, bytes) and len(value) == (20 if kind == "address" else 32)


class Struct:
    """An EIP-712 struct. The digest and a Ledger's screens both come from these fields and values."""

    TYPE: ClassVar[str]
    FIELDS: ClassVar[tuple[tuple[str, str], ...]]
    NESTED: ClassVar[tuple[type["Struct"], ...]] = ()  # in alphabetical order. The value of one is its hash
    _type_hash: ClassVar[bytes]

    def __init_subclass__(cls) -> None:
        types = (f"{each.TYPE}({','.join(map(' '.join, each.FIELDS))})" for each in (cls, *cls.NESTED))
        cls._type_hash = keccak256("".join(types).encode())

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


@dataclass(frozen=True)
class Permit(Struct):
    """EIP-2612: sets what Permit2, and no other spender, may move. It moves that only on another signature."""

    TYPE = "Permit"
    FIELDS = (
        ("address", "owner"),
        ("address", "spender"),
        ("uint256", "value"),
        ("uint256", "nonce"),
        ("uint256", "deadline"),
    )

    domain: Domain
    sender: bytes
    value: int
    nonce: int
    deadline: int

    def values(self) -> tuple[Value, ...]:
        return self.sender, _PERMIT2, self.value, self.nonce, self.deadline

    def digest(self) -> bytes:
        return keccak256(_prefix(self.domain) + self.struct_hash())


@dataclass(frozen=True)
class Permit2Domain(Struct):
    TYPE = "EIP712Domain"
    FIELDS = (("string", "name"), ("uint256", "chainId"), ("address", "verifyingContract"))

    chain_id: int

    def values(self) -> tuple[Value, ...]:
        return "Permit2", self.chain_id, _PERMIT2


@dataclass(frozen=True)
class TokenPermissions(Struct):
    TYPE = "TokenPermissions"
    FIELDS = (("address", "token"), ("uint256", "amount"))

    token: bytes
    amount: int

    def values(self) -> tuple[Value, ...]:
        return self.token, self.amount


@dataclass(frozen=True)
class Witness(Struct):
    TYPE = "Witness"
    FIELDS = (("address", "to"), ("address", "facilitator"), ("uint256", "validAfter"))

    recipient: bytes
    facilitator: bytes
    valid_after: int

    def values(self) -> tuple[Value, ...]:
        return self.recipient, self.facilitator, self.valid_after


@dataclass(frozen=True)
class MeteredTransfer(Struct):
    """Lets x402's proxy, and no other spender, move up to an amount once through Permit2."""

    TYPE = "PermitWitnessTransferFrom"
    FIELDS = (
        ("TokenPermissions", "permitted"),
        ("address", "spender"),
        ("uint256", "nonce"),
        ("uint256", "deadline"),
        ("Witness", "witness"),
    )
    NESTED = TokenPermissions, Witness

    domain: Permit2Domain
    sender: bytes
    permitted: TokenPermissions
    nonce: int
    deadline: int
    witness: Witness

    def values(self) -> tuple[Value, ...]:
        return self.permitted.struct_hash(), _UPTO_PROXY, self.nonce, self.deadline, self.witness.struct_hash()

    def digest(self) -> bytes:
        return keccak256(_prefix(self.domain) + self.struct_hash())


@dataclass(frozen=True)
class KeyProof(Struct):
    """Shows that a key signs. No token has this type, and its domain names no chain and no contract."""

    TYPE = "KeyProof"
    FIELDS = (("address", "wallet"), ("bytes32", "nonce"))
    domain: ClassVar[Domain] = Domain("signerd key proof", "1", 0, bytes(20))

    sender: bytes
    nonce: bytes

    def values(self) -> tuple[Value, ...]:
        return self.sender, self.nonce

    def digest(self) -> bytes:
        return keccak256(_prefix(self.domain) + self.struct_hash())


@dataclass(frozen=True, kw_only=True)
class SignIn:
    """An EIP-4361 sign-in. A field that could forge a line, or name another site, raises ValueError with its name."""

    sender: bytes
    domain: str  # the host, with its port if the URL has one
    uri: str
    chain_id: int
    nonce: str
    issued_at: str  # times are RFC 3339 text, since the seller rebuilds the message from the same characters
    expiration_time: str
    not_before: str | None = None
    statement: str | None = None
    request_id: str | None = None
    resources: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        on_domain = rf"https?://{re.escape(str(self.domain))}([/?#][\w.~:/?#\[\]@!$&'()*+,;=%-]{{0,2000}})?"
        time = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)"
        valid = {
            "sender": _fits("address", self.sender),
            "domain": _matches(r"([\w.-]{1,253}|\[[0-9a-fA-F:.]{2,45}\])(:\d{1,5})?", self.domain),
            "uri": _matches(on_domain, self.uri),
            "chain_id": type(self.chain_id) is int and 0 < self.chain_id < 1 << 64,
            "nonce": _matches("[A-Za-z0-9]{8,128}", self.nonce),
            "issued_at": _matches(time, self.issued_at),
            "expiration_time": _matches(time, self.expiration_time),
            "not_before": self.not_before is None or _matches(time, self.not_before),
            "statement": self.statement is None or _matches("[ -~]{1,200}", self.statement),
            "request_id": self.request_id is None or _matches(r"[\w.~:@!$&'()*+,;=%-]{1,200}", self.request_id),
            "resources": self.resources is None
            or (len(self.resources) <= 20 and all(_matches(on_domain, each) for each in self.resources)),
        }
        if wrong := [name for name, fits in valid.items() if not fits]:
            raise ValueError(f"the sign-in's {wrong[0]} is not valid")

    def text(self) -> str:
        fields = {
            "URI": self.uri,
            "Version": 1,
            "Chain ID": self.chain_id,
            "Nonce": self.nonce,
            "Issued At": self.issued_at,
            "Expiration Time": self.expiration_time,
            "Not Before": self.not_before,
            "Request ID": self.request_id,
        }
        lines = [f"{self.domain} wants you to sign in with your Ethereum account:", _checksummed(self.sender), ""]
        lines += [""] if self.statement is None else [self.statement, ""]
        lines += [f"{name}: {value}" for name, value in fields.items() if value is not None]
        if self.resources is not None:
            lines += ["Resources:", *(f"- {resource}" for resource in self.resources)]
        return "\n".join(lines)

    def digest(self) -> bytes:
        """Of an EIP-191 personal message, whose prefix no transaction or EIP-712 message has."""
        text = self.text().encode()
        return keccak256(b"\x19Ethereum Signed Message:\n%d%b" % (len(text), text))


TypedMessage = Transfer | Cancel | Permit | MeteredTransfer | KeyProof
Message = TypedMessage | SignIn


@lru_cache(maxsize=256)
def _prefix(domain: Domain | Permit2Domain) -> bytes:
    return b"\x19\x01" + domain.struct_hash()


def _matches(pattern: str, value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(pattern, value, re.ASCII) is not None


def _checksummed(address: bytes) -> str:
    marks = keccak256(address.hex().encode()).hex()
    return "0x" + "".join(digit.upper() if marks[at] >= "8" else digit for at, digit in enumerate(address.hex()))


def _word(value: Value) -> bytes:
    if isinstance(value, bytes):
        return value.rjust(32, b"\0")
    if isinstance(value, int):
        return value.to_bytes(32)
    return keccak256(value.encode())
