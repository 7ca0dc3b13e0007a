"""A seller on loopback that plays any row of the table, and records what it is sent."""

import base64
import gzip
import json
import socket
import threading
import time
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.sellers.table import ROWS, Answer
from tests.support.signer import PAYEE, USDC, policy_text

_SETTLEMENTS = {
    "success": {"success": True, "transaction": "0xabc"},
    "failed": {"success": False, "errorReason": "facilitator_unavailable", "transaction": ""},
    "pending": {"success": False, "errorReason": "settlement_pending", "transaction": "0xabc"},
}


@dataclass(frozen=True)
class Received:
    method: str
    url: str
    headers: dict  # names in lower case
    body: bytes
    payment: dict | None


class Play:
    """One run of a row, under a path of its own."""

    def __init__(self, row, sellers):
        self.row = row
        self.key = uuid.uuid4().hex[:12]
        self.url, self.other = f"{sellers.url}/{self.key}", f"{sellers.other}/{self.key}"
        self.received = []
        self.first_part_read = threading.Event()
        self.buffered = False  # the caller did not get a stream's first part before its end

    @property
    def paid(self):
        return [request for request in self.received if request.payment]

    @property
    def authorizations(self):
        return [request.payment["payload"]["authorization"] for request in self.paid]

    @property
    def nonces(self):
        return {authorization["nonce"] for authorization in self.authorizations}

    def filled(self, text):
        return text.replace("{url}", self.url).replace("{other}", self.other).replace("{path}", f"/{self.key}")

    def answer(self, request):
        self.received.append(request)
        if fixed := self.row.elsewhere.get(request.url.partition(self.key)[2]):
            return fixed
        if not request.payment:
            return _in_turn(self.row.unpaid, len(self.received) - len(self.paid))
        if self.row.checks_echo and request.payment.get("resource", {}).get("url") != request.url:
            return Answer(error="resource_mismatch")
        answer = _in_turn(self.row.paid, len(self.paid))
        if any(text not in request.headers.get(name, "") for name, text in answer.requires.items()):
            return Answer(status=400, text=f"missing: {answer.requires}")
        return answer

    def written(self, answer, url):
        """The headers and body of an answer."""
        headers = {name: self.filled(value) for name, value in answer.headers.items()}
        body = b"" if answer.status == 204 else self.filled(answer.text).encode()
        if answer.status == 402 and answer.x402:
            challenge = _challenge(answer, self.row.version, url)
            body = json.dumps(challenge if self.row.version == 1 else {}).encode()
            if self.row.version == 2:
                headers["payment-required"] = _encoded(challenge)
        if answer.settlement:
            name = "x-payment-response" if self.row.version == 1 else "payment-response"
            headers[name] = _encoded(_SETTLEMENTS[answer.settlement] | {"network": "eip155:84532"})
        if answer.gzip:
            headers["content-encoding"], body = "gzip", gzip.compress(body)
        return headers, body


class Sellers:
    """Use as a context manager. `url` is the origin to pin, and `other` is a stranger's."""

    def __enter__(self):
        self._plays = {}
        self._servers = [_Server(("127.0.0.1", 0), _Handler) for _ in range(2)]
        for server in self._servers:
            server.plays = self._plays
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.url, self.other = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def play(self, name):
        play = Play(ROWS[name], self)
        self._plays[play.key] = play
        return play

    def policy(self, **keys):
        """The policy that the table assumes."""
        return policy_text(origin=self.url, **{"approval": '{ at = "0.50" }'} | keys)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # callers hang up on answers that they do not need
            self.close_connection = True

    def log_message(self, *_):
        pass

    def _serve(self):
        play = self.server.plays[self.path.split("/")[1]]
        headers = {name.lower(): value for name, value in self.headers.items()}
        sent = headers.get("payment-signature") or headers.get("x-payment")
        url = f"http://127.0.0.1:{self.server.server_port}{self.path}"
        answer = play.answer(Received(self.command, url, headers, self._body(), sent and _decoded(sent)))
        time.sleep(answer.delay)
        if answer.drop == "answer":
            return self._cut()
        headers, body = play.written(answer, url)
        self.send_response(answer.status)
        if answer.status != 204:
            headers["content-length"] = str(len(body) + len(answer.rest) + (answer.drop == "body"))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        if answer.rest:
            play.buffered = not play.first_part_read.wait(20)
            self.wfile.write(answer.rest.encode())
        return self._cut() if answer.drop else None

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def _body(self):
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _cut(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)


def _in_turn(answers, turn):
    return answers[min(turn, len(answers)) - 1]


def _challenge(answer, version, url):
    offer = {"scheme": "exact", "asset": USDC, "payTo": PAYEE, "maxTimeoutSeconds": 300}
    offer["extra"] = {"name": "USDC", "version": "2"}
    about = {"description": "An item", "mimeType": "text/plain"}
    challenge = {"x402Version": version, "error": answer.error or "Payment required"}
    if version == 1:
        offer |= {"network": "base-sepolia", "maxAmountRequired": str(answer.amount), "resource": url} | about
    else:
        offer |= {"network": "eip155:84532", "amount": str(answer.amount)}
        challenge["resource"] = {"url": url} | about
    return challenge | {"accepts": [offer | answer.offer]}


def _encoded(value):
    return base64.b64encode(json.dumps(value).encode()).decode()


def _decoded(header):
    return json.loads(base64.b64decode(header))
