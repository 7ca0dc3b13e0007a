"""Signs with keys in a PKCS#11 token, and logs in again whenever the token has forgotten us."""

import time
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from pkcs11 import Attribute, Mechanism, PKCS11Error

from hardware.backend import Backend, DeviceState, Key
from hardware.errors import DeviceError, Unavailable
from hardware.hsm import keys
from hardware.hsm.listing import Listing
from hardware.hsm.login import Login, cause
from hardware.hsm.spec import HsmSpec
from hardware.messages import Message

T = TypeVar("T")

# Each login wears a smart card's storage, so a key that is really gone causes only one in this many seconds.
MISSING_FOR = 60


class Hsm(Backend):
    def __init__(self, spec: HsmSpec, abandoned: Callable[[], bool]) -> None:
        self._login = Login(spec, abandoned)
        self._handles: dict[str, Any] = {}
        self._missing: dict[str, float] = {}
        self._made: dict[str, str] = {}  # the label of each key that this worker generated
        self._listing = Listing(spec.deadline / 4)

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
        self._forget_handles()
        self._login.open(forget_tries=True)
        return self.check()

    def sign(self, key: str, message: Message) -> bytes:
        digest = message.digest()
        return self._in_session(lambda session: keys.sign(self._handle(session, key), digest))

    def create_key(self, label: str, taken: Collection[str]) -> str:
        ref = self._in_session(lambda session: keys.unused_ref(session, taken))
        self._made[ref] = label
        try:
            keys.generate_as(self._login.session, ref, label)  # once only: one that fails may still have stored a key
        except (PKCS11Error, DeviceError) as error:
            failure = str(error)
            if isinstance(error, PKCS11Error):
                failure = f"the HSM did not make a key ({cause(error)}). Check that this login may generate keys"
            try:
                self.discard_key(ref)
            except DeviceError:
                failure += f". If the HSM now has a key {ref}, nothing uses it"
            raise DeviceError(failure) from None
        return ref

    def discard_key(self, key: str) -> None:
        if key not in self._made:
            raise DeviceError("this worker did not make that key")
        self._forget_handles()
        self._in_session(lambda session: keys.destroy(session, key, self._made[key]))

    def find_key(self, selector: str) -> str:
        return self._in_session(lambda session: keys.find(session, selector))

    def examine(self, key: str) -> Key:
        return self._in_session(lambda session: keys.examine(key, *self._listing.halves(session, key)))

    def close(self) -> None:
        self._login.close()

    def _forget_handles(self) -> None:
        self._handles.clear()
        self._listing.clear()

    def _handle(self, session: Any, ref: str) -> Any:
        if ref not in self._handles:
            self._handles[ref] = keys.private_key(session, ref)
        return self._handles[ref]

    def _probe(self, session: Any) -> DeviceState:
        token = session.token.slot.get_token()
        # A module may answer all else from its cache, but it has to ask the device what is there.
        list(session.get_objects({Attribute.LABEL: "signerd health check"}))
        if self._handles:  # a search also works once the login is lost, and this does not
            next(iter(self._handles.values()))[Attribute.SIGN]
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
        self._forget_handles()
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
