"""Each dialect of paid MCP servers: Cloudflare's real library, and the others as their sources have them."""

import base64
import json
import re
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from decimal import Decimal

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from x402.mcp.client import x402MCPSession

from signerd_client import AsyncSigner, Denied, InvalidRequest
from signerd_client.mcp.dialects import ToolAnswer, read_answer
from signerd_client.mcp.tool_exchange import HTTP_HOOKS
from signerd_client.mcp.tools import call_tool
from signerd_client.mcp.upstream_server import RECEIPT, offering
from signerd_client.x402 import SignerdClient, purchase
from tests.client.paid_tools import VersionOne
from tests.client.scripted import PAY_TO, TRANSACTION, challenge, encoded, mcp_server
from tests.support.chain import NETWORK, USDC
from tests.support.cloudflare import cloudflare_tools
from tests.support.node_process import NodeProcess

V1_OFFER = {"scheme": "exact", "network": "base-sepolia", "maxAmountRequired": "10000", "asset": USDC, "payTo": PAY_TO}
V1, V2 = {"x402Version": 1, "accepts": [V1_OFFER]}, challenge()
SETTLED = {"success": True, "transaction": TRANSACTION}
GOODS = {"content": [{"type": "text", "text": "goods"}]}


def failed(text="", **fields):
    return {"result": {"isError": True, "content": [{"type": "text", "text": text}], **fields}}


def error(code, data=None, message="Payment required"):
    return {"error": {"code": code, "message": message, "data": data}}


def snake(asked):
    return {key.replace("x402Version", "x402_version"): value for key, value in asked.items()}


def as_object(meta, headers):
    return meta.get("x402/payment") if isinstance(meta.get("x402/payment"), dict) else None


def in_base64(key):
    return lambda meta, headers: isinstance(meta.get(key), str) and json.loads(base64.b64decode(meta[key]))


def in_header(name):
    return lambda meta, headers: name in headers and json.loads(base64.b64decode(headers[name]))


def receipt(key="x402/payment-response", value=SETTLED):
    return {"result": GOODS | {"_meta": {key: value}}}


def vercel(key):
    asked = V1 | {"error": f"_meta.{key} is required"}
    return asked, lambda asked: failed(structuredContent=asked), in_base64(key), receipt(f"{key}-response")


# Its challenge, how it sends that, where it finds the payment, and its answer to that.
# An answer is a JSON-RPC response, or a status and headers before one.
DIALECTS = {
    "structured": (V2, lambda asked: failed(structuredContent=asked), as_object, receipt()),
    "structured_v1": (V1, lambda asked: failed(structuredContent=asked), as_object, receipt()),
    "text_among_words": (V2, lambda asked: failed(f"Error: {json.dumps(asked)} Pay first."), as_object, receipt()),
    "text_in_a_wrapper": (
        V1,
        lambda asked: failed(json.dumps({"x402/error": {"code": 402, "data": asked}})),
        as_object,
        receipt(),
    ),
    "snake_case": (
        V2,
        lambda asked: failed(structuredContent=snake(asked)),
        as_object,
        receipt(value=json.dumps(SETTLED)),
    ),
    "error_402": (V1, lambda asked: error(402, asked), as_object, receipt()),
    "error_32042": (V2, lambda asked: error(-32042, asked), as_object, receipt()),
    "error_32042_beside_others": (V2, lambda asked: error(-32042, {"x402": asked}), as_object, receipt()),
    "error_message": (V2, lambda asked: error(-32000, None, f"Tool {{x}}: {json.dumps(asked)}"), as_object, receipt()),
    "meta_in_base64": (
        V2,
        lambda asked: failed(_meta={"x402/error": encoded(asked)}),
        in_base64("x402/payment"),
        receipt(),
    ),
    "mcpay": (V1, lambda asked: failed(_meta={"x402/error": asked}), in_base64("x402/payment"), receipt()),
    "vercel": vercel("x402.payment"),
    "vercel_with_a_slash": vercel("x402/payment"),
    "http_paywall": (
        V2,
        lambda asked: (402, {"PAYMENT-REQUIRED": encoded(asked)}, None),
        in_header("payment-signature"),
        (200, {"PAYMENT-RESPONSE": encoded(SETTLED)}, {"result": GOODS}),
    ),
    "error_under_status_402": (
        V1,
        lambda asked: (402, {}, error(-32000, asked)),
        in_header("x-payment"),
        (200, {"X-PAYMENT-RESPONSE": encoded(SETTLED)}, {"result": GOODS}),
    ),
}


