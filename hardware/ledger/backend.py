"""Signs on a Ledger after a person has reviewed the message there.

Each operation connects anew, so replugging needs nothing, and holds one lock from start to end, because any command
sent during a review loses that review's answer.
"""

import contextlib
import fcntl
import hashlib
import itertools
import socket
import time
from collections.abc import Callable, Collection, Iterator

from hardware.backend import Backend, DeviceState, Key
from hardware.errors import Busy, DeviceError
from hardware.ledger import commands
from hardware.ledger.app import App
from hardware.ledger.spec import LedgerSpec, host_and_port
from hardware.messages import Message, SignIn, Transfer

SETTLING = 6  # facilitators refuse an authorization with fewer seconds than this left
REVIEWING = 2  # nobody approves in less
ANSWERING = 5  # seconds for a command that needs no person
_REVIEW = b"review"
_BLIND = (
    "Blind signing is on, so the Ledger may show a hash in place of payee and amount. "
    "In the Ethereum app's Settings, turn it off and turn on Raw messages"
)


class Ledger(Backend):
    def __init__(self, spec: LedgerSpec, abandoned: Callable[[], bool]) -> None:
        self._spec = spec
        self._abandoned = abandoned

    def check(self) -> DeviceState:
        # No reset here: it sends the app to its first screen, and a person may be in its settings.
        try:
            with self._app(self._patience(None), review=False) as app:
                version, blind = app.identify()
        except Busy:
            return DeviceState(True, "a review is waiting on the device")
        return DeviceState(True, f"Ethereum app {version}", (_BLIND,) if blind else ())

    def sign(self, key: str, message: Message) -> bytes:
        assert not isinstance(message, SignIn)  # its spec says that it signs none
        last_moment = message.valid_before - SETTLING if isinstance(message, Transfer) else None
        keep_waiting = self._patience(last_moment)
        with self._app(keep_waiting, review=True) as app:
            app.reset()
            app.identify()
            if app.address(key) != message.sender:
                raise DeviceError(
                    f"this Ledger has another seed or passphrase: {key} is not 0x{message.sender.hex()} on it. "
                    "Connect the Ledger that the agent was added with"
                )
            if last_moment is not None and time.time() + REVIEWING > last_moment:
                raise DeviceError(
                    "the payment would expire before anyone could review it on the Ledger. "
                    "Ask again with a fresh challenge"
                )
            keep_waiting()
            raw = app.sign(key, message, keep_waiting)
        if last_moment is not None and time.time() > last_moment:
            raise _too_late()
        return raw

    def create_key(self, label: str, taken: Collection[str]) -> str:
        return next(path for path in map(commands.agent_path, itertools.count()) if path not in taken)

    def discard_key(self, key: str) -> None:
        """A path stores nothing."""

    def find_key(self, selector: str) -> str:
        return commands.canonical_path(selector)

    def examine(self, key: str) -> Key:
        with self._app(self._patience(None), review=False) as app:
            app.identify()
            return Key(key, app.address(key))

    def _patience(self, last_moment: float | None) -> Callable[[], None]:
        """A function that raises once there is no more point in waiting."""
        give_up = time.monotonic() + self._spec.deadline

        def keep_waiting() -> None:
            if self._abandoned():
                raise DeviceError("the request was withdrawn")
            if last_moment is not None and time.time() > last_moment:
                raise _too_late()
            if time.monotonic() > give_up:
                raise DeviceError(
                    f"nobody confirmed on the Ledger within {self._spec.deadline:g} s. Ask again when someone is at it"
                )

        return keep_waiting

    @contextlib.contextmanager
    def _app(self, keep_waiting: Callable[[], None], review: bool) -> Iterator[App]:
        """A signature waits its turn. Anything else waits only for other short operations, and is Busy otherwise."""
        self._spec.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._spec.state_dir / f"ledger-{self._place()}.lock").open("a+b", buffering=0) as lock:
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    lock.seek(0)
                    if not review and lock.read() == _REVIEW:
                        raise Busy("a review is waiting on the Ledger. Answer it, then try again") from None
                    keep_waiting()
                    time.sleep(0.02)
            lock.truncate(0)
            lock.write(_REVIEW if review else b"")
            try:
                with contextlib.closing(App(self._spec.tcp, min(ANSWERING, self._spec.deadline))) as app:
                    yield app
            finally:
                lock.truncate(0)

    def _place(self) -> str:
        """Names the lock after where the device is, because two device names can mean one Ledger."""
        if self._spec.tcp is None:
            return "usb"
        host, port = host_and_port(self._spec.tcp)
        with contextlib.suppress(OSError, UnicodeError):
            host = socket.gethostbyname(host)
        return hashlib.sha256(f"{host}:{port}".encode()).hexdigest()[:16]


def _too_late() -> DeviceError:
    return DeviceError(
        "the payment expired before it was confirmed on the Ledger, too late to settle. "
        "Ask again with a fresh challenge"
    )
