"""Paid MCP tools, against the official SDK's seller and facilitator, settling on anvil."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager
from decimal import Decimal

import pytest
from mcp import Client, StdioServerParameters
from x402.mcp.client import x402MCPSession

from signerd_client import AsyncSigner, Denied, InvalidRequest
from signerd_client.mcp.tool_exchange import ToolExchange
from signerd_client.mcp.tools import call_tool
from signerd_client.mcp.upstream_server import RECEIPT, offering
from signerd_client.x402 import SignerdClient, purchase
from tests.client.paid_tools import VersionOne

pytestmark = pytest.mark.slow

OSLO = {"city": "Oslo"}


@pytest.fixture
def tools(world):
    before = world.chain.balance(world.tools.pay_to)
    world.tools.earned = lambda: world.chain.balance(world.tools.pay_to) - before
    return world.tools


@pytest.fixture
async def agent(world):
    async with AsyncSigner.from_file(world.credential("researcher")) as signer:
        yield signer


@asynccontextmanager
async def hosting(agent, tools, max_amount=None):
    async with offering(agent, tools.url, max_amount and Decimal(max_amount)) as server, Client(server) as host:
        yield host


async def consequential(host):
    return {tool.name for tool in (await host.list_tools()).tools if tool.meta["consequentialHint"]}


async def test_a_tool_gives_a_quote_and_only_pay_quote_spends(agent, tools):
    async with hosting(agent, tools) as host:
        assert await consequential(host) == {"pay_quote"}
        quote = (await host.call_tool("get_weather", OSLO)).structured_content
        assert (quote["status"], quote["price"], tools.earned()) == ("quoted", "0.01", 0)
        for _ in range(2):
            paid = await host.call_tool("pay_quote", {"quote_id": quote["quote_id"]})
            assert [block.type for block in paid.content] == ["text", "text", "image"]
            assert json.loads(paid.content[1].text) == {"get_weather": OSLO}
            assert paid.meta[RECEIPT]["outcome"] == "delivered" and paid.meta[RECEIPT]["transaction"]
    assert tools.earned() == 10_000
    assert (await agent.payments(1))[0].path == "/mcp#get_weather"


async def test_the_command_pays_at_once_within_a_stated_maximum(world, agent, tools):
    flags = [
        "mcp",
        f"--upstream={tools.url}",
        "--max-amount=0.05",
        "--label=via=mcp",
        "-HX-Key: k",
        f"--credential={world.credential('researcher')}",
    ]
    command = StdioServerParameters(command=sys.executable, args=["-m", "signerd_client", *flags], env=dict(os.environ))
    async with Client(command) as host:
        assert await consequential(host) >= {"get_weather", "get_report", "get_time"}
        assert (await host.call_tool("get_weather", OSLO)).meta[RECEIPT]["status"] == "paid"
        assert (await host.call_tool("get_report", {})).structured_content["tag"] == "cap.caller"
    assert tools.earned() == 10_000
    assert (await agent.payments(1))[0].labels == {"via": "mcp"}


async def test_a_free_tool_passes_through_and_cannot_take_one_of_our_names(agent, tools):
    async with hosting(agent, tools) as host:
        names = [tool.name for tool in (await host.list_tools()).tools]
        assert names.count("pay_quote") == names.count("seller_pay_quote") == 1
        assert json.loads((await host.call_tool("get_time", {})).content[0].text) == {"get_time": {}}
        assert json.loads((await host.call_tool("seller_pay_quote", {})).content[0].text) == {"pay_quote": {}}


async def test_prices_go_by_the_tools_name(agent, tools):
    prices = {"tools": {"TOOL get_weather": "0.01"}}
    async with agent.open_task("1", prices=prices) as task, hosting(task, tools, "1") as host:
        assert (await host.call_tool("get_news", {})).structured_content["tag"] == "route.unlisted"
        assert not (await host.call_tool("get_weather", OSLO)).is_error
        await agent.close_task(task.id)
        assert (await host.call_tool("get_time", {})).structured_content["tag"] == "fetch.inactive"
    assert tools.earned() == 10_000


async def test_a_held_tool_is_paid_after_its_approval(world, agent, tools):
    async with hosting(agent, tools, "1") as host:
        held = (await host.call_tool("get_report", {})).structured_content
        world.answer(held["approval_id"], True)
        assert (await host.call_tool("pay_quote", {"quote_id": held["quote_id"]})).meta[RECEIPT]["price"] == "0.75"
    assert tools.earned() == 750_000


async def test_a_lost_answer_is_not_paid_for_again(agent, tools):
    async with hosting(agent, tools, "1") as host:
        tools.lose_answers = 1
        assert (await host.call_tool("get_news", OSLO)).structured_content["status"] == "unconfirmed"
        assert (await host.call_tool("get_news", OSLO)).structured_content["outcome"] == "unknown"
    assert tools.earned() == 10_000


async def test_a_call_that_its_host_cancels_and_repeats_is_paid_once_and_answered(agent, tools, monkeypatch):
    send, answered, go_on = ToolExchange.send, asyncio.Event(), asyncio.Event()

    async def slowly(self, proof=None, wait=0):
        reply = await send(self, proof, wait)
        if proof:
            answered.set()
            await go_on.wait()
        return reply

    monkeypatch.setattr(ToolExchange, "send", slowly)
    async with hosting(agent, tools, "1") as host:
        first = asyncio.create_task(host.call_tool("get_weather", {"city": "Bergen"}))
        await answered.wait()
        first.cancel()
        await asyncio.wait([first])
        asyncio.get_running_loop().call_later(0.5, go_on.set)
        assert "Bergen" in (await host.call_tool("get_weather", {"city": "Bergen"})).content[1].text
        assert tools.earned() == 10_000
        await host.call_tool("get_weather", {"city": "Bergen"})
    assert tools.earned() == 20_000


async def test_an_ipv6_range_in_no_proxy_does_not_stop_it(agent, tools, monkeypatch):
    monkeypatch.setenv("no_proxy", "fd00::/8")
    async with hosting(agent, tools) as host:
        assert not (await host.call_tool("get_time", {})).is_error


async def test_a_tool_that_fails_after_its_payment_is_refused(agent, tools):
    async with hosting(agent, tools, "1") as host:
        failed = await host.call_tool("get_weather", {"fail": True})
    assert failed.is_error and failed.meta[RECEIPT]["outcome"] == "refused"


async def test_an_unpinned_server_is_not_contacted(world, agent):
    route = world.stranger.route()
    with pytest.raises(InvalidRequest, match="pin it"):
        async with offering(agent, route.url, None):
            pass
    assert route.visits == []


@pytest.mark.parametrize("url", ["", "127.0.0.1/mcp", "http://127.0.0.1:PORT/mcp"])
async def test_what_is_no_url_is_blamed_on_the_flag(agent, url):
    with pytest.raises(InvalidRequest, match="--upstream"):
        async with offering(agent, url, None):
            pass


async def test_python_pays_with_the_mcp_packages_client(agent, tools):
    async with Client(tools.url) as client:
        result, paid = await call_tool(agent, client, tools.url, "get_weather", OSLO, max_amount="0.01")
    assert "Oslo" in result.content[0].text and paid.settlement.success and tools.earned() == 10_000


async def test_the_sdks_own_session_pays_once_under_a_request_id(agent, tools):
    async with Client(tools.url) as client:
        session = x402MCPSession(VersionOne(client), SignerdClient(agent, mcp_url=tools.url))
        for _ in range(2):
            with purchase(request_id=tools.url):
                await session.call_tool("get_weather", OSLO)
        with pytest.raises(Denied) as denied, purchase(request_id=f"{tools.url}/2", max_amount="0.001"):
            await session.call_tool("get_weather", OSLO)
    assert (denied.value.tag, tools.earned()) == ("cap.caller", 10_000)
    assert (await agent.payments(1))[0].path.endswith("#get_weather")


@pytest.mark.parametrize("missing", ["mcp_url", "request_id"])
async def test_the_sdks_own_session_pays_nothing_that_it_cannot_name(agent, tools, missing):
    async with Client(tools.url) as client:
        paying = SignerdClient(agent, mcp_url=tools.url * (missing != "mcp_url"))
        with (
            pytest.raises(InvalidRequest, match=missing),
            purchase(request_id=None if missing == "request_id" else "a"),
        ):
            await x402MCPSession(VersionOne(client), paying).call_tool("get_weather", OSLO)
    assert tools.earned() == 0
