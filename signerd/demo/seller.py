"""A small x402 seller. It checks each signature with eth-account, which shares no code with the signer."""

import base64
import json
import threading
import time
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


class Seller(ThreadingHTTPServer):
    """No chain is involved: like the token contract, it takes each nonce once."""

    def __init__(self, pay_to: str = PAYEE) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.pay_to = pay_to
        self.paid: dict[str, int] = {}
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
        payload = json.loads(base64.b64decode(header))["payload"]
        message = payload["authorization"]
        signed = encode_typed_data(_DOMAIN, _TYPES, message)
        payer: str = Account.recover_message(signed, signature=payload["signature"])
        terms = message["from"], message["to"], int(message["value"])
        if terms != (payer, self.pay_to, price) or int(message["validBefore"]) < time.time():
            return None
        self.paid[message["nonce"]] = price
        return payer


class _Handler(BaseHTTPRequestHandler):
    server: Seller

    def do_GET(self) -> None:
        price = PRICES.get(self.path.partition("?")[0])
        header = self.headers.get("PAYMENT-SIGNATURE")
        if price is None:
            self.send_error(404)
        elif header and (payer := self.server.take(header, price)):
            self._answer(200, {"payer": payer}, {})
        else:
            resource = {"url": self.server.origin + self.path, "description": "Market data, updated daily"}
            challenge = {"x402Version": 2, "resource": resource, "accepts": [self.server.offer(price)]}
            self._answer(402, {}, {"PAYMENT-REQUIRED": base64.b64encode(json.dumps(challenge).encode()).decode()})

    def _answer(self, status: int, content: object, headers: dict[str, str]) -> None:
        body = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Type": "application/json", "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The demo has one screen."""
