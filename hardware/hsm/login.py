"""Loads the vendor's module, finds the token and logs in, one process at a time."""

import contextlib
import fcntl
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pkcs11
from pkcs11 import PKCS11Error, TokenFlag

from hardware.errors import DeviceError, Misconfigured, PinRejected, Unavailable
from hardware.hsm.pin import Tries, read_pin
from hardware.hsm.spec import HsmSpec
from hardware.hsm.uri import TokenUri


def cause(error: Exception) -> str:
    """Most of the library's errors have a name and no text."""
    return str(error) or type(error).__name__


class Login:
    def __init__(self, spec: HsmSpec, abandoned: Callable[[], bool]) -> None:
        self.session: Any = None
        self._spec = spec
        self._uri = TokenUri.parse(spec.pkcs11)
        self._abandoned = abandoned
        self._library: Any = None

    def open(self, forget_tries: bool = False) -> None:
        self.close()
        self._spec.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Also covers start-up: SoftHSM loses its token when two processes initialise at once.
        name = hashlib.sha256(str(Path(self._uri.module).resolve()).encode()).hexdigest()[:16]
        with (self._spec.state_dir / f"hsm-{name}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                self._load()
                self.session = self._log_in(self._token(), forget_tries)
            except PKCS11Error as error:
                raise Unavailable(
                    f"the HSM cannot be reached ({cause(error)}). Check the device, its connection and its own service"
                ) from None

    def close(self) -> None:
        """After a lost connection nothing works until the module is finalised, and old handles mean other keys."""
        session, self.session = self.session, None
        if session is not None:
            with contextlib.suppress(PKCS11Error):
                session.close()
        if self._library is not None:
            with contextlib.suppress(PKCS11Error):
                self._library.finalize()

    def _load(self) -> None:
        module, conf = self._uri.module, self._spec.softhsm_conf
        if not Path(module).is_file():
            raise Misconfigured(
                f"there is no PKCS#11 module at {module}. Install it, or correct module-path in the URI"
            )
        if conf and not conf.is_file():
            raise Misconfigured(f"SoftHSM's configuration {conf} is missing. Restore it, or correct the path to it")
        try:
            self._library = pkcs11.lib(module)
        except PKCS11Error as error:
            raise Misconfigured(
                f"the PKCS#11 module {module} did not start ({cause(error)}). Check that it is the vendor's PKCS#11 "
                "library, that its own configuration is in place and that the HSM is connected"
            ) from None

    def _token(self) -> Any:
        tokens = []
        for slot in self._library.get_slots(token_present=True):
            with contextlib.suppress(pkcs11.TokenNotPresent, pkcs11.TokenNotRecognised):
                token = slot.get_token()
                if token.flags & TokenFlag.TOKEN_INITIALIZED:
                    tokens.append(token)
        matches = [token for token in tokens if self._uri.wanted.items() <= _attributes(token).items()]
        if len(matches) == 1:
            return matches[0]
        present = ", ".join("token={token};serial={serial}".format(**_attributes(token)) for token in tokens)
        if matches:
            raise Misconfigured(f"several tokens match the URI. Name one of them in it: {present}")
        if tokens:
            raise Misconfigured(f"no token matches the URI. Connect it, or name one that is present: {present}")
        raise Unavailable("the PKCS#11 module sees no token. Connect the HSM, start its service, or initialise a token")

    def _log_in(self, token: Any, forget_tries: bool) -> Any:
        pin = read_pin(self._uri.pin_source)
        if token.flags & TokenFlag.USER_PIN_LOCKED:
            raise PinRejected(f"the user PIN of token {token.label!r} is locked. Its security officer must reset it")
        # Named after the token, so that two device names for one token share their tries.
        name = hashlib.sha256(token.label.encode() + b"\0" + token.serial).hexdigest()[:16]
        record = self._spec.state_dir / f"pin-{name}.json"
        if forget_tries:
            record.unlink(missing_ok=True)
        # A token that cannot even open a session fails here, before a try is on record. CloudHSM has no read-only ones.
        token.open(rw=True).close()
        if self._abandoned():
            raise DeviceError("the request was withdrawn")
        tries = Tries(record, self._spec.name)
        tries.begin(pin, last_try=bool(token.flags & TokenFlag.USER_PIN_FINAL_TRY) and not forget_tries)
        try:
            session = token.open(rw=True, user_pin=pin.text)
        except pkcs11.UserAlreadyLoggedIn:
            tries.not_tried()
            return token.open(rw=True)
        except (pkcs11.PinIncorrect, pkcs11.PinInvalid, pkcs11.PinLenRange, pkcs11.PinLocked, pkcs11.PinExpired):
            raise tries.rejected(pin) from None
        except (pkcs11.SessionCount, pkcs11.UserPinNotInitialized):
            tries.not_tried()
            raise
        tries.accepted(pin)
        return session


def _attributes(token: Any) -> dict[str, str]:
    return {
        "token": token.label,
        "serial": token.serial.decode(errors="replace").rstrip("\0 "),
        "manufacturer": token.manufacturer_id,
        "model": token.model,
        "slot-id": str(token.slot.slot_id),
        "slot-description": token.slot.slot_description,
        "slot-manufacturer": token.slot.manufacturer_id,
    }
