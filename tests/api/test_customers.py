"""A gateway on a real daemon, by the raw calls, and what its operator sees of it."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import grpc
import pytest

from signerd.api import customer_calls
from signerd_client.gen import signer_pb2 as pb
from signerd_client.gen.signer_pb2_grpc import SignerStub
from tests.support.signer import SHOP, STRANGER, RunningSigner, challenge, policy_text
from tests.support.watching import channel

POLICY = policy_text(
    ["gateway"], approval='{ at = "0.50" }', customers='{ budgets.month = "1.00", max_budgets.month = "5.00" }'
)
ODD = " =Zoë/(none), <b>+x "
DENIED, INVALID = grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.INVALID_ARGUMENT


def pay(stub, customer, request_id, amount=10_000, pay_to=None, **more):
    price = {"header": challenge(amount, *[pay_to] if pay_to else [])}
    asked = {"customer": customer, "request_id": request_id, "url": f"{SHOP}/{request_id}", "challenge": price}
    return stub.Authorize(pb.AuthorizeRequest(**asked, **more))


def refusal(call, *arguments, **keywords):
    with pytest.raises(grpc.RpcError) as raised:
        list(call(*arguments, **keywords))
    return raised.value.code(), raised.value.details()


@contextmanager
def stub_of(signer, name):
    with channel(signer, name) as opened:
        yield SignerStub(opened)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """acme has spent 0.85 of 1.00, and the customer with the odd name 0.03, of which 0.02 in a task."""
    with RunningSigner(tmp_path_factory.mktemp("customers")) as signer:
        signer.configure(sections="[throttle]\nunpaid_burst = 30\nunpaid_per_second = 1")
        signer.add_agent("gateway")
        signer.apply(POLICY)
        signer.cli("credential", "issue", "--viewer", "--out", signer.credential("viewer"))
        with stub_of(signer.start(), "gateway") as stub:
            stub.SetCustomer(pb.SetCustomerRequest(customer="acme", labels={"entries": {"plan": "Pro"}}))
            pay(stub, "acme", "one", 450_000, trace_id="ab" * 16)
            pay(stub, "acme", "two", 400_000, labels={"plan": "free"})
            pay(stub, ODD, "one", labels={"plan": "pro"})
            terms = {"budget": "0.25", "labels": {"plan": "pro"}}
            opened = stub.OpenTask(pb.OpenTaskRequest(customer=ODD, terms=terms, task_id="job"))
            signer.credential("worker").write_text(opened.credential)
            with stub_of(signer, "worker") as worker:
                assert pay(worker, "", "three", 20_000).customer == ODD
                yield SimpleNamespace(signer=signer, stub=stub, worker=worker)
        assert signer.json("audit", "verify")["ok"]


def test_the_bill_is_the_operators_statement(shop):
    (answer,) = shop.stub.Spending(pb.SpendingRequest(by=["customers", "label:plan"]))
    billed = [
        (line.keys["customer"], line.keys["label:plan"], line.sources["label:plan"], line.spent)
        for line in answer.lines
    ]
    assert billed == [(ODD, "pro", "caller", "0.01"), (ODD, "pro", "task", "0.02"), ("acme", "Pro", "customer", "0.85")]
    stated = shop.signer.json("statement", "--by", "customer,label:plan")
    columns = "customer", "label:plan", "source:label:plan", "spent"
    assert [tuple(line[key] for key in columns) for line in stated["lines"]] == billed
    assert answer.total.spent == stated["total"]["spent"] == "0.88"
    rows = csv.DictReader(shop.signer.cli("statement", "--by", "customer,label:plan", "--csv").out.splitlines())
    assert tuple(map(list(rows)[-1].get, columns)) == billed[-1]
    (own,) = shop.stub.Spending(pb.SpendingRequest(customer="acme"))
    assert (own.total.spent, own.total.payments, list(own.lines)) == ("0.85", 2, [])


@pytest.mark.parametrize("count", [0, 1, 2, 5])
async def test_a_long_bill_comes_in_parts_and_ends_in_its_total(monkeypatch, count):
    async def report(*_):
        total = {"payments": 1, **dict.fromkeys(("settled", "unsettled", "recorded", "spent"), "1.00")}
        lines = (total | {"customer": str(number)} for number in range(count))
        heading = {"month": "", "timezone": "", "currency": "", "by": ["customer"], "archived_before": None}
        return heading | {"lines": lines, "total": total}

    async def aside(_, work):
        return work()

    async def send(message):
        sent.append(message)

    monkeypatch.setattr(customer_calls, "_LINES_AT_ONCE", 2)
    sent, calls = [], customer_calls.CustomerCalls(None, SimpleNamespace(report=report, aside=aside))
    await calls.spending(pb.SpendingRequest(), SimpleNamespace(caller=None, agent="", send=send))
    assert [line.keys["customer"] for each in sent for line in each.lines] == [*map(str, range(count))]
    assert [each.HasField("total") for each in sent] == [False] * (count // 2) + [True]


def test_a_gateway_reads_customers_and_their_payments(shop):
    def found(**filters):
        return [each.cost for each in shop.stub.ListPayments(pb.ListPaymentsRequest(**filters)).payments]

    (near,) = shop.stub.ListCustomers(pb.ListCustomersRequest(min_used_percent=80)).customers
    assert (near.name, near.used_percent, near.budgets[0].left) == ("acme", 85, "0.15")
    unborn = shop.stub.GetStatus(pb.GetStatusRequest(customer="nobody"))
    assert (unborn.active, unborn.customer.created_at, unborn.budgets[0].left) == (True, 0, "1.00")
    assert shop.stub.GetStatus(pb.GetStatusRequest()).active
    assert found(customer="acme") == found(labels={"plan": "Pro"}) == ["0.40", "0.45"]
    assert found(customer=ODD, task="job") == ["0.02"]
    assert found(month="2020-01") == found(until=1) == found(since=2**62) == []
    assert shop.stub.ListPayments(pb.ListPaymentsRequest(customer="acme")).payments[1].trace_id == "ab" * 16


# At any hour, one of these is on another day than UTC.
@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_a_day_is_in_the_policys_time_zone_as_a_month_is(shop, zone):
    def found(**filters):
        return list(shop.stub.ListPayments(pb.ListPaymentsRequest(**filters)).payments)

    newest = found()[0]
    day = datetime.fromtimestamp(newest.at, ZoneInfo(zone)).date()
    today, tomorrow = str(day), str(day + timedelta(days=1))
    shop.signer.apply(f'timezone = "{zone}"\n{POLICY}')
    try:
        assert newest in found(since_day=today, until_day=tomorrow)
        assert newest not in found(until_day=today) + found(since_day=tomorrow)
        assert found(until_day="0001-01-01") == found(since_day="9999-12-31") == []
        assert refusal(found, since_day="2027-02-30") == (INVALID, "since_day must be a day, such as 2027-01-05.")
    finally:
        shop.signer.apply(POLICY)


def test_a_worker_learns_nothing_of_other_customers(shop):
    asked = [pb.GetStatusRequest(customer=name) for name in ("acme", "nobody")]
    assert len({refusal(shop.worker.GetStatus, each) for each in asked}) == 1
    assert refusal(pay, shop.worker, "acme", "x")[0] == DENIED
    assert refusal(shop.worker.ListCustomers, pb.ListCustomersRequest())[0] == DENIED
    status = shop.worker.GetStatus(pb.GetStatusRequest())
    assert status.customer.name == ODD
    assert [each.spent for each in (*status.budgets, *status.customer.budgets) if each.spent] == ["0.02"]
    assert next(shop.worker.Spending(pb.SpendingRequest())).total.spent == "0.02"


def test_a_viewer_can_make_only_the_calls_that_read(shop):
    reading = {"GetStatus", "GetCatalog", "ListPayments", "ListTasks", "ListCustomers", "Spending"}
    with stub_of(shop.signer, "viewer") as viewer:
        for name, method in pb.DESCRIPTOR.services_by_name["Signer"].methods_by_name.items():
            call, message = getattr(viewer, name), getattr(pb, method.input_type.name)()
            if name == "AuthorizeMany":
                assert next(call(pb.AuthorizeManyRequest(requests=[{}]))).outcomes[0].status == DENIED.value[0]
            elif name in reading:
                assert call(message) is not None if name != "Spending" else next(call(message)).total.spent
            else:
                assert refusal(call, message)[0] == DENIED, name
    renewal = shop.signer.cli("credential", "issue", "gateway", "--out", shop.signer.credential("viewer"), check=False)
    assert "--viewer" in renewal.err


@pytest.mark.parametrize(
    ("call", "message", "named"),
    [
        ("SetCustomer", pb.SetCustomerRequest(), "customer"),
        ("SetCustomer", pb.SetCustomerRequest(customer="a\nb"), "customer"),
        ("GetStatus", pb.GetStatusRequest(customer="x" * 201), "customer"),
        ("Spending", pb.SpendingRequest(month="January"), "month"),
        ("Spending", pb.SpendingRequest(by=["costumer"]), 'by: "costumer" is unknown. Did you mean "customer"'),
        ("ListCustomers", pb.ListCustomersRequest(min_used_percent=101), "min_used_percent"),
        ("Authorize", pb.AuthorizeRequest(request_id="a", url=SHOP, terms={}, trace_id="xyz"), "trace_id"),
    ],
)
def test_a_bad_field_is_named(shop, call, message, named):
    code, details = refusal(getattr(shop.stub, call), message)
    assert code == INVALID and details.startswith(named)


def test_an_operator_sees_customers(shop):
    signer = shop.signer
    assert signer.json("status")["agents"][0]["customers"] == 2 and "gateway has 2" in signer.cli("status").out
    assert [each["name"] for each in signer.json("customers", "--used", 80)] == ["acme"]
    assert "0.15" in signer.cli("customers", "gateway").out
    for whose in (["--customer", f"gateway/{ODD}"], ["--agent", "gateway", "--customer", ODD]):
        assert [each["cost"] for each in signer.json("payments", *whose)] == ["0.02", "0.01"]
    assert "no customer" in signer.cli("payments", "--customer", "gateway/acne", check=False).err
    assert "gateway/acme" in signer.cli("payments").out
    events = map(json.loads, signer.cli("events", "--kind", "payment.signed").out.splitlines())
    assert [each["customer"] for each in events] == ["acme", "acme", ODD, ODD]


def test_replay_and_suggest_know_customers(shop, tmp_path):
    def changes(text):
        (draft := tmp_path / "draft.toml").write_text(text)
        found = shop.signer.json("policy", "replay", draft)["changes"]
        return [(each["customer"], each["request_id"], each["now"]["tag"]) for each in found]

    assert changes(POLICY) == []
    assert changes(POLICY.replace('budgets.month = "1.00"', 'budgets.month = "0.50"')) == [
        ("acme", "two", "budget.customer")
    ]
    assert 'max_budgets.month = "5.00"' in shop.signer.cli("policy", "suggest").out


def test_either_freezes_a_customer_and_only_an_operator_lifts_that(shop):
    signer = shop.signer
    held = pay(shop.stub, "held", "one", 600_000).pending
    assert signer.json("approvals")[0]["customer"] == "held" and "Customer:" in signer.cli("approvals").out
    shop.stub.Freeze(pb.FreezeRequest(customer="held"))
    assert (
        shop.stub.WaitForApproval(pb.WaitForApprovalRequest(approval_id=held.approval_id)).state
        == pb.APPROVAL_STATE_EXPIRED
    )
    assert "no customer of that name" in signer.cli("freeze", "--customer", "gateway/acne").err
    assert len(signer.json("freeze", "--customer", "gateway/acme")["spendable"]) == 2
    assert {each["subject"] for each in signer.json("status")["freezes"]} == {
        f"gateway/{name}" for name in ("held", "acne", "acme")
    }
    assert pay(shop.stub, "acme", "one", 450_000).denied.tag == "frozen.customer"
    assert shop.stub.GetStatus(pb.GetStatusRequest(customer="acme")).frozen
    signer.cli("unfreeze", "--customer", "gateway/acme")
    assert pay(shop.stub, "acme", "one", 450_000).signed.repeated
    assert "NOT FROZEN" in signer.cli("freeze", "--customer", "acme", check=False).err


def test_a_customer_or_a_job_that_loops_is_throttled_and_its_neighbours_are_not(shop):
    for stub, customer in ((shop.stub, "loop"), (shop.worker, "")):
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            for number in range(200):
                pay(stub, customer, f"loop-{number}", pay_to=STRANGER)
        assert pay(shop.stub, ODD, f"beside {customer}", 1).HasField("signed")
        for _ in range(3):  # more than its own share can have regained
            shop.stub.SetCustomer(pb.SetCustomerRequest(customer="loop", active=False))


def test_customers_who_pay_side_by_side_under_one_id_each_get_their_own_payment(shop):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda number: pay(shop.stub, f"c{number % 8}", "same"), range(16)))
    assert len({each.signed.eip3009.nonce for each in answers}) == len({each.signed.signature for each in answers}) == 8
