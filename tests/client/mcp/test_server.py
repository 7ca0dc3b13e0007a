"""The MCP tools through the official MCP client: over stdio to the real command once, and in process after that."""

import asyncio
import base64
import itertools
import json
import re
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from signerd_client import AsyncSigner
from signerd_client.mcp import quotes, store
from signerd_client.mcp.server import build
from tests.client.scripted import LOST, PAY_TO, POISONED, asks, delivers, redirects
from tests.support.official import WEATHER
from tests.support.tools import ROOT, wait_for
from tests.support.watching import metric

ERRORS = ("denied", "refused", "unconfirmed", "wallet_empty", "error")


def calling(client):
    async def call(tool, meta=None, **arguments):
        result = await client.call_tool(tool, arguments, meta=meta)
        assert json.loads(result.content[0].text) == result.structured_content
        assert result.is_error == (result.structured_content["status"] in ERRORS)
        return result.structured_content

    return call


@pytest.fixture
def tools(world):
    @asynccontextmanager
    async def connect(agent="researcher"):
        async with AsyncSigner.from_file(world.credential(agent)) as signer, Client(build(signer)) as client:
            yield calling(client)

    return connect


async def quoted(call, route):
    return (await call("get_quote", url=route.url))["quote_id"]


@pytest.mark.parametrize(
    ("kind", "answer"),
    [("upto", asks(offer={"scheme": "upto"})), ("mpp", (402, {"WWW-Authenticate": 'Payment id="a"'}, b""))],
)
async def test_a_quote_for_what_signerd_does_not_sign_is_counted_as_missed(tools, world, seller, kind, answer):
    before = metric(world.daemon, "signerd_unsigned_offers_total", kind=kind)
    async with tools() as call:
        assert (await call("get_price", url=seller.route(answer).url))["tag"] == "offer.scheme"
    assert metric(world.daemon, "signerd_unsigned_offers_total", kind=kind) == before + 1


async def test_the_documented_settings_buy_from_the_official_seller_and_not_twice(world, state):
    settings = re.search(r"```json\n(.*?)```", (ROOT / "docs/reference/mcp.md").read_text(), re.S)[1]
    entry = json.loads(settings)["mcpServers"]["signerd"]
    server = StdioServerParameters(
        command=str(Path(sys.executable).with_name(entry["command"])),
        args=entry["args"],
        env=dict.fromkeys(entry["env"], str(world.credential("researcher"))) | {"XDG_STATE_HOME": str(state.parent)},
    )
    async with Client(server) as client:
        schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
        assert list(schemas["pay_quote"]["properties"]) == ["quote_id", "reason", "offset"]
        listed = {
            tool.name: (
                tool.annotations.read_only_hint,
                tool.meta["consequentialHint"],
                tool.meta["untrustedContentHint"],
            )
            for tool in (await client.list_tools()).tools
        }
        call = calling(client)
        with world.expecting(0):
            quote = await call("get_quote", url=f"{world.official.url}/weather")
        modes = [file.stat().st_mode & 0o777 for file in state.rglob("*.json")]
        with world.expecting(10_000):
            paid = {"status": "in_progress"}
            while paid["status"] == "in_progress":
                paid = await call("pay_quote", quote_id=quote["quote_id"], reason="forecast")
            assert await call("pay_quote", quote_id=quote["quote_id"]) == paid
        status = await call("get_status")
    assert (modes, list(state.rglob("*.json"))) == ([0o600], [])
    assert listed == {
        "get_price": (True, False, True),
        "get_quote": (False, False, True),
        "pay_quote": (False, True, True),
        "get_catalog": (True, False, True),
        "get_status": (True, False, True),
    }
    assert (quote["price"], quote["payee"], quote["verdict"]) == ("0.01", world.official.pay_to, "allowed")
    assert json.loads(paid["untrusted_content"]) == WEATHER
    assert [payment["request_id"] for payment in status["payments"]].count(quote["quote_id"]) == 1
    assert world.official.payments[-1] not in json.dumps([quote, paid, status])


async def test_the_hosts_context_is_not_kept_from_the_reviewers(tools, world, seller):
    route = seller.route()
    async with tools() as call:
        held = await call("pay_quote", {"signerd/context": POISONED}, quote_id=await quoted(call, route))
    assert (held["status"], route.payments) == ("held", [])
    assert "an override" in held["message"]
    world.answer(held["approval_id"], False)


async def test_a_quote_signs_nothing_and_racing_to_pay_it_pays_once(tools, seller):
    route = seller.route()
    async with tools() as call:
        before = await call("get_status")
        quote = await call("get_quote", url=route.url, method="POST", body='{"a": 1}')
        assert await call("get_status") == before
        answers = await asyncio.gather(*(call("pay_quote", quote_id=quote["quote_id"]) for _ in range(5)))
    assert {answer["untrusted_content"] for answer in answers} == {"goods"}
    assert len(route.payments) == 1
    assert route.visits[-1].body == b'{"a": 1}'


