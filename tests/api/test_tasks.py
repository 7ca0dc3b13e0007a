"""Tasks, teams, requotes, tools and sign-in, through gRPC."""

import asyncio
import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime

import grpc
import pytest
from eth_account import Account
from eth_account.messages import encode_defunct
from x402.extensions.sign_in_with_x import create_siwx_message, parse_siwx_header

from signerd.core import daemons
from signerd.port.throttle import MAX_OPEN
from signerd_client.gen import signer_pb2 as pb
from signerd_client.gen.signer_pb2_grpc import SignerStub
from tests.release.released import released_client
from tests.support.signer import PAYEE, SHOP, RunningSigner, challenge, eventually, policy_text, unused_port
from tests.support.watching import channel, dialing, metric

pytestmark = pytest.mark.slow

AGENTS = ("researcher", "writer", "leaver")
TOP = f"""[teams.lab]
budgets = {{ month = "50.00" }}
[payees.news]
origin = "https://news.example"
pay_to = "{PAYEE}"
"""


@pytest.fixture(scope="module")
def signer(tmp_path_factory):
    with RunningSigner(
        tmp_path_factory.mktemp("tasks"), "--softhsm", "--metrics", f"127.0.0.1:{unused_port()}"
    ) as made:
        for name in AGENTS:
            made.add_agent(name)
        made.cli("credential", "issue", *AGENTS, "--out", made.credential("gateway"))
        made.cli("credential", "issue", "--guard", "--out", made.credential("guard"))
        keys = {"team": '"lab"', "payees": '["shop", "news"]', "approval": '{ at = "0.50" }'}
        made.apply(policy_text(AGENTS, top=TOP, payee="sign_in = true", **keys))
        yield made.start()


@pytest.fixture
def connect(signer):
    with ExitStack() as cleanup:
        yield lambda name="researcher": SignerStub(cleanup.enter_context(channel(signer, name)))


@pytest.fixture
def open_task(signer, connect):
    def opened(opener, budget="5", agent="", task_id="", **terms):
        answer = opener.OpenTask(pb.OpenTaskRequest(agent=agent, task_id=task_id, terms={"budget": budget, **terms}))
        signer.credential(answer.task.id).write_text(answer.credential)
        return answer.task, connect(answer.task.id)

    return opened


def pay(stub, request_id, amount=10_000, **more):
    price = {"header": challenge(amount)}
    return stub.Authorize(pb.AuthorizeRequest(request_id=request_id, url=f"{SHOP}/mcp", challenge=price, **more))


def refusal(call, *arguments, **keywords):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **keywords)
    return caught.value.code().name, caught.value.details()


def test_a_task_spends_its_budget_and_closing_it_says_what_is_left_to_settle(connect, open_task):
    agent = connect()
    task, worker = open_task(agent, "0.02", task_id="job", prices={"shop": pb.Routes(prices={"GET /mcp": "0.01"})})
    assert [pay(worker, f"job-{n}").denied.tag for n in range(3)] == ["", "", "budget.task"]
    assert dict(task.terms.prices["shop"].prices) == {"GET /mcp": "0.01"}
    closed = agent.CloseTask(pb.CloseTaskRequest(id="job"))
    assert (closed.task.open, closed.spendable_count, dict(closed.spent_at)) == (False, 2, {SHOP: "0.02"})
    assert pay(worker, "job-0").denied.tag == "task.ended"
    assert not worker.GetStatus(pb.GetStatusRequest()).active


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"terms": {}}, "budget"),
        ({"terms": {"budget": "-1"}}, "budget"),
        ({"terms": {"budget": "1", "payees": ["shpo"]}}, "payees"),
        ({"terms": {"budget": "1"}, "expires_after": "8d"}, "expires_after"),
        ({"terms": {"budget": "1"}, "task_id": "a\0b"}, "task_id"),
    ],
)
def test_bad_terms_are_refused_by_name(connect, fields, named):
    status, details = refusal(connect().OpenTask, pb.OpenTaskRequest(**fields))
    assert status == "INVALID_ARGUMENT" and details.startswith(named)


