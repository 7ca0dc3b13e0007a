"""Finds and reads a credential file."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from signerd_client.errors import CredentialError

VARIABLE = "SIGNERD_CREDENTIAL"
MAX_BYTES = 1024 * 1024
_ISSUE = "The signer's operator makes one with `signerd credential issue AGENT --out FILE`."


@dataclass(frozen=True)
class Credential:
    endpoints: tuple[str, ...]
    server_name: str
    agents: tuple[str, ...]
    ca: bytes = field(repr=False)
    certificate: bytes = field(repr=False)
    key: bytes = field(repr=False)
    #: The id of the task that it speaks for, if it is a task's.
    task: str = ""


def locate(path: str | os.PathLike[str] | None) -> Path:
    """The given path, else the one in SIGNERD_CREDENTIAL. Links are kept, since secret stores renew by moving them."""
    name = os.fspath(path or os.environ.get(VARIABLE, "").strip())
    if not name:
        raise CredentialError(f"No credential: give the path of its file, or set {VARIABLE} to it. {_ISSUE}")
    if "-----BEGIN" in name:
        raise CredentialError(f"A credential's content was given where its path belongs. Set {VARIABLE} to the path.")
    return Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def read(path: Path) -> Credential:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CredentialError(f"Cannot read the credential {path}: {error.strerror}. {_ISSUE}") from None
    return parse(content, str(path))


def parse(content: bytes, name: str) -> Credential:
    try:
        return _parse(content)
    except (ValueError, RecursionError) as error:
        raise CredentialError(f"{name} is not a signerd credential: {error}. {_ISSUE}") from None


def _parse(content: bytes) -> Credential:
    if len(content) > MAX_BYTES:
        raise ValueError("it is over 1 MB")
    try:
        fields = json.loads(content)
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from None
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")

    def text(key: str) -> str:
        value = fields.get(key)
        if not isinstance(value, str) or not value:
            raise ValueError(f'it has no "{key}"')
        return value

    def pem(key: str) -> bytes:
        if "-----BEGIN" not in text(key) or "-----END" not in text(key):
            raise ValueError(f'its "{key}" is not PEM')
        return text(key).encode()

    def names(key: str) -> tuple[str, ...]:
        value = fields.get(key, [])
        if not isinstance(value, list) or not all(isinstance(entry, str) and entry for entry in value):
            raise ValueError(f'its "{key}" is not a list of texts')
        return tuple(value)

    if not names("endpoints"):
        raise ValueError('it has no "endpoints"')
    task = text("task") if fields.get("task") else ""
    return Credential(
        names("endpoints"), text("server_name"), names("agents"), pem("ca"), pem("certificate"), pem("key"), task
    )
