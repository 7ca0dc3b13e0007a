"""What each way in can do as well as the others, beyond the table of sellers."""

import asyncio
import base64
import io
import secrets
from types import SimpleNamespace

import httpx
import httpx2
import pytest
from mcp import Client
from x402.http.clients import requests as sdk_requests

from signerd_client import AsyncSigner, InvalidRequest
from signerd_client.calls import Calls
from signerd_client.cli import main
from signerd_client.mcp.server import build
from signerd_client.options import Options
from signerd_client.transport import AsyncPayingTransport, PayingTransport
from signerd_client.x402 import SignerdClientSync, purchase, x402_requests
from tests.client import ways
from tests.client.proxying import proxying
from tests.client.scripted import asks, delivers, redirects
from tests.sellers.check import Request

WEBSOCKET = {"Connection": "Upgrade", "Upgrade": "websocket"}


def get(url, **headers):
    return Request("GET", url, headers, b"", "", "", 0, lambda: None)


def traceparent():
    trace_id = secrets.token_hex(16)
    return trace_id, f"00-{trace_id}-{secrets.token_hex(8)}-01"


@pytest.mark.parametrize("way", [ways.httpx_client, ways.sdk_requests_drop_in, ways.shell, ways.proxy])
def test_a_requests_traceparent_gives_the_purchase_its_trace_id(world, signer, seller, way):
    trace_id, header = traceparent()
    with way(world.credential("researcher")) as buy:
        buy(get(seller.route().url, traceparent=header))
        buy(get(seller.route().url, traceparent=header.replace(trace_id, "0" * 32)))
    assert [payment.trace_id for payment in signer.payments(2)] == ["", trace_id]


def test_a_command_takes_the_trace_of_its_environment(world, signer, seller, monkeypatch):
    trace_id, value = traceparent()
    monkeypatch.setenv("TRACEPARENT", value)
    with ways.shell(world.credential("researcher")) as buy:
        buy(get(seller.route().url))
    assert signer.payments(1)[0].trace_id == trace_id


@pytest.mark.parametrize("way", [ways.httpx_client, ways.sdk_own_requests, ways.mcp, ways.proxy])
def test_no_sign_in_is_asked_for_where_the_pin_allows_none(world, seller, way, monkeypatch):
    asked, sign_in = [], Calls.sign_in
    monkeypatch.setattr(
        Calls, "sign_in", lambda *given, **named: asked.append(named["url"]) or sign_in(*given, **named)
    )
    offering = asks(resource={"url": "u"}, extensions={"sign-in-with-x": {"info": {}}})
    plain, club = seller.route(offering), world.club.route(offering)
    with way(world.credential("researcher")) as buy:
        assert [buy(get(route.url))["outcome"] for route in (plain, club)] == ["delivered"] * 2
    assert set(asked) == {club.url}


@pytest.mark.parametrize(
    ("method", "headers"),
    [
        ("GET", WEBSOCKET),
        ("GET", {"Upgrade": "h2c, SPDY/3.1"}),
        ("POST", {"Content-Type": "application/grpc+proto"}),
        ("TRACE", {}),
        ("CONNECT", {}),
    ],
)
def test_the_proxy_sends_nothing_that_it_cannot_carry(world, seller, method, headers):
    route = seller.route()
    with proxying(world.credential("researcher")) as base, httpx.Client(verify=ways.NO_CERTIFICATES) as http:
        answer = http.request(method, route.url.replace(seller.origin, f"{base}/scripted"), headers=headers)
    assert (answer.status_code, answer.json()["error"]["tag"], route.visits) == (400, "proxy.protocol", [])


def test_an_upgrade_that_a_caller_can_do_without_is_still_paid(world, seller):
    with ways.proxy(world.credential("researcher")) as buy:
        for upgrade in ("h2c", "TLS/1.2"):
            assert buy(get(seller.route().url, upgrade=upgrade, connection="Upgrade"))["text"] == "goods"


