"""What the table of sellers cannot say: SDKs as callers, big bodies, calls in parallel, cancellation and sign-in."""

import asyncio
import hashlib
import itertools
import threading
import tracemalloc
from datetime import UTC, datetime

import httpx
import openai
import pytest

from signerd_client import AsyncSigner, PaymentUnconfirmed, cookies, spool
from signerd_client.cli import main
from signerd_client.exchange import Order
from signerd_client.reply import json_object
from signerd_client.transport import PayingTransport
from signerd_client.x402 import purchase, x402_requests
from tests.client import ways
from tests.client.scripted import LOST, asks, delivers, redirects
from tests.sellers.check import Request
from tests.support.chain import NETWORK
from tests.support.tools import wait_for

pytestmark = pytest.mark.slow

CHAT = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
ANSWER = delivers(
    b'{"choices": [{"message": {"content": "hello"}}], "text": "hello"}', **{"Content-Type": "application/json"}
)
BAD_GATEWAY = (502, {}, b"{}")


def nonces(route):
    return {json_object(payment)["payload"]["authorization"]["nonce"] for payment in route.payments}


@pytest.fixture
def http(signer):
    with signer.httpx_client(verify=ways.NO_CERTIFICATES) as client:
        yield client


@pytest.mark.parametrize(("failure", "error"), [(BAD_GATEWAY, openai.InternalServerError), (LOST, PaymentUnconfirmed)])
def test_openais_sdk_does_not_pay_twice_for_one_call(http, seller, failure, error):
    route = seller.route(paid=[failure, ANSWER])
    client = openai.OpenAI(base_url=route.url, api_key="none", http_client=http)
    with pytest.raises(error):
        client.chat.completions.create(**CHAT)
    assert len(route.payments) == 1
    assert client.chat.completions.create(**CHAT).choices[0].message.content == "hello"
    assert len(nonces(route)) == 1


def test_an_upload_that_is_built_anew_with_another_boundary_is_not_paid_again(http, seller):
    route = seller.route(paid=[BAD_GATEWAY, ANSWER])
    transcribe = openai.OpenAI(base_url=route.url, api_key="none", http_client=http).audio.transcriptions.create
    with pytest.raises(openai.InternalServerError):
        transcribe(model="m", file=b"sound")
    assert transcribe(model="m", file=b"sound").text == "hello"
    assert route.visits[0].body != route.visits[-1].body
    assert len(nonces(route)) == 1
    transcribe(model="m", file=b"sound")
    assert len(nonces(route)) == 2


async def test_openais_stream_is_not_held_back_until_its_end(world, seller):
    heard = threading.Event()

    def events():
        yield b'data: {"choices": [{"delta": {"content": "one"}}]}\n\n'
        if heard.wait(60):
            yield b'data: {"choices": [{"delta": {"content": "two"}}]}\n\ndata: [DONE]\n\n'

    route = seller.route(paid=[delivers(events(), **{"Content-Type": "text/event-stream"})])
    async with AsyncSigner.from_file(world.credential("researcher")) as signer, signer.httpx_client() as http:
        client = openai.AsyncOpenAI(base_url=route.url, api_key="none", http_client=http)
        stream = await client.chat.completions.create(**CHAT, stream=True)
        assert [heard.set() or part.choices[0].delta.content async for part in stream] == ["one", "two"]


async def test_like_calls_in_parallel_are_not_one_purchase_and_their_retries_are_no_more(world, seller):
    together = threading.Barrier(3, timeout=60)
    route = seller.route(paid=[lambda: (together.wait(), BAD_GATEWAY)[1]])
    async with AsyncSigner.from_file(world.credential("researcher")) as signer, signer.httpx_client() as http:
        for _ in range(2):
            await asyncio.gather(*(http.post(route.url, content=b"order") for _ in range(3)))
    assert (len(route.payments), len(nonces(route))) == (6, 3)


def test_a_call_does_not_take_the_payment_of_a_like_one_that_is_still_under_way(http, seller):
    route = seller.route(paid=[lambda: delivers(http.get(route.url).content), delivers()])
    assert http.get(route.url).content == b"goods"
    assert len(nonces(route)) == 2


