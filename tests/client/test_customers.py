"""A gateway's customers by every way in of the Python client, with a real daemon."""

import json
import sys
import tracemalloc
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import httpx
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client

from signerd_client import AsyncSigner, Denied, InvalidRequest, NotFound, PermissionDenied, Signer, SignerError
from signerd_client.arguments import bound
from signerd_client.cli import main
from signerd_client.connection import Connection
from signerd_client.gen import signer_pb2 as pb
from signerd_client.mcp.server import build
from tests.client.proxying import proxying
from tests.client.scripted import PAY_TO, Scripted, asks, delivers, encoded
from tests.client.scripted import challenge as offer
from tests.client.test_purchase import offers_sign_in
from tests.support.signer import RunningSigner, policy_text

pytestmark = pytest.mark.slow

CUSTOMERS = '[agents.gateway.customers]\nbudgets = { month = "0.03" }\nmax_budgets = { month = "5.00" }\n'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with RunningSigner(tmp_path_factory.mktemp("customers")) as daemon, Scripted() as seller:
        daemon.add_agent("gateway")
        daemon.cli("credential", "issue", "gateway", "--viewer", "--out", daemon.credential("viewer"))
        daemon.apply(policy_text(["gateway"], seller.origin, PAY_TO, payee="sign_in = true") + CUSTOMERS)
        yield SimpleNamespace(daemon=daemon.start(), seller=seller, credential=daemon.credential("gateway"))


@pytest.fixture
def seller(site):
    return site.seller


@pytest.fixture
def gateway(site):
    with Signer.from_file(site.credential) as signer:
        yield signer


@pytest.fixture
def names():
    """Two customers that no other test has."""
    return [f"{word} Ltd/{uuid.uuid4().hex[:8]}" for word in ("Åcme", "Bolt")]


@pytest.fixture
def shell(site, capfd, monkeypatch):
    monkeypatch.setenv("SIGNERD_CREDENTIAL", str(site.credential))
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")
    return lambda *arguments: (main(arguments), *capfd.readouterr())


def buy(signer, seller, **options):
    order = {"url": f"{seller.origin}/{uuid.uuid4()}", "header": encoded(offer()), "request_id": str(uuid.uuid4())}
    return signer.authorize(**order | options)


def tag(signer, seller):
    with pytest.raises(Denied) as raised:
        buy(signer, seller)
    return raised.value.tag


def spent(gateway, names):
    return [Decimal(gateway.for_customer(name).spending().total.spent) * 100 for name in names]


def test_a_customer_has_a_limit_of_its_own_that_the_gateway_can_change(gateway, seller, names):
    acme, bolt = map(gateway.for_customer, names)
    for _ in range(3):
        buy(acme, seller)
    assert (tag(acme, seller), tag(gateway, seller)) == ("budget.customer", "customer.missing")
    buy(bolt, seller)
    raised = gateway.set_customer(names[0], budgets={"month": 0.05}, labels={"plan": "pro"})
    assert (raised.budgets[0].left, raised.used_percent) == ("0.02", 60)
    assert not gateway.set_customer(names[0], active=False).active
    assert tag(acme, seller) == "customer.inactive"
    gateway.set_customer(names[0], active=True)
    buy(acme, seller)
    assert (acme.status().customer.budgets[0].left, acme.payments(1)[0].labels["plan"]) == ("0.01", "pro")
    plain = gateway.set_customer(names[0], budgets={}, labels={})
    assert (plain.budgets[0].limit, plain.labels) == ("0.03", {})


@pytest.mark.parametrize(
    "slip",
    [
        {"budgets": {"month": "5.01"}},
        {"budgets": {"month": ""}},
        {"budgets": {"month": None}},
        {"budgets": "100"},
        {"active": "false"},
        {"active": 0},
        {"labels": {"plan": 3}},
    ],
    ids=str,
)
def test_bad_terms_are_refused_by_name(gateway, names, slip):
    with pytest.raises(InvalidRequest, match=next(iter(slip))):
        gateway.set_customer(names[0], **slip)