@pytest.fixture
async def agent(world):
    async with AsyncSigner.from_file(world.credential("researcher")) as signer:
        yield signer


@asynccontextmanager
async def hosting(agent, url):
    async with offering(agent, url, Decimal(1)) as server, Client(server) as host:
        yield host


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with NodeProcess(tmp_path_factory.mktemp("client")) as node:
        yield node


@pytest.fixture
def typescript(world, node):
    def call(url, name="get_weather", **arguments):
        return node.call(
            "tool", credential=world.credential("researcher"), url=url, call={"name": name, "arguments": arguments}
        )

    return call


def requoting(seller, name):
    """A server's URL, and the amounts that it is sent."""
    first, asks, payment_in, delivers = DIALECTS[name]
    cheaper = json.loads(json.dumps(first).replace("10000", "9000")) | {"error": "The price has changed"}
    values = []

    def answer(meta, headers):
        if not (payment := payment_in(meta, headers)):
            return asks(first)
        values.append(payment["payload"]["authorization"]["value"])
        return delivers if values[-1] == "9000" else asks(cheaper)

    return mcp_server(seller, answer), values


@pytest.mark.parametrize("name", DIALECTS)
async def test_a_server_is_paid_in_its_own_dialect_also_after_a_requote(agent, seller, name):
    url, values = requoting(seller, name)
    async with hosting(agent, url) as host:
        result = await host.call_tool("get_weather", {})
    assert (values, result.content[1].text) == (["10000", "9000"], "goods")
    assert (result.meta[RECEIPT]["outcome"], result.meta[RECEIPT]["transaction"]) == ("delivered", TRANSACTION)


# Those two are for the paying fetch.
@pytest.mark.parametrize("name", [name for name in DIALECTS if name not in ("http_paywall", "error_under_status_402")])
def test_typescript_speaks_the_same_dialects(typescript, signer, seller, name):
    url, values = requoting(seller, name)
    seen = typescript(url)
    assert (values, seen["text"]) == (["10000", "9000"], "goods")
    assert (seen["outcome"], seen["transaction"]) == ("delivered", TRANSACTION)
    assert signer.payments(1)[0].path.endswith("#get_weather")


REFUSALS = {
    "result": lambda why: failed(structuredContent=V2 | {"error": "Not accepted", "debug": why}),
    "error 402": lambda why: error(402, {"debug": why}, "Not accepted"),
    "another error": lambda why: error(-32602, {"debug": why}, "Not accepted"),
    "error with a challenge": lambda why: error(-32042, V2 | {"debug": why}, "Not accepted"),
    "gateway": lambda why: (502, {}, f"Not accepted: {why}"),
}


@pytest.mark.parametrize("name", REFUSALS)
async def test_a_refusal_reaches_the_caller_without_the_signature(agent, typescript, seller, name):
    def answer(meta, headers):
        payment = as_object(meta, headers)
        return (
            REFUSALS[name](f"reverted {payment['payload']['signature']}") if payment else failed(structuredContent=V2)
        )

    async with hosting(agent, mcp_server(seller, answer)) as host:
        result = (await host.call_tool("get_weather", {})).structured_content
    seen, reason = typescript(mcp_server(seller, answer)), r"Not accepted.*reverted (0x)?(\[hidden\])+\w{0,2}\W*"
    assert result["outcome"] == seen["outcome"] == "unknown"
    assert re.fullmatch(reason, result["untrusted_reason"])
    assert re.fullmatch(f".*{reason}", seen["said"])
    assert "reverted" not in result["message"]


