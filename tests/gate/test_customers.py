"""Customers in the gate: each has a budget and a past of its own, and none can use up another's."""

from dataclasses import replace

import pytest

from policy.freezes import Freeze
from policy.order import SignInFields
from policy.origin import link_of, parse_target
from signerd.audit.verify import verify_store
from signerd.core import accounts, customers, denials, freezes, outside
from signerd.core.actors import Caller
from signerd.core.approvals import Approval
from signerd.core.gate import next_step, own_customers, own_tasks, sign_in, steps, tries
from signerd.core.gate.request import Claim, Ending, Report, Signed, Try, nonce_for
from signerd.core.gate.unfinished import GONE_AFTER
from signerd.core.holdings import Event, Holding
from signerd.errors import Forbidden, NotFound, SignerdError
from signerd.queries import agent_view
from signerd.queries.customers import find_customers
from signerd.queries.payments import Query
from signerd.text.values import iso
from tests.support.desk import AGENT, HOUR, MINUTE, SHELL, START, request
from tests.support.signer import SHOP, STRANGER

ACME, BETA = (AGENT._replace(customer=name) for name in ("acme", "beta"))
TABLE = '{ budgets = { month = "0.05" }, max_budgets = { month = "0.50" } }'
PAGE = f"{SHOP}/v1/page"


@pytest.fixture
def gateway(desk):
    desk.apply(customers=TABLE)
    yield desk
    assert desk.do(verify_store).problems == []


def set_customer(desk, who=ACME, **change):
    return desk.do(own_customers.set_customer, who, "researcher", own_customers.Change(**change))


def freeze(desk, name="acme"):
    return freezes.freeze(desk.elsewhere(), SHELL, [Freeze("customer", f"researcher/{name}")]).spendable


def rows(desk, table):
    return desk.do(lambda tx: tx.session.connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar())


def test_a_gateway_pays_only_for_a_customer_and_no_other_agent_for_one(desk):
    assert desk.pay(by=ACME).tag == "customer.not_allowed"
    with pytest.raises(Forbidden, match=r"customer\.not_allowed"):
        set_customer(desk)
    earlier = desk.open_task()
    desk.apply(customers=TABLE)
    assert {desk.pay().tag, desk.pay(by=earlier).tag} == {"customer.missing"}
    with pytest.raises(Forbidden, match=r"customer\.missing"):
        desk.open_task()
    assert desk.pay(by=ACME, amount=60_000).tag == "budget.customer" and rows(desk, "customers") == 0
    assert desk.paid(by=ACME).payment.customer == "acme" and rows(desk, "customers") == 1


def test_each_customer_has_its_own_budget_within_the_agents(gateway):
    gateway.apply(customers=TABLE, budgets='{ "24h" = "0.08" }')
    gateway.paid(by=ACME, amount=20_000)
    assert [note.tag for note in gateway.paid(by=gateway.open_task(by=ACME), amount=20_000).warnings] == [
        "customer.near_limit"
    ]
    denial = gateway.pay(by=ACME, amount=10_001)
    assert (denial.tag, iso(denial.retry_at)) == ("budget.customer", "2027-02-01T00:00:00Z")
    assert "0.01 USD left" in denial.message
    assert not gateway.paid(by=BETA, amount=30_000).warnings
    denial = gateway.pay(by=BETA, amount=20_000)
    assert denial.tag == "budget.agent" and "too little left" in denial.message


def test_no_change_of_terms_gives_budget_back(gateway):
    set_customer(gateway, budgets={"month": "0.50", "1 day": "0.40"})
    for _ in range(25):
        gateway.paid(by=ACME)
    set_customer(gateway, budgets={"month": "0.50"})
    gateway.paid(by=ACME, amount=150_000)
    set_customer(gateway, active=False)
    assert gateway.pay(by=ACME).tag == "customer.inactive"
    set_customer(gateway, active=True, budgets={"month": "0.50", "24h": "0.40"})
    assert gateway.pay(by=ACME, amount=1).tag == "budget.customer"
    set_customer(gateway, budgets={"month": "0.50"})
    gateway.apply()
    gateway.apply(customers=TABLE.replace("0.50", "0.41"))
    assert gateway.pay(by=ACME, amount=10_001).tag == "budget.customer"
    gateway.paid(by=ACME)
    set_customer(gateway, budgets={})
    assert gateway.pay(by=ACME, amount=1).tag == "budget.customer"


