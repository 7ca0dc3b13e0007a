"""Encrypting a backup or an archive to age recipients, and decrypting it with an identity file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pyrage

from signerd.errors import SignerdError
from signerd.files import read_text

_STARTS = b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE"


def parse_recipients(given: Sequence[str]) -> list[Any]:
    """Each is a public key, or the name of a file with one on each line."""
    recipients = []
    for each in map(str.strip, given):
        # No error quotes what was given, which may be a secret key.
        if _is_secret(each):
            raise SignerdError("--encrypt-to was given a secret key. Give its public key, and keep that off this host.")
        lines = _lines(read_text(Path(each))) if len(each) < 256 and Path(each).is_file() else [each]
        try:
            recipients += [_recipient(line) for line in lines or [""]]
        except pyrage.RecipientError:
            raise SignerdError(
                '--encrypt-to takes a public key, as in age1... or "ssh-ed25519 AAAA...", or a file with one on each '
                "line and no secret key. Nothing was written."
            ) from None
    return recipients


def encrypt(source: BinaryIO, path: Path, recipients: list[Any]) -> None:
    source.seek(0)
    try:
        with path.open("wb") as target:
            pyrage.encrypt_io(source, target, recipients)
    except pyrage.EncryptError as error:
        raise SignerdError(f"The file could not be encrypted and written: {error}") from error


def is_encrypted(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(64).startswith(_STARTS)


def decrypt(file: Path, target: BinaryIO, identity: Path | None) -> None:
    if identity is None:
        raise SignerdError(f"{file} is encrypted. Name the file with a recipient's secret key: --identity FILE")
    decrypt_with(file, target, _identities(identity), str(identity))


def decrypt_with(file: Path, target: BinaryIO, identities: list[Any], identity: str) -> None:
    try:
        with file.open("rb") as source:
            pyrage.decrypt_io(source, target, identities)
    except (pyrage.DecryptError, OSError) as error:
        raise SignerdError(
            f"{file} cannot be decrypted with {identity}: {str(error).rstrip('.')}. Nothing was changed."
        ) from error


def _is_secret(given: str) -> bool:
    return bool(re.search(r"(?i:AGE-SECRET-KEY-(PQ-)?1)|PRIVATE KEY", given))


def _recipient(line: str) -> Any:
    return (pyrage.ssh if line.startswith("ssh-") else pyrage.x25519).Recipient.from_str(line)


def _identities(file: Path) -> list[Any]:
    if _is_secret(str(file)):
        raise SignerdError(
            "--identity was given a secret key itself. Put the key in a file, and give that file's name."
        )
    text = read_text(file)
    try:
        if "PRIVATE KEY" in text:
            return [pyrage.ssh.Identity.from_buffer(f"{text.strip()}\n".encode())]
        return [pyrage.x25519.Identity.from_str(line) for line in _lines(text) or [""]]
    except pyrage.IdentityError:
        raise SignerdError(
            f"{file} is not an identity. Give a file that age-keygen wrote, or an SSH private key with no passphrase."
        ) from None


def _lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