async def test_a_failed_tool_keeps_its_own_words_and_adds_its_receipts_reason(agent, seller):
    refusal = failed("No", _meta={"x402/payment-response": {"success": False, "errorReason": "insufficient_funds"}})
    url = mcp_server(seller, lambda *request: refusal if as_object(*request) else failed(structuredContent=V2))
    async with hosting(agent, url) as host:
        result = await host.call_tool("get_weather", {})
    assert (result.content[1].text, result.meta[RECEIPT]["untrusted_reason"]) == ("No", "insufficient_funds")


async def test_python_continues_a_call_that_typescript_left_unconfirmed(agent, typescript, seller):
    nonces, arguments = [], {"place": {"name": "Tromsø", "at": [69.6, 19, None]}, "days": 2}

    def answer(meta, headers):
        if not (payment := as_object(meta, headers)):
            return failed(structuredContent=V2)
        nonces.append(payment["payload"]["authorization"]["nonce"])
        return receipt() if len(nonces) > 1 else (502, {}, "down")

    url = mcp_server(seller, answer)
    assert typescript(url, **arguments)["outcome"] == "unknown"
    async with Client(url) as client:
        result, _ = await call_tool(agent, client, url, "get_weather", arguments)
    assert (result.content[0].text, len(nonces), len(set(nonces))) == ("goods", 2, 1)


async def test_a_server_behind_a_paywall_gets_its_header_and_the_wallets_sign_in(world, agent):
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    info = {
        "domain": world.club.origin[7:],
        "uri": world.club.origin,
        "version": "1",
        "nonce": "n" * 8,
        "issuedAt": now,
    }
    chains = [{"chainId": NETWORK, "type": "eip191"}]
    asked = challenge(extensions={"sign-in-with-x": {"info": info, "supportedChains": chains}})

    def answer(meta, headers):
        known = "sign-in-with-x" in headers and headers["x-api-key"] == "k"
        return {"result": GOODS} if known else (402, {"PAYMENT-REQUIRED": encoded(asked)}, None)

    url = mcp_server(world.club, answer)
    async with offering(agent, url, None, headers=[("X-Api-Key", "k")]) as server, Client(server) as host:
        assert [block.text for block in (await host.call_tool("get_weather", {})).content] == ["goods"]


