"""The SDK's own transports, paying through the signer. test_transport.py covers the drop-ins that replace them."""

import asyncio
import io
import uuid
from contextlib import nullcontext

import pytest
from x402.http.clients import httpx as sdk_httpx
from x402.http.clients import requests as sdk_requests

from signerd_client import AsyncSigner, Denied, InvalidRequest, PaymentUnconfirmed, Signer
from signerd_client.reply import json_object
from signerd_client.x402 import SignerdClient, SignerdClientSync, purchase, x402_requests, x402HttpxClient
from tests.client.scripted import LOST, asks, redirects
from tests.support.official import WEATHER


def with_httpx(credential, url):
    async def get():
        async with (
            AsyncSigner.from_file(credential) as signer,
            sdk_httpx.x402HttpxClient(SignerdClient(signer), timeout=60, follow_redirects=True) as http,
        ):
            return await http.get(url)

    return asyncio.run(get())


def with_requests(credential, url):
    with Signer.from_file(credential) as signer, sdk_requests.x402_requests(SignerdClientSync(signer)) as session:
        return session.get(url, timeout=60)


@pytest.fixture(params=[with_httpx, with_requests])
def get(request, world):
    def buy(url, **options):
        with purchase(**{"request_id": str(uuid.uuid4())} | options):
            return request.param(world.credential("researcher"), url)

    return buy


@pytest.mark.parametrize("way", [with_httpx, with_requests])
@pytest.mark.parametrize("block", [nullcontext, purchase])
def test_nothing_is_paid_without_a_request_id_since_a_retry_would_pay_again(world, seller, way, block):
    route = seller.route()
    with pytest.raises(InvalidRequest, match="request_id"), block():
        way(world.credential("researcher"), route.url)
    assert not route.payments


def test_the_official_seller_is_not_left_unpaid(get, world):
    with world.expecting(10_000):
        assert get(f"{world.official.url}/weather").json() == WEATHER


def test_the_sdk_does_not_swallow_a_denials_code(get, world, seller):
    with pytest.raises(Denied) as raised:
        get(seller.route(redirects(world.stranger.route().url)).url)
    assert (raised.value.code, raised.value.tag) == ("PA_PAYEE_NOT_ALLOWED", "payee.unknown")
    assert isinstance(raised.value, sdk_httpx.PaymentError)
    assert isinstance(raised.value, sdk_requests.PaymentError)


def test_the_sdks_models_drop_nothing_that_must_be_echoed(get, seller):
    route = seller.route(asks(offer={"sku": "7"}))
    get(route.url)
    assert json_object(route.payments[0])["accepted"]["sku"] == "7"


@pytest.mark.parametrize("answer", [LOST, asks()], ids=["lost", "402"])
def test_a_failed_purchase_does_not_lose_its_payment(get, seller, answer):
    route = seller.route(paid=[answer])
    with pytest.raises(PaymentUnconfirmed) as raised:
        get(route.url, request_id=route.url)
    assert route.payments == [raised.value.payment.header_value]
    assert raised.value.request_id == route.url


async def named(http, url):
    with purchase(request_id=url):
        return await http.get(url)


async def test_concurrent_requests_do_not_swap_their_challenges(world, seller):
    routes = [seller.route(asks(str(amount))) for amount in range(1, 9)]
    async with (
        AsyncSigner.from_file(world.credential("researcher")) as signer,
        sdk_httpx.x402HttpxClient(SignerdClient(signer), timeout=60) as http,
    ):
        await asyncio.gather(*(named(http, route.url) for route in routes))
    assert [json_object(route.payments[0])["accepted"]["amount"] for route in routes] == list("12345678")


async def test_a_signer_that_is_slow_does_not_block_the_event_loop(world, seller):
    route = seller.route()
    async with (
        AsyncSigner.from_file(world.credential("researcher")) as signer,
        sdk_httpx.x402HttpxClient(SignerdClient(signer), timeout=60) as http,
    ):
        await signer.status()
        with world.paused():
            buying = asyncio.ensure_future(named(http, route.url))
            while not route.visits:
                await asyncio.sleep(0.01)
            for _ in range(20):
                await asyncio.sleep(0.01)
            assert not buying.done()
        assert (await buying).content == b"goods"


async def test_a_maximum_given_in_the_other_place_is_not_ignored(world, seller):
    route = seller.route()
    async with AsyncSigner.from_file(world.credential("researcher")) as signer, x402HttpxClient(signer) as http:
        with purchase(), pytest.raises(InvalidRequest, match="not both"):
            await http.get(route.url, extensions={"signerd": {"max_amount": "0.001"}})
    assert not route.visits


def test_a_file_sent_with_requests_is_not_empty_the_second_time(signer, seller):
    route = seller.route()
    with x402_requests(signer) as session:
        session.post(seller.route(redirects(route.url)).url, data=io.BytesIO(b"file"), timeout=60)
    assert [visit.body for visit in route.visits] == [b"file"] * 2