async def test_a_price_that_rose_after_the_quote_is_not_paid(tools, seller):
    route = seller.route(asks("10000"), asks("10001"))
    async with tools() as call:
        answer = await call("pay_quote", quote_id=await quoted(call, route))
    assert (answer["code"], route.payments) == ("PA_OVER_REQUEST_CAP", [])
    assert "price rose" in answer["next"]


async def test_a_held_payment_does_not_block_and_is_resumed_by_its_quote(tools, world, seller):
    route = seller.route(asks("750000"))
    async with tools() as call:
        quote = await call("get_quote", url=route.url)
        held = await call("pay_quote", quote_id=quote["quote_id"])
        assert (quote["verdict"], held["status"], route.payments) == ("needs_approval", "held", [])
        world.answer(held["approval_id"], True)
        assert (await call("pay_quote", quote_id=quote["quote_id"]))["status"] == "paid"


async def test_a_restart_loses_no_held_or_unconfirmed_quote_and_pays_no_finished_one(tools, world, seller):
    routes = [seller.route(asks("750000")), seller.route(paid=[(502, {}, b""), delivers()]), seller.route()]
    async with tools() as call:
        ids = [(await call("get_quote", url=route.url, method="POST", body="order"))["quote_id"] for route in routes]
        before = [await call("pay_quote", quote_id=quote_id) for quote_id in ids]
    assert [answer["status"] for answer in before] == ["held", "unconfirmed", "paid"]
    world.answer(before[0]["approval_id"], True)
    async with tools("writer") as call:
        assert "no such quote" in (await call("pay_quote", quote_id=ids[0]))["message"]
    async with tools() as call:
        after = [await call("pay_quote", quote_id=quote_id) for quote_id in ids]
    assert [answer.get("untrusted_content") for answer in after] == ["goods", "goods", None]
    assert [(len(route.payments), len(set(route.payments))) for route in routes] == [(1, 1), (2, 1), (1, 1)]
    assert {route.visits[-1].body for route in routes} == {b"order"}


async def test_paying_a_jobs_quote_again_polls_it_and_does_not_order_again(tools, seller):
    job = seller.route(paid=[(202, {}, b"working"), delivers()])
    route = seller.route(paid=[(202, {"Location": job.url}, b"queued")])
    async with tools() as call:
        quote_id = (await call("get_price", url=route.url))["quote_id"]
        texts = [(await call("pay_quote", quote_id=quote_id))["untrusted_content"] for _ in range(4)]
    assert texts == ["queued", "working", "goods", "goods"]
    assert job.payments == route.payments * 2


async def test_a_job_that_says_running_under_a_200_is_not_paid_again_after_a_restart(tools, seller):
    job = seller.route(paid=[(200, {}, b"running"), delivers()])
    route = seller.route(paid=[(202, {"Location": job.url}, b"queued")])
    async with tools() as call:
        quote_id = await quoted(call, route)
        *_, running = [await call("pay_quote", quote_id=quote_id) for _ in range(2)]
    async with tools() as call:
        assert "get_quote with the poll_url" in (await call("pay_quote", quote_id=quote_id))["message"]
        again = await call("get_quote", url=running["poll_url"])
        assert (await call("pay_quote", quote_id=again["quote_id"]))["untrusted_content"] == "goods"
    assert (
        len(
            {
                json.loads(base64.b64decode(each))["payload"]["authorization"]["nonce"]
                for each in route.payments + job.payments
            }
        )
        == 1
    )


@pytest.mark.parametrize("status", [503, 202])
async def test_a_purchase_that_another_way_in_began_is_quoted_though_it_used_up_the_budget(signer, seller, status):
    route = seller.route(asks("30000"), asks("20000" if status == 202 else "30000"))
    route.paid[:0] = [(status, {"Location": f"{route.url}/7"}, b"")]
    with signer.open_task(budget="0.03") as task, task.httpx_client() as http:
        assert http.get(route.url).status_code == status
        async with AsyncSigner.from_text(task.credential) as worker, Client(build(worker)) as client:
            call, url = calling(client), route.url + "/7" * (status == 202)
            assert (await call("get_quote", url=f"{route.url}/other"))["tag"] == "budget.task"
            quote = await call("get_quote", url=url)
            assert (quote["verdict"], quote["price"]) == ("allowed", "0.03")
            assert (await call("pay_quote", quote_id=quote["quote_id"]))["untrusted_content"] == "goods"
            assert (await call("get_quote", url=url))["tag"] == "budget.task"
        assert task.close().task.spent == "0.03"


