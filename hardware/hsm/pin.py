"""Reads the PIN, and remembers across processes which PINs a token must not be given again.

Three wrong PINs lock some HSMs for good. So a try is written down before it is made and struck out when it
succeeds: a process that dies in between leaves it standing.
"""

import hashlib
import json
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from hardware.errors import Misconfigured, PinRejected
from hardware.hsm.uri import CREDENTIAL

LONGEST_FILE = 1024
_REJECTED, _UNANSWERED = "rejected", "unanswered"


@dataclass(frozen=True)
class Pin:
    text: str = field(repr=False)
    path: Path
    edition: str  # changes whenever the file is written, and says nothing of what it holds


def pin_path(source: str) -> Path:
    if not source.startswith(CREDENTIAL):
        return Path(source)
    name = source.removeprefix(CREDENTIAL)
    if folder := os.environ.get("CREDENTIALS_DIRECTORY"):
        return Path(folder, name)
    raise Misconfigured(
        f"the PIN is the systemd credential {name!r}, and this process was given none. Add LoadCredential={name}:FILE "
        f"to the unit; for a command, set CREDENTIALS_DIRECTORY to a folder that holds the file {name!r}"
    )


def read_pin(source: str) -> Pin:
    path = pin_path(source)
    try:
        with path.open(encoding="utf-8-sig") as file:
            content, status = file.read(LONGEST_FILE + 1), os.fstat(file.fileno())
    except OSError as error:
        raise Misconfigured(
            f"cannot read the PIN file {path}: {error.strerror}. Save the PIN there, readable by this account alone"
        ) from None
    except UnicodeDecodeError:
        raise Misconfigured(f"the PIN file {path} is not UTF-8 text. Save it as UTF-8") from None
    text = content.strip()
    if not text:
        raise Misconfigured(f"the PIN file {path} is empty. Save the token's user PIN there")
    if len(content) > LONGEST_FILE or not text.isprintable():
        raise Misconfigured(f"the PIN file {path} must hold the PIN alone, on one line, as UTF-8")
    return Pin(text, path, f"{status.st_ino}:{status.st_mtime_ns}")


class Tries:
    """The record for one token. Use it only under the login lock."""

    def __init__(self, path: Path, device: str) -> None:
        self._path = path
        self._device = device
        self._retry = f"`signerd device retry-pin {device}` (if the device is not added yet, delete {path})"
        try:
            saved = json.loads(path.read_bytes())
            self._salt: str = saved["salt"]
            self._barred: dict[str, str] = dict(saved["barred"])
            self._accepted: str | None = saved["accepted"]
        except FileNotFoundError:
            self._salt, self._barred, self._accepted = secrets.token_hex(16), {}, None
        except (ValueError, KeyError, TypeError):
            raise PinRejected(f"{path}, the record of rejected PINs, is damaged. Run {self._retry}") from None
        self._fingerprint = ""

    def begin(self, pin: Pin, last_try: bool) -> None:
        """Raises unless this PIN may be tried, and records that it is about to be."""
        # Two bytes tell one PIN from the next, and are too few to confirm a guess at it.
        self._fingerprint = hashlib.scrypt(pin.text.encode(), salt=self._salt.encode(), n=4096, r=8, p=1)[:2].hex()
        if self._barred.get(self._fingerprint) == _REJECTED:
            raise self._rejection(pin)
        if self._fingerprint in self._barred:
            raise PinRejected(
                f"a login with the PIN in {pin.path} got no answer, so the token may have counted it as wrong. "
                f"Check the token and the PIN, then run {self._retry}"
            )
        proven = self._accepted == pin.edition
        if last_try:
            raise PinRejected(
                f"the token will lock after one more wrong PIN. Make sure of the PIN in {pin.path}, then log in once "
                f"with the vendor's tool, or run `signerd device retry-pin {self._device}`"
            )
        # A connection that drops during a login must not need an operator, so the PIN that the token accepted last
        # survives one unanswered try. The next is recorded like any other.
        self._accepted = None
        if not proven:
            self._barred[self._fingerprint] = _UNANSWERED
        self._save()

    def accepted(self, pin: Pin) -> None:
        self._barred.pop(self._fingerprint, None)
        self._accepted = pin.edition
        self._save()

    def not_tried(self) -> None:
        self._barred.pop(self._fingerprint, None)
        self._save()

    def rejected(self, pin: Pin) -> PinRejected:
        self._barred[self._fingerprint] = _REJECTED
        self._save()
        return self._rejection(pin)

    def _rejection(self, pin: Pin) -> PinRejected:
        return PinRejected(
            f"the token rejected the PIN in {pin.path}. It will not be tried again, since a few wrong PINs lock an "
            f"HSM. Correct the file; or, if the token now has that PIN, run {self._retry}"
        )

    def _save(self) -> None:
        draft = self._path.with_suffix(".new")
        with draft.open("w") as file:
            json.dump({"salt": self._salt, "barred": self._barred, "accepted": self._accepted}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