def test_a_task_reaches_nothing_of_a_sibling_its_opener_or_another_agent(connect, open_task):
    gateway, writer = connect("gateway"), connect("writer")
    (first, one), (second, other) = (open_task(gateway, agent="researcher") for _ in range(2))
    child, below = open_task(one)
    theirs, held = pay(other, "theirs").signed.receipt.payment_id, pay(other, "held", 600_000).pending.approval_id
    pay(gateway, "openers", agent="researcher"), pay(one, "own"), pay(below, "childs")

    listed = one.ListPayments(pb.ListPaymentsRequest()).payments
    assert [(each.request_id, each.task, each.spent) for each in listed] == [
        ("childs", child.id, "0.01"),
        ("own", first.id, "0.01"),
    ]
    assert [task.id for task in one.ListTasks(pb.ListTasksRequest()).tasks] == [child.id, first.id]
    assert not writer.ListTasks(pb.ListTasksRequest()).tasks
    assert [each.GetStatus(pb.GetStatusRequest()).approvals_waiting for each in (one, other)] == [0, 1]
    for call, message in [
        (one.ReportSettlement, pb.ReportSettlementRequest(payment_id=theirs)),
        (one.WaitForApproval, pb.WaitForApprovalRequest(approval_id=held)),
        (one.CloseTask, pb.CloseTaskRequest(id=second.id)),
        (below.CloseTask, pb.CloseTaskRequest(id=first.id)),
        (writer.CloseTask, pb.CloseTaskRequest(id=first.id)),
    ]:
        assert refusal(call, message)[0] == "NOT_FOUND"
    for stub in (one, connect(), connect("guard")):
        for call, message in [
            (stub.OpenTask, pb.OpenTaskRequest(agent="writer", terms={"budget": "1"})),
            (stub.CloseTask, pb.CloseTaskRequest(agent="writer", id=first.id)),
            (stub.ListTasks, pb.ListTasksRequest(agent="writer")),
            (stub.SignIn, pb.SignInRequest(agent="writer", url=SHOP)),
            (stub.GetStatus, pb.GetStatusRequest(agent="writer")),
        ]:
            assert refusal(call, message)[0] == "PERMISSION_DENIED"


def test_a_tasks_freeze_closes_it_alone(signer, connect, open_task):
    (_, one), (_, other) = open_task(connect()), open_task(connect())
    pay(one, "before-freeze")
    for target in ({"payee": "shop"}, {"team": "lab"}, {"agent": "writer"}):
        assert refusal(one.Freeze, pb.FreezeRequest(**target))[0] == "PERMISSION_DENIED"
    assert one.Freeze(pb.FreezeRequest()).spendable_cost == "0.01"
    assert [pay(each, "after-freeze").denied.tag for each in (one, other)] == ["task.ended", ""]
    assert not signer.json("status")["freezes"]


def test_a_tasks_status_is_narrowed_and_hides_what_others_spent(connect, open_task):
    task, worker = open_task(connect(), "0.25", payees=["shop"], max_payment="0.05")
    pay(worker, "narrowed")
    status = worker.GetStatus(pb.GetStatusRequest())
    assert (status.team, status.max_payment, status.expires_at) == ("lab", "0.05", task.expires_at)
    assert [(pin.name, pin.sign_in) for pin in status.pins] == [("shop", True)]
    assert [(each.scope, each.spent, each.left) for each in status.budgets] == [
        (f"task {task.id}", "0.01", "0.24"),
        ("agent researcher", "", "0.24"),
        ("team lab", "", "0.24"),
    ]


def test_pages_of_tasks_skip_none_and_the_metrics_only_count_them(signer, connect, open_task):
    writer, seen, token = connect("writer"), [], None
    opened = [open_task(writer)[0].id for _ in range(5)]
    while token != "":
        page = writer.ListTasks(pb.ListTasksRequest(page_size=2, page_token=token))
        seen, token = seen + [task.id for task in page.tasks], page.next_page_token
    assert seen == opened[::-1]
    eventually(lambda: metric(signer, "signerd_tasks_open", agent="writer") == 5)
    assert metric(signer, "signerd_agent_team", agent="writer", team="lab") == 1
    assert metric(signer, "signerd_budget_limit", scope="team lab") == 50