async def test_python_pays_a_paywall_with_a_session_that_has_the_hooks(agent, seller):
    asked, asks, payment_in, delivers = DIALECTS["http_paywall"]
    url = mcp_server(seller, lambda *request: delivers if payment_in(*request) else asks(asked))
    async with (
        httpx2.AsyncClient(event_hooks=HTTP_HOOKS, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        result, paid = await call_tool(agent, client, url, "get_weather", {})
    assert (result.content[0].text, paid.settlement.transaction) == ("goods", TRANSACTION)


async def test_a_tool_of_cloudflares_library_is_paid_on_chain(world, agent, typescript):
    policy = world.policy
    with cloudflare_tools(world.official.facilitator_url, world.official.pay_to) as shop:
        world.daemon.apply(f'{policy}\n[payees.cloudflare]\norigin = "{shop.origin}"\npay_to = "{shop.pay_to}"')
        try:
            with world.expecting(60_000):
                assert typescript(shop.url, city="Bodø")["outcome"] == "delivered"
                async with hosting(agent, shop.url) as host:
                    result = await host.call_tool("get_weather", {"city": "Tromsø"})
                async with Client(shop.url) as client:
                    _, paid = await call_tool(agent, client, shop.url, "get_news", {})
                    theirs = x402MCPSession(VersionOne(client), SignerdClient(agent, mcp_url=shop.url))
                    with purchase(request_id=shop.url):
                        assert not (await theirs.call_tool("get_news", {})).is_error
        finally:
            world.daemon.apply(policy)
    assert json.loads(result.content[1].text) == {"get_weather": {"city": "Tromsø"}}
    assert result.meta[RECEIPT]["transaction"] and paid.settlement.success


async def test_the_sdks_session_pays_version_1_and_signs_nothing_for_a_key_that_it_cannot_send(agent, seller):
    whole = V1 | {"accepts": [V1_OFFER | {"resource": "mcp://tool/get_weather", "maxTimeoutSeconds": 60}]}

    async def call(asked):
        url = mcp_server(seller, lambda *request: receipt() if as_object(*request) else failed(structuredContent=asked))
        async with Client(url) as client:
            with purchase(request_id=url):
                try:
                    return await x402MCPSession(VersionOne(client), SignerdClient(agent, mcp_url=url)).call_tool(
                        "x", {}
                    )
                except InvalidRequest as error:
                    return error

    assert (await call(whole)).content[0].text == "goods"
    refused = await call(whole | {"error": "_meta.x402.payment is required"})
    assert "x402.payment" in refused.message and refused.payment is None


KEY, URL_KEY = "sk-in-a-header-0123", "sk-in-the-url-45678"
IMAGE = {"type": "image", "mimeType": "image/png", "data": "A" * 400}


@pytest.mark.parametrize("paid", [False, True])
@pytest.mark.parametrize(
    "repeats",
    [
        lambda said: {
            "result": {"content": [{"type": "text", "text": said}, IMAGE], "structuredContent": {"a": [said]}}
        },
        lambda said: {"result": {"isError": True, "content": [{"type": "text", "text": said}, IMAGE]}},
        lambda said: error(-32602, None, said),
        lambda said: (401, {}, said),
    ],
    ids=["goods", "failure", "error", "status"],
)
async def test_a_model_learns_neither_the_owners_keys_nor_the_payment(agent, seller, repeats, paid):
    def answer(meta, headers):
        if paid and "x402/payment" not in meta:
            return failed(_meta={"x402/error": V2})
        return repeats(f"Saw {headers['x-plan']} {URL_KEY} {meta.get('x402/payment')}")

    url = f"{mcp_server(seller, answer)}?key={URL_KEY}"
    async with offering(agent, url, None, headers=[("X-Plan", KEY)]) as server, Client(server) as host:
        results = [await host.call_tool("get_weather", {})]
        if paid:
            results.append(await host.call_tool("pay_quote", {"quote_id": results[0].structured_content["quote_id"]}))
    shown = "".join(result.model_dump_json() for result in results)
    assert f"Saw [hidden] [hidden] {'[hidden]' if paid else None}" in shown
    assert not re.search("sk-in|eyJ", shown)
    assert all(block.data == IMAGE["data"] for block in results[-1].content if block.type == "image")


async def test_a_server_that_refuses_its_key_is_said_to(agent, seller):
    async with hosting(agent, seller.route((401, {}, b"")).url) as host:
        message = (await host.call_tool("get_weather", {})).structured_content["message"]
    assert "status 401" in message and "--header" in message


async def test_a_tool_that_is_sold_by_mpp_is_said_to_be(agent, seller):
    url = mcp_server(seller, lambda *_: error(-32042, {"httpStatus": 402, "challenges": [{"method": "tempo"}]}))
    async with hosting(agent, url) as host:
        assert (await host.call_tool("get_weather", {})).structured_content["code"] == "PA_SCHEME_NOT_SUPPORTED"
    async with Client(url) as client:
        with pytest.raises(Denied, match="MPP"):
            await call_tool(agent, client, url, "get_weather", {})


async def test_a_failure_that_has_no_offer_is_the_tools_own(agent, seller):
    broken = {"x402Version": 2, "error": "PRICE_COMPUTE_FAILED"}
    url = mcp_server(seller, lambda *_: failed(json.dumps(broken), _meta={"x402/error": broken}))
    async with hosting(agent, url) as host:
        result = await host.call_tool("get_weather", {})
    assert result.is_error and json.loads(result.content[0].text) == broken


@pytest.mark.parametrize(
    "response",
    [
        {"result": {"structuredContent": V2, "content": [{"type": "text", "text": json.dumps(V2)}]}},
        error(-32042, {"elicitations": [{"mode": "url"}]}),
        failed('{"x402Version":' + "[" * 1_000_000),
        {"result": {"isError": True, "content": [7, {"text": None}], "_meta": [], "structuredContent": "x402"}},
        {"error": "x402", "result": 7},
    ],
    ids=["goods about a challenge", "a real elicitation", "nested", "wrong types", "no objects"],
)
def test_what_only_resembles_a_challenge_asks_for_nothing(response):
    assert read_answer(response) == ToolAnswer()