def test_a_light_customer_has_no_stored_total_and_a_restart_forgets_nothing(gateway):
    set_customer(gateway, budgets={"month": "0.22"})
    gateway.paid(by=ACME)
    stored = rows(gateway, "totals")
    for count in range(2, 23):
        if count % 6 == 0:
            gateway.restart()
        gateway.paid(by=ACME)
        assert rows(gateway, "totals") == stored + (count >= 20)
    assert gateway.pay(by=ACME, amount=1).tag == "budget.customer"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"budgets": {"month": "0.500001"}}, "budgets: month: .* max_budgets, 0.50"),
        ({"budgets": {"fortnight": "1"}}, "budgets: .*fortnight"),
        ({"budgets": {"month": "-1"}}, "budgets: month: .*negative"),
        ({"budgets": {"24h": "1", "1d": "2"}}, "budgets: Two windows"),
        ({"budgets": {f"{hours}h": "1" for hours in range(1, 18)}}, "budgets: .*limit is 16"),
        ({"labels": {"k": "v" * 257}, "active": False}, "labels: "),
    ],
)
def test_bad_terms_are_refused_by_name_and_change_nothing(gateway, change, named):
    with pytest.raises(SignerdError, match=named):
        set_customer(gateway, **change)
    assert rows(gateway, "customers") == 0


def test_there_is_a_limit_on_customers(gateway, monkeypatch):
    monkeypatch.setattr(customers, "MAX_CUSTOMERS", 1)
    gateway.paid(by=ACME)
    assert gateway.pay(by=BETA).tag == "customer.too_many"
    for make in (lambda: set_customer(gateway, BETA), lambda: gateway.open_task(by=BETA)):
        with pytest.raises(SignerdError, match="which is the limit"):
            make()
    gateway.paid(by=ACME)


@pytest.mark.parametrize(
    ("stop", "tag"),
    [
        (freeze, "frozen.customer"),
        (lambda desk: set_customer(desk, active=False), "customer.inactive"),
    ],
)
def test_stopping_a_customer_is_exact_and_stops_no_other(gateway, stop, tag):
    worker = gateway.open_task(by=ACME)
    gateway.paid("done", by=ACME)
    reserved, other = gateway.reserve(by=worker), gateway.reserve(by=BETA)
    stop(gateway)
    assert gateway.commit(reserved) == steps.Again() and isinstance(gateway.commit(other), Signed)
    assert {gateway.pay("done", by=ACME).tag, gateway.pay(by=worker).tag} == {tag}


def test_a_limit_that_is_lowered_while_the_device_signs_binds(gateway):
    reserved = gateway.reserve(by=ACME)
    set_customer(gateway, budgets={"month": "0.001"})
    assert gateway.commit(reserved) == steps.Again()


def test_a_freeze_lists_and_ends_only_its_customers_and_no_gateway_lifts_it(gateway):
    gateway.apply(customers=TABLE, approval='{ at = "0.02" }')
    paid = [gateway.paid(by=who).payment for who in (ACME, BETA)]
    held = [gateway.pay(by=who, amount=20_000) for who in (ACME, BETA)]
    assert [each.id for each in freeze(gateway)] == [paid[0].id]
    assert [gateway.do(agent_view.approval, AGENT, "researcher", each.id).state for each in held] == [
        "expired",
        "pending",
    ]
    assert set_customer(gateway, active=True).frozen and gateway.pay(by=ACME).tag == "frozen.customer"
    freeze(gateway, "unborn ")
    assert gateway.pay(by=AGENT._replace(customer="unborn ")).tag == "frozen.customer"
    gateway.operate(freezes.unfreeze, Freeze("customer", "researcher/acme"))
    gateway.paid(by=ACME)


