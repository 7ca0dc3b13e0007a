"""A conversation with the Ethereum app: what its answers mean, and how to leave it clean."""

import re
import time
from collections.abc import Callable

from hardware.errors import DeviceError, Rejected, Unavailable
from hardware.ledger import commands
from hardware.ledger.transport import OK, Connection
from hardware.messages import TypedMessage
from hardware.signature import address_of

OLDEST = (1, 10, 0)  # the first that takes EIP-712 field by field
_REFUSED, _BAD_DATA, _BUSY = 0x6985, 0x6A80, 0x6901
_LOCKED = (0x5515, 0x6B0C, 0x6982)
_DASHBOARD = ("BOLOS", "OLOS\0")
_GARBLED = "the Ledger gave an answer that does not fit the question. Close other programs that use it, and replug it"


class App:
    """Hold the device's lock for as long as this is open."""

    def __init__(self, tcp: str | None, timeout: float) -> None:
        self._tcp = tcp
        self._timeout = timeout  # for commands that need no person
        self._connection = Connection(tcp)

    def close(self) -> None:
        self._connection.close()

    def reset(self) -> None:
        """Drops whatever an interrupted conversation left, a review on the screen included."""
        for _ in range(3):
            if self._exchange(commands.RESET)[0] not in (OK, _REFUSED):
                return
            # That was the late answer to an old review, and each answer on this connection would now be one behind.
            time.sleep(0.5)  # lets the reset's own answer arrive here, not on the new connection
            self._reconnect()
        raise Unavailable(_GARBLED)

    def identify(self) -> tuple[str, bool]:
        """The app's version and whether Blind signing is on. Raises unless this app can sign."""
        # Statuses for "another app" vary by version, so ask for its name.
        answer = self._ask(commands.RUNNING_APP)
        if len(answer) < 2 or answer[0] != 1 or len(answer) < 3 + answer[1]:
            raise Unavailable(_GARBLED)
        name = answer[2 : 2 + answer[1]].decode(errors="replace")
        if name in _DASHBOARD:
            raise Unavailable("no app is open on the Ledger. Open the Ethereum app")
        if name != "Ethereum":
            shown = re.sub(r"[^\w .-]", "?", name)
            raise Unavailable(f"the Ledger is running the {shown} app. Quit it and open the Ethereum app")
        configuration = self._ask(commands.CONFIGURATION)
        if not 4 <= len(configuration) < 32:
            raise Unavailable(_GARBLED)
        version = ".".join(map(str, configuration[1:4]))
        if tuple(configuration[1:4]) < OLDEST:
            raise Unavailable(
                f"the Ledger's Ethereum app {version} is too old to show a payment. "
                f"Update it to {'.'.join(map(str, OLDEST))} or later in Ledger Live"
            )
        return version, bool(configuration[0] & 1)

    def address(self, path: str) -> bytes:
        answer = self._ask(commands.get_address(path))
        address = address_of(answer[1:66])
        if answer[:1] != b"\x41" or answer[67:107].lower() != address.hex().encode():
            raise Unavailable(_GARBLED)
        return address

    def sign(self, path: str, message: TypedMessage, keep_waiting: Callable[[], None]) -> bytes:
        """r‖s. Before 1.19.0 any of these commands may wait for the person, not only the last."""
        for command in (*commands.typed_data(message), commands.sign(path)):
            try:
                status, answer = self._connection.exchange(command, keep_waiting)
            except DeviceError:
                self._dismiss()
                raise
            if status == _REFUSED:
                raise Rejected("the request was rejected on the Ledger")
            if status == _BAD_DATA:
                raise DeviceError(
                    "the Ledger's settings do not let it show the request. In the Ethereum app's Settings, turn on "
                    "Raw messages (Verbose EIP712 in older apps) and leave Blind signing off. If its screen says "
                    '"Blind signing must be enabled", ignore that: it would then sign a hash, with no payee or amount'
                )
            if status != OK:
                raise _failure(status)
        if len(answer) != 65:
            raise Unavailable(_GARBLED)
        return answer[1:]  # v comes first, and is worked out again on the host

    def _dismiss(self) -> None:
        """Left on the screen, the review could still be approved, and its signature read as the next answer."""
        try:
            self._reconnect()
            self.reset()
        except DeviceError:
            return  # it is out of reach, and the next signature starts with a reset

    def _reconnect(self) -> None:
        self._connection.close()
        self._connection = Connection(self._tcp)

    def _ask(self, command: bytes) -> bytes:
        status, answer = self._exchange(command)
        if status != OK:
            raise _failure(status)
        return answer

    def _exchange(self, command: bytes) -> tuple[int, bytes]:
        give_up = time.monotonic() + self._timeout

        def keep_waiting() -> None:
            if time.monotonic() > give_up:
                raise Unavailable(
                    f"the Ledger did not answer within {self._timeout:g} s. Unlock it, or unplug it and plug it in"
                )

        return self._connection.exchange(command, keep_waiting)


def _failure(status: int) -> Unavailable:
    if status in _LOCKED:
        return Unavailable("the Ledger is locked. Unlock it with its PIN, and open the Ethereum app")
    if status == _BUSY:
        return Unavailable("the Ledger is busy with something on its screen. Finish or reject that")
    return Unavailable(
        f"the Ledger answered with status {status:04x}. Open the Ethereum app, and close other programs that use it"
    )