@pytest.mark.parametrize("during", ["wait", "body"])
async def test_a_call_that_is_cancelled_after_paying_is_not_paid_again(world, seller, during):
    over = threading.Event()
    body = itertools.chain([b"half"], iter(lambda: over.wait(60) and b"", b""))
    route = seller.route(paid=[delivers(body) if during == "body" else lambda: over.wait(60) and LOST, delivers()])
    answered = []

    async def note(response):
        answered.append(response)

    async with (
        AsyncSigner.from_file(world.credential("researcher")) as signer,
        signer.httpx_client(event_hooks={"response": [note]}) as http,
    ):
        call = asyncio.create_task(http.post(route.url))
        await asyncio.to_thread(wait_for, lambda: answered if during == "body" else route.payments, "the payment")
        call.cancel()
        await asyncio.wait([call])
        over.set()
        assert (await http.post(route.url)).content == b"goods"
    assert len(nonces(route)) == 1


def test_a_poll_inside_the_purchases_own_block_is_not_another_purchase(signer, seller):
    job = seller.route()
    route = seller.route(paid=[(202, {"Location": job.url}, b"")])
    with x402_requests(signer) as session, purchase():
        assert session.get(session.post(route.url).signerd.poll_url).content == b"goods"
    assert job.payments == route.payments


def test_a_settled_jobs_result_that_has_a_price_of_its_own_can_still_be_bought(http, seller):
    job = seller.route(asks("2000"), paid=[asks("2000"), delivers()])
    http.post(seller.route(paid=[(202, delivers(Location=job.url)[1], b"")]).url)
    assert http.get(job.url).extensions["signerd"].payment.cost == "0.002"


def test_the_id_of_an_idempotency_key_never_changes():
    order = Order("https://shop.example/a?b#c", "POST", hashlib.sha256(b"x").hexdigest(), idempotency_key="k")
    text = f"k\nPOST\nhttps://shop.example/a?b\n{order.body_hash}"
    assert order.idempotent_id == "idem-" + hashlib.sha256(text.encode()).hexdigest()


def test_a_time_limit_that_the_caller_set_is_not_extended(signer, seller):
    waits = []

    def answer(request):
        waits.append(request.extensions["timeout"]["read"])
        status, headers, body = delivers() if "payment-signature" in request.headers else asks()
        return httpx.Response(status, headers=headers, content=body)

    for given in ({}, {"timeout": 60}, {"timeout": 5.0}):
        with signer.httpx_client(transport=httpx.MockTransport(answer), **given) as http:
            http.get(seller.origin)
    with httpx.Client(transport=PayingTransport(signer, httpx.MockTransport(answer))) as http:
        http.get(seller.origin)
    with signer.httpx_client(transport=httpx.MockTransport(answer)) as http:
        openai.OpenAI(base_url=seller.origin, api_key="none", http_client=http).get("/", cast_to=str)
    assert waits == [60, 300, 60, 60, 5, 5, 5, 300, 60, 300]


def test_the_paid_request_does_not_replay_an_authentication_or_take_it_to_a_stranger(world, http, seller):
    class Counting(httpx.Auth):
        count = itertools.count()

        def auth_flow(self, request):
            request.headers["authorization"] = f"Signed {next(self.count)}"
            yield request

    route = seller.route()
    http.get(route.url, auth=Counting())
    http.get(world.stranger.route(redirects(route.url)).url, auth=Counting(), follow_redirects=True)
    assert [visit.headers.get("authorization") for visit in route.visits] == ["Signed 0", "Signed 1", None, None]


@pytest.mark.parametrize("kind", ["client", "transport", "requests"])
def test_a_cookie_from_the_402_is_not_lost_to_later_requests(signer, seller, kind):
    status, headers, body = asks()
    route, later = seller.route((status, headers | {"Set-Cookie": "a=1"}, body)), seller.route((200, {}, b""))
    clients = {"client": signer.httpx_client, "requests": lambda: x402_requests(signer)}
    with clients.get(kind, lambda: httpx.Client(transport=PayingTransport(signer)))() as http:
        http.get(route.url)
        http.get(later.url)
    assert [visit.headers["cookie"] for visit in (route.visits[1], later.visits[0])] == ["a=1"] * 2


def test_cookies_are_replaced_and_deleted_but_not_by_another_paths():
    lines = ["a=new", "b=; Max-Age=0", "c=other; Path=/elsewhere", "d=4; Domain=stranger.example"]
    assert cookies.updated("a=old; b=2; c=3", lines, "https://shop.example/item") == "c=3; a=new"


