"""A Ledger on loopback: the model of the app behind the emulator's TCP framing, a cable, and a person.

with FakeLedger() as ledger:
    ledger.tcp            # for --ledger-tcp
    ledger.usb(folder)    # or the environment in which a process finds it on USB
    ledger.person = None  # nobody is there: reviews wait for approve()
"""

import contextlib
import json
import shutil
import socket
import threading
from pathlib import Path

from tests.support.fake_ledger_app import EthereumApp


class FakeLedger:
    def __init__(self):
        self.app = EthereumApp()
        self.person = "approves"  # or "rejects", or None
        self.commands = []
        self.before_command = lambda command: command  # may act on the device, alter the command, or drop it with None
        self._plugged = True
        self._usb_list = None
        self._client = None
        self._lock = threading.RLock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.tcp = f"127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.unplug()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def usb(self, folder):
        """Puts a `hid` module in the folder whose one device is this Ledger."""
        folder.mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("fake_ledger_hid.py"), folder / "hid.py")
        self._usb_list = folder / "devices.json"
        self.list_on_usb([self.port])
        return {"PYTHONPATH": str(folder)}

    def list_on_usb(self, ports):
        if self._usb_list:
            draft = self._usb_list.with_suffix(".new")
            draft.write_text(json.dumps(ports))
            draft.replace(self._usb_list)

    def unplug(self):
        with self._lock:
            self._plugged = False
            self.list_on_usb([])
            if self.app.reviewing:
                self.app.decide(approve=False)
            with contextlib.suppress(OSError, AttributeError):
                self._client.shutdown(socket.SHUT_RDWR)

    def plug(self):
        self._plugged = True
        self.list_on_usb([self.port])

    def approve(self):
        """Does nothing if the review has been dismissed."""
        with self._lock:
            if self.app.reviewing:
                self._send(self.app.decide(approve=True))

    def _send(self, answer):
        """As in the emulator, an answer goes to whoever connected last."""
        if answer is not None:
            data, status = answer
            with contextlib.suppress(OSError):
                self._client.sendall(len(data).to_bytes(4) + data + status.to_bytes(2))

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self._plugged:
                    self._client = client
                    threading.Thread(target=self._serve, args=[client], daemon=True).start()
                else:
                    client.close()

    def _serve(self, client):
        with client, client.makefile("rb") as stream, contextlib.suppress(OSError):
            while size := int.from_bytes(stream.read(4)):
                received = stream.read(size)
                with self._lock:
                    self.commands.append(received)
                    if (command := self.before_command(received)) is None or not self._plugged:
                        continue
                    answer = self.app.exchange(command)
                    if answer is None and self.person:
                        answer = self.app.decide(self.person == "approves")
                    self._send(answer)
