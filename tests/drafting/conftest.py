import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from signerd.cli.main import build
from signerd.core.store.sqlite import Sqlite
from signerd.errors import SignerdError
from tests.support.desk import Desk
from tests.support.signer import Ran, challenge


class Seller(ThreadingHTTPServer):
    """`answers` has, by path or by method and path, a function or the status, headers and body.

    Any other path gets `default`, which costs 0.01. `rpc` has, by path, a function from a POST's JSON to its answer.
    """

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.rpc, self.seen = {}, {}, []
        self.default = 402, {"PAYMENT-REQUIRED": challenge()}, b""

    def sells(self, path, *terms, **more):
        self.answers[path] = 402, {"PAYMENT-REQUIRED": challenge(*terms, **more)}, b""

    def publishes(self, path, document):
        self.answers[path] = 200, {"Content-Type": "application/json"}, json.dumps(document).encode()

    def handle_error(self, *_):
        """A buyer that hangs up is no fault."""


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, body, dict(self.headers)))
        path, answers = self.path.partition("?")[0], self.server.answers
        answer = answers.get(f"{self.command} {path}") or answers.get(path, self.server.default)
        if self.command == "POST" and path in self.server.rpc:
            answer = self.server.rpc[path](json.loads(body))
        status, headers, body = answer() if callable(answer) else answer
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


def _serving():
    with Seller() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


seller = pytest.fixture(_serving, name="seller")
other = pytest.fixture(_serving, name="other")


@pytest.fixture
def cli(tmp_path):
    """The command line where there is no signer."""

    def run(*arguments, input=None):
        env = {"SIGNERD_HOME": str(tmp_path / "none")}
        result = CliRunner().invoke(build(), [*map(str, arguments)], input=input, env=env)
        if isinstance(result.exception, SignerdError):
            return Ran(1, result.stdout, f"{result.stderr}error: {result.exception}\n")
        if result.exception and not isinstance(result.exception, SystemExit):
            raise result.exception
        return Ran(result.exit_code, result.stdout, result.stderr)

    return run


@pytest.fixture
def shop(tmp_path):
    """A desk on SQLite alone."""
    (tmp_path / "store").touch()
    return Desk(Sqlite(tmp_path / "store"))
