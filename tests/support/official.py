"""The official x402 Python seller and facilitator, on loopback and settling on an Anvil."""

import socket
import threading
from contextlib import ExitStack, contextmanager

import uvicorn
from eth_account import Account
from fastapi import FastAPI, Request, Response
from x402 import x402FacilitatorSync, x402ResourceServer
from x402.extensions import sign_in_with_x as siwx
from x402.http import FacilitatorConfig, HTTPFacilitatorClient
from x402.http.middleware.fastapi import payment_middleware
from x402.mechanisms.evm import FacilitatorWeb3Signer
from x402.mechanisms.evm.exact import register_exact_evm_facilitator, register_exact_evm_server
from x402.schemas.helpers import parse_payment_payload, parse_payment_requirements

from tests.support.chain import NETWORK
from tests.support.tools import wait_for

PRICES = {"GET /weather": "$0.01", "POST /echo": "$0.02", "GET /report": "$0.75"}
WEATHER = {"weather": "sunny"}
REPORT = {"report": "the long one"}


class Official:
    """Use as a context manager. It sells PRICES at `url`, to be paid to `pay_to`; `GET /free` costs nothing.

    `GET /members/NAME` costs 0.01 once, and then admits that wallet when it signs in.

    While `lose_answers` is above 0, a request that has settled counts it down and has its connection cut.
    `payments` lists the payment headers that have arrived.
    """

    def __init__(self, chain, timeout_seconds=300):
        self.pay_to = Account.create().address
        self.lose_answers = 0
        self.payments = []
        self._chain = chain
        self._timeout_seconds = timeout_seconds

    def __enter__(self):
        with ExitStack() as stack:
            self.facilitator_url = stack.enter_context(_serving(_facilitator(self._chain)))
            self.url = stack.enter_context(_serving(self._answer))
            self._shop = _shop(self.url, self.facilitator_url, self.pay_to, self._timeout_seconds)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    async def _answer(self, scope, receive, send):
        if payment := dict(scope["headers"]).get(b"payment-signature"):
            self.payments.append(payment.decode())

        async def send_or_lose(message):
            if self.lose_answers > 0 and payment and message.get("status") == 200:
                self.lose_answers -= 1
                # ASGI has no message that drops a connection, so this reaches into uvicorn's request.
                send.__self__.disconnected = True
                send.__self__.transport.abort()
            await send(message)

        await self._shop(scope, receive, send_or_lose)


def _facilitator(chain):
    """The SDK has a facilitator but no HTTP app for it."""
    account = Account.create()
    chain.rpc("anvil_setBalance", account.address, hex(10**20))
    facilitator = x402FacilitatorSync()
    register_exact_evm_facilitator(facilitator, FacilitatorWeb3Signer(account.key.hex(), chain.url), networks=NETWORK)
    app = FastAPI()

    def run(step, body):
        requirements = parse_payment_requirements(body["x402Version"], body["paymentRequirements"])
        return _json(step(parse_payment_payload(body["paymentPayload"]), requirements))

    @app.get("/supported")
    def supported():
        return _json(facilitator.get_supported())

    @app.post("/verify")
    def verify(body: dict):
        return run(facilitator.verify, body)

    @app.post("/settle")
    def settle(body: dict):
        return run(facilitator.settle, body)

    return app


def _json(model):
    return model.model_dump(by_alias=True, exclude_none=True)


def _shop(origin, facilitator_url, pay_to, timeout_seconds):
    # Without a URL, the SDK would call a public facilitator.
    server = x402ResourceServer(HTTPFacilitatorClient(FacilitatorConfig(url=facilitator_url, timeout=120)))
    register_exact_evm_server(server, NETWORK)
    offer = {"scheme": "exact", "payTo": pay_to, "network": NETWORK, "maxTimeoutSeconds": timeout_seconds}
    routes = {route: {"accepts": {**offer, "price": price}} for route, price in PRICES.items()}
    sign_in = siwx.CreateSIWxRequestHookOptions(storage=siwx.InMemorySIWxStorage(), origin=origin)
    server.register_extension(siwx.create_siwx_resource_server_extension(sign_in))
    routes["GET /members/*"] = {"accepts": {**offer, "price": "$0.01"}, "extensions": siwx.declare_siwx_extension()}
    app = FastAPI()
    app.middleware("http")(payment_middleware(routes, server))
    app.get("/weather")(lambda: WEATHER)
    app.get("/members/{name}")(lambda: WEATHER)
    app.get("/report")(lambda: REPORT)
    app.get("/free")(lambda: {"free": True})

    @app.post("/echo")
    async def echo(request: Request):
        return Response(await request.body(), media_type=request.headers.get("content-type"))

    return app


@contextmanager
def _serving(app):
    config = uvicorn.Config(
        app, timeout_keep_alive=600, interface="asgi3", lifespan="off", loop="asyncio", ws="none", log_config=None
    )
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_for(lambda: server.started, "uvicorn")
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = server.force_exit = True
            thread.join()
