"""A loopback load balancer in front of a test's daemons, which behaves and fails as a cloud's does."""

import itertools
import socket
import struct
import threading
from contextlib import contextmanager, suppress

import httpx

from signerd.home.folder import Home


class Balancer:
    """Gives new connections to the ready daemons in turn, and leaves open ones alone, as a Kubernetes Service does."""

    def __init__(self, *daemons, probe_every=0.5):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.ready, self._only = [], []
        self._probes = {each: f"http://{Home(each.home).settings().metrics}/readyz" for each in daemons}
        self._flows, self._forgotten, self._closed = [], set(), threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()
        threading.Thread(target=self._follow, args=(probe_every,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.reset()

    @contextmanager
    def only(self, daemon):
        self._only = [daemon]
        yield
        self._only = []

    def daemons_in_use(self):
        """The daemon of each connection that is open."""
        return [daemon for daemon, client, _ in self._flows if client.fileno() >= 0]

    def forget(self):
        """The bytes of every open connection vanish from now on, and neither end is told."""
        self._forgotten.update(end for _, *ends in self._flows for end in ends)

    def reset(self):
        for _, *ends in list(self._flows):
            for end in ends:
                with suppress(OSError):
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    end.shutdown(socket.SHUT_RD)  # which wakes its reader, and tells the peer nothing
                end.close()

    def _follow(self, every):
        def is_ready(url):
            with suppress(httpx.TransportError):
                return web.get(url).status_code == 200

        with httpx.Client(trust_env=False, timeout=10) as web:
            while not self._closed.is_set():
                self.ready = [daemon for daemon, url in self._probes.items() if is_ready(url)]
                self._closed.wait(every)

    def _accept(self):
        with suppress(OSError):
            for turn in itertools.count():
                client, _ = self._listener.accept()
                try:
                    ready = self._only or self.ready
                    daemon = ready[turn % len(ready)]
                    server = socket.create_connection(("127.0.0.1", daemon.port))
                except (OSError, ZeroDivisionError):
                    client.close()
                    continue
                self._flows.append((daemon, client, server))
                for source, sink in ((client, server), (server, client)):
                    threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if source not in self._forgotten:
                    sink.sendall(data)
        if source not in self._forgotten:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
            source.close()