def test_request_ids_nonces_task_ids_and_duplicates_are_each_customers_own(gateway):
    gateway.apply(customers=TABLE, duplicates='"deny"')
    first, second = (gateway.paid("order-1", url=PAGE, by=who) for who in (ACME, BETA))
    assert len({first.payment.nonce, second.payment.nonce, gateway.do(nonce_for, "researcher", "order-1")}) == 3
    assert gateway.paid("order-1", url=PAGE, by=ACME).payment.id == first.payment.id
    assert gateway.pay("order-2", url=PAGE, by=ACME).tag == "purchase.duplicate"
    assert len({gateway.open_task(by=who, name="job").task for who in (ACME, BETA, ACME)}) == 2


def test_an_unfinished_purchase_is_found_only_by_its_own_customer(gateway):
    def pay(who, name):
        this_try = Try(name, "client", "0" * 64)
        asked = replace(request(name, url=PAGE, by=who, this_try=this_try), nameless=True, link=link_of(PAGE))
        outcome = gateway.take(asked)
        signed = gateway.commit(outcome) if isinstance(outcome, steps.Reserved) else outcome
        # The report rides with a call for someone else.
        report = Report(this_try, name, Ending.UNANSWERED, customer=who.customer)
        gateway.do(tries.take_reports, AGENT._replace(customer="other"), "researcher", [report])
        return signed.payment.id

    assert [pay(ACME, "a"), pay(BETA, "b"), pay(ACME, "c"), pay(BETA, "d")] == [1, 2, 1, 2]


def test_one_customers_denials_are_no_sign_against_another(gateway):
    gateway.apply(customers=TABLE, risk='{ probing = { action = "deny", denials = 120 } }')
    with gateway.store.write() as tx:
        for _ in range(120):
            steps.reserve(tx, request(by=ACME, payee=STRANGER), gateway.daemon)
    for _ in range(2):
        assert gateway.pay(by=ACME).tag == "risk.probing"
        gateway.paid(by=BETA)
        gateway.wait(MINUTE)
        gateway.do(denials.journal_counts)
    assert gateway.pay(by=BETA, payee=STRANGER).tag == gateway.entries("payment.denied")[-1]["tag"] == "payee.changed"
    gateway.wait(2 * HOUR)
    gateway.do(denials.journal_counts)
    assert rows(gateway, "denial_runs") == 0


def test_structuring_is_each_customers_and_can_be_the_agents_too(gateway):
    gateway.apply(customers=TABLE, risk='{ structuring = { action = "deny", total = "0.02", agent_total = "0.03" } }')
    gateway.paid(by=ACME), gateway.paid(by=ACME)
    assert "0.03 USD" in gateway.pay(by=ACME).message
    gateway.paid(by=BETA)
    assert "agent_total" in gateway.pay(by=BETA).message


def test_a_worker_reaches_nothing_of_another_customer(gateway):
    gateway.apply(customers=TABLE, approval='{ at = "0.02" }')
    worker, other = gateway.open_task(by=ACME), gateway.open_task(by=BETA)
    paid, held = gateway.paid(by=other).payment, gateway.pay(by=other, amount=20_000)
    assert gateway.open_task(by=worker).customer == "acme"
    for refused in (
        lambda: gateway.pay(by=worker._replace(customer="beta")),
        lambda: set_customer(gateway, worker, budgets={"month": "0.50"}),
        lambda: gateway.do(agent_view.list_customers, worker, "researcher", None, 10, 0),
    ):
        with pytest.raises(Forbidden):
            refused()
    for who in (worker, ACME):
        assert gateway.do(agent_view.history, who, "researcher", Query(), "", None, 10) == []
        assert gateway.do(agent_view.spending, who, "researcher", "", ["customer"])["total"]["spent"] == "0.00"
        assert other.task not in [
            each.task.id for each in gateway.do(agent_view.list_tasks, who, "researcher", None, 9)
        ]
        for work, *arguments in (
            (agent_view.approval, held.id),
            (agent_view.history, Query(), other.task, None, 10),
            (agent_view.history, Query(), "", paid.id, 10),
            (tries.note_claim, Claim(paid.id, True)),
            (own_tasks.close_task, other.task),
        ):
            with pytest.raises(NotFound):
                gateway.do(work, who, "researcher", *arguments)


