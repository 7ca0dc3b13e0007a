"""Running the console until it is told to stop."""

import signal
import socket
from collections.abc import Callable

import structlog
import uvicorn

from signerd.admin.writing import act
from signerd.console.app import build
from signerd.console.figures import Figures
from signerd.console.site import LOOPBACK, Site
from signerd.core import operators
from signerd.core.actors import Actor
from signerd.core.store.transaction import Store
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.notify.notifier import Notifier
from signerd.settings.sections import split_endpoint

log = structlog.get_logger()


def serve(home: Home, listen: str | None, actor: Actor, say: Callable[[str], None]) -> None:
    settings = home.settings().console
    listen = (listen or settings.listen).strip()
    site, store = Site.of(settings, listen), home.open_store()
    config = uvicorn.Config(
        build(home, store, site, Figures(store)),
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,  # a path can hold a one-time link
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=5,
        ssl_certfile=settings.certificate and home.path / settings.certificate,
        ssl_keyfile=settings.key and home.path / settings.key,
    )
    try:
        config.load()
    except OSError as error:
        raise SignerdError(
            f"{home.settings_file}: console: {config.ssl_certfile} and {config.ssl_keyfile} must be a certificate "
            f"and its key, in PEM and with no passphrase: {error.strerror}."
        ) from error
    listener, server = _listen(listen), uvicorn.Server(config)
    # uvicorn raises the signal again when it has stopped, which must not cut short a notification.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    notifier = Notifier(home, store)
    greeting = _greeting(store, site, actor)
    notifier.start()
    try:
        say(greeting)
        if split_endpoint(listen)[0] not in LOOPBACK and not settings.certificate:
            log.warning("plain HTTP on a network address: let nothing but the proxy reach it", listen=listen)
        server.run([listener])
    finally:
        notifier.stop()


def _listen(listen: str) -> socket.socket:
    host, port = split_endpoint(listen)
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SignerdError(
            f"The console cannot listen on {listen}: {error.strerror}. Choose another address with --listen."
        ) from error


def _greeting(store: Store, site: Site, actor: Actor) -> str:
    link = act(store, actor, operators.console_started, site.origin, site.is_local)
    if link is None:
        return f"The console is at {site.origin}\nTo let someone in: signerd operator add NAME --role admin"
    greeting = f"Sign in with this link, which works once: {site.link(link)}"
    with store.read() as tx:
        if operators.operators(tx):
            return f"{greeting}\nIt can look and freeze. Operators sign in with their passkeys."
    return f"{greeting}\nIt can approve until there are passkeys: signerd operator add NAME --role admin"