def test_for_customer_makes_no_call_keeps_nothing_and_closes_nothing(gateway, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "call", lambda *_: pytest.fail("a call was made"))
        tracemalloc.start()
        try:
            for number in range(5000):
                gateway.for_customer(f"customer {number}").close()
            assert tracemalloc.get_traced_memory()[0] < 50_000
        finally:
            tracemalloc.stop()
    assert gateway.status().has_customers


@pytest.mark.parametrize("name", ["", None, 7, "a\nb", "x" * 201])
def test_a_bad_name_does_not_stand_for_the_whole_gateway(gateway, name):
    with pytest.raises(InvalidRequest, match="customer's name"):
        gateway.for_customer(name)


def test_neither_a_customers_signer_nor_its_task_reaches_another(gateway, seller, names):
    acme, bolt = map(gateway.for_customer, names)
    theirs = buy(bolt, seller)
    with acme.for_agent("gateway").open_task("0.02", task_id="job") as task, bolt.open_task("0.01", task_id="job"):
        buy(task, seller)
        for own in (acme, task):
            for reach in (
                lambda signer: buy(signer.for_customer(names[1]), seller),
                lambda signer: signer.for_customer(names[1]).payments(),
                lambda signer: signer.set_customer(names[0], budgets={"month": "5"}),
                lambda signer: signer.list_customers(),
            ):
                with pytest.raises(PermissionDenied):
                    reach(own)
            with pytest.raises(NotFound):
                own.report_settlement(theirs.receipt.payment_id, success=True)
            assert [each.customer for each in (*own.payments(), *own.list_tasks())] == [names[0]] * 2
        assert acme.close_task("job").task.id == task.id
        assert len(bolt.list_tasks()) == 1
    assert spent(gateway, names) == [1, 1]


def test_an_unfinished_purchase_is_continued_only_for_its_own_customer(gateway, seller, names):
    route = seller.route(paid=[(503, {}, b""), delivers()])
    acme, bolt = (gateway.for_customer(name).httpx_client() for name in names)
    with acme, bolt:
        request = acme.build_request("GET", route.url)
        assert [http.send(request).status_code for http in (acme, bolt, acme, acme)] == [503, 200, 200, 200]
    failed, other, continued, new = route.payments
    assert failed == continued
    assert len({failed, other, new}) == 3
    assert spent(gateway, names) == [2, 1]


def test_two_customers_with_one_request_id_keep_their_own_payloads_and_jobs(gateway, seller, names):
    job = seller.route(asks("1"), paid=[(202, {}, b"")])
    # Each challenge differs, and so would a payload that was made again.
    challenges = [asks(resource={"url": f"{seller.origin}/{number}"}) for number in range(2)]
    route = seller.route(*challenges, paid=[(202, {"Location": job.url}, b"")])
    acme, bolt = (gateway.for_customer(name).httpx_client() for name in names)
    with acme, bolt:
        for method, url in (("POST", route.url), ("GET", job.url)):
            for http in (acme, bolt):
                http.request(method, url, extensions={"signerd": {"request_id": "order-1"}})
    assert len(set(route.payments)) == 2
    assert job.payments == route.payments


def test_a_customer_signs_in_only_where_it_has_paid(gateway, seller, names):
    route = seller.route(offers_sign_in(seller))

    def signs_in(name):
        route.visits.clear()
        with gateway.for_customer(name).httpx_client() as http:
            http.post(route.url)
        return any("sign-in-with-x" in visit.headers for visit in route.visits)

    assert list(map(signs_in, [names[0], names[0], names[1]])) == [False, True, False]


def test_a_signer_that_ignores_the_customer_gets_nothing_sent(gateway, seller, names, monkeypatch):
    call = Connection.call

    async def forgetful(self, method, *rest):
        answer = await call(self, method, *rest)
        if method == "Authorize":
            answer.ClearField("customer")
        return answer

    monkeypatch.setattr(Connection, "call", forgetful)
    route = seller.route()
    with gateway.for_customer(names[0]).httpx_client() as http, pytest.raises(SignerError, match="no customers"):
        http.get(route.url)
    assert not route.payments