def test_the_released_client_pays_inside_a_task(signer, connect, open_task):
    task, _ = open_task(connect(), "0.01")
    program = f"""
from signerd_client import Denied, Signer
with Signer.from_file() as signer:
    for name in ("old-1", "old-2"):
        try:
            print(signer.authorize(url={SHOP!r}, header={challenge()!r}, request_id=name).cost)
        except Denied as denied:
            print(denied.tag)
"""
    assert released_client(signer.credential(task.id), program).split() == ["0.01", "budget.task"]


def test_a_requote_keeps_the_nonce_and_a_success_is_remembered(connect):
    agent = connect()
    first = pay(agent, "quoted", tool="search").signed
    assert pay(agent, "quoted", 20_000, tool="search").denied.tag == "request.other_terms"
    assert pay(agent, "quoted", tool="other").denied.tag == "request.other_terms"
    second = pay(agent, "quoted", 20_000, tool="search", requote=True, max_amount="0.05").signed
    assert (second.eip3009.nonce, second.cost) == (first.eip3009.nonce, "0.02")
    assert agent.ListPayments(pb.ListPaymentsRequest(page_size=1)).payments[0].path == "/mcp#search"
    for claim, delivered in (({"pending": True}, False), ({}, True)):
        fields = {"payment_id": second.receipt.payment_id, "transaction": "0x1", "success": True}
        agent.ReportSettlement(pb.ReportSettlementRequest(**fields, **claim))
        assert pay(agent, "quoted", 20_000, tool="search").signed.delivered is delivered
    assert refusal(pay, agent, "spaced", tool="a b")[1].startswith("tool")


def test_an_offer_that_is_not_signed_is_refused_by_name_and_counted(signer, connect):
    price = {"www_authenticate": 'Payment id="a", realm="shop", method="tempo", intent="charge", request="e30"'}
    assert (
        connect().Authorize(pb.AuthorizeRequest(request_id="mpp", url=SHOP, challenge=price)).denied.tag
        == "offer.scheme"
    )
    assert metric(signer, "signerd_unsigned_offers_total", kind="mpp") == 1
    assert metric(signer, "signerd_denials_total", agent="researcher", tag="offer.scheme") == 1


