"""A small x402 seller. It checks each signature with eth-account, which shares no code with the signer."""

import base64
import json
import socket
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from eth_account import Account
from eth_account.messages import encode_typed_data

PAYEE = "0x01989b6F69ED74b19FD01CDe2D4983b7995c5c69"
PRICES = {"/report": 10_000, "/forecast": 40_000, "/archive": 250_000, "/dataset": 4_500_000}

_USDC = "0x036CbD53842c5426634e7929541eC2318f3dCF7e"
_DOMAIN = {"name": "USDC", "version": "2", "chainId": 84532, "verifyingContract": _USDC}
_FIELDS = "address from,address to,uint256 value,uint256 validAfter,uint256 validBefore,bytes32 nonce"
_TYPES = {
    "TransferWithAuthorization": [dict(zip(("type", "name"), f.split(), strict=True)) for f in _FIELDS.split(",")]
}


def dollars(price: int) -> str:
    return f"{price / 1_000_000:.2f}"


class Seller(ThreadingHTTPServer):
    """No chain is involved: like the token contract, it counts each nonce once. It serves from when it is made."""

    request_queue_size = 128

    def __init__(
        self, pay_to: str = PAYEE, host: str = "127.0.0.1", port: int = 0, say: Callable[[str], None] | None = None
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        reached = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.origin = f"http://{f'[{reached}]' if ':' in reached else reached}:{self.server_port}"
        self.pay_to = pay_to
        self.paid: dict[str, int] = {}
        self._say = say
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def offer(self, price: int) -> dict[str, Any]:
        return {
            "scheme": "exact",
            "network": "eip155:84532",
            "amount": str(price),
            "asset": _USDC,
            "payTo": self.pay_to,
            "maxTimeoutSeconds": 300,
            "extra": {"name": "USDC", "version": "2"},
        }

    def take(self, header: str, price: int) -> str | None:
        """Returns the payer, if the header pays the price."""
        try:
            payload = json.loads(base64.b64decode(header))["payload"]
            message = payload["authorization"]
            signed = encode_typed_data(_DOMAIN, _TYPES, message)
            payer: str = Account.recover_message(signed, signature=payload["signature"])
            terms = message["from"], message["to"], int(message["value"])
            if terms != (payer, self.pay_to, price) or int(message["validBefore"]) < time.time():
                return None
        except Exception:  # eth-account's errors have no common base
            return None
        if self._say and message["nonce"] not in self.paid:
            self._say(f"Took a valid signature for {dollars(price)} USDC from {payer}.")
        self.paid[message["nonce"]] = price
        return payer


class _Handler(BaseHTTPRequestHandler):
    server: Seller

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        price, header = PRICES.get(path), self.headers.get("PAYMENT-SIGNATURE")
        if price is None:
            self._answer(200 if path == "/" else 404, {"for_sale": {p: dollars(n) for p, n in PRICES.items()}}, {})
        elif header and (payer := self.server.take(header, price)):
            self._answer(200, {"sold": path, "payer": payer}, {})
        else:
            # Behind a forwarded port, the buyer knows it by another address than its own.
            origin = f"http://{self.headers['Host']}" if "Host" in self.headers else self.server.origin
            resource = {"url": origin + self.path, "description": "Market data, updated daily"}
            challenge = {"x402Version": 2, "resource": resource, "accepts": [self.server.offer(price)]}
            self._answer(402, {}, {"PAYMENT-REQUIRED": base64.b64encode(json.dumps(challenge).encode()).decode()})

    def _answer(self, status: int, content: object, headers: dict[str, str]) -> None:
        body = json.dumps(content).encode() + b"\n"
        self.send_response(status)
        for name, value in {**headers, "Content-Type": "application/json", "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The demo has one screen."""