def test_customers_are_listed_in_pages_and_by_nearness_to_a_limit(gateway, seller, names):
    for name, limit in zip(names, ("0.01", "1"), strict=True):
        gateway.set_customer(name, budgets={"month": limit})
        buy(gateway.for_customer(name), seller)
    first = gateway.list_customers(1)
    rest = gateway.list_customers(page_token=first.next_page_token)
    assert ([*first, *rest], rest.next_page_token) == (gateway.list_customers(), "")
    assert [each.name for each in (first[0], rest[0])] == names[::-1]
    assert {each.name for each in gateway.list_customers(min_used_percent=80)} & {*names} == {names[0]}


def test_a_month_of_payments_is_not_cut_short_and_each_filter_counts(gateway, seller, names):
    gateway.set_customer(names[0], budgets={"month": "1"})
    acme = gateway.for_customer(names[0])
    with acme.open_task("0.01", task_id="job") as task:
        buy(task, seller)
    for number in range(51):
        buy(acme, seller, labels={"odd": str(number % 2)})
    later = datetime.now(UTC) + timedelta(minutes=1)
    filters = [{}, {"month": acme.spending().month}, {"month": "2020-01"}, {"task": "job"}, {"labels": {"odd": "1"}}]
    filters += [{"since": "2020-01-01", "until": later}, {"since": later}, {"until": date(2020, 1, 1)}]
    assert [len(acme.payments(**each)) for each in filters] == [50, 52, 0, 1, 25, 52, 0, 0]
    assert len(acme.payments(page_token=acme.payments().next_page_token)) == 2
    for name, slip in (("month", ""), ("month", "January"), ("task", ""), ("since", "2027-01-05T09:00")):
        with pytest.raises(InvalidRequest, match=name):
            acme.payments(**{name: slip})


def test_a_day_or_a_time_means_the_same_on_every_host():
    for day in (" 2027-01-05", date(2027, 1, 5)):
        assert bound(day, "since") == {"since_day": "2027-01-05"}
    for moment in (" 2027-01-05T01:00+01:00", datetime(2027, 1, 5, tzinfo=UTC), 1799107200):
        assert bound(moment, "since") == {"since": 1799107200}
    for slip in ("", "2027-02-30", datetime(2027, 1, 5), 1799107200_000, float("nan")):
        with pytest.raises(InvalidRequest, match="since"):
            bound(slip, "since")


def test_a_viewer_gets_the_operators_bill_and_can_do_nothing_else(site, gateway, seller, names):
    for name in names:
        buy(gateway.for_customer(name), seller)
    with site.daemon.client("viewer") as viewer:
        # A new channel watches its first call, and makes the next directly.
        bill, again = (viewer.spending(by=["customer", "payee"]) for _ in range(2))
        for write in (lambda: viewer.set_customer(names[0]), lambda: buy(viewer.for_customer(names[0]), seller)):
            with pytest.raises(PermissionDenied):
                write()
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(AsyncSigner.from_file(site.credential)) as a,
    ):
        assert portal.call(a.spending, bill.month, ["customer", "payee"]) == bill == again
    statement = site.daemon.json("statement", "--by", "customer,payee")
    lines = {line.keys["customer"]: Decimal(line.spent) for line in bill.lines}
    assert lines == {line["customer"]: Decimal(line["spent"]) for line in statement["lines"]}
    assert sum(lines.values()) == Decimal(bill.total.spent)
    assert [lines[name] for name in names] == [Decimal("0.01")] * 2


def test_a_bill_is_whole_or_an_error(gateway, monkeypatch):
    line = pb.SpendingLine(spent="1")
    parts = [pb.SpendingResponse(lines=[line] * 2, by=["payee"]), pb.SpendingResponse(lines=[line], by=["payee"])]

    async def answer(*_):
        return parts

    monkeypatch.setattr(Connection, "call", answer)
    with pytest.raises(SignerError, match="before its total"):
        gateway.spending()
    parts[-1].total.spent = "3"
    assert gateway.spending() == pb.SpendingResponse(lines=[line] * 3, total={"spent": "3"}, by=["payee"])


