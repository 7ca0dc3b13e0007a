"""Metered payments through the daemon and httpx, to npm's official seller and facilitator, with the real Permit2."""

import asyncio
import csv
from concurrent.futures import ThreadPoolExecutor

import pytest

from signerd_client import AsyncSigner, Denied
from tests.support.metered import CEILING, allowance, metered_market
from tests.support.signer import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    with metered_market(tmp_path_factory.mktemp("metered"), ("researcher", "writer", "editor")) as running:
        yield running
        assert not running.signer.journal("spending.suspected") and not running.signer.journal("spending.outside")
        running.signer.cli("audit", "verify")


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
        while True:
            try:
                return http.get(f"{market.url}/metered?charge={CEILING - number}").status_code
            except Denied as denied:
                assert denied.tag == "allowance.busy" and denied.retry_at

    with market.signer.client("editor") as signer, signer.httpx_client(trust_env=False) as http:
        assert list(ThreadPoolExecutor(4).map(buy, range(4))) == [200] * 4
    assert all(each.metered.has_permit for each in proved(market, "editor", 4))


def test_with_a_standing_allowance_32_in_parallel_all_settle(market):
    market.permit("writer", "50")

    async def buy():
        signer = AsyncSigner.from_file(market.signer.credential("writer"))
        async with signer, signer.httpx_client(trust_env=False, timeout=120) as http:
            return await asyncio.gather(*(http.get(f"{market.url}/metered?charge={n}") for n in range(1, 33)))

    assert [each.status_code for each in asyncio.run(buy())] == [200] * 32
    found = proved(market, "writer", 32)
    assert sorted(int(each.metered.proved_amount) for each in found) == list(range(1, 33))
    assert not any(each.metered.has_permit for each in found)
    assert allowance(market.chain, market.wallets["writer"]) == 50_000_000 - sum(range(1, 33))
