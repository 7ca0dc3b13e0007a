"""What every paying client must do, through the real daemon: httpx both ways, and the SDK's drop-ins."""

import asyncio
import gzip
import itertools
import json
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import httpx
import pytest

from signerd_client import AsyncSigner, Denied, InvalidRequest, PaymentUnconfirmed, Pending, Signer
from signerd_client.transport import AsyncPayingTransport, PayingTransport
from signerd_client.tries import Tries
from signerd_client.x402 import purchase, x402_requests, x402HttpxClient
from tests.client.scripted import LOST, PAY_TO, POISONED, TRANSACTION, asks, delivers, redirects
from tests.support.chain import USDC
from tests.support.denials import denied
from tests.support.official import WEATHER
from tests.support.tools import wait_for


def with_httpx(credential, method, url, chunks, options):
    with Signer.from_file(credential) as signer, signer.httpx_client(follow_redirects=True) as http:
        response = http.request(method, url, content=chunks and iter(chunks), extensions={"signerd": options})
    return response, response.extensions.get("signerd")


async def streamed(chunks):
    for chunk in chunks:
        yield chunk


def with_async_httpx(credential, method, url, chunks, options):
    async def send():
        async with AsyncSigner.from_file(credential) as signer, signer.httpx_client(follow_redirects=True) as http:
            return await http.request(method, url, content=chunks and streamed(chunks), extensions={"signerd": options})

    response = asyncio.run(send())
    return response, response.extensions.get("signerd")


def with_sdk_httpx(credential, method, url, chunks, options):
    async def send():
        async with AsyncSigner.from_file(credential) as signer, x402HttpxClient(signer, follow_redirects=True) as http:
            with purchase(**options):
                return await http.request(method, url, content=chunks and streamed(chunks))

    response = asyncio.run(send())
    return response, response.extensions.get("signerd")


def with_sdk_requests(credential, method, url, chunks, options):
    scope = purchase(**options) if options else nullcontext()
    with Signer.from_file(credential) as signer, x402_requests(signer) as session, scope:
        response = session.request(method, url, data=chunks and iter(chunks), timeout=60)
    return response, response.signerd


@pytest.fixture(params=[with_httpx, with_async_httpx, with_sdk_httpx, with_sdk_requests])
def buy(request, world):
    def send(url, method="GET", chunks=None, agent="researcher", **options):
        return request.param(world.credential(agent), method, url, chunks, options)

    return send


def recorded(signer, route):
    return [payment for payment in signer.payments(200) if payment.origin + payment.path == route.url]


def test_the_official_seller_is_not_left_unpaid(buy, world):
    with world.expecting(10_000):
        response, paid = buy(f"{world.official.url}/weather")
    assert response.json() == WEATHER
    assert world.chain.rpc("eth_getTransactionReceipt", paid.settlement.transaction)["status"] == "0x1"
    assert paid.receipt.payment_id and paid.receipt.journal_head


def test_a_lost_answer_of_the_official_seller_does_not_move_the_money_twice(buy, world):
    # A URL of its own, since the purchase stays unfinished and any equal request would continue it.
    url, world.official.lose_answers = f"{world.official.url}/weather?{uuid.uuid4()}", 1
    with world.expecting(10_000):
        with pytest.raises(PaymentUnconfirmed) as first:
            buy(url)
        with pytest.raises(PaymentUnconfirmed) as second:
            buy(url, request_id=first.value.request_id)
    assert second.value.payment.signature == first.value.payment.signature


def test_a_streamed_body_is_not_empty_the_second_time(buy, seller, signer):
    route = seller.route()
    _, paid = buy(route.url, "POST", [b"one ", b"two"], reason="why", labels={"job": "7"})
    assert [visit.body for visit in route.visits] == [b"one two"] * 2
    [payment] = recorded(signer, route)
    assert (payment.method, payment.reason, dict(payment.labels)) == ("POST", "why", {"job": "7"})
    assert paid.settlement.transaction == TRANSACTION


def test_a_compressed_v1_challenge_is_not_missed(buy, seller):
    offer = {"scheme": "exact", "network": "base-sepolia", "maxAmountRequired": "5", "asset": USDC, "payTo": PAY_TO}
    body = json.dumps({"x402Version": 1, "accepts": [offer | {"maxTimeoutSeconds": 60}]}).encode()
    route = seller.route((402, {"Content-Encoding": "gzip"}, gzip.compress(body)))
    assert buy(route.url)[0].content == b"goods"
    assert "x-payment" in route.visits[1].headers