def test_a_customer_signs_in_only_for_what_it_has_paid_for(gateway):
    def answer(who, url):
        times = iso(gateway.now), iso(gateway.now + MINUTE), None, None, None, (), (84532,), gateway.now + MINUTE
        fields = SignInFields("api.shop.example", url, "abcdef123456", *times)
        asked = sign_in.SignInRequest(who, "researcher", SHOP, fields, order=request(url=url).order, link=link_of(url))
        return getattr(gateway.do(sign_in.allow, asked), "tag", "allowed")

    gateway.apply(customers=TABLE, payee="sign_in = true")
    result = f"{SHOP}/jobs/1"
    gateway.paid("a", url=PAGE, by=ACME)
    links = {link_of(result): parse_target(result)}
    gateway.do(tries.take_reports, ACME, "researcher", [Report(Try("t", "c"), "a", links=links, customer="acme")])
    refused = gateway.paid(url=PAGE, by=BETA).payment
    gateway.do(tries.note_claim, BETA, "researcher", Claim(refused.id, False))
    assert [answer(ACME, url) for url in (PAGE, result, f"{SHOP}/v1/other")] == ["allowed"] * 2 + ["sign_in.not_paid"]
    assert {answer(BETA, url) for url in (PAGE, result)} == {"sign_in.not_paid"}


def test_customers_are_listed_in_pages_and_by_how_much_they_have_used(gateway):
    for number in range(1, 6):
        gateway.paid(by=AGENT._replace(customer=f"c{number}"), amount=10_000 * (6 - number))

    def page(*arguments):
        with gateway.store.read() as tx:
            found, ends_at = find_customers(tx, "researcher", *arguments)
            return [(each.customer.name, each.used_percent) for each in found], ends_at

    assert page(None, 2) == ([("c5", 20), ("c4", 40)], 4)
    assert page(2, 2) == ([("c1", 100)], None)
    assert page(None, 9, 80) == ([("c2", 80), ("c1", 100)], None)


def test_a_viewer_reads_and_does_nothing_else(gateway):
    viewer = Caller("e" * 64, customer="acme")
    made = gateway.operate(accounts.add_credential, viewer.credential, ["researcher"], False, START + HOUR, viewer=True)
    paid = gateway.paid(by=ACME).payment
    assert [each.id for each in gateway.do(agent_view.history, viewer, "researcher", Query(), "", None, 9)] == [paid.id]
    for act in (
        lambda: gateway.pay(by=viewer),
        lambda: gateway.open_task(by=viewer),
        lambda: set_customer(gateway, viewer),
        lambda: gateway.do(tries.note_claim, viewer, "researcher", Claim(paid.id, True)),
        lambda: freezes.freeze(gateway.store, made.actor, [Freeze("agent", "researcher")]),
    ):
        with pytest.raises(Forbidden):
            act()


@pytest.mark.parametrize(
    "edit", ["customers SET active = true", "customers SET budgets = '{}'", "payments SET customer = 'x'"]
)
def test_the_audit_finds_an_edit(desk, edit):
    desk.apply(customers=TABLE)
    desk.paid(by=ACME)
    set_customer(desk, budgets={"month": "0.01"}, active=False)
    desk.do(lambda tx: tx.session.command(f"UPDATE {edit}"))
    assert len(desk.do(verify_store).problems) == 1