def test_the_shell_and_requests_pay_for_no_websocket(world, signer, seller, capsys):
    route = seller.route()
    assert main(["pay", route.url, "-HUpgrade: websocket", f"--credential={world.credential('researcher')}"]) == 1
    assert "cannot carry a WebSocket" in capsys.readouterr().err
    with x402_requests(signer) as session, pytest.raises(InvalidRequest, match="cannot carry a WebSocket"):
        session.get(route.url, headers=WEBSOCKET)
    assert route.payments == []


def test_httpx_carries_a_websocket_and_each_is_a_purchase(signer, seller):
    route, ids = seller.route(paid=[(101, WEBSOCKET, iter([b"frame"])), (101, WEBSOCKET, iter([b"frame"]))]), set()
    with signer.httpx_client(verify=ways.NO_CERTIFICATES) as http:
        for _ in range(2):
            with http.stream("GET", route.url, headers=WEBSOCKET) as response:
                assert response.extensions["network_stream"].read(5, 30) == b"frame"
            ids.add(response.extensions["signerd"].request_id)
    assert len(ids) == 2


def test_the_shell_gives_the_reason_where_it_writes_no_body(world, seller, capsys):
    route = seller.route(paid=[(403, {}, b'{"error": "wallet_banned"}')])
    assert main(["pay", route.url, "-f", f"--credential={world.credential('researcher')}"]) == 22
    assert 'The seller said: "wallet_banned"' in capsys.readouterr().err


def test_httpx2_pays_over_the_transports_with_a_body_that_is_sent_twice(world, signer, seller):
    route, body = seller.route(), b"x" * 1_100_000

    async def chunks():
        yield body

    async def with_asyncio():
        async with (
            AsyncSigner.from_file(world.credential("researcher")) as agent,
            httpx2.AsyncClient(transport=AsyncPayingTransport(agent)) as http,
        ):
            return await http.post(route.url, content=chunks())

    with httpx2.Client(transport=PayingTransport(signer)) as http:
        responses = http.post(route.url, content=io.BytesIO(body)), asyncio.run(with_asyncio())
    assert [(type(each), each.text) for each in responses] == [(httpx2.Response, "goods")] * 2
    assert [visit.body == body for visit in route.visits] == [True] * 4


def test_a_transport_of_the_other_library_is_named(signer, seller):
    paying = PayingTransport(signer, httpx.HTTPTransport(verify=ways.NO_CERTIFICATES))
    with httpx2.Client(transport=paying) as http, pytest.raises(TypeError, match="cannot be httpx's"):
        http.get(seller.route().url)


@pytest.fixture
async def host(world):
    defaults = Options(max_amount="0.05", reason="research", labels={"team": "blue"})
    async with AsyncSigner.from_file(world.credential("researcher")) as agent:
        yield SimpleNamespace(agent=agent, server=build(agent, defaults))


async def buy_by_mcp(client, route, meta=None, **request):
    quote = (await client.call_tool("get_quote", {"url": route.url, **request})).structured_content
    if quote["status"] != "quoted":
        return quote
    return (await client.call_tool("pay_quote", {"quote_id": quote["quote_id"]}, meta=meta)).structured_content


async def test_mcp_has_the_options_of_the_others(host, seller):
    (trace_id, parent), route = traceparent(), seller.route()
    meta = {"signerd/request-id": route.url, "traceparent": parent}
    async with Client(host.server) as client:
        assert (await buy_by_mcp(client, seller.route(asks("60000"))))["tag"] == "cap.caller"
        results = [await buy_by_mcp(client, route, meta, method="PUT", body="{}") for _ in range(2)]
    assert results[0]["payment_id"] == results[1]["payment_id"]
    [payment] = await host.agent.payments(1)
    assert (payment.request_id, payment.reason, payment.labels) == (route.url, "research", {"team": "blue"})
    assert (payment.trace_id, route.visits[-1].method) == (trace_id, "PUT")