@pytest.mark.parametrize("size", [1, 100_000], ids=["small", "huge"])
@pytest.mark.parametrize("headers", [{}, {"Payment-Required": "true"}])
def test_a_402_that_is_not_x402_is_not_touched(buy, seller, size, headers):
    route = seller.route((402, headers, b"Subscribe! " * size))
    response, paid = buy(route.url)
    assert (response.status_code, response.content, paid) == (402, b"Subscribe! " * size, None)
    assert len(route.visits) == 1


def test_an_endless_challenge_is_not_read_to_its_end(buy, seller):
    route = seller.route((402, {}, itertools.chain([b'{"x402Version": 2, "x": "'], itertools.repeat(b"x" * 9999))))
    with pytest.raises(Denied) as raised:
        buy(route.url)
    assert raised.value.tag == "challenge.too_large"


def test_a_compressed_challenge_does_not_expand_in_memory(buy, seller):
    route = seller.route((402, {"Content-Encoding": "gzip"}, gzip.compress(b'{"x402Version": 2' + b" " * 40_000_000)))
    tracemalloc.start()
    try:
        with denied("challenge.too_large"):
            buy(route.url)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_an_origin_that_redirects_never_sees_the_payment(buy, world, seller, signer):
    target = seller.route()
    front = world.stranger.route(redirects(target.url))
    buy(front.url, "POST", [b"order"])
    assert (len(front.visits), front.payments) == (1, [])
    assert [visit.body for visit in target.visits] == [b"order"] * 2
    assert len(recorded(signer, target)) == 1


def test_a_pinned_origin_cannot_redirect_its_pin_to_a_stranger(buy, world, seller):
    target = world.stranger.route()
    with pytest.raises(Denied) as raised:
        buy(seller.route(redirects(target.url)).url)
    assert (raised.value.code, target.payments) == ("PA_PAYEE_NOT_ALLOWED", [])


def test_a_payment_does_not_follow_a_redirect_and_its_receipt_is_not_lost(buy, world, seller):
    download = world.stranger.route((200, {}, b"file"))
    response, paid = buy(seller.route(paid=[redirects(download.url, 302)]).url)
    assert (response.content, download.payments, paid.payment.cost) == (b"file", [], "0.01")


def test_a_redirect_after_paying_cannot_charge_again(buy, seller, signer):
    second = seller.route()
    with pytest.raises(Denied) as raised:
        buy(seller.route(paid=[redirects(second.url, 302)]).url)
    assert raised.value.code == "PA_REPLAY_DETECTED"
    assert raised.value.payment.request_id == raised.value.request_id
    assert not second.payments


def test_a_second_402_is_not_paid(buy, seller):
    route = seller.route(paid=[asks(error="no \x1b[2J funds")])
    with pytest.raises(PaymentUnconfirmed, match="funds") as raised:
        buy(route.url)
    assert route.payments == [raised.value.payment.header_value]
    assert "\x1b" not in str(raised.value)
    assert raised.value.payment.signature not in str(raised.value)


def test_a_lost_answer_is_not_followed_by_another_signature(buy, seller):
    route = seller.route(paid=[LOST, delivers()])
    assert buy(route.url)[0].content == b"goods"
    assert (len(route.payments), len(set(route.payments))) == (2, 1)


def test_a_paid_post_is_not_sent_again_unasked(buy, seller):
    route = seller.route(paid=[LOST, delivers()])
    with pytest.raises(PaymentUnconfirmed) as raised:
        buy(route.url, "POST", [b"order"])
    assert route.payments == [raised.value.payment.header_value]
    _, paid = buy(route.url, "POST", [b"order"], request_id=raised.value.request_id)
    assert paid.payment.repeated


def test_a_body_that_breaks_off_does_not_lose_the_id(buy, seller):
    route = seller.route(paid=[delivers(b"half", **{"Content-Length": 99})])
    with pytest.raises(PaymentUnconfirmed) as raised:
        buy(route.url)
    assert set(route.payments) == {raised.value.payment.header_value}


