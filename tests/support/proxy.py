"""A loopback TCP proxy in front of a test's PostgreSQL, which fails as networks do."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.tripped = threading.Event()
        self._sockets = []
        self._dead = set()
        self._is_cut = False
        self._trap = None
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in [self._listener, *self._sockets]:
            _shut(each)
            each.close()

    def url(self, direct):
        return direct.replace(f":{self._target}/", f":{self.port}/")

    def cut(self):
        """From now on bytes vanish, and neither end is told."""
        self._is_cut = True
        self._dead.update(self._sockets)

    def mend(self):
        """New connections work. Those that were cut stay silent, as after a failover."""
        self._is_cut = False

    def cut_at(self, marker, keep):
        """Passes on `keep(data)` of the first data from a client that holds the marker, then cuts."""
        self.tripped.clear()
        self._trap = marker, keep

    def lose_commit_after(self, marker):
        """The transaction that sends the marker commits, and its client sees the connection close instead."""
        self.cut_at(marker, None)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", self._target))
                except OSError:
                    client.close()
                    continue
                self._sockets += [client, server]
                if self._is_cut:
                    self._dead.update([client, server])
                doomed = threading.Event()
                for source, sink, upward in ((client, server, True), (server, client, False)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(source, sink, upward, doomed), daemon=True).start()

    def _pump(self, source, sink, upward, doomed):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and source not in self._dead:
                if upward and (trap := self._trap) and trap[0] in data:
                    self._trap = None
                    if trap[1]:
                        self.cut()
                        sink.sendall(trap[1](data))
                        self.tripped.set()
                        return
                    doomed.set()
                if not upward and doomed.is_set() and b"COMMIT\0" in data:
                    self.tripped.set()
                    break
                sink.sendall(data)
        if source not in self._dead:
            _shut(source)
            _shut(sink)


def _shut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
