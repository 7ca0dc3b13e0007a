"""A node provider on loopback, in front of an Anvil, with the limits and faults that real ones have."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.support.chain import RpcError

API_KEY = "k3y-of-the-provider"


class Provider:
    """Use as a context manager, and set the attributes at any time."""

    def __init__(self, chain):
        self.drops = lambda log: False  # from eth_getLogs; receipts keep them
        self.max_range = None
        self.max_batch = None
        self.state_depth = None  # how many blocks back eth_call works
        self.log_times = True
        self.chain_id = None
        self.throttle = 0  # counts down, refusing a request each time
        self.reply = None  # a status and a body, for every request
        self.before = lambda method, params: None
        self.calls = []
        self._chain = chain

    def __enter__(self):
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                status, body = provider._answer(json.loads(self.rfile.read(int(self.headers["content-length"]))))
                data = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                self.send_header("content-length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v2/{API_KEY}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        if self.reply:
            return self.reply
        if self.throttle:
            self.throttle -= 1
            return (429, b"") if self.throttle % 2 else (200, _error(None, "request rate exceeded"))
        if not isinstance(request, list):
            return 200, self._call(request)
        if self.max_batch and len(request) > self.max_batch:
            return 200, _error(None, "too many calls")
        return 200, [self._call(each) for each in reversed(request)]

    def _call(self, call):
        self.calls.append(call["method"])
        self.before(call["method"], call["params"])
        try:
            return {"jsonrpc": "2.0", "id": call["id"], "result": self._result(call["method"], call["params"])}
        except (RpcError, httpx.HTTPError) as error:
            return _error(call["id"], str(error))

    def _result(self, method, params):
        if method == "eth_chainId" and self.chain_id:
            return hex(self.chain_id)
        if method == "eth_call" and self.state_depth is not None:
            depth = int(self._chain.rpc("eth_blockNumber"), 16) - int(params[1], 16)
            if depth > self.state_depth:
                raise RpcError("missing trie node")
        if method != "eth_getLogs":
            return self._chain.rpc(method, *params)
        if self.max_range and int(params[0]["toBlock"], 16) - int(params[0]["fromBlock"], 16) >= self.max_range:
            raise RpcError(f"range exceeds limit of {self.max_range}")
        logs = [log for log in self._chain.rpc(method, *params) if not self.drops(log)]
        return logs if self.log_times else [{k: v for k, v in log.items() if k != "blockTimestamp"} for log in logs]


def _error(number, message):
    return {"jsonrpc": "2.0", "id": number, "error": {"code": -32005, "message": message}}