@pytest.mark.parametrize("status", [200, 400, 500])
async def test_a_model_is_not_shown_a_payment_that_the_seller_repeats(host, seller, status):
    route = seller.route(paid=[lambda: (status, {}, f"got {route.payments[0]}".encode())])
    async with Client(host.server) as client:
        assert (await buy_by_mcp(client, route))["untrusted_content"] == "got [hidden]"


async def test_mcp_sends_bytes_and_headers_but_none_that_would_change_the_route(host, seller):
    route, body = seller.route(), bytes(range(256))
    upload = {"method": "POST", "body": base64.encodebytes(body).decode(), "encoding": "base64"}
    async with Client(host.server) as client:
        for header in ("Host: other", "X_HTTP_Method_Override: DELETE", "Upgrade: websocket", "a: b\r\nHost: c", "b"):
            assert (await buy_by_mcp(client, route, headers=[header]))["status"] == "error"
        assert (await buy_by_mcp(client, route, **upload | {"body": "not base64!"}))["status"] == "error"
        assert route.visits == []
        assert (await buy_by_mcp(client, route, **upload, headers=["Content-Type: image/png"]))["status"] == "paid"
    assert {(visit.body, visit.headers["content-type"]) for visit in route.visits} == {(body, "image/png")}


async def test_a_payees_key_goes_to_that_payee_alone_and_never_to_the_model(world, host, seller):
    key = "sk-0123456789abcdef"
    own, other = seller.route(paid=[delivers(f"for {key}".encode())]), world.club.route()
    async with Client(build(host.agent, keys={"scripted": [("X-Api-Key", key)]})) as client:
        assert (await buy_by_mcp(client, own, headers=["x-api-key: mine"]))["untrusted_content"] == "for [hidden]"
        assert (await buy_by_mcp(client, seller.route(redirects(other.url))))["status"] == "paid"
    assert {visit.headers["x-api-key"] for visit in own.visits} == {key}
    assert [visit for visit in other.visits if "x-api-key" in visit.headers] == []


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--payee-header", "scripetd", "X-Key: k"], "scripted"),
        (["--payee-header", "scripted", "X-Key"], "'Name: value'"),
        (["-HX-Key: k"], "--payee-header"),
    ],
)
def test_mcp_does_not_start_with_a_key_that_no_payee_would_get(world, capsys, flags, said):
    assert main(["mcp", *flags, f"--credential={world.credential('researcher')}"]) == 1
    assert said in capsys.readouterr().err


@pytest.fixture
def approving(world, monkeypatch):
    """A person approves whatever a client waits for. Lists how long each was ready to wait."""
    waits, wait = [], Calls.wait_for_approval

    def approve(calls, approval_id, timeout=None):
        world.answer(approval_id, approved=True)
        waits.append(timeout)
        return wait(calls, approval_id, timeout)

    monkeypatch.setattr(Calls, "wait_for_approval", approve)
    return waits


def test_mcp_waits_for_an_approval_as_long_as_its_flag_says(world, seller, approving, monkeypatch):
    results = []

    async def serve(server):
        async with Client(server) as client:
            results.append(await buy_by_mcp(client, seller.route(asks("600000"))))

    monkeypatch.setattr("mcp.server.mcpserver.MCPServer.run_stdio_async", serve)
    monkeypatch.setattr("signerd_client.mcp.quotes.ANSWER_SECONDS", 120)
    assert main(["mcp", "--wait=600", f"--credential={world.credential('researcher')}"]) == 0
    assert (results[0]["status"], approving) == ("paid", [pytest.approx(600, abs=60)])


def test_the_sdks_own_transport_waits_for_an_approval(signer, seller, approving):
    url = seller.route(asks("600000")).url
    with (
        sdk_requests.x402_requests(SignerdClientSync(signer)) as session,
        purchase(request_id=url, wait_for_approval=60),
    ):
        assert (session.get(url).text, approving) == ("goods", [60])
