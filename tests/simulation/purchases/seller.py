"""A seller behind an httpx transport, which does to each payment what the caller's step has scripted."""

import asyncio
import base64
import json
from typing import NamedTuple

import httpx

from tests.simulation import eip712
from tests.simulation.devices import AGENT_OF
from tests.simulation.purchases.clock import Host
from tests.simulation.purchases.history import Sale
from tests.simulation.world import ADDRESSES, CENT, ORIGINS, SELLERS, TOKENS, require

ORIGIN, TOKEN = ORIGINS["shop"], TOKENS["usdc"]
OWNER_OF = {address: name for name, address in ADDRESSES.items()}
_WAY = 0.02


class Act(NamedTuple):
    # "deliver", "job", "requote", "hang up", "break off" or a status. To a poll, "job" says that it is not ready.
    answer: str | int = "deliver"
    settles: bool = True
    after: int = 0  # milliseconds until the head of the answer
    body_after: int = 0


def encode(fields):
    return base64.b64encode(json.dumps(fields).encode()).decode()


def offer_in(header):
    (offer,) = json.loads(base64.b64decode(header))["accepts"]
    return OWNER_OF[offer["payTo"]], int(offer["amount"]) // CENT


class Seller:
    def __init__(self, history, chain, loop):
        self.cents, self.timeout = 20, 30
        self.rotates = False  # each 402 names another of its addresses
        self.serves_again = True  # whether a payment that has settled still gets the goods
        self.scripts, self.sales = {}, []
        self._history, self._chain, self._loop, self._host = history, chain, loop, Host("seller")
        self._jobs, self._challenges = {}, 0

    def settle(self, sale):
        if self._loop.now // 1000 < sale.valid_before:
            self._chain.add(self._loop.now, "usdc", sale.nonce, sale.agent, sale.pay_to, sale.cents)

    def transport(self, process):
        async def send(request):
            process.check_alive()
            # The seller goes on if the caller leaves.
            return await asyncio.shield(self._host.start(self._answer(request)))

        return httpx.MockTransport(send)

    async def _answer(self, request):
        this = self._history.tries[request.headers["x-try"]]
        await asyncio.sleep(_WAY)
        job = self._jobs.get(request.url.path)
        if not (payload := request.headers.get("payment-signature")):
            return self._challenge(request, job.cents if job else self.cents)
        sale, this.served = self._read(payload), None
        this.sales.append(sale)
        self.sales.append(sale)
        script = self.scripts[this.name]
        act = script.pop(0) if script else Act()
        if not self._accepts(sale, job):
            act = Act(402, settles=False)
        elif act.answer == "requote":
            self.cents = sale.cents + (10 if sale.cents < 30 else -10)
        elif act.settles:
            self.settle(sale)
        await asyncio.sleep(act.after / 1000 + _WAY)
        if act.answer == "hang up":
            raise httpx.ReadError("The seller hung up.")
        status, headers = self._head(request, act, sale, job)
        if status > 402:
            this.failed_at = self._loop.now
        return httpx.Response(status, headers=headers, stream=_Body(this, status, act))

    def _accepts(self, sale, job):
        settled, live = self._is_settled(sale), self._loop.now // 1000 < sale.valid_before
        if job:
            return sale.nonce == job.nonce and (settled or live)
        return self.serves_again if settled else live

    def _is_settled(self, sale):
        return ("usdc", sale.nonce, sale.agent) in self._chain.used

    def _head(self, request, act, sale, job):
        if act.answer in ("requote", 402):
            return 402, self._challenge(request, self.cents if act.answer == "requote" else sale.cents).headers
        status, headers = {"deliver": 200, "break off": 200, "job": 202}.get(act.answer, act.answer), {}
        if status < 400 and self._is_settled(sale):
            headers["payment-response"] = encode({"success": True, "transaction": sale.nonce})
        if status == 202 and not job:
            known = (path for path, each in self._jobs.items() if each.nonce == sale.nonce)
            headers["location"] = path = next(known, f"/jobs/{len(self._jobs)}")
            self._jobs[path] = sale
        return status, headers

    def _challenge(self, request, cents):
        self._challenges += 1
        offer = {
            "scheme": "exact",
            "network": f"eip155:{TOKEN.chain}",
            "asset": TOKEN.contract,
            "amount": str(TOKEN.units(cents)),
            "payTo": ADDRESSES[SELLERS[self._challenges % len(SELLERS) if self.rotates else 0]],
            "maxTimeoutSeconds": self.timeout,
            "extra": {"name": TOKEN.name, "version": TOKEN.version},
        }
        # A payment echoes this, and it makes each challenge differ from the last.
        fresh = {"ticket": {"info": {"serial": self._challenges}}}
        fields = {"x402Version": 2, "resource": {"url": str(request.url)}, "accepts": [offer], "extensions": fresh}
        return httpx.Response(402, headers={"payment-required": encode(fields)})

    def _read(self, payload):
        proof = json.loads(base64.b64decode(payload))["payload"]
        fields, signature = proof["authorization"], proof["signature"]
        terms = int(fields["value"]) // CENT, int(fields["validBefore"])
        message = eip712.transfer(TOKEN, fields["from"], fields["to"], *terms, fields["nonce"])
        require(message.is_signed_by_its_sender(signature), "1 a payment that no token would take", fields)
        who = AGENT_OF[fields["from"]], fields["nonce"], OWNER_OF[fields["to"]]
        return Sale(self._loop.now, *who, *terms, signature, payload)


class _Body(httpx.AsyncByteStream):
    def __init__(self, this, status, act):
        self._this, self._status, self._act = this, status, act

    async def __aiter__(self):
        await asyncio.sleep(self._act.body_after / 1000)
        yield b"goods"
        if self._act.answer == "break off":
            raise httpx.ReadError("The body broke off.")
        self._this.served = self._status