async def test_a_jobs_result_that_is_free_to_fetch_is_not_cut_short_or_called_unsold(tools, seller):
    job = seller.route((200, {}, b"running"), (200, {}, b"x" * 40_000 + b"end"))
    async with tools() as call:
        quote_id = await quoted(call, seller.route(paid=[(202, {"Location": job.url}, b"queued")]))
        pages = [await call("pay_quote", quote_id=quote_id, offset=offset) for offset in (0, 0, 0, 40_000)]
    assert [page["untrusted_content"][:7] for page in pages] == ["queued", "running", "xxxxxxx", "end"]
    assert ({page["status"] for page in pages}, len(job.visits)) == ({"paid"}, 2)


async def test_a_slow_seller_does_not_outlast_the_host_or_get_paid_again(tools, seller, monkeypatch):
    ready = threading.Event()
    route = seller.route(paid=[lambda: ready.wait(120) and delivers()])
    async with tools() as call:
        quote_id = await quoted(call, route)
        with monkeypatch.context() as patch:
            patch.setattr(quotes, "ANSWER_SECONDS", 0.05)
            assert (await call("pay_quote", quote_id=quote_id))["status"] == "in_progress"
        ready.set()
        assert (await call("pay_quote", quote_id=quote_id))["status"] == "paid"
    assert len(route.payments) == 1


@pytest.mark.parametrize("failure", [LOST, (500, {}, b"oops"), asks()], ids=["lost", "500", "402"])
async def test_a_failed_payment_is_not_retried_with_another_signature(tools, seller, failure):
    route = seller.route(paid=[failure])
    async with tools() as call:
        quote_id = await quoted(call, route)
        assert (await call("pay_quote", quote_id=quote_id))["status"] == "unconfirmed"
        route.paid = [delivers()]
        assert (await call("pay_quote", quote_id=quote_id))["status"] == "paid"
    assert len(set(route.payments)) == 1


async def test_a_model_is_told_to_stop_while_the_wallet_is_empty_and_the_quote_pays_once_it_is_funded(tools, seller):
    route = seller.route(paid=[asks(error="insufficient_funds"), delivers()])
    async with tools() as call:
        quote_id = await quoted(call, route)
        refused = await call("pay_quote", quote_id=quote_id)
        assert (refused["status"], refused["outcome"]) == ("wallet_empty", "unknown")
        assert "Do not try again" in refused["next"] and (await call("get_status"))["address"] in refused["message"]
        assert (await call("pay_quote", quote_id=quote_id))["status"] == "paid"
    assert len(set(route.payments)) == 1


@pytest.mark.parametrize("answered", ["before", "after"])
async def test_a_cancelled_payment_is_given_to_the_next_equal_request(tools, seller, answered):
    ready = threading.Event()
    route = seller.route(paid=[lambda: ready.wait(60) and delivers(), asks(error="nonce used"), delivers()])
    async with tools() as call:
        paying = asyncio.create_task(call("pay_quote", quote_id=await quoted(call, route)))
        await asyncio.to_thread(wait_for, lambda: route.payments, "the payment")
        paying.cancel()
        await asyncio.wait([paying])
        if answered == "before":
            ready.set()
            await asyncio.sleep(0.3)
        again = await quoted(call, route)
        ready.set()
        assert (await call("pay_quote", quote_id=again))["untrusted_content"] == "goods"
        assert len(route.payments) == 1
        route.paid = [delivers()]
        await call("pay_quote", quote_id=await quoted(call, route))
    assert len(set(route.payments)) == 2


async def test_a_result_that_no_host_was_given_is_not_paid_again_after_a_restart(tools, seller, monkeypatch):
    ready = threading.Event()
    route = seller.route(paid=[lambda: ready.wait(60) and delivers(), delivers()])
    async with tools() as call:
        with monkeypatch.context() as patch:
            patch.setattr(quotes, "ANSWER_SECONDS", 0.05)
            assert (await call("pay_quote", quote_id=await quoted(call, route)))["status"] == "in_progress"
        ready.set()
        await asyncio.to_thread(wait_for, lambda: route.payments, "the payment")
        await asyncio.sleep(0.3)
    async with tools() as call:
        assert (await call("pay_quote", quote_id=await quoted(call, route)))["untrusted_content"] == "goods"
    assert (len(route.payments), len(set(route.payments))) == (2, 1)


async def test_equal_quotes_that_are_paid_together_are_separate_purchases(tools, seller):
    together = threading.Barrier(2, timeout=60)
    route = seller.route(paid=[lambda: (together.wait(), delivers())[1]])
    async with tools() as call:
        ids = [await quoted(call, route) for _ in range(2)]
        await asyncio.gather(*(call("pay_quote", quote_id=quote_id) for quote_id in ids))
    assert len(set(route.payments)) == 2