def test_outside_spending_that_is_assigned_to_a_customer_counts_for_it_alone(gateway):
    paid, transaction = gateway.paid(by=ACME).payment, "0x" + "ab" * 32
    set_customer(gateway, BETA)
    seen = Event(paid.place, 1, 0, gateway.now // 1000, transaction, "out", STRANGER, 50_000, None)
    holding = Holding(*paid.place, "USDC", 6, 0, 0, 0, "", 0, 0, None)
    gateway.do(outside.count, holding, seen)
    with pytest.raises(NotFound):
        gateway.operate(outside.assign, transaction, "researcher", "acne")
    for whose, other in ((ACME, BETA), (BETA, ACME)):
        gateway.operate(outside.assign, transaction, "researcher", whose.customer)
        assert gateway.pay(by=whose, amount=1).tag == "budget.customer"
        gateway.paid(by=other)


def test_a_purchase_keeps_the_first_trace_id_that_it_is_given(desk):
    traces = []
    for trace_id in (None, "a" * 32, "b" * 32):
        traces.append(desk.paid("one", trace_id=trace_id).payment.trace_id)
        desk.wait(5 * MINUTE)
    assert traces == [None, "a" * 32, "a" * 32] and desk.do(verify_store).problems == []


# Neighbours.


def fetch(desk, who, name, ending=None, nameless=False):
    this_try = Try(name, f"client of {name}", "0" * 64)
    outcome = desk.take(replace(request(name, url=PAGE, by=who, this_try=this_try), nameless=nameless, link=name))
    if not isinstance(outcome, steps.Reserved):
        return outcome.tag
    desk.commit(outcome)
    if ending:
        desk.do(tries.take_reports, who, "researcher", [Report(this_try, name, ending)])
    return "signed"


@pytest.mark.parametrize("nameless", [True, False])
@pytest.mark.parametrize("ending", [Ending.DELIVERED, None], ids=["in turn", "side by side"])
def test_eight_jobs_that_fetch_the_same_page_are_no_loop(desk, ending, nameless):
    desk.apply(duplicates='"deny"')
    jobs = [desk.open_task() for _ in range(8)]
    assert {fetch(desk, job, job.task, ending, nameless) for job in jobs} == {"signed"}
    for again in (jobs[0], desk.open_task(by=jobs[0]), AGENT):
        assert fetch(desk, again, "again") == "purchase.duplicate"


@pytest.mark.parametrize("nameless", [True, False])
@pytest.mark.parametrize("fate", [Ending.UNANSWERED, Ending.REFUSED, "silent", "closed", "no job", "no try"])
def test_what_another_job_did_not_get_is_still_a_duplicate(desk, fate, nameless):
    desk.apply(duplicates='"deny"')
    first = AGENT if fate == "no job" else desk.open_task()
    if fate == "no try":
        desk.paid(url=PAGE, by=first)
    else:
        fetch(
            desk,
            first,
            "a",
            fate if isinstance(fate, Ending) else Ending.DELIVERED if first is AGENT else None,
            nameless,
        )
    if fate == "silent":
        desk.wait(GONE_AFTER if nameless else MINUTE)
    if fate == "closed":
        desk.do(own_tasks.close_task, AGENT, "researcher", first.task)
    assert fetch(desk, desk.open_task(), "b") == "purchase.duplicate"


def test_each_job_and_customer_has_a_share_of_the_waiting_approvals(gateway, monkeypatch):
    def held(who):
        return sum(isinstance(gateway.pay(by=who), Approval) for _ in range(6))

    monkeypatch.setattr(next_step, "MAX_WAITING_FOR_AGENT", 22)
    gateway.apply(customers=TABLE, approval='{ at = "0.01" }')
    job = gateway.open_task(by=ACME)
    assert [held(job), held(gateway.open_task(by=job))] == [5, 0]
    assert [held(who) for who in (ACME, gateway.open_task(by=ACME), gateway.open_task(by=ACME))] == [5, 5, 0]
    assert [held(BETA), held(gateway.open_task(by=BETA))] == [5, 2]


def test_each_job_and_customer_has_a_share_of_the_open_tasks(gateway, monkeypatch):
    for name, most in (("MAX_OPEN_IN_JOB", 3), ("MAX_OPEN_FOR_CUSTOMER", 4), ("MAX_OPEN", 5)):
        monkeypatch.setattr(own_tasks, name, most)
    job = gateway.open_task(by=ACME)
    below = gateway.open_task(by=job)
    for who, whose in ((below, "Job"), (ACME, "Customer"), (BETA, "Agent")):
        gateway.open_task(by=who)
        with pytest.raises(SignerdError, match=f"^{whose} .* open tasks"):
            gateway.open_task(by=who)
