"""The Ethereum app's commands as bytes, and the derivation paths that they carry."""

import re
from collections.abc import Iterator

from hardware.errors import DeviceError
from hardware.messages import Struct, TypedMessage, Value

RUNNING_APP = bytes.fromhex("b001000000")
CONFIGURATION = bytes.fromhex("e006000000")
# Invalid on purpose: the error makes the app drop a half-sent message and dismiss a review.
RESET = bytes.fromhex("e01a000100")

_HARDENED = 1 << 31
_LONGEST = 255
_TYPES = {"string": b"\x05", "address": b"\x03", "uint256": b"\x42\x20", "bytes32": b"\x46\x20"}


def agent_path(index: int) -> str:
    """Under an account that wallets do not offer, so that an agent never gets an address the owner already uses."""
    return f"m/44'/60'/402'/0/{index}"


def canonical_path(text: str) -> str:
    return "m/" + "/".join(f"{level - _HARDENED}'" if level >= _HARDENED else str(level) for level in _levels(text))


def get_address(path: str) -> bytes:
    return _command("e0020000", _packed(path))


def typed_data(message: TypedMessage) -> Iterator[bytes]:
    """The message field by field, so that the device shows payee and amount and hashes them itself."""
    structs: tuple[Struct, ...] = (message.domain, message)
    for struct in structs:
        yield _command("e01a0000", struct.TYPE.encode())
        for kind, name in struct.FIELDS:
            yield _command("e01a00ff", _TYPES[kind] + bytes([len(name)]) + name.encode())
    for struct in structs:
        yield _command("e01c0000", struct.TYPE.encode())
        for value in map(_encoded, struct.values()):
            data = len(value).to_bytes(2) + value
            for start in range(0, len(data), _LONGEST):
                more = start + _LONGEST < len(data)
                yield _command("e01c01ff" if more else "e01c00ff", data[start : start + _LONGEST])


def sign(path: str) -> bytes:
    return _command("e00c0001", _packed(path))


def _command(header: str, data: bytes) -> bytes:
    return bytes.fromhex(header) + bytes([len(data)]) + data


def _encoded(value: Value) -> bytes:
    if isinstance(value, int):
        return value.to_bytes(32).lstrip(b"\0") or b"\0"
    return value.encode() if isinstance(value, str) else value


def _packed(path: str) -> bytes:
    levels = _levels(path)
    return bytes([len(levels)]) + b"".join(level.to_bytes(4) for level in levels)


def _levels(path: str) -> list[int]:
    levels: list[int] = []
    for part in path.strip().lower().removeprefix("m/").split("/"):
        match = re.fullmatch(r"([0-9]{1,10})(['h\u2019]?)", part)
        if not match or int(match[1]) >= _HARDENED:
            levels = []
            break
        levels.append(int(match[1]) + (_HARDENED if match[2] else 0))
    if not 3 <= len(levels) <= 10 or levels[:2] != [44 + _HARDENED, 60 + _HARDENED]:
        raise DeviceError(f"{path!r} is not an Ethereum derivation path. Write it like \"m/44'/60'/1'/0/0\"")
    return levels
