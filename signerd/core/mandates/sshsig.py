"""Checks what `ssh-keygen -Y sign` writes, for Ed25519 keys. The format is OpenSSH's PROTOCOL.sshsig."""

import base64
import hashlib
import re
from typing import NamedTuple

from policy.quoting import quote

ED25519 = "ssh-ed25519"

_MAGIC = b"SSHSIG"
_VERSION = (1).to_bytes(4)
_ARMOR = re.compile(r"-----BEGIN SSH SIGNATURE-----([A-Za-z0-9+/=\s]{1,16384})-----END SSH SIGNATURE-----")
_KEY_LINE = re.compile(r"((?:ssh|sk|ecdsa)-\S{1,60})\s+([A-Za-z0-9+/=]+)(?:\s.*)?")
_MAKE_ONE = "Only plain Ed25519 keys are taken. Make one: ssh-keygen -t ed25519"


class Signature(NamedTuple):
    key: bytes  # in SSH's encoding
    namespace: bytes
    hash_name: str
    value: bytes

    def covers(self, message: bytes) -> bool:
        # Slow to import, and `freeze` has no need of it.
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        parts = self.namespace, b"", self.hash_name.encode(), hashlib.new(self.hash_name, message).digest()
        signed = _MAGIC + b"".join(len(part).to_bytes(4) + part for part in parts)
        try:
            Ed25519PublicKey.from_public_bytes(self.key[-32:]).verify(self.value, signed)
        except InvalidSignature:
            return False
        return True


def parse_key(line: str) -> bytes:
    """From the line in a .pub file."""
    if "PRIVATE KEY" in line:
        raise ValueError("is a private key. Take it off this host, and give the line in its .pub file.")
    if not (match := _KEY_LINE.fullmatch(line.strip())):
        raise ValueError('is not a public key. Paste the one line in a .pub file, as in "ssh-ed25519 AAAAC3Nz...".')
    if match[1] != ED25519:
        raise ValueError(f"is {_describe(match[1])}. {_MAKE_ONE}")
    try:
        return _ed25519(base64.b64decode(match[2], validate=True))
    except ValueError:
        raise ValueError("is cut short or mistyped. Paste the line in its .pub file again.") from None


def parse_signature(text: str) -> Signature:
    malformed = ValueError("is not an SSH signature, or is cut short.")
    if not (match := _ARMOR.fullmatch(text.strip())):
        raise malformed
    try:
        blob = base64.b64decode("".join(match[1].split()), validate=True)
        key, namespace, _, hash_name, wrapped = _strings(blob[len(_MAGIC + _VERSION) :])
        key_type = key[4 : 4 + int.from_bytes(key[:4])].decode()
    except ValueError:
        raise malformed from None
    if key_type != ED25519:
        raise ValueError(f"was made with {_describe(key_type)}. {_MAKE_ONE}")
    try:
        _ed25519(key)
        signature_type, value = _strings(wrapped)
    except ValueError:
        raise malformed from None
    if not blob.startswith(_MAGIC + _VERSION) or signature_type != ED25519.encode():
        raise malformed
    if hash_name not in (b"sha256", b"sha512"):
        raise malformed
    return Signature(key, namespace, hash_name.decode(), value)


def fingerprint(key: bytes) -> str:
    """As `ssh-keygen -l` prints it."""
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


def _ed25519(key: bytes) -> bytes:
    key_type, point = _strings(key)
    if key_type != ED25519.encode() or len(point) != 32:
        raise ValueError
    return key


def _strings(data: bytes) -> list[bytes]:
    found = []
    while data:
        end = 4 + int.from_bytes(data[:4])
        if end > len(data):
            raise ValueError
        found.append(data[4:end])
        data = data[end:]
    return found


def _describe(key_type: str) -> str:
    if "-cert-" in key_type:
        return "a certificate"
    if key_type.startswith("sk-"):
        return "a hardware (FIDO) key"
    return "an RSA key" if key_type == "ssh-rsa" else f"a key of type {quote(key_type)}"
