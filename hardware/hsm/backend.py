"""Signs with keys in a PKCS#11 token, and logs in again whenever the token has forgotten us."""

import time
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from pkcs11 import Attribute, Mechanism, PKCS11Error

from hardware.backend import DeviceState, Key
from hardware.errors import DeviceError, Unavailable
from hardware.hsm import keys
from hardware.hsm.login import Login, cause
from hardware.messages import Message
from hardware.specs import HsmSpec

T = TypeVar("T")

# Each login wears a smart card's storage, so a key that is really gone causes only one in this many seconds.
MISSING_FOR = 60


class Hsm:
    def __init__(self, spec: HsmSpec, abandoned: Callable[[], bool]) -> None:
        self._login = Login(spec, abandoned)
        self._handles: dict[str, Any] = {}
        self._missing: dict[str, float] = {}

    def check(self) -> DeviceState:
        try:
            return self._in_session(self._probe)
        except Unavailable:
            raise
        except DeviceError as error:
            raise Unavailable(str(error)) from None

    def try_curve(self) -> None:
        self._in_session(keys.try_curve)

    def retry_pin(self) -> DeviceState:
        self._handles.clear()
        self._login.open(forget_tries=True)
        return self.check()

    def sign(self, key: str, message: Message) -> bytes:
        digest = message.digest()
        return self._in_session(lambda session: keys.sign(self._handle(session, key), digest))

    def create_key(self, label: str, taken: Collection[str]) -> Key:
        return self._in_session(lambda session: keys.generate(session, label))  # a random id is never taken

    def adopt_key(self, selector: str, allow_extractable: bool) -> Key:
        return self._in_session(lambda session: keys.adopt(session, selector, allow_extractable))

    def address(self, key: str) -> bytes:
        return self._in_session(lambda session: keys.address(session, key))

    def exposure(self, key: str) -> str | None:
        return self._in_session(lambda session: keys.exposure(self._handle(session, key)))

    def close(self) -> None:
        self._login.close()

    def _handle(self, session: Any, ref: str) -> Any:
        if ref not in self._handles:
            self._handles[ref] = keys.private_key(session, ref)
        return self._handles[ref]

    def _probe(self, session: Any) -> DeviceState:
        token = session.token.slot.get_token()
        # Something that needs the session: reading a known key, or else a search that finds nothing.
        if self._handles:
            next(iter(self._handles.values()))[Attribute.SIGN]
        else:
            list(session.get_objects({Attribute.LABEL: "signerd health check"}))
        if Mechanism.ECDSA not in token.slot.get_mechanisms():
            raise Unavailable(f"token {token.label!r} does not offer ECDSA. Enable it, or use another HSM")
        return DeviceState(True, f"token {token.label!r} ({token.model})")

    def _in_session(self, action: Callable[[Any], T]) -> T:
        """Modules name a dead session in many ways, so any failure of an old one earns one try on a new one."""
        if self._login.session is not None:
            try:
                return action(self._login.session)
            except keys.NoSuchKey as error:
                if time.monotonic() < self._missing.get(str(error), 0):
                    raise
            except PKCS11Error:
                pass
        self._handles.clear()
        self._login.open()
        try:
            return action(self._login.session)
        except keys.NoSuchKey as error:
            self._missing[str(error)] = time.monotonic() + MISSING_FOR
            raise
        except PKCS11Error as error:
            raise DeviceError(
                f"the HSM failed just after a new login ({cause(error)}). Check its log, and run `signerd doctor`"
            ) from None
