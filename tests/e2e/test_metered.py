"""Metered payments by every way in, to npm's official seller and facilitator, with the real Permit2."""

import asyncio
import base64
import csv
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from mcp import Client

from signerd_client import AsyncSigner, PaymentUnconfirmed, purchase
from signerd_client.calls import denial
from signerd_client.mcp.server import build
from signerd_client.mcp.upstream_server import RECEIPT, offering
from signerd_client.transport import PayingTransport
from tests.client import ways
from tests.client.paid_tools import paid_tools
from tests.client.proxying import proxying
from tests.client.scripted import PAY_TO, Scripted, challenge, encoded, mcp_server
from tests.sellers.check import Request
from tests.support.metered import CEILING, FACILITATOR, SCHEMES, allowance, metered_market
from tests.support.node_process import NodeProcess
from tests.support.signer import eventually, policy_text

pytestmark = pytest.mark.slow

AGENTS = "researcher", "writer", "editor", "ways", "unlucky", "blocked", "model", "worker", "patient", "walled"


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    with metered_market(tmp_path_factory.mktemp("metered"), AGENTS) as running:
        yield running
        assert not running.signer.journal("spending.suspected") and not running.signer.journal("spending.outside")
        running.signer.cli("audit", "verify")


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with NodeProcess(tmp_path_factory.mktemp("client")) as running:
        yield running


def post(url):
    return Request("POST", url, {}, b"", "", "", 0, lambda: None)


def proved(market, agent, count):
    def settled():
        with market.signer.client(agent) as signer:
            found = [each for each in signer.payments() if each.state == "settled"]
        return len(found) == count and found[::-1]

    return eventually(settled)


def test_a_wallet_with_no_gas_and_no_allowance_pays_for_what_it_used(market):
    wallet, asked = market.wallets["researcher"], {"metered": 30_000, "unsponsored": 1, "both": CEILING}
    with market.signer.client() as signer, signer.httpx_client(trust_env=False, timeout=60) as http:
        for path, charge in asked.items():
            assert http.get(f"{market.url}/{path}?charge={charge}").json() == {"answer": 42}
    assert market.chain.balance(wallet) == 100_000_000 - sum(asked.values())
    assert market.chain.rpc("eth_getBalance", wallet, "latest") == "0x0"

    figures = [(p.metered.ceiling_cost, p.metered.proved_cost, p.spent) for p in proved(market, "researcher", 3)]
    assert figures == [("0.10", cost, cost) for cost in ("0.03", "0.000001", "0.10")]
    rows = csv.DictReader(market.signer.cli("payments", "--agent", "researcher", "--csv").out.splitlines())
    assert {(row["scheme"], row["amount"], row["proved_amount"]) for row in rows} == {
        ("upto", str(CEILING), str(charge)) for charge in asked.values()
    }


def test_without_a_standing_allowance_parallel_calls_take_turns_and_none_is_lost(market):
    def buy(number):
        return http.get(f"{market.url}/metered?charge={CEILING - number}").status_code

    with market.signer.client("editor") as signer, signer.httpx_client(trust_env=False) as http:
        assert list(ThreadPoolExecutor(4).map(buy, range(4))) == [200] * 4
    assert all(each.metered.has_permit for each in proved(market, "editor", 4))


def test_with_a_standing_allowance_32_in_parallel_all_settle(market):
    permit = "permit", "writer", "--facilitator", f"{market.url}/facilitator", "--amount"
    beyond_the_balance = market.signer.cli(*permit, "500", check=False)
    assert beyond_the_balance.code == 1 and "refused" in beyond_the_balance.err and "data  0x" in beyond_the_balance.out
    assert market.signer.json(*permit, "50")["status"] == "sent"
    assert market.chain.balance(market.wallets["writer"]) == 100_000_000

    async def buy():
        signer = AsyncSigner.from_file(market.signer.credential("writer"))
        async with signer, signer.httpx_client(trust_env=False, timeout=120) as http:
            return await asyncio.gather(*(http.get(f"{market.url}/metered?charge={n}") for n in range(1, 33)))

    assert [each.status_code for each in asyncio.run(buy())] == [200] * 32
    found = proved(market, "writer", 32)
    assert sorted(int(each.metered.proved_amount) for each in found) == list(range(1, 33))
    assert not any(each.metered.has_permit for each in found)
    assert allowance(market.chain, market.wallets["writer"]) == 50_000_000 - sum(range(1, 33))


