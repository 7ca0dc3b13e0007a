"""Mutual TLS for one connection, in steps that the caller can pace.

asyncio's own TLS shakes hands on the event loop, decrypts whatever has arrived, and takes 256 KB for each connection.
"""

import asyncio
import os
import ssl
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress

from signerd.core.identity.certificates import Issued

_RECORD = 16 * 1024


def server_context(server: Issued, authority: str) -> ssl.SSLContext:
    """Admits only clients whose certificates `authority` signed. It trusts none of the system's authorities."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=authority)
    context.set_alpn_protocols(["h2"])
    context.options |= ssl.OP_NO_RENEGOTIATION | ssl.OP_NO_TICKET
    context.num_tickets = 0
    with ExitStack() as cleanup:

        def piped(text: str) -> str:
            """The ssl module reads a key only by a file's name, and this key never touches a disk."""
            source, sink = os.pipe()
            cleanup.callback(os.close, source)
            with os.fdopen(sink, "w") as file:
                file.write(text)
            return f"/dev/fd/{source}"

        context.load_cert_chain(piped(server.certificate), piped(server.key))
    return context


class Tls:
    """`shake_hands`, `readable` and `read` raise OSError when the peer has gone or breaks the protocol."""

    def __init__(self, context: ssl.SSLContext, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._has_more = False

    async def shake_hands(self, run: Callable[[Callable[[], None]], Awaitable[None]]) -> bytes:
        """Returns the peer's verified certificate, as DER. `run` takes each costly step to a thread."""
        while True:
            await self._receive()
            try:
                await run(self._ssl.do_handshake)
                break
            except ssl.SSLWantReadError:
                self._flush()
            except ssl.SSLError:
                self._flush()  # the alert that says why
                raise
        self._flush()
        certificate = self._ssl.getpeercert(binary_form=True)
        assert certificate  # the context requires one
        return certificate

    async def readable(self) -> None:
        if self._writer.is_closing():
            raise ConnectionAbortedError
        if not (self._has_more or self._incoming.pending):
            await self._receive()

    def read(self, size: int) -> bytes:
        """Up to `size` bytes of what has arrived, which may be none."""
        try:
            if not (data := self._ssl.read(size)):
                raise ConnectionAbortedError
        except ssl.SSLWantReadError:
            data = b""
        self._has_more = len(data) == size
        return data

    def write(self, data: bytes) -> None:
        with suppress(ssl.SSLError):  # which `read` reports
            if data:
                self._ssl.write(data)
        self._flush()

    async def drain(self) -> None:
        """Waits while the peer leaves much unread."""
        with suppress(OSError):
            await self._writer.drain()

    def close(self) -> None:
        self._writer.transport.abort()

    async def _receive(self) -> None:
        if not (data := await self._reader.read(_RECORD)):
            raise ConnectionAbortedError
        self._incoming.write(data)

    def _flush(self) -> None:
        if (data := self._outgoing.read()) and not self._writer.is_closing():
            self._writer.write(data)
