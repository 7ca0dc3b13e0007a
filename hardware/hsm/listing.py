"""Finds many keys quickly. Each search reads the whole token, so after a few it is cheaper to list it once."""

import time
from typing import Any

from pkcs11 import Attribute, ObjectClass

from hardware.hsm import keys

FEW = 5


class Listing:
    """Built over several calls, `seconds` at a time, so that none passes the deadline on a slow token."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.clear()

    def clear(self) -> None:
        self._asked = 0
        self._unread: list[tuple[ObjectClass, Any]] | None = None
        self._found: dict[tuple[ObjectClass, str], list[Any]] = {}

    def halves(self, session: Any, ref: str) -> tuple[Any, list[Any]]:
        """The private key, and the public keys that claim to be its own."""
        self._asked += 1
        if self._asked > FEW and self._read_on(session):
            privates = self._found.get((ObjectClass.PRIVATE_KEY, ref), [])
            if len(privates) == 1:
                return privates[0], self._found.get((ObjectClass.PUBLIC_KEY, ref), [])
        return keys.private_key(session, ref), keys.public_keys(session, ref)

    def _read_on(self, session: Any) -> bool:
        """Whether the listing is whole."""
        stop = time.monotonic() + self._seconds
        if self._unread is None:
            kinds = ObjectClass.PRIVATE_KEY, ObjectClass.PUBLIC_KEY
            self._unread = [(kind, half) for kind in kinds for half in session.get_objects({Attribute.CLASS: kind})]
        while self._unread and time.monotonic() < stop:
            kind, half = self._unread.pop()
            self._found.setdefault((kind, f"id:{half.id.hex()}"), []).append(half)
        return not self._unread