@pytest.mark.parametrize("fault", ["encoding", "location", "loop", "target", "target body"])
def test_a_paid_answer_that_cannot_be_read_or_followed_does_not_lose_the_id(buy, seller, fault):
    loop = seller.route()
    loop.unpaid = [redirects(loop.url)]
    answers = {
        "encoding": delivers(**{"Content-Encoding": "gzip"}),
        "location": redirects("http://127.0.0.1:x/"),
        "loop": redirects(loop.url),
        "target": redirects(seller.route(LOST).url),
        "target body": redirects(seller.route((200, {"Content-Length": 99}, b"half")).url),
    }
    route = seller.route(paid=[answers[fault]])
    with pytest.raises(PaymentUnconfirmed) as raised:
        buy(route.url)
    assert set(route.payments) == {raised.value.payment.header_value}


def test_the_context_is_not_kept_from_the_reviewers(buy, world, seller):
    route = seller.route()
    with pytest.raises(Pending) as held:
        buy(route.url, context=POISONED)
    assert ([hold.tag for hold in held.value.holds], route.payments) == (["review.injection"], [])
    world.answer(held.value.approval_id, True)
    assert buy(route.url, context=POISONED, request_id=held.value.request_id)[0].content == b"goods"


def test_a_price_above_the_callers_maximum_is_not_paid(buy, seller):
    route = seller.route()
    with pytest.raises(Denied) as raised:
        buy(route.url, max_amount=0.005)
    assert (raised.value.code, route.payments) == ("PA_OVER_REQUEST_CAP", [])


def test_a_misspelt_option_is_not_ignored(buy, seller):
    route = seller.route()
    with pytest.raises(InvalidRequest, match="Did you mean 'max_amount'"):
        buy(route.url, maxamount="0.001")
    assert not route.visits


@pytest.mark.parametrize("approved", [True, False])
def test_a_held_payment_does_not_leave_before_a_person_answers(buy, world, seller, approved):
    route = seller.route(asks("750000"))
    with pytest.raises(Pending) as held:
        buy(route.url, wait_for_approval=0.01)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(buy, route.url, request_id=held.value.request_id, wait_for_approval=True)
        wait_for(lambda: len(route.visits) >= 2, "the second request")
        assert not route.payments
        world.answer(held.value.approval_id, approved)
    if approved:
        assert waiting.result()[0].content == b"goods"
    else:
        assert (waiting.exception().code, route.payments) == ("PA_APPROVAL_DENIED", [])


def test_a_challenge_that_went_stale_is_fetched_again_not_given_up(world, seller, monkeypatch):
    route = seller.route()
    authorize, ids = Tries.authorize, []

    def late_once(self, request, *rest):
        ids.append((request.this_try.id, request.request_id))
        request.challenge.age_ms = 3_600_000 if len(ids) == 1 else 0
        return authorize(self, request, *rest)

    monkeypatch.setattr(Tries, "authorize", late_once)
    assert with_httpx(world.credential("researcher"), "GET", route.url, None, {})[0].content == b"goods"
    assert [bool(visit.payment) for visit in route.visits] == [False, False, True]
    assert ids == [(ids[0][0], "")] * 2


def test_sending_a_failed_request_again_does_not_pay_again_but_a_finished_one_does(signer, seller):
    route = seller.route(paid=[(503, {}, b""), delivers()])
    with httpx.Client(transport=PayingTransport(signer)) as http:
        request = http.build_request("GET", route.url)
        assert [http.send(request).status_code for _ in range(3)] == [503, 200, 200]
    first, retry, fresh = route.payments
    assert first == retry != fresh
    assert "payment-signature" not in request.headers


def test_a_mounted_transport_does_not_escape_paying(signer, seller):
    with signer.httpx_client(mounts={"http://": httpx.HTTPTransport()}, max_amount="0.02") as http:
        assert http.get(seller.route().url).content == b"goods"
        with denied("cap.caller"):
            http.get(seller.route(asks("30000")).url)


def test_a_request_with_its_own_payment_is_not_paid_for(signer, seller):
    route = seller.route(paid=[asks()])
    with signer.httpx_client() as http:
        assert http.get(route.url, headers={"X-PAYMENT": "mine"}).status_code == 402
    assert route.payments == ["mine"]


def test_one_request_id_cannot_be_the_default_of_a_client(signer):
    with pytest.raises(InvalidRequest, match="one purchase"):
        signer.httpx_client(request_id="order-1")


def test_a_blocking_signer_cannot_get_into_an_event_loop(signer):
    with pytest.raises(TypeError, match="AsyncSigner"):
        AsyncPayingTransport(signer)
