"""One connection to a Ledger through ledgerblue, over USB or TCP, whose waits can be given up."""

import select
import socket
import struct
import time
from collections.abc import Callable
from typing import Any

from hardware.errors import DeviceError, Misconfigured, Unavailable
from hardware.ledger.spec import host_and_port

OK = 0x9000
VENDOR = 0x2C97
_POLL = 0.02  # seconds between asking whether to go on waiting
_CONNECT = 5
_UNPLUGGED = "the Ledger was disconnected. Plug it in, unlock it and open the Ethereum app"


class Connection:
    def __init__(self, tcp: str | None) -> None:
        self._keep_waiting: Callable[[], None] = lambda: None
        try:
            from ledgerblue.commException import CommException

            self._dongle = self._over_tcp(tcp) if tcp else self._over_usb()
        except ImportError as error:
            raise Misconfigured(
                f"Ledger support is not installed ({error}). Install signerd with its `ledger` extra: "
                "in a clone, `uv tool install --force '.[ledger]'`"
            ) from None
        self._status_error = CommException

    def exchange(self, command: bytes, keep_waiting: Callable[[], None]) -> tuple[int, bytes]:
        """Status and data. `keep_waiting` raises DeviceError to give up, after which the connection must be closed."""
        self._keep_waiting = keep_waiting
        try:
            return OK, bytes(self._dongle.exchange(command))
        except DeviceError:
            raise
        except self._status_error as error:
            if error.data is None:  # broken framing, under a status that the device never sent
                raise Unavailable(_UNPLUGGED) from None
            return error.sw, b""
        except BaseException as error:
            # A failed USB write raises BaseException itself.
            if type(error) is BaseException or isinstance(error, OSError | ValueError | struct.error):
                raise Unavailable(_UNPLUGGED) from None
            raise

    def close(self) -> None:
        self._dongle.close()

    def _over_tcp(self, address: str) -> Any:
        from ledgerblue.commException import CommException
        from ledgerblue.commTCP import DongleServer

        socket.setdefaulttimeout(_CONNECT)  # ledgerblue makes the socket and connects in one step
        try:
            dongle = DongleServer(*host_and_port(address))
        except CommException:
            raise Misconfigured(
                f"cannot connect to the Ledger at {address}. Start the emulator, or correct its address"
            ) from None
        dongle.socket = _PatientSocket(dongle.socket, lambda: self._keep_waiting())
        return dongle

    def _over_usb(self) -> Any:
        import hid
        from ledgerblue.comm import HIDDongleHIDAPI

        # Not getDongle(), which obeys environment variables and takes the last of several devices.
        paths = {
            found["path"]
            for found in hid.enumerate(VENDOR, 0)
            if found.get("interface_number") == 0 or found.get("usage_page") == 0xFFA0
        }
        if not paths:
            raise Unavailable("no Ledger is connected. Plug it in, unlock it and open the Ethereum app")
        if len(paths) > 1:
            raise Unavailable(f"{len(paths)} Ledgers are connected. Unplug all but one")
        device = hid.device()
        try:
            device.open_path(paths.pop())
            device.set_nonblocking(True)
        except OSError:
            raise Unavailable(
                "the Ledger is connected but cannot be opened. Close other programs that use it, such as Ledger Live. "
                f"On Linux, add a udev rule for USB vendor {VENDOR:04x} (see docs/reference/devices.md)"
            ) from None
        return HIDDongleHIDAPI(_PatientHid(device, lambda: self._keep_waiting()), True)


class _PatientSocket:
    """ledgerblue's TCP client ignores its timeout, and takes a short read for a whole one."""

    def __init__(self, inner: socket.socket, keep_waiting: Callable[[], None]) -> None:
        inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._inner = inner
        self._keep_waiting = keep_waiting
        self.send, self.close = inner.sendall, inner.close

    def shutdown(self, how: int) -> None:
        """Does nothing: it would fail on a dead connection, and ledgerblue would then skip close()."""

    def recv(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not select.select([self._inner], [], [], _POLL)[0]:
                self._keep_waiting()
            elif piece := self._inner.recv(min(size - len(data), 4096)):
                data += piece
            else:
                raise ConnectionResetError
        return data


class _PatientHid:
    """ledgerblue's USB client spins while it waits for the first packet, and blocks for ever on the rest."""

    def __init__(self, inner: Any, keep_waiting: Callable[[], None]) -> None:
        self._inner = inner
        self._keep_waiting = keep_waiting
        self.write, self.close = inner.write, inner.close

    def set_nonblocking(self, on: bool) -> None:
        """Does nothing: the device stays non-blocking, and read() does the waiting."""

    def read(self, size: int) -> Any:
        pause = _POLL / 16
        while not (packet := self._inner.read(size)):
            self._keep_waiting()
            time.sleep(pause := min(pause * 2, _POLL))
        return packet