async def test_the_status_shows_a_purchase_once_however_often_it_was_signed(tools, seller):
    route = seller.route(paid=[asks("9000"), delivers()])
    async with tools() as call:
        quote_id = await quoted(call, route)
        await call("pay_quote", quote_id=quote_id)
        listed = (await call("get_status"))["payments"]
    assert len(set(route.payments)) == 2
    assert [payment["spent"] for payment in listed if payment["request_id"] == quote_id] == ["0.01"]


async def test_a_state_folder_that_cannot_be_used_does_not_cost_the_goods(tools, seller, state, caplog):
    state.parent.write_text("a file is in the way")
    async with tools() as call:
        assert (await call("pay_quote", quote_id=await quoted(call, seller.route())))["untrusted_content"] == "goods"
    assert "XDG_STATE_HOME" in caplog.text


async def test_a_denial_gives_no_quote_and_no_hope_of_rewording(tools, seller):
    async with tools() as call:
        answer = await call("get_quote", url=seller.route(asks("999000000")).url)
    assert (answer["code"], answer["price"], answer["payee"]) == ("PA_OVER_REQUEST_CAP", "999.00", PAY_TO)
    assert "quote_id" not in answer
    assert "Rewording the request or its reason will not help" in answer["next"]


@pytest.mark.parametrize("agent", ["researcher", "asker"])
async def test_an_unpinned_private_origin_is_not_fetched_even_through_a_redirect(tools, world, seller, agent):
    private = world.stranger.route((200, {}, b"secret"))
    async with tools(agent) as call:
        for url in (private.url, private.url.replace("http:", "https:"), seller.route(redirects(private.url)).url):
            assert (await call("get_quote", url=url))["code"] == "PA_PAYEE_NOT_ALLOWED"
        paid = await call("pay_quote", quote_id=await quoted(call, seller.route(paid=[redirects(private.url, 302)])))
    assert (paid["status"], paid["untrusted_content"]) == ("paid", private.url)
    assert not private.visits


async def test_a_paid_redirect_within_the_pins_is_followed_without_the_payment(tools, seller):
    download = seller.route((200, {}, b"\x89PNG\0"))
    async with tools() as call:
        paid = await call("pay_quote", quote_id=await quoted(call, seller.route(paid=[redirects(download.url, 303)])))
    assert (paid["encoding"], base64.b64decode(paid["untrusted_content"])) == ("base64", b"\x89PNG\0")
    assert not download.payments


async def test_an_endless_resource_is_cut_and_no_page_of_the_rest_is_lost(tools, seller, monkeypatch):
    monkeypatch.setattr(quotes, "MAX_RESOURCE_BYTES", 100_000)
    route = seller.route(paid=[delivers(itertools.repeat(b"0123456789"))])
    async with tools() as call:
        quote_id, text, offset = await quoted(call, route), "", 0
        while offset is not None:
            page = await call("pay_quote", quote_id=quote_id, offset=offset)
            text, offset = text + page["untrusted_content"], page["next_offset"]
    assert (text, page["truncated"], len(route.payments)) == ("0123456789" * 10_000, True, 1)


async def test_a_flood_of_quotes_is_bounded_and_does_not_push_out_a_held_one(tools, world, seller, monkeypatch):
    monkeypatch.setattr(store, "MAX_QUOTES", 4)
    async with tools() as call:
        held = await quoted(call, seller.route(asks("750000")))
        await call("pay_quote", quote_id=held)
        flood = [await quoted(call, seller.route()) for _ in range(6)]
        assert "no such quote" in (await call("pay_quote", quote_id=flood[0]))["message"]
        still = await call("pay_quote", quote_id=held)
    assert still["status"] == "held"
    world.answer(still["approval_id"], False)


async def test_a_quote_whose_content_is_gone_is_not_paid_again(tools, seller, monkeypatch):
    monkeypatch.setattr(quotes, "MAX_KEPT_RESOURCES", 1)
    route = seller.route()
    async with tools() as call:
        first = await quoted(call, route)
        await call("pay_quote", quote_id=first)
        await call("pay_quote", quote_id=await quoted(call, seller.route()))
        assert "no longer kept" in (await call("pay_quote", quote_id=first))["next"]
    assert len(route.payments) == 1


async def test_no_bad_url_or_answer_escapes_as_an_exception(tools, seller):
    loop = seller.route()
    loop.unpaid = [redirects(loop.url)]
    urls = ["", "shop.example/x", "file:///none", f"{seller.origin}x/", loop.url, seller.route(LOST).url]
    async with tools() as call:
        assert [(await call("get_quote", url=url))["status"] for url in urls] == ["error"] * len(urls)
        free = await call("get_quote", url=seller.route((200, {}, b"free")).url)
    assert (free["status"], free["untrusted_content"]) == ("not_for_sale", "free")