def test_every_way_in_pays_for_a_stream_one_after_another_and_reports_the_sellers_word(market, node):
    every = [*ways.ALL, ways.httpx2_client, ways.async_httpx2_client, node.buying]
    for way in every:
        with way(market.signer.credential("ways")) as buy:
            seen = buy(post(f"{market.url}/metered?stream=1&charge=90000"))
        assert (seen["outcome"], seen["text"], seen["seller_cost"]) == ("delivered", "data: 4\n\ndata: 2\n\n", "0.09")
    figures = [each.metered for each in proved(market, "ways", len(every))]
    assert {(m.ceiling_cost, m.seller_cost, m.proved_cost, m.has_permit) for m in figures} == {
        ("0.10", "0.09", "0.09", True)
    }


def test_an_error_or_a_receipt_for_zero_holds_up_nothing_and_a_412_is_no_second_purchase(market, node):
    class Losing(httpx.HTTPTransport):
        def handle_request(self, request):
            response = super().handle_request(request)
            if response.status_code == 200:
                response.close()
                raise httpx.ReadError("lost")
            return response

    credential = market.signer.credential("unlucky")
    for number, way in enumerate((ways.httpx_client, node.buying)):
        with way(credential) as buy:
            assert buy(post(f"{market.url}/metered?fail=503&n={number}"))["outcome"] == "unknown"
            assert buy(post(f"{market.url}/metered?charge=0&n={number}"))["seller_cost"] == "0.00"
    with market.signer.client("unlucky") as signer, httpx.Client(transport=PayingTransport(signer, Losing())) as http:
        for said in ("was lost", "412, which", "412, which"):
            with pytest.raises(PaymentUnconfirmed, match=said) as raised:
                http.post(f"{market.url}/metered", timeout=60)
            assert raised.value.outcome == "unknown"
        proved(market, "unlucky", 1)
        assert (len({each.request_id for each in signer.payments()}), signer.spending().total.spent) == (5, "0.50")
    assert market.chain.balance(market.wallets["unlucky"]) == 100_000_000 - CEILING


def test_behind_a_withheld_permit_a_client_waits_and_then_the_proxy_says_to_retry(market, monkeypatch):
    def collect_late(denied, *more):
        monkeypatch.undo()
        assert http.get(url, headers={held.header_name: held.header_value}).status_code == 200
        return denial(denied, *more)

    monkeypatch.setattr(purchase, "_TURNS", 0)
    url, credential = f"{market.url}/metered", market.signer.credential("blocked")
    with market.signer.client("blocked") as signer, proxying(credential) as base, httpx.Client(timeout=60) as http:
        held = signer.authorize(url=url, request_id="held", header=http.get(url).headers["payment-required"])
        busy = http.get(f"{base}/shop/metered?charge=5")
        assert (busy.status_code, busy.json()["error"]["type"]) == (429, "wallet_busy")
        assert busy.headers["retry-after"] and "x-should-retry" not in busy.headers
        # The first seller collects only once the signer has told the client that the wallet is busy.
        monkeypatch.undo()
        monkeypatch.setattr(purchase, "denial", collect_late)
        shown = http.get(f"{base}/shop/metered?charge=5").headers
    assert (shown["signerd-ceiling"], shown["signerd-seller-cost"]) == ("0.10", "0.000005")


async def test_a_model_is_told_to_pay_the_same_quote_again_at_a_busy_wallet(market, monkeypatch):
    monkeypatch.setattr(purchase, "_TURNS", 0)
    url = f"{market.url}/metered"
    signer = AsyncSigner.from_file(market.signer.credential("patient"))
    async with signer, Client(build(signer)) as host, httpx.AsyncClient(trust_env=False, timeout=60) as http:
        held = await signer.authorize(
            url=url, request_id="held", header=(await http.get(url)).headers["payment-required"]
        )
        quoted = await host.call_tool("get_price", {"url": f"{url}?charge=5"})
        quote = {"quote_id": quoted.structured_content["quote_id"]}
        busy = (await host.call_tool("pay_quote", quote)).structured_content
        assert (busy["tag"], busy["outcome"], "same quote_id" in busy["next"]) == ("allowance.busy", "not_paid", True)
        monkeypatch.undo()
        assert (await http.get(url, headers={held.header_name: held.header_value})).status_code == 200
        assert (await host.call_tool("pay_quote", quote)).structured_content["seller_cost"] == "0.000005"
        assert len(await signer.payments()) == 2


