"""The plain HTTP port for monitoring: /healthz, /readyz, and metrics at any other path."""

import socket
import threading
from collections.abc import Iterable
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from signerd.daemon.health import Health
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.settings.sections import split_endpoint


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: object, **__: object) -> None:
        """Each probe would be a line that is not JSON."""


class MonitoringPort:
    def __init__(self, home: Home, registry: CollectorRegistry, health: Health) -> None:
        self._server = None
        if (endpoint := home.settings().metrics) is None:
            return
        host, port = split_endpoint(endpoint)
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)[0]

            class Server(ThreadingWSGIServer):
                address_family = family

                def handle_error(self, *_: object, **__: object) -> None:
                    """A prober that hangs up or says nothing is no fault of the daemon's."""

            self._server = make_server(str(address[0]), port, application(registry, health), Server, _Handler)
        except (OSError, UnicodeError) as error:
            raise SignerdError(
                f"Cannot serve metrics on {endpoint}: {error}. Change `metrics` in {home.settings_file}."
            ) from error
        threading.Thread(target=self._server.serve_forever, name="monitoring", daemon=True).start()

    def close(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()


def application(registry: CollectorRegistry, health: Health) -> WSGIApplication:
    metrics: WSGIApplication = make_wsgi_app(registry)

    def answer(environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        match environ["PATH_INFO"].rstrip("/"):
            case "/healthz":
                faults = [] if health.is_alive() else ["stalled"]
            case "/readyz":
                faults = health.faults()
            case _:
                return metrics(environ, start)
        start("503 Service Unavailable" if faults else "200 OK", [("Content-Type", "text/plain")])
        return [f"{' '.join(faults) or 'ok'}\n".encode()]

    return answer
