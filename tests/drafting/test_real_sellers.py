"""Sellers made with the official Bazaar extension and with Cloudflare's library, discovered and then paid."""

import asyncio
import json
import subprocess
from decimal import Decimal

import pytest
from mcp import Client

from policy.load import load_policy
from signerd_client import AsyncSigner
from signerd_client.mcp.upstream_server import offering
from tests.support.cloudflare import cloudflare_tools
from tests.support.signer import PAYEE, RunningSigner
from tests.support.tools import ROOT, tool

pytestmark = pytest.mark.slow

AGENTS = '[defaults]\nnetworks = "base-sepolia"\nmax_payment = 1\nbudgets.day = 0.10\n[agents.buyer]\n'


@pytest.fixture
def facilitator(other):
    """It takes every payment."""
    kinds = [{"x402Version": 2, "scheme": "exact", "network": "eip155:84532"}]
    other.publishes("/supported", {"kinds": kinds, "extensions": [], "signers": {}})
    other.publishes("/verify", {"isValid": True})
    other.publishes("/settle", {"success": True, "transaction": "0x" + "11" * 32, "network": "eip155:84532"})
    return other.origin


@pytest.fixture
def bazaar(facilitator):
    command = [tool("node"), ROOT / "tests/support/node/bazaar.mjs", facilitator, PAYEE]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        process.kill()


def described(file, origin):
    payee = load_policy(file.read_text()).pins[origin]
    inputs = {pattern: {each.name: each.written for each in route.inputs} for pattern, route in payee.routes.items()}
    return {price.pattern: (price.cap, inputs.get(price.pattern)) for price in payee.prices}


def test_what_is_pinned_from_bazaar_data_can_be_bought(bazaar, tmp_path):
    with RunningSigner(tmp_path) as signer:
        signer.add_agent("buyer")
        signer.apply(AGENTS)
        file = signer.home / "policy.toml"
        by_url = "payee", "add", f"{bazaar}/jobs/17", f"{bazaar}/tides/oslo", "--policy", tmp_path / "urls.toml"
        assert "--sign-in" in signer.cli(*by_url, "--yes", check=False).err
        assert "Agents may sign in there" not in signer.cli(*by_url, input="n\n", check=False).out
        signer.cli(*by_url, input="y\ny\n")
        assert load_policy((tmp_path / "urls.toml").read_text()).pins[bazaar].sign_in

        add = "payee", "add", bazaar, "--discover", "--allow-effects", "--sign-in", "--yes", "--agent", "buyer"
        assert "will be denied" not in signer.cli(*add).out
        assert described(file, bazaar) == {
            "GET /tides/{id}": (10_000, {"port": "string", "unit": "optional string"}),
            "POST /forecast": (50_000, {"days": "integer"}),
            "GET /jobs/{id}": (0, None),
        }
        signer.cli("policy", "apply", "--yes")
        with signer.start().client("buyer") as buyer, buyer.httpx_client() as http:
            assert http.get(f"{bazaar}/tides/bergen").json() == {"port": "bergen"}
            assert http.post(f"{bazaar}/forecast", json={"days": 2}).json() == {"days": 2}
            assert http.get(f"{bazaar}/jobs/9").json() == {"id": "9"}
        assert signer.json("payee", "check", "--allow-effects")["routes"] == []

        file.write_text(file.read_text() + "[agents.absent]\n")
        told = signer.cli(*add, "--agent", "absent").out
        assert "POST /forecast will be denied (budget.agent)" in told and "absent has no wallet" in told
        signer.cli("freeze", "buyer")
        assert "will be denied (frozen.agent)" in signer.cli(*add).out


async def buy_each_tool(credential):
    """As a host that knows a city, and takes the rest from the catalogue."""
    async with AsyncSigner.from_file(credential) as signer:
        [payee] = (await signer.catalog()).payees
        async with offering(signer, payee.routes[0].url, Decimal("0.02")) as server, Client(server) as host:
            calls = [(r.tool, {each.name: "Oslo" for each in r.inputs if each.required}) for r in payee.routes]
            return [json.loads((await host.call_tool(*call)).content[1].text) for call in calls]


def test_cloudflares_paid_tools_are_found_at_the_origin_and_bought(facilitator, cli, tmp_path):
    (file := tmp_path / "policy.toml").write_text(AGENTS)
    with cloudflare_tools(facilitator, PAYEE) as shop, RunningSigner(tmp_path / "signer") as signer:
        add = "payee", "add", shop.origin, "--discover", "--policy", file, "--agent", "buyer", "--yes"
        ran = cli(*add)
        assert (ran.code, ran.out.count("NOT ASKED, as listed"), file.read_text()) == (1, 2, AGENTS)
        assert cli(*add, "--allow-effects").code == 0
        assert described(file, shop.origin) == {
            "TOOL get_weather": (10_000, {"city": "string", "days": "optional integer"}),
            "TOOL get_news": (20_000, {}),
        }
        signer.add_agent("buyer")
        signer.apply(file.read_text())
        bought = asyncio.run(buy_each_tool(signer.start().credential("buyer")))
        assert bought == [{"get_news": {}}, {"get_weather": {"city": "Oslo"}}]
        found = json.loads(cli("payee", "check", "--policy", file, "--json", "--allow-effects").out)
    assert (found["ok"], found["routes"], [each["quotes"][0]["pay_to"] for each in found["probes"]]) == (
        True,
        [],
        [PAYEE] * 2,
    )
