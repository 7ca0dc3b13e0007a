"""A model of the Ledger Ethereum app, which decodes commands and signs what it decoded.

It shares no code with `hardware`. tests/hardware/ledger/test_transcripts.py holds it to recordings of the real app.
"""

import hashlib
import hmac

from coincurve import PrivateKey
from Crypto.Hash import keccak

MNEMONIC = "test test test test test test test test test test test junk"
OK, REFUSED, BAD_DATA, OUT_OF_ORDER = 0x9000, 0x6985, 0x6A80, 0x6A00


def _keccak(data):
    return keccak.new(data=data, digest_bits=256).digest()


def _checksummed(address):
    digits = address.hex()
    marks = _keccak(digits.encode()).hex()
    return "".join(digit.upper() if mark >= "8" else digit for digit, mark in zip(digits, marks, strict=False))


def _counted(data):
    return bytes([len(data)]) + data


class Failure(Exception):
    """Carries a status word."""


class EthereumApp:
    def __init__(self):
        self.mnemonic = MNEMONIC
        self.name, self.version, self.model = "Ethereum", "1.22.0", "Nano S Plus"
        self.blind_signing, self.raw_messages, self.locked = False, True, False
        self.reviews = []  # every one ever shown, as {field: bytes} with "type" for the message's struct
        self._clear()

    @property
    def reviewing(self):
        return self._signature is not None

    def exchange(self, command):
        """(data, status), or None when the answer waits for a person."""
        self._answer_lost = self.reviewing
        header, data = command[:4].hex(), command[5:]
        assert command[4] == len(data)
        if self.locked:
            return b"", 0x5515
        if header == "b0010000":
            return b"\x01" + _counted(self.name.encode()) + _counted(self.version.encode()) + b"\x01\x00", OK
        if self.name != "Ethereum":
            return b"", 0x6A86 if header == "e0060000" else 0x6D00
        try:
            answer = self._run(header, data)
        except Failure as failure:
            self._clear()
            return b"", failure.args[0]
        return None if answer is None else (answer, OK)

    def decide(self, approve):
        """What the device sends when the person acts: nothing, if another command came in the meantime."""
        assert self.reviewing
        answer = (self._signature, OK) if approve else (b"", REFUSED)
        lost = self._answer_lost
        self._clear()
        return None if lost else answer

    def _clear(self):
        self._definitions, self._roots, self._piece = [], [], b""
        self._signature, self._answer_lost = None, False

    def _run(self, header, data):
        if header == "e0060000":
            return bytes([2 | self.blind_signing, *map(int, self.version.split("."))])
        if header in ("e0020000", "e0020001", "e0020100"):
            key, chain_code = self._derive(data)
            point = key.public_key.format(compressed=False)
            address = _checksummed(_keccak(point[1:])[12:]).encode()
            return _counted(point) + _counted(address) + (chain_code if header == "e0020001" else b"")
        if header.startswith("e01a"):
            self._define(header, data)
        elif header == "e01c0000":
            self._start_root(data.decode())
        elif header in ("e01c00ff", "e01c01ff"):
            self._value(data, last=header == "e01c00ff")
        elif header == "e00c0001":
            return self._review(data)
        else:
            raise Failure(0x6D00)
        return b""

    def _define(self, header, data):
        if self._roots:
            raise Failure(OUT_OF_ORDER)
        if header == "e01a0000":
            self._definitions.append((data.decode(), []))
        elif header == "e01a00ff" and self._definitions:
            sized = bool(data[0] & 0x40)
            kind = {2: "uint", 3: "address", 5: "string", 6: "bytes"}[data[0] & 0x0F]
            if sized:
                kind += str(data[1] * 8 if kind == "uint" else data[1])
            assert data[1 + sized] == len(data[2 + sized :])
            self._definitions[-1][1].append((kind, data[2 + sized :].decode()))
        else:
            raise Failure(0x6B00)

    def _start_root(self, name):
        # The first definition of a name wins, which is why an interrupted one spoils the next message.
        fields = next((fields for defined, fields in self._definitions if defined == name), None)
        if fields is None or (self.model == "Flex" and not (self.blind_signing or self.raw_messages)):
            raise Failure(BAD_DATA)
        self._roots.append((name, fields, []))

    def _value(self, data, last):
        if not self._roots or not (self.blind_signing or self.raw_messages):
            raise Failure(BAD_DATA)
        self._piece += data
        if last:
            _, fields, values = self._roots[-1]
            if len(values) == len(fields) or int.from_bytes(self._piece[:2]) != len(self._piece) - 2:
                raise Failure(BAD_DATA)
            values.append(self._piece[2:])
            self._piece = b""

    def _review(self, path):
        if len(self._roots) != 2 or any(len(fields) != len(values) for _, fields, values in self._roots):
            raise Failure(0x6980)
        digest = _keccak(b"\x19\x01" + b"".join(_hash_struct(*root) for root in self._roots))
        signature = self._derive(path)[0].sign_recoverable(digest, hasher=None)
        self._signature = bytes([27 + signature[64]]) + signature[:64]
        name, fields, values = self._roots[1]
        self.reviews.append({"type": name} | {field: value for (_, field), value in zip(fields, values, strict=True)})

    def _derive(self, path):
        """BIP-39 and BIP-32."""
        assert len(path) == 1 + 4 * path[0]
        seed = hashlib.pbkdf2_hmac("sha512", self.mnemonic.encode(), b"mnemonic", 2048)
        node = hmac.digest(b"Bitcoin seed", seed, "sha512")
        key, chain_code = PrivateKey(node[:32]), node[32:]
        for start in range(1, len(path), 4):
            level = path[start : start + 4]
            parent = b"\0" + key.secret if level[0] & 0x80 else key.public_key.format()
            node = hmac.digest(chain_code, parent + level, "sha512")
            key, chain_code = key.add(node[:32]), node[32:]
        return key, chain_code


def _hash_struct(name, fields, values):
    words = [_keccak(f"{name}({','.join(' '.join(field) for field in fields)})".encode())]
    for (kind, _), value in zip(fields, values, strict=True):
        if kind == "string":
            words.append(_keccak(value))
        else:
            words.append(value.ljust(32, b"\0") if kind.startswith("bytes") else value.rjust(32, b"\0"))
    return _keccak(b"".join(words))