@pytest.mark.parametrize("size", [1, 3, 7, 100])
def test_a_multipart_bodys_hash_does_not_depend_on_how_it_is_cut(size):
    body = b"--edge\r\none edg e\r\n--edge--"
    chunks = [body[at : at + size] for at in range(0, len(body), size)]
    expected = hashlib.sha256(body.replace(b"edge", b"")).hexdigest()
    assert spool.body_hash(chunks, 'Multipart/form-data; boundary="edge"') == expected


@pytest.mark.parametrize("way", ["httpx", "asyncio", "requests", "shell"])
def test_a_large_body_is_sent_whole_twice_and_not_held_in_memory(world, signer, seller, tmp_path, monkeypatch, way):
    def digest(handler):
        left, found = int(handler.headers["Content-Length"]), hashlib.sha256()
        while left:
            found.update(piece := handler.rfile.read(min(left, 65536)))
            left -= len(piece)
        yield found.digest()

    async def with_asyncio():
        async def pieces():
            for piece in iter(lambda: file.read(65536), b""):
                yield piece

        async with AsyncSigner.from_file(credential) as own, own.httpx_client() as http:
            await http.post(route.url, content=pieces(), headers={"content-length": str(size)})

    monkeypatch.setattr("tests.client.scripted._Handler._body", digest)
    route, size, credential = seller.route(), 24_000_000, str(world.credential("researcher"))
    expected = hashlib.sha256(content := b"0123456789\r\n" * (size // 12)).digest()
    (tmp_path / "big").write_bytes(content)
    with (tmp_path / "big").open("rb") as file, signer.httpx_client() as http, x402_requests(signer) as session:
        send = {
            "httpx": lambda: http.post(route.url, content=file),
            "asyncio": lambda: asyncio.run(with_asyncio()),
            "requests": lambda: session.post(route.url, data=file),
            "shell": lambda: main(["pay", route.url, "--data-binary", f"@{file.name}", "--credential", credential]),
        }
        tracemalloc.start()
        try:
            send[way]()
            assert tracemalloc.get_traced_memory()[1] < size / 3
        finally:
            tracemalloc.stop()
    assert [visit.body for visit in route.visits] == [expected] * 2


def offers_sign_in(server, **fields):
    info = {"domain": f"127.0.0.1:{server.port}", "uri": server.origin, "version": "1", "nonce": "0123456789abcdef"}
    info["issuedAt"] = datetime.now(UTC).isoformat()
    extension = {"info": info, "supportedChains": [{"chainId": NETWORK, "type": "eip191"}]}
    return asks(extensions={"sign-in-with-x": extension}, **fields)


@pytest.mark.parametrize("way", ways.ALL)
def test_a_wallet_that_the_seller_admits_does_not_pay_and_another_is_not_stopped(world, way):
    def visits(server, *answers, **fields):
        route = server.route(offers_sign_in(server, **fields), *answers)
        seen = buy(Request("GET", route.url, {}, b"", "", "", 0, lambda: None))
        proofs = [visit.headers.get("sign-in-with-x") for visit in route.visits]
        assert not any(proof and visit.payment for proof, visit in zip(proofs, route.visits, strict=True))
        return seen["outcome"], seen["text"], any(proofs)

    welcome = (200, {}, b"welcome back")
    with way(world.credential("researcher")) as buy:
        assert visits(world.club, welcome) == ("not_paid", "welcome back", True)
        assert visits(world.club) == ("delivered", "goods", True)
        assert visits(world.seller) == ("delivered", "goods", False)
        assert visits(world.club, welcome, accepts=[]) == ("not_paid", "welcome back", True)
        assert visits(world.seller, accepts=[])[::2] == ("not_paid", False)


def test_a_proof_does_not_follow_a_redirect_and_a_rejected_one_does_not_stop_the_purchase(world, http):
    target = world.stranger.route((200, {}, b"file"))
    assert http.get(world.club.route(offers_sign_in(world.club), redirects(target.url)).url, follow_redirects=True).text
    assert "sign-in-with-x" not in target.visits[0].headers
    assert http.get(world.club.route(offers_sign_in(world.club), (401, {}, b"")).url).text == "goods"
