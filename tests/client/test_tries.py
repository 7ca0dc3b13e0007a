"""A caller that dies, restarts or leaves pays once, and equal calls in parallel stay separate."""

import asyncio
import gc
import itertools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from signerd_client import AsyncSigner, Unavailable, blocking
from signerd_client.cli import main
from signerd_client.connection import Connection
from signerd_client.x402 import x402_requests
from tests.client.proxying import proxying
from tests.client.scripted import LOST, TRANSACTION, asks, delivers, redirects
from tests.client.test_purchase import nonces
from tests.client.ways import NO_CERTIFICATES
from tests.support.tools import wait_for

pytestmark = pytest.mark.slow

EVENTS = {"Content-Type": "text/event-stream"}


@pytest.fixture
def over():
    """Lets the seller's stalled answers go."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def http(signer):
    with signer.httpx_client(verify=NO_CERTIFICATES) as client:
        yield client


@pytest.fixture
def calls(monkeypatch):
    """The names of the calls made to the signer. Those in `calls.failing` do not reach it."""

    class Made(list):
        failing = ()

    made, call = Made(), Connection.call

    async def noting(self, method, *rest):
        made.append(method)
        if method in made.failing:
            raise Unavailable("The signer is away.")
        return await call(self, method, *rest)

    monkeypatch.setattr(Connection, "call", noting)
    return made


@contextmanager
def command(world, *arguments):
    given = [sys.executable, "-m", "signerd_client", *arguments, f"--credential={world.credential('researcher')}"]
    with subprocess.Popen(given, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def pay(world, route):
    return main(["pay", route.url, "-d", "order", f"--credential={world.credential('researcher')}"])


def stalling(over, *first):
    return delivers(itertools.chain(first, iter(lambda: b"" * over.wait(60), b"")), **EVENTS)


def test_pay_that_is_killed_and_run_again_elsewhere_pays_once(world, seller, over, monkeypatch, tmp_path):
    route = seller.route(paid=[lambda: over.wait(60) and LOST, delivers()])
    with command(world, "pay", route.url, "-d", "order") as process:
        wait_for(lambda: route.payments, "the payment")
        process.kill()
        # It is not reaped, so its process id still exists.
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "container"))
        assert (pay(world, route), len(route.payments), len(nonces(route))) == (0, 2, 1)
    assert (pay(world, route), len(nonces(route))) == (0, 2)


def test_a_proxy_that_is_killed_between_two_tries_pays_once(world, seller, over):
    route = seller.route(paid=[lambda: over.wait(60) and LOST, delivers()])
    path = f"/scripted{route.url.removeprefix(seller.origin)}"
    with command(world, "proxy", "--listen=127.0.0.1:0") as proxy, ThreadPoolExecutor() as pool:
        first = pool.submit(httpx.post, proxy.stdout.readline().strip() + path, timeout=60)
        wait_for(lambda: route.payments, "the payment")
        proxy.kill()
        assert isinstance(first.exception(), httpx.TransportError)
    with proxying(world.credential("researcher")) as base:
        assert httpx.post(base + path, timeout=60).text == "goods"
    assert (len(route.payments), len(nonces(route))) == (2, 1)


@pytest.mark.parametrize("waited", [0, 5], ids=["at once", "later than a silent client lasts"])
def test_equal_calls_of_two_processes_are_separate_purchases(world, seller, over, waited):
    route = seller.route(paid=[lambda: over.wait(60) and delivers(), delivers()])
    with command(world, "pay", route.url, "-d", "order") as process:
        wait_for(lambda: route.payments, "the payment")
        time.sleep(waited)
        assert pay(world, route) == 0
        over.set()
        assert (process.stdout.read(), process.wait()) == ("goods", 0)
    assert len(nonces(route)) == 2


async def test_an_asyncio_try_is_kept_from_another_clients_equal_call(world, seller, over):
    route = seller.route(paid=[lambda: over.wait(60) and delivers(), delivers()])
    async with AsyncSigner.from_file(world.credential("researcher")) as signer, signer.httpx_client() as http:
        first = asyncio.create_task(http.post(route.url, content=b"order"))
        await asyncio.to_thread(wait_for, lambda: route.payments, "the payment")
        assert await asyncio.to_thread(pay, world, route) == 0
        over.set()
        await first
    assert len(nonces(route)) == 2


def test_equal_calls_of_several_threads_are_separate_purchases(http, seller):
    together = threading.Barrier(4, timeout=60)
    route = seller.route(paid=[lambda: (together.wait(), delivers())[1]])
    with ThreadPoolExecutor(4) as pool:
        assert {answer.text for answer in pool.map(http.get, [route.url] * 4)} == {"goods"}
    assert len(nonces(route)) == 4


@pytest.mark.parametrize("way", ["httpx", "requests", "proxy"])
@pytest.mark.parametrize(("first", "purchases"), [(b"", 1), (b": ping\n\n", 1), (b"data: one\n\n", 2)])
def test_a_caller_that_leaves_a_stream_has_bought_it_only_after_an_event(
    world, signer, http, seller, over, way, first, purchases
):
    route = seller.route(paid=[stalling(over, first), delivers()])
    if way == "requests":
        with x402_requests(signer) as session:
            with session.get(route.url, stream=True) as response:
                assert not first or next(response.iter_content(len(first))) == first
            assert session.get(route.url).text == "goods"
    else:
        with proxying(world.credential("researcher")) as base, httpx.Client(verify=NO_CERTIFICATES) as plain:
            client, url = (
                (plain, route.url.replace(seller.origin, f"{base}/scripted")) if way == "proxy" else (http, route.url)
            )
            with client.stream("GET", url) as response:
                assert not first or next(response.iter_raw()) == first
            assert client.get(url).text == "goods"
    assert len(nonces(route)) == purchases


def test_a_caller_that_fails_halfway_through_the_goods_does_not_have_them(http, seller, over):
    route = seller.route(paid=[stalling(over, b"half"), stalling(over, b"enough"), delivers()])
    try:
        with http.stream("GET", route.url) as response:
            for _ in response.iter_raw():
                raise OSError("The disk is full.")
    except OSError:
        with http.stream("GET", route.url) as response:
            next(response.iter_raw())
    assert len(nonces(route)) == 1
    http.get(route.url)
    assert len(nonces(route)) == 2


def test_goods_that_are_read_from_the_raw_response_are_delivered(signer, seller):
    route = seller.route()
    with x402_requests(signer) as session:
        assert session.get(route.url, stream=True).raw.read() == b"goods"
        gc.collect()
        time.sleep(0.6)
        session.get(route.url)
    assert len(nonces(route)) == 2


def test_a_response_that_is_dropped_unread_does_not_work_for_ever(http, seller, signer):
    route = seller.route()
    http.send(http.build_request("GET", route.url), stream=True)
    gc.collect()
    wait_for(lambda: not signer.calls.tries._working, "the try's end")
    http.get(route.url)
    assert len(nonces(route)) == 1


def test_a_script_that_closes_nothing_exits_and_has_finished_its_purchase(world, seller):
    route = seller.route(paid=[redirects("/file", 303)])
    script = f"import signerd_client as s; http = s.Signer.from_file().httpx_client(); http.get({route.url!r})"
    environment = os.environ | {"SIGNERD_CREDENTIAL": str(world.credential("researcher"))}
    for _ in range(2):
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, timeout=60)
        assert (done.returncode, done.stderr) == (0, b"")
    assert len(nonces(route)) == 2


def test_a_usual_purchase_makes_two_calls(http, seller, signer, calls):
    paid = http.get(seller.route().url).extensions["signerd"]
    assert [name for name in calls if name != "KeepTries"] == ["Authorize", "ReportTries"]
    assert paid.payment.request_id == signer.payments(1)[0].request_id
    blocking.run(signer.calls.tries.close())
    assert calls.count("ReportTries") == 1


@pytest.mark.parametrize(("first", "purchases"), [(delivers(), 2), ((502, {}, b""), 1)])
def test_a_report_that_did_not_arrive_rides_with_the_next_request(http, seller, calls, first, purchases):
    route, calls.failing = seller.route(paid=[first, delivers()]), ["ReportTries"]
    assert [http.get(route.url).status_code for _ in range(2)] == [first[0], 200]
    assert len(nonces(route)) == purchases


@pytest.mark.parametrize("arrived", [False, True])
@pytest.mark.parametrize("polls", [False, True], ids=["a purchase", "a poll"])
async def test_a_caller_that_is_cancelled_while_its_delivery_is_reported_pays_once(
    world, seller, monkeypatch, arrived, polls
):
    call, reporting = Connection.call, asyncio.Event()
    route = seller.route(paid=[lambda: asks() if route.payments.count(route.payments[-1]) > 2 else delivers()])
    job = seller.route(paid=[(202, {"Location": route.url}, b"")])

    async def slow(self, method, *rest):
        if method != "ReportTries" or reporting.is_set():
            return await call(self, method, *rest)
        if arrived:
            await call(self, method, *rest)
        reporting.set()
        return await asyncio.Future()

    async with AsyncSigner.from_file(world.credential("researcher")) as signer, signer.httpx_client() as http:
        if polls:
            await http.post(job.url)
        monkeypatch.setattr(Connection, "call", slow)
        first = asyncio.create_task(http.get(route.url))
        await reporting.wait()
        first.cancel()
        await asyncio.wait([first])
        assert ((await http.get(route.url)).text, len(nonces(route))) == ("goods", 1)
        await http.get(route.url)
    assert len(nonces(route)) == 2


@pytest.mark.parametrize("way", ["httpx", "requests"])
@pytest.mark.parametrize("status", [503, 202])
def test_a_cookie_that_the_paid_answer_changes_does_not_make_another_user(signer, http, seller, way, status):
    route = seller.route((200, {"Set-Cookie": "server=a; Path=/"}, b""), asks())
    route.paid[:0] = [(status, {"Set-Cookie": "server=b; Path=/", "Location": f"{route.url}/7"}, b"")]
    with x402_requests(signer) as session:
        client = http if way == "httpx" else session
        client.get(route.url)
        assert client.get(route.url).status_code == status
        assert client.get(route.url + "/7" * (status == 202)).text == "goods"
    assert (route.visits[-1].headers["cookie"], len(nonces(route))) == ("server=b", 1)


@pytest.mark.parametrize(
    ("header", "purchases"),
    [("X-RapidAPI-Key", 2), ("Ocp-Apim-Subscription-Key", 2), ("X-Client-Id", 2), ("X-Idempotency-Key", 1)],
)
def test_callers_with_other_keys_do_not_share_a_purchase(http, seller, header, purchases):
    route = seller.route(paid=[(503, {}, b""), delivers()])
    for user in ("ann", "bob"):
        http.get(route.url, headers={header: user})
    assert len(nonces(route)) == purchases


def test_the_url_of_a_job_that_was_finished_elsewhere_is_bought_at_its_own_price_alone(world, signer, http, seller):
    result = seller.route(asks("10000"))
    http.post(seller.route(asks("400000"), paid=[(202, {"Location": result.url}, b"")]).url)
    assert main(["pay", result.url, f"--credential={world.credential('researcher')}"]) == 0
    bought = http.get(result.url).extensions["signerd"].request_id
    assert [each.cost for each in signer.payments(3) if each.request_id == bought] == ["0.01"]


def test_a_try_whose_authorize_was_never_answered_is_continued(http, seller, monkeypatch):
    route, call = seller.route(), Connection.call

    async def losing(self, method, *rest):
        await call(self, method, *rest)
        raise Unavailable("The answer was lost.")

    with monkeypatch.context() as patch, pytest.raises(Unavailable) as lost:
        patch.setattr(Connection, "call", losing)
        http.get(route.url)
    assert http.get(route.url).extensions["signerd"].request_id == lost.value.request_id


def test_a_retry_with_the_id_of_one_that_never_reached_the_signer_pays_once(http, seller, calls):
    route = seller.route(paid=[(503, {}, b""), delivers()])
    first = http.post(route.url)
    calls.failing = ("Authorize",)
    with pytest.raises(Unavailable) as away:
        http.post(route.url)
    calls.failing = ()
    again = http.post(route.url, extensions={"signerd": {"request_id": away.value.request_id}})
    assert (again.text, len(nonces(route))) == ("goods", 1)
    assert again.headers["signerd-request-id"] == first.headers["signerd-request-id"] != away.value.request_id


def test_the_claim_of_a_long_stream_is_reported_before_its_end(world, http, seller, over):
    def claimed():
        return world.daemon.cli("audit", "export").out.count(TRANSACTION)

    before = claimed()
    with http.stream("GET", seller.route(paid=[stalling(over, b"data: one\n\n")]).url):
        wait_for(lambda: claimed() > before, "the claim")
