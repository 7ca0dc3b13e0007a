"""A network HSM that can be killed, stopped and made to fail: SoftHSM behind `p11-kit server` and a relay.

with RemoteHsm(folder) as hsm:
    hsm.uri, hsm.environment    # what a process needs to reach it
    hsm.kill(); hsm.start(); hsm.pause(); hsm.resume()
"""

import asyncio
import collections
import contextlib
import os
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import quote

from hardware.hsm.softhsm import create_token, find_module
from tests.support.tools import tool, wait_for

# Numbers of calls in p11-kit's protocol.
TOKEN_INFO, LOGIN, DESTROY, SEARCH, SIGN_INIT, GENERATE_KEY_PAIR = 6, 18, 22, 26, 42, 59


def client_module():
    roots = ("usr/lib/*", "usr/lib64", "usr/lib", "usr/local/lib", "opt/homebrew/lib")
    found = [path for root in roots for path in Path("/").glob(f"{root}/pkcs11/p11-kit-client.so")]
    assert found, "p11-kit is not installed: run scripts/test, or install p11-kit and p11-kit-modules"
    return found[0]


async def eventually(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "the condition never held"
        await asyncio.sleep(0.02)


def workers_of(parent):
    """The process ids of a process's device workers."""
    table = subprocess.run(["ps", "-Aww", "-o", "pid=,ppid=,args="], capture_output=True, text=True, check=True).stdout
    rows = [line.split(None, 2) for line in table.splitlines() if "hardware.worker" in line]
    return [int(pid) for pid, ppid, _ in rows if int(ppid) == parent]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state != "" and not state.startswith("Z")


class RemoteHsm:
    def __init__(self, folder):
        _, self.conf = create_token(folder)
        self.pin_file = folder / "pin"
        self.uri = f"pkcs11:token=signerd?module-path={client_module()}&pin-source={quote(str(self.pin_file))}"
        self.calls = collections.Counter()
        # By call: a function that may block, and may return a CKR_ code to answer with in place of the HSM.
        self.before = {}
        self.token_flags = 0  # added to those that the token reports
        self._sockets = Path(tempfile.mkdtemp())  # a socket's path must be short
        self.environment = {"P11_KIT_SERVER_ADDRESS": f"unix:path={self._sockets / 'relay'}"}
        self._listener = socket.create_server(str(self._sockets / "relay"), family=socket.AF_UNIX)
        self._server = None
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        shutil.rmtree(self._sockets)

    def start(self):
        path = self._sockets / "server"
        path.unlink(missing_ok=True)
        self._server = subprocess.Popen(
            [tool("p11-kit"), "server", "-f", "--provider", find_module(), "-n", path, "pkcs11:token=signerd"],
            env={**os.environ, "SOFTHSM2_CONF": str(self.conf)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # it forks for each client, and they are signalled together
        )
        wait_for(lambda: _listening(path), "p11-kit server")

    def kill(self):
        if self._server.returncode is None:
            os.killpg(self._server.pid, signal.SIGKILL)
            self._server.wait()

    def pause(self):
        os.killpg(self._server.pid, signal.SIGSTOP)

    def resume(self):
        os.killpg(self._server.pid, signal.SIGCONT)

    def fail_once(self, call, code):
        def fail():
            del self.before[call]
            return code

        self.before[call] = fail

    def answer(self, call, body, forward):
        """The bytes of the answer, or a CKR_ code."""
        if code := self.before.get(call, lambda: None)():
            return code
        head, body = forward(body)
        return head + (_with_flags(body, self.token_flags) if int.from_bytes(body[:4]) == TOKEN_INFO else body)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, client):
        with client, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
            server.connect(str(self._sockets / "server"))
            server.sendall(_read(client, 1))  # each side's protocol version
            client.sendall(_read(server, 1))

            def forward(request):
                server.sendall(head + request)
                return _message(server)

            while True:
                head, body = _message(client)
                call = int.from_bytes(body[:4])
                self.calls[call] += 1
                if isinstance(answer := self.answer(call, body, forward), int):
                    error = struct.pack(">II1sQ", 0, 1, b"u", answer)
                    answer = head[:4] + struct.pack(">II", 0, len(error)) + error
                client.sendall(answer)


def _listening(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def _with_flags(body, flags):
    start = 4
    for _ in range(5):  # the call's signature, then label, manufacturer, model and serial, each after its length
        start += 4 + int.from_bytes(body[start : start + 4])
    return body[:start] + (int.from_bytes(body[start : start + 8]) | flags).to_bytes(8) + body[start + 8 :]


def _message(source):
    header = _read(source, 12)
    _, options, size = struct.unpack(">III", header)
    return header + _read(source, options), _read(source, size)


def _read(source, size):
    data = source.recv(size, socket.MSG_WAITALL) if size else b""
    if len(data) < size:
        raise ConnectionResetError
    return data
