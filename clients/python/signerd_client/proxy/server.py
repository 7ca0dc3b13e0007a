"""Serves the proxy on uvicorn, within the caller's event loop."""

from __future__ import annotations

import asyncio
import logging
import re
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager

from signerd_client.calls import Calls
from signerd_client.errors import InvalidRequest, SignerError
from signerd_client.options import Options
from signerd_client.proxy.app import Proxy

try:
    import uvicorn
except ModuleNotFoundError as error:
    raise SignerError(f"{error}. Install signerd-client[proxy], or signerd[proxy] if you have the signer.") from None

#: How long the requests that are under way may take to end when the proxy stops.
GRACE_SECONDS = 5


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are the command's to handle."""
        yield


def listen(endpoint: str) -> socket.socket:
    """Port 0 stands for any that is free."""
    parts = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})", endpoint.strip())
    if not parts or int(parts[3]) > 65535:
        raise InvalidRequest(f"--listen takes HOST:PORT, such as 127.0.0.1:8402, and not {endpoint[:80]!r}.")
    try:
        family = socket.AF_INET6 if parts[1] else socket.AF_INET
        listener = socket.create_server((parts[1] or parts[2], int(parts[3])), family=family)
    except OSError as error:
        raise SignerError(f"Cannot listen on {endpoint}: {error.strerror}. Choose another with --listen.") from None
    # asyncio sets this only on sockets of its own making, and without it each answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@asynccontextmanager
async def serving(
    calls: Calls,
    listener: socket.socket,
    defaults: Options,
    say: Callable[[str, bool], None],
    *,
    secret: str = "",
    hosts: Collection[str] = (),
) -> AsyncIterator[str]:
    """Yields the base URL."""
    secret = secret or secrets.token_hex(16)
    proxy = Proxy(calls, secret, [host.strip().strip("[]").lower() for host in hosts], defaults, say)
    config = uvicorn.Config(
        proxy,
        interface="asgi3",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,  # each path has the secret
        proxy_headers=False,
        server_header=False,
        date_header=False,
        # Longer than callers keep a connection, so that none is closed under a request.
        timeout_keep_alive=120,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    logging.getLogger("uvicorn.error").addFilter(_is_a_bug)
    server = _Server(config)
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    running = asyncio.create_task(server.serve([listener]))
    try:
        yield f"http://{f'[{host}]' if ':' in host else host}:{port}/{secret}"
    finally:
        server.should_exit = True
        await running
        await proxy.close()


def _is_a_bug(record: logging.LogRecord) -> bool:
    """uvicorn also logs a response that is cut on purpose, and each request that it cancels as it stops."""
    return bool(record.exc_info and isinstance(record.exc_info[1], Exception))
