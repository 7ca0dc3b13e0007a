"""SoftHSM behind a relay that adds what sets a YubiHSM's PKCS#11 module apart."""

import re
import threading

from tests.support.p11kit import DESTROY, GENERATE_KEY_PAIR, LOGIN, SEARCH, SIGN_INIT, RemoteHsm

DOCUMENTED = {"generate-asymmetric-key", "sign-ecdsa", "delete-asymmetric-key"}
_ARGUMENT_REFUSED, _DEVICE_ERROR, _REJECTED = 0x13, 0x30, 0x200
# An attribute in p11-kit's protocol: its type, a byte for "present", its length, and its value.
_SESSION_KEY = b"\0\0\0\x01\x01\0\0\0\x01\0"
_ID, _LABEL = rb"(?s)\0\0\x01\x02\x01\0\0\0(.)\0\0\0\1", rb"(?s)\0\0\0\x03\x01\0\0\0(.)\0\0\0\1"


def _size(attribute, body):
    return max((size[0] for size in re.findall(attribute, body)), default=0)


class YubiHsm(RemoteHsm):
    def __init__(self, folder):
        super().__init__(folder)
        self.capabilities = set(DOCUMENTED)
        self.connected = True
        self.forgetful = False  # as if no id could be read back: only the login that made a key finds it
        self._maker = None

    def answer(self, call, body, forward):
        needs = {
            GENERATE_KEY_PAIR: "generate-asymmetric-key",
            SIGN_INIT: "sign-ecdsa",
            DESTROY: "delete-asymmetric-key",
        }
        if not self.connected and call in (LOGIN, SEARCH, *needs):  # all else comes from the module's cache
            return _DEVICE_ERROR
        if call in needs and needs[call] not in self.capabilities:
            return _REJECTED
        if call == GENERATE_KEY_PAIR:
            if _SESSION_KEY in body:
                return _ARGUMENT_REFUSED
            self._maker = threading.current_thread()
            if (_size(_ID, body) != 2 or _size(_LABEL, body) > 40) and "put-opaque" not in self.capabilities:
                forward(body)  # the key is stored before its extra object is refused
                return _REJECTED
        if call == SEARCH and (found := re.search(_ID, body)) and threading.current_thread() is not self._maker:
            size = _size(_ID, body)
            if self.forgetful or (size != 2 and "get-opaque" not in self.capabilities):
                body = body[: found.end()] + bytes(size) + body[found.end() + size :]
        return super().answer(call, body, forward)
