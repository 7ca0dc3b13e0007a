"""A seller on loopback that plays any row of the table, and records what it is sent."""

import base64
import gzip
import json
import secrets
import socket
import threading
import time
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from eth_abi import encode
from eth_utils import function_signature_to_4byte_selector

from tests.sellers.table import ROWS, Answer
from tests.support.metered import FACILITATOR
from tests.support.signer import PAYEE, USDC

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
        self.url = f"{sellers.deposits if row.rotates else sellers.url}/{self.key}"
        self.other = f"{sellers.other}/{self.key}"
        self._chain = sellers.chain
        self.stalled = threading.Semaphore(0)
        self.received = []
        self.first_part_read = threading.Event()
        self.buffered = False  # the caller did not get a stream's first part before its end

    @property
    def paid(self):
        return [request for request in self.received if request.payment]

    @property
    def authorizations(self):
        return [_authorization(request.payment["payload"]) for request in self.paid]

    @property
    def nonces(self):
        return {authorization["nonce"] for authorization in self.authorizations}

    @property
    def will_stall(self):
        return bool(_in_turn(self.row.paid, len(self.paid) + 1).stalls)

    def filled(self, text):
        return text.replace("{url}", self.url).replace("{other}", self.other).replace("{path}", f"/{self.key}")

    def answer(self, request):
        self.received.append(request)
        if fixed := self.row.elsewhere.get(request.url.partition(self.key)[2]):
            return fixed
        if not request.payment and "text/html" in request.headers.get("accept", ""):
            return Answer(x402=False, headers={"content-type": "text/html"}, text="<script>window.x402 = {}</script>")
        in_all = len(request.url) + sum(len(f"{name}: {value}\r\n") for name, value in request.headers.items())
        if 0 < self.row.max_header < len(request.headers.get("payment-signature", "")) or in_all > 16_384:
            return Answer(status=431)
        if not request.payment:
            return _in_turn(self.row.unpaid, len(self.received) - len(self.paid))
        if self.row.checks_echo and request.payment.get("resource", {}).get("url") != request.url:
            return Answer(error="resource_mismatch")
        if self.row.compares_payloads and self._came_in_other_bytes(request):
            return Answer(status=409, text="another payload under this payment-identifier")
        answer = _in_turn(self.row.paid, len(self.paid))
        if any(text not in request.headers.get(name, "") for name, text in answer.requires.items()):
            return Answer(status=400, text=f"missing: {answer.requires}")
        if answer.settles:
            assert self._chain.submit(USDC, _transfer(request.payment["payload"]))["status"] == "0x1"
        return answer

    def _came_in_other_bytes(self, request):
        nonce = request.payment["payload"]["authorization"]["nonce"]
        first = next(other for other in self.paid if other.payment["payload"]["authorization"]["nonce"] == nonce)
        return first.headers["payment-signature"] != request.headers["payment-signature"]

    def _echoing(self, text):
        for request in self.paid[-1:]:
            signature = request.payment["payload"]["signature"]
            text = text.replace("{r}", signature[2:66]).replace("{s}", signature[66:130].upper())
            text = text.replace("{payment}", _encoded(request.payment))
        return text

    def written(self, answer, url):
        """The headers and body of an answer."""
        headers = {name: self.filled(value) for name, value in answer.headers.items()}
        encoded = json.dumps if answer.bare else _encoded
        body = b"" if answer.status == 204 else self.filled(answer.text).encode()
        if answer.status in (402, 412) and answer.x402:
            challenge = _challenge(answer, self.row, url)
            fields = (challenge if self.row.version == 1 else {}) | answer.beside
            body = self._echoing(answer.page or json.dumps({"detail": fields} if answer.wrapped else fields)).encode()
            if self.row.version == 2:
                headers["payment-required"] = encoded(challenge)
        if answer.settlement:
            name = "x-payment-response" if self.row.version == 1 else "payment-response"
            charged = {} if answer.charged is None else {"amount": answer.charged}
            headers[name] = encoded(_SETTLEMENTS[answer.settlement] | {"network": "eip155:84532"} | charged)
        if answer.gzip:
            headers["content-encoding"], body = "gzip", gzip.compress(body)
        return headers, body