async def test_a_412_at_a_tools_http_paywall_is_unconfirmed_and_its_retry_is_the_same_purchase(market):
    def answer(meta, headers):
        if "payment-signature" not in headers:
            return 402, {"PAYMENT-REQUIRED": encoded(asked)}, None
        payment = json.loads(base64.b64decode(headers["payment-signature"]))
        nonces.append(payment["payload"]["permit2Authorization"]["nonce"])
        return 412, {}, "permit2_allowance_required"

    asked, nonces = challenge(offer={"scheme": "upto", "extra": {"facilitatorAddress": FACILITATOR}}), []
    with Scripted() as seller:
        pin = f'[payees.wall]\norigin = "{seller.origin}"\npay_to = "{PAY_TO}"\n{SCHEMES}\n'
        policy = policy_text(AGENTS, origin=market.url, payee=SCHEMES, payees='"*"') + pin
        await asyncio.to_thread(market.signer.apply, policy)
        signer, url = AsyncSigner.from_file(market.signer.credential("walled")), mcp_server(seller, answer)
        async with signer, offering(signer, url, 1) as server, Client(server) as host:
            results = [(await host.call_tool("get_weather", {})).structured_content for _ in range(2)]
    assert [(each["status"], each["outcome"]) for each in results] == [("unconfirmed", "unknown")] * 2
    assert (len(nonces), len(set(nonces))) == (2, 1)


async def test_a_model_is_told_of_the_ceiling_and_pays_a_metered_tool(market):
    with paid_tools(f"{market.url}/facilitator", "upto") as tools:
        pin = f'[payees.tools]\norigin = "{tools.origin}"\npay_to = "{tools.pay_to}"\n{SCHEMES}\n'
        policy = policy_text(AGENTS, origin=market.url, payee=SCHEMES, payees='"*"') + pin
        await asyncio.to_thread(market.signer.apply, policy)
        async with AsyncSigner.from_file(market.signer.credential("model")) as signer:
            async with Client(build(signer)) as host:
                quote = (await host.call_tool("get_price", {"url": f"{market.url}/metered"})).structured_content
            assert (quote["price"], quote["price_is_ceiling"], "ceiling" in quote["next"]) == ("0.10", True, True)
            async with offering(signer, tools.url, 1) as server, Client(server) as host:
                receipt = (await host.call_tool("get_weather", {})).meta[RECEIPT]
                assert (receipt["status"], receipt["price_is_ceiling"], receipt["seller_cost"]) == (
                    "paid",
                    True,
                    "0.01",
                )
                await asyncio.to_thread(proved, market, "model", 1)
                [listed] = (await host.call_tool("get_status", {})).structured_content["payments"]
    assert [listed[key] for key in ("price", "seller_cost", "proved_cost")] == ["0.01"] * 3


def test_runs_last_line_and_the_lists_keep_the_three_amounts_apart(market):
    def client(*arguments):
        env = os.environ | {"SIGNERD_CREDENTIAL": str(market.signer.credential("worker"))}
        command = [sys.executable, "-m", "signerd_client", *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True, timeout=120)

    ran = client("run", "--budget", "1", "--", "sh", "-c", 'curl -fs "$SIGNERD_PROXY/shop/metered?charge=30000"')
    assert "Metered purchases: ceilings 0.10 for 1, sellers say 0.03 for 1, proved " in ran.stderr.splitlines()[-1]
    proved(market, "worker", 1)
    assert "spent 0.03  settled (ceiling 0.10, seller said 0.03, proved 0.03)" in client("payments").stdout
    assert "settled (proved 0.03, seller said 0.03)" in market.signer.cli("payments", "--agent", "worker").out
