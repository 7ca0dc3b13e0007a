"""Signer and AsyncSigner against the real daemon: expiry, gateways, renewal and restarts."""

import asyncio
import json
import signal
import time

import httpx
import pytest

from signerd_client import AsyncSigner, Denied, NotFound, PaymentUnconfirmed, Unauthenticated, Unavailable
from signerd_client.endpoint import Endpoint
from tests.client.scripted import LOST, PAY_TO, asks, delivers
from tests.support.chain import NETWORK, USDC
from tests.support.signer import SHOP, RunningSigner, challenge, policy_text
from tests.support.tools import free_port, wait_for


def test_a_retry_after_the_signature_expired_does_not_move_the_money_twice(world):
    """One answer is lost after it settled. Another payment never arrives, so its retry is the one that pays."""
    weather, again = f"{world.official.url}/weather", f"{world.official.url}/weather?again"
    with world.daemon.client("hasty") as signer, signer.httpx_client() as http, world.expecting(20_000):
        world.official.lose_answers = 1
        with pytest.raises(PaymentUnconfirmed) as lost:
            http.get(weather)
        header = httpx.get(again).headers["payment-required"]
        unsent = signer.authorize(url=again, header=header, request_id="unsent")
        wait_for(lambda: time.time() > unsent.authorization.valid_before + 1, "the signatures to expire")

        with pytest.raises(PaymentUnconfirmed) as retried:
            http.get(weather, extensions={"signerd": {"request_id": lost.value.request_id}})
        assert http.get(again, extensions={"signerd": {"request_id": "unsent"}}).status_code == 200
    assert retried.value.payment.signature != lost.value.payment.signature
    assert retried.value.payment.authorization.nonce == lost.value.payment.authorization.nonce


def test_waiting_for_a_person_does_not_outlast_the_approval(world, seller):
    route = seller.route(asks("750000"))
    with (
        world.daemon.client("hasty") as signer,
        signer.httpx_client(wait_for_approval=True) as http,
        pytest.raises(Denied, match="PA_APPROVAL_EXPIRED"),
    ):
        http.get(route.url)
    assert (len(route.visits), route.payments) == (2, [])


def test_the_sellers_claim_is_not_kept_from_the_journal(world, signer, seller):
    with signer.httpx_client() as http:
        paid = http.get(f"{world.official.url}/weather").extensions["signerd"]
    assert paid.settlement.transaction in json.dumps(world.daemon.journal()[-1])


def test_a_signer_that_is_away_for_the_report_does_not_cost_the_paid_answer(signer, seller, monkeypatch):
    async def away(*_, **__):
        raise Unavailable("away")

    monkeypatch.setattr("signerd_client.calls.Calls.report_settlement", away)
    with signer.httpx_client() as http:
        assert http.get(seller.route().url).content == b"goods"


def test_plain_terms_and_paging_lose_no_payment(world, seller):
    terms = {"network": NETWORK, "asset": USDC, "payee": PAY_TO, "amount": 7}
    with world.daemon.client("asker") as signer:
        payments = [signer.authorize(url=seller.origin, terms=terms, request_id=f"terms-{n}") for n in range(3)]
        assert [payment.request_id for payment in signer.payments(2)] == ["terms-2", "terms-1"]
        assert (payments[0].authorization.payer, payments[0].cost) == (signer.address, "0.000007")
        with pytest.raises(NotFound):
            signer.wait_for_approval("none", 0)


@pytest.fixture
def daemon(tmp_path):
    with RunningSigner(tmp_path) as running:
        running.add_agent()
        yield running


def test_a_gateway_of_40_agents_and_200_sellers_needs_no_second_channel(daemon, monkeypatch):
    agents = [f"agent-{number}" for number in range(40)]
    for name in agents:
        daemon.add_agent(name, "--wallet", "researcher")
    daemon.cli("credential", "issue", *agents, "--out", daemon.credential("gateway"))
    pins = "".join(f'[payees.s{n}]\norigin = "https://s{n}.example"\npay_to = "{PAY_TO}"\n' for n in range(200))
    daemon.apply(policy_text(agents, payee=pins, payees='["*"]', max_payment='"0.01"', budgets='{ "24h" = "0.05" }'))
    daemon.start()
    channels, opening = [], Endpoint.__init__
    monkeypatch.setattr(Endpoint, "__init__", lambda *arguments: channels.append(opening(*arguments)))

    def sellers(request):
        status, headers, body = delivers() if "payment-signature" in request.headers else asks()
        return httpx.Response(status, headers=headers, content=body)

    async def shop(gateway, position):
        async with gateway.for_agent(agents[position]).httpx_client(transport=httpx.MockTransport(sellers)) as http:
            bought = [await http.get(f"https://s{number}.example/") for number in range(position, 200, 40)]
            with pytest.raises(Denied, match="PA_OVER_BUDGET"):
                await http.get("https://s0.example/more")
        return [response.extensions["signerd"].payment for response in bought]

    async def everyone():
        async with AsyncSigner.from_file(daemon.credential("gateway")) as gateway:
            return await asyncio.gather(*(shop(gateway, position) for position in range(40)))

    payments = [payment for bought in asyncio.run(everyone()) for payment in bought]
    assert len({payment.authorization.nonce for payment in payments}) == 200
    assert len({payment.authorization.payer for payment in payments}) == 1
    assert len(channels) == 1


def test_renewal_failover_and_a_restart_change_no_payment_and_a_freeze_stops_the_resend(daemon, seller):
    pin = f'[payees.scripted]\norigin = "{seller.origin}"\npay_to = "{PAY_TO}"'
    daemon.apply(policy_text(payee=pin, payees='["*"]'))
    daemon.start()
    order = {"url": SHOP, "header": challenge(), "request_id": "order-1"}
    with daemon.client() as signer:
        first = signer.authorize(**order)

        [old] = daemon.json("credential", "list")
        daemon.cli("credential", "issue", "researcher", "--out", daemon.credential("new"))
        daemon.cli("credential", "revoke", old["id"])
        with pytest.raises(Unauthenticated):
            signer.authorize(**order)
        renewed = json.loads(daemon.credential("new").read_text())
        renewed["endpoints"].insert(0, f"127.0.0.1:{free_port()}")
        daemon.credential().write_text(json.dumps(renewed))
        assert signer.authorize(**order).signature == first.signature

        daemon.stop(signal.SIGKILL)
        with pytest.raises(Unavailable):
            signer.authorize(**order)
        daemon.start()
        assert signer.authorize(**order).signature == first.signature

        route = seller.route(paid=[lambda: signer.freeze(reason="odd") and LOST])
        with signer.httpx_client() as http, pytest.raises(Denied, match="PA_FROZEN") as frozen:
            http.get(route.url)
        assert route.payments == [frozen.value.payment.header_value]