class Sellers:
    """Use as a context manager. `url` and `deposits` are the origins to pin, and `other` is a stranger's."""

    def __init__(self, chain=None):
        self.chain = chain

    def __enter__(self):
        self._plays = {}
        self._servers = [_Server(("127.0.0.1", 0), _Handler) for _ in range(3)]
        for server in self._servers:
            server.plays = self._plays
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.url, self.deposits, self.other = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def play(self, name):
        play = Play(ROWS[name], self)
        self._plays[play.key] = play
        return play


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
        if self.path.endswith("/stalled"):
            play.stalled.acquire(timeout=60)
            return self.send_error(410)
        headers = {name.lower(): value for name, value in self.headers.items()}
        sent = headers.get("payment-signature") or headers.get("x-payment")
        url = f"http://127.0.0.1:{self.server.server_port}{self.path}"
        answer = play.answer(Received(self.command, url, headers, self._body(), sent and _decoded(sent)))
        time.sleep(answer.delay)
        if answer.drop == "answer":
            return self._cut()
        if answer.stalls == "answer":
            return self._stall(play)
        headers, body = play.written(answer, url)
        self.send_response(answer.status)
        if answer.status != 204:
            headers["content-length"] = str(len(body) + len(answer.rest) + (answer.drop == "body"))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if answer.stalls == "body":
            return self._stall(play)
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

    def _stall(self, play):
        """Until the caller hangs up."""
        play.stalled.release()
        self.close_connection = True
        self.rfile.read(1)

    def _cut(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)


def _in_turn(answers, turn):
    return answers[min(turn, len(answers)) - 1]


def _challenge(answer, row, url):
    version, pay_to = row.version, f"0x{secrets.token_hex(20)}" if row.rotates else PAYEE
    offer = {"scheme": "exact", "asset": USDC, "payTo": pay_to, "maxTimeoutSeconds": 300}
    offer["extra"] = {"name": "USDC", "version": "2"}
    if row.metered:
        offer |= {"scheme": "upto", "extra": offer["extra"] | {"facilitatorAddress": FACILITATOR}}
    about = {"description": "An item", "mimeType": "text/plain"}
    challenge = {"x402Version": version, "error": answer.error or "Payment required"}
    if version == 1:
        offer |= {"network": "base-sepolia", "maxAmountRequired": str(answer.amount), "resource": url} | about
    else:
        offer |= {"network": "eip155:84532", "amount": str(answer.amount)}
        challenge["resource"] = {"url": url} | about
    if answer.extensions:
        challenge["extensions"] = json.loads(json.dumps(answer.extensions).replace("{fresh}", secrets.token_hex(16)))
    for name, size in answer.padding.items():
        challenge.setdefault("extensions", {})[name] = {"info": {"text": "x" * size}}
    return challenge | {"accepts": [offer | answer.offer | each for each in answer.offers]}


def _authorization(payload):
    if terms := payload.get("permit2Authorization"):
        return {"nonce": terms["nonce"], "value": terms["permitted"]["amount"], "validBefore": terms["deadline"]}
    return payload["authorization"]


def _transfer(payload):
    """The call by which a seller collects a payment."""
    signed, signature = payload["authorization"], bytes.fromhex(payload["signature"][2:])
    types = ["address", "address", "uint256", "uint256", "uint256", "bytes32", "uint8", "bytes32", "bytes32"]
    numbers = [int(signed[name]) for name in ("value", "validAfter", "validBefore")]
    values = [signed["from"], signed["to"], *numbers, bytes.fromhex(signed["nonce"][2:])]
    selector = function_signature_to_4byte_selector(f"transferWithAuthorization({','.join(types)})")
    return selector + encode(types, [*values, signature[64], signature[:32], signature[32:64]])


def _encoded(value):
    return base64.b64encode(json.dumps(value).encode()).decode()


def _decoded(header):
    return json.loads(base64.b64decode(header))