def test_the_shell_sets_pays_lists_bills_and_freezes(site, shell, gateway, seller, names):
    acme = ["--customer", names[0]]
    assert "0.01 of 0.01 left in month" in shell("set-customer", names[0], "--budget", "month=0.01")[1]
    assert shell(*acme, "pay", seller.route().url, "--label", "job=7")[:2] == (0, "goods")
    code, _, err = shell("pay", seller.route().url, *acme)
    assert (code, "budget.customer" in err) == (3, True)
    assert f"{names[0]}  (active, 100% used)" in shell("customers", "--min-used-percent", "100", "--all")[1]
    assert f"{names[0]} (active)" in shell("status", *acme)[1]
    [paid] = json.loads(shell("payments", *acme, "--label", "job=7", "--since", "2020-01-01", "--json")[1])["payments"]
    assert (paid["customer"], paid["spent"]) == (names[0], "0.01")
    assert shell("payments", *acme, "--label", "job=8")[1] == "No payments.\n"
    viewer = ["--credential", str(site.daemon.credential("viewer"))]
    assert f"0.01         1  customer={names[0]}  payee=shop" in shell(*viewer, "spending", "--by", "customer,payee")[1]
    reset = json.loads(shell("set-customer", names[0], "--default-budgets", "--inactive", "--json")[1])
    assert (reset["active"], reset["budgets"][0]["limit"]) == (False, "0.03")
    shell("set-customer", names[0], "--active")
    assert f"Frozen: customer {names[0]}." in shell("freeze", *acme)[1]
    assert tag(gateway.for_customer(names[0]), seller) == "frozen.customer"
    buy(gateway.for_customer(names[1]), seller)


@pytest.mark.parametrize(
    "arguments",
    [
        ["payments", "--customer", ""],
        ["--customer", "a", "payments", "--customer", "b"],
        ["payments", "--customer", "a", "--customer", "b"],
        ["set-customer", "a", "--budget", "month=1", "--budget", "month=2"],
    ],
    ids=" ".join,
)
def test_the_shell_does_not_guess(shell, arguments):
    assert shell(*arguments)[:2] == (1, "")


def test_no_header_chooses_the_proxys_customer(site, shell, gateway, seller, names):
    with proxying(site.credential, customer=names[0]) as base, httpx.Client(trust_env=False) as http:

        def ask(header, value):
            url = seller.route().url.replace(seller.origin, f"{base}/shop")
            return http.get(url, headers={header: value.encode()}).status_code

        assert [ask(name, names[1]) for name in ("signerd-customer", "X-Signerd-Customer", "customer")] == [
            400,
            400,
            200,
        ]
        assert ask("signerd-label", f"customer={names[1]}") == 200
    assert spent(gateway, names) == [2, 0]
    code, out, err = shell("proxy", "--listen", "127.0.0.1:0")
    assert (code, out, "--customer" in err) == (3, "", True)


def test_a_command_under_run_pays_for_its_customer_and_cannot_name_another(shell, gateway, seller, names):
    path = seller.route().url.removeprefix(seller.origin)
    script = f'curl -s --noproxy "*" "$SIGNERD_PROXY/shop{path}"; "$0" -m signerd_client pay "$1" --customer "$2"'
    command = ["sh", "-c", script, sys.executable, seller.route().url, names[1]]
    assert shell("run", "--customer", names[0], "--budget", "0.02", "--", *command)[:2] == (1, "goods")
    assert spent(gateway, names) == [1, 0]
    assert shell("run", "--budget", "0.02", "--", "echo", "ran")[:2] == (1, "")


async def test_no_argument_or_quote_chooses_an_mcp_servers_customer(site, gateway, seller, names):
    async def call(customer, tool, /, **arguments):
        async with Client(build(signer.for_customer(customer) if customer else signer)) as host:
            return (await host.call_tool(tool, arguments)).structured_content

    async with AsyncSigner.from_file(site.credential) as signer:
        quote = (await call(names[0], "get_price", url=seller.route().url, customer=names[1]))["quote_id"]
        assert "no such quote" in (await call(names[1], "pay_quote", quote_id=quote))["message"]
        assert (await call(names[0], "pay_quote", quote_id=quote, customer=names[1]))["status"] == "paid"
        seen = await call(names[1], "get_status", customer=names[0])
        assert (seen["customer"], seen["payments"]) == (names[1], [])
        whole = await call(None, "get_status")
        assert (whole["tag"], "payments" in whole) == ("customer.missing", False)
    assert spent(gateway, names) == [1, 0]
