"""Tasks and the kill switch, as the Python client and its command offer them."""

import json
import uuid
from datetime import timedelta

import pytest
from mcp import Client

from signerd_client import AsyncSigner, Denied, InvalidRequest, Signer, Unavailable
from signerd_client.calls import Calls
from signerd_client.cli import main
from signerd_client.endpoint import Endpoint
from signerd_client.mcp.server import build
from tests.client.scripted import LOST, delivers, encoded
from tests.client.scripted import challenge as offer
from tests.support.signer import SHOP, RunningSigner, challenge, policy_text

pytestmark = pytest.mark.slow


def buy(signer, seller):
    return signer.authorize(url=f"{seller.origin}/item", header=encoded(offer()), request_id=str(uuid.uuid4()))


def tag(signer, seller):
    with pytest.raises(Denied) as raised:
        buy(signer, seller)
    return raised.value.tag


def test_a_task_spends_no_more_than_its_budget_and_nothing_after_its_block(signer, seller):
    with signer.open_task(0.01, expires_after=timedelta(minutes=5), payees="scripted", labels={"job": "7"}) as task:
        buy(task, seller)
        assert tag(task, seller) == "budget.task"
        [listed] = [other for other in signer.list_tasks() if other.id == task.id]
        assert (listed.expires_at - listed.opened_at, listed.terms.labels["job"]) == (300, "7")
    assert tag(task, seller) == "task.ended"
    assert (task.close().task.spent, dict(task.close().spent_at)) == ("0.01", {seller.origin: "0.01"})
    assert task.id not in [other.id for other in signer.list_tasks()]


async def test_an_asyncio_task_can_be_entered_or_awaited_and_its_children_end_with_it(world, seller):
    async with AsyncSigner.from_file(world.credential("gateway")) as gateway:
        async with gateway.for_agent("writer").open_task("0.05") as task:
            child = await task.open_task("1.00")
            assert (await buy(child, seller)).cost == "0.01"
            assert (await task.status()).task.spent == "0.01"
        with pytest.raises(Denied) as raised:
            await buy(child, seller)
        assert raised.value.tag == "task.ended"
        assert not (await child.close()).task.open


def test_a_task_that_is_only_handed_on_opens_no_channel(signer, seller, monkeypatch, tmp_path):
    signer.status()
    with monkeypatch.context() as patch:
        patch.setattr(Endpoint, "__init__", lambda *_: pytest.fail("a channel was opened"))
        task = signer.open_task("0.05", task_id=tmp_path.name)
    assert task.save(tmp_path / "task").stat().st_mode & 0o077 == 0
    with Signer.from_file(tmp_path / "task") as worker, Signer.from_text(task.credential) as other:
        buy(worker, seller)
        assert signer.close_task(tmp_path.name).task.spent == "0.01"
        assert tag(other, seller) == "task.ended"


def test_a_task_outlives_its_openers_channel_and_can_still_be_closed(world):
    with world.daemon.client() as opener:
        task = opener.open_task("0.05")
    assert not task.close().task.open


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({"budget": ""}, "budget"),
        ({"budget": "-1"}, "budget"),
        ({"payees": []}, "payees"),
        ({"payees": ["nobody"]}, "nobody"),
        ({"prices": {}}, "prices"),
        ({"prices": {"GET /a": "0.01"}}, "prices"),
        ({"max_payment": " "}, "max_payment"),
        ({"max_payments": -1}, "max_payments"),
    ],
)
def test_bad_terms_open_no_wider_task(signer, terms, words):
    with pytest.raises(InvalidRequest, match=words):
        signer.open_task(**{"budget": "1.00"} | terms)


def test_a_failure_to_close_is_not_hidden_and_hides_no_other_error(signer, monkeypatch, caplog):
    async def away(*_):
        raise Unavailable("away")

    monkeypatch.setattr(Calls, "close_task", away)
    with pytest.raises(Unavailable), signer.open_task("0.01", expires_after=60):
        pass
    with pytest.raises(KeyError), signer.open_task("0.01", expires_after=60) as task:
        raise KeyError
    assert f"{task.id} was not closed" in caplog.text


def test_a_task_does_not_continue_anothers_unfinished_purchase(signer, seller, tmp_path):
    route = seller.route(paid=[LOST, delivers()])
    for exit_code in (5, 0):
        with signer.open_task("0.05") as task:
            assert main(["pay", route.url, "-d", "x", "--credential", str(task.save(tmp_path / "task"))]) == exit_code
    assert len(set(route.payments)) == 2


async def test_status_does_not_leave_out_the_task(world, signer, tmp_path, capsys):
    with signer.open_task("0.25", purpose="Find \x1b[2J it", prices={"scripted": {"GET /a": "0.02"}}) as task:
        credential = str(task.save(tmp_path / "task"))
        assert main(["status", "--credential", credential]) == 0
        async with AsyncSigner.from_file(credential) as worker, Client(build(worker)) as client:
            shown = (await client.call_tool("get_status", {})).structured_content["task"]
    out = capsys.readouterr().out
    assert all(words in out for words in (task.id, "0.25 of 0.25 USD left", r"Find \x1b[2J it", "GET /a up to 0.02"))
    assert (shown["id"], shown["left"], shown["prices"]) == (task.id, "0.25", {"scripted": {"GET /a": "0.02"}})


def test_freeze_stops_what_it_names_and_never_claims_to_when_it_failed(tmp_path, capsys):
    def run(credential, *arguments):
        return main(["--credential", str(daemon.credential(credential)), *arguments]), *capsys.readouterr()

    def frozen():
        return [status["frozen"] for status in json.loads(run("all", "status", "--json")[1])]

    with RunningSigner(tmp_path) as daemon:
        for name in "abc":
            daemon.add_agent(name)
        daemon.cli("credential", "issue", *"abc", "--out", daemon.credential("all"))
        daemon.cli("credential", "issue", "--guard", "--out", daemon.credential("guard"))
        daemon.apply(policy_text("abc", top="[teams.red]").replace("[agents.b]", '[agents.b]\nteam = "red"'))
        daemon.start()
        with daemon.client("a") as signer, signer.open_task("0.05") as task:
            signer.authorize(url=SHOP, header=challenge(), request_id="1")
            task.save(daemon.credential("task"))
            assert run("task", "freeze", "--team", "red")[2].count("NOT FROZEN") == 1
            assert run("task", "freeze")[1].startswith(f"Closed task {task.id}")
        for refused in (["a", "b"], ["a", "--team", "red"], ["guard", ""]):
            code, out, err = run(refused[0], "freeze", *refused[1:])
            assert (code, out, err[:10]) == (1, "", "NOT FROZEN")
        assert frozen() == [False, False, False]
        assert "Signatures that can still be spent: 1, worth 0.01" in run("guard", "freeze", "a", "--reason", "odd")[1]
        assert run("guard", "freeze", "--team", "red")[0] == 0
        assert frozen() == [True, True, False]
        assert "Team         red" in run("b", "status")[1]
        assert run("guard", "freeze", "--payee", "shop")[0] == 0
        with daemon.client("c") as signer, pytest.raises(Denied, match="PA_FROZEN"):
            signer.authorize(url=SHOP, header=challenge(), request_id="1")
        assert run("guard", "freeze")[1].startswith("Frozen: everything")
    assert run("guard", "freeze")[2].startswith("NOT FROZEN")
