"""A node provider on loopback, in front of an Anvil, with the limits and faults that real ones have."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from hardware.messages import keccak256
from tests.support.chain import USDC, RpcError

API_KEY = "k3y-of-the-provider"
ARC = 5042002
ARC_USDC = "0x3600000000000000000000000000000000000000"
NATIVE_LOGGER = "0x" + "ff" * 19 + "fe"

_TRANSFER = "0x" + keccak256(b"Transfer(address,address,uint256)").hex()
_PAUSED, _BLACKLISTED = ("0x" + keccak256(name)[:4].hex() for name in (b"paused()", b"isBlacklisted(address)"))


class Refusal(Exception):
    """An HTTP status, and a JSON-RPC error's code and message. With no message, the body is not JSON."""


# In the manner of the providers that are known for each.
UNAVAILABLE = Refusal(503, None, None)
RATE_LIMITED = Refusal(429, -32005, "request rate exceeded")
LAGGING = Refusal(200, -32000, "header not found")
NO_TRIE = Refusal(200, -32000, "missing trie node")
ARCHIVE_ONLY = Refusal(403, -32602, "Archive requests require a personal token")
PRUNED = Refusal(200, -32000, "requested height has been pruned")
UNHEARD_OF = Refusal(403, -32099, "nyet")


class Provider:
    """Use as a context manager, and set the attributes at any time."""

    def __init__(self, chain):
        self.drops = lambda log: False  # from eth_getLogs; receipts keep them
        self.max_range = None
        self.max_batch = None
        self.state_depth = None  # how many blocks back eth_call works
        self.no_state = NO_TRIE
        self.oldest_block = 0  # of blocks, logs and state
        self.no_block = PRUNED  # or None, for a block that is null
        self.log_lag = 0  # the newest blocks, whose logs are silently left out
        self.receipts = True
        self.log_times = True
        self.chain_id = None
        self.paused = False
        self.blacklist = None  # addresses. With None, the token has neither of Circle's two functions
        self.native_sends = None  # transactions that Arc would log as native only. With None, this is not Arc
        self.throttle = 0  # counts down, refusing a request each time
        self.reply = None  # a status and a body, for every request
        self.before = lambda method, params: None  # may raise a Refusal
        self.calls = []
        self._chain = chain

    def __enter__(self):
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                provider.headers = self.headers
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
            return (429, b"") if self.throttle % 2 else (200, _error(None, -32005, "request rate exceeded"))
        if not isinstance(request, list):
            return self._call(request)
        if self.max_batch and len(request) > self.max_batch:
            return 200, _error(None, -32005, "too many calls")
        answers = [self._call(each) for each in reversed(request)]
        return next((each for each in answers if each[0] != 200), (200, [body for _, body in answers]))

    def _call(self, call):
        self.calls.append(call["method"])
        try:
            self.before(call["method"], call["params"])
            params = json.loads(json.dumps(call["params"]).replace(ARC_USDC, USDC))
            return 200, {"jsonrpc": "2.0", "id": call["id"], "result": self._result(call["method"], params)}
        except Refusal as refusal:
            status, code, message = refusal.args
            return status, _error(call["id"], code, message) if message else b"<html>"
        except (RpcError, httpx.HTTPError) as error:
            return 200, _error(call["id"], -32000, str(error))

    def _result(self, method, params):
        if method == "eth_chainId" and self.chain_id:
            return hex(self.chain_id)
        if method == "eth_getLogs":
            return self._logs(params[0])
        if method == "eth_call":
            return self._read(*params)
        if method == "eth_getBlockByNumber" and params[0].startswith("0x") and int(params[0], 16) < self.oldest_block:
            if self.no_block:
                raise self.no_block
            return None
        result = self._chain.rpc(method, *params)
        if method == "eth_getTransactionReceipt" and result:
            return result | {"logs": self._as_on_arc(result["logs"])} if self.receipts else None
        return result

    def _head(self):
        return int(self._chain.rpc("eth_blockNumber"), 16)

    def _read(self, call, block):
        too_deep = self.state_depth is not None and self._head() - int(block, 16) > self.state_depth
        if too_deep or int(block, 16) < self.oldest_block:
            raise self.no_state
        if self.blacklist is not None and call["data"].startswith((_PAUSED, _BLACKLISTED)):
            listed = "0x" + call["data"][-40:] in map(str.lower, self.blacklist)
            return f"0x{self.paused if call['data'] == _PAUSED else listed:064x}"
        return self._chain.rpc("eth_call", call, block)

    def _logs(self, wanted):
        first, last = int(wanted["fromBlock"], 16), int(wanted["toBlock"], 16)
        if self.max_range and last - first >= self.max_range:
            raise Refusal(400, -32600, f"On this plan, eth_getLogs takes up to a {self.max_range} block range")
        if first < self.oldest_block:
            raise self.no_block or UNHEARD_OF
        if self.native_sends is None:
            logs = self._chain.rpc("eth_getLogs", wanted)
        else:
            source = NATIVE_LOGGER if wanted["address"] == NATIVE_LOGGER else ARC_USDC
            logs = self._as_on_arc(self._chain.rpc("eth_getLogs", wanted | {"address": USDC}))
            logs = [log for log in logs if log["address"] == source]
        newest = self._head() - self.log_lag if self.log_lag else last
        logs = [log for log in logs if int(log["blockNumber"], 16) <= newest and not self.drops(log)]
        return logs if self.log_times else [{k: v for k, v in log.items() if k != "blockTimestamp"} for log in logs]

    def _as_on_arc(self, logs):
        """Each transfer follows a native log with 18 decimals. A native send has that log alone."""
        if self.native_sends is None:
            return logs
        found = []
        for log in logs:
            index = int(log["logIndex"], 16)
            if log["topics"][0] == _TRANSFER:
                value = f"0x{int(log['data'], 16) * 10**12:064x}"
                found.append(log | {"address": NATIVE_LOGGER, "data": value, "logIndex": hex(2 * index)})
            if log["transactionHash"] not in self.native_sends:
                found.append(log | {"address": ARC_USDC, "logIndex": hex(2 * index + 1)})
        return found


def _error(number, code, message):
    return {"jsonrpc": "2.0", "id": number, "error": {"code": code, "message": message}}