def test_sign_in_is_signed_only_where_the_policy_allows_it(connect):
    def sign_in(origin):
        info = {"domain": origin[8:], "uri": origin, "version": "1", "nonce": "12345678abcd"}
        info["issuedAt"] = datetime.now(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
        offered = {"info": info, "supportedChains": [{"chainId": "eip155:84532", "type": "eip191"}]}
        body = json.dumps({"x402Version": 2, "accepts": [], "extensions": {"sign-in-with-x": offered}})
        return connect().SignIn(pb.SignInRequest(url=origin, challenge={"header": base64.b64encode(body.encode())}))

    proof = parse_siwx_header(sign_in(SHOP).signed.header_value)
    signed = encode_defunct(text=create_siwx_message(proof, proof.address))
    assert (
        Account.recover_message(signed, signature=proof.signature) == connect().GetStatus(pb.GetStatusRequest()).address
    )
    assert sign_in("https://news.example").WhichOneof("result") == "denied"


def test_a_removed_agents_credential_leaves_the_expiry_metric(signer):
    name = "signerd_credential_expiry_timestamp_seconds"
    assert metric(signer, name, agents="leaver")
    signer.cli("agent", "remove", "leaver")
    eventually(lambda: metric(signer, name, agents="leaver") is None)
    assert metric(signer, name, agents="researcher writer")
    with channel(signer, "leaver") as opened:
        assert SignerStub(opened).GetStatus(pb.GetStatusRequest()).inactive.tag == "agent.removed"


def test_only_a_guard_freezes_a_team(signer, connect):
    assert refusal(connect().Freeze, pb.FreezeRequest(team="lab"))[0] == "PERMISSION_DENIED"
    assert refusal(connect("guard").Freeze, pb.FreezeRequest(team="lba"))[0] == "NOT_FOUND"
    connect("guard").Freeze(pb.FreezeRequest(team="lab"))
    assert pay(connect("writer"), "frozen").denied.tag == "frozen.team"
    eventually(lambda: metric(signer, "signerd_team_frozen", team="lab") == 1)
    signer.cli("unfreeze", "--team", "lab")


@pytest.mark.parametrize("closed_by", ["its opener", "an operator"])
def test_a_closed_task_cannot_use_up_its_openers_throttle(signer, connect, open_task, closed_by):
    signer.cli("credential", "issue", "writer", "--out", signer.credential("opener"))
    task, worker = open_task(opener := connect("opener"))
    if closed_by == "its opener":
        opener.CloseTask(pb.CloseTaskRequest(id=task.id))
    else:
        signer.cli("task", "close", task.id)
    long = {"reason": "\U0001f600" * 2000, "labels": {str(number): "\U0001f600" * 256 for number in range(16)}}
    assert refusal(lambda: [pay(worker, "late", **long) for _ in range(500)])[0] == "RESOURCE_EXHAUSTED"
    assert all(pay(opener, f"{closed_by} {number}", **long).signed.signature for number in range(3))


@contextmanager
def stalled(signer, name, method):
    """Fills a share with calls that send no message, and goes on until it is full."""

    async def fill():
        calls = []
        for _ in range(3):
            opened = grpc.aio.secure_channel(*dialing(signer, name))
            calls += [opened.stream_unary(f"/signerd.v1.Signer/{method}")() for _ in range(MAX_OPEN // 2)]
        ended = [asyncio.ensure_future(call.code()) for call in calls]
        assert await next(asyncio.as_completed(ended, timeout=20)) == grpc.StatusCode.RESOURCE_EXHAUSTED
        full.set()
        await asyncio.to_thread(done.wait)
        for call in calls:
            call.cancel()

    full, done = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        filling = pool.submit(asyncio.run, fill())
        try:
            eventually(lambda: full.is_set() or filling.done())
            yield
        finally:
            done.set()
    filling.result()


def heard_by_the_throttle(signer, *stubs):
    """It reads its callers' tasks as often as the daemon beats."""
    for stub in stubs:
        stub.GetStatus(pb.GetStatusRequest())
    seen = set()

    def has_beaten_thrice():
        with store.read() as tx:
            seen.add(daemons.running(tx)[0].seen_at)
        return len(seen) > 3

    with closing(signer.store()) as store:
        eventually(has_beaten_thrice)


def test_a_worker_cannot_keep_a_task_above_it_from_closing_it(signer, connect, open_task):
    _, manager = open_task(connect("writer"))
    task, worker = open_task(manager)
    heard_by_the_throttle(signer, manager, worker)
    with stalled(signer, task.id, "CloseTask"):
        assert manager.CloseTask(pb.CloseTaskRequest(id=task.id)).task.id == task.id


def test_a_task_that_ended_with_its_parent_takes_nothing_from_the_credentials_share(signer, connect, open_task):
    parent, worker = open_task(opener := connect("writer"))
    task, below = open_task(worker)
    signer.cli("task", "close", parent.id)
    heard_by_the_throttle(signer, below)
    with stalled(signer, task.id, "GetStatus"):
        assert pay(opener, "beside-an-ended-flood").HasField("signed")


def test_tasks_and_free_payments_end_at_the_days_allowance_and_a_payment_earns_more(tmp_path):
    def pay(request_id, amount):
        asked = pb.AuthorizeRequest(request_id=request_id, url=f"{SHOP}/a", challenge={"header": challenge(amount)})
        return stub.Authorize(asked).WhichOneof("result")

    def open_task():
        return stub.OpenTask(pb.OpenTaskRequest(terms={"budget": "0.25"})).task.id

    with RunningSigner(tmp_path) as signer:
        signer.configure(sections="[throttle]\nentries_per_day = 10")
        signer.add_agent()
        signer.apply(policy_text())
        with channel(signer.start()) as opened:
            stub = SignerStub(opened)
            assert [pay("free", 0), pay("also free", 0)] == ["signed"] * 2
            last = [open_task(), open_task()][-1]
            for refused in (open_task, lambda: pay("too many", 0)):
                with pytest.raises(grpc.RpcError, match="entries_per_day") as raised:
                    refused()
                assert raised.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
            assert not stub.CloseTask(pb.CloseTaskRequest(id=last)).task.open
            assert pay("paid", 10_000) == "signed"
            assert open_task()
