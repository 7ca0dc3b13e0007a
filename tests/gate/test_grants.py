"""An approval for the rest of a job stands in for a person's yes, on the terms that were shown and no others."""

import pytest
from sqlalchemy import update

from policy.load import load_policy
from policy.verdict import Finding
from signerd.audit.verify import verify_store
from signerd.core import approvals, clock, copies, grants, operators, tasks
from signerd.core.actors import Actor, Kind, Role
from signerd.core.gate import steps
from signerd.core.gate.request import Review
from signerd.core.gate.steps import Again
from signerd.core.store.sqlite import Sqlite
from signerd.core.store.tables import core
from signerd.drafting.replay.run import replay
from signerd.errors import SignerdError
from signerd.queries.catalog import catalog_for
from tests.support.desk import AGENT, AGENTS, HOUR, MINUTE, SHELL, START, Desk, request
from tests.support.signer import SHOP, STRANGER, policy_text

ROUTE = {"url": f"{SHOP}/new", "amount": 200_000}
LISTED = {"prices": {"shop": {"GET /old": "0.01"}}, "unlisted": "ask"}
ANA, BO = (Actor(Kind.OPERATOR, name, Role.APPROVER) for name in ("ana", "bo"))


@pytest.fixture
def quick(tmp_path):
    """SQLite alone, for what no database does differently."""
    (tmp_path / "quick.db").touch()
    database = Sqlite(tmp_path / "quick.db")
    yield Desk(database)
    database.close()


def granted(desk, job=None, **terms):
    job = job or desk.open_task(name="nightly", **LISTED)
    return job, desk.operate(grants.approve, desk.pay(**{"request_id": "first", "by": job} | ROUTE | terms).id)


def look(desk, approval):
    return desk.do(approvals.lookup, approval.id)


def test_the_route_is_not_held_again_until_the_jobs_budget_is_used(desk):
    job, grant = granted(desk, desk.open_task("0.50", **LISTED))
    worker = desk.open_task(by=job, **LISTED)
    assert desk.paid(by=worker, **ROUTE | {"amount": 100_000}).payment.approval == grant.id
    assert look(desk, grant).state == "approved"
    desk.paid("first", by=job, **ROUTE)
    desk.wait(30 * MINUTE)
    desk.paid(by=job, **ROUTE | {"url": f"{SHOP}/new?page=2"})
    assert desk.pay(by=job, **ROUTE).tag == "budget.task"
    assert [entry.get("granted") for entry in desk.entries("payment.signed")] == [True, None, True]
    assert desk.do(verify_store).problems == []


def test_the_catalogue_shows_how_far_a_grant_goes(quick):
    def asks_from(by):
        [(payee, listed)] = quick.do(lambda tx: catalog_for(tx, by, "researcher").find())
        return {each.route.pattern: payee.entry(each).approval_from for each in listed}

    quick.apply(payee='prices = { "GET /old" = "0.01", "GET /new" = "0.30", "GET /newer" = "0.30" }')
    job, _ = granted(quick)

    assert asks_from(job) == {"GET /old": None, "GET /new": 200_001, "GET /newer": 0, "/*": 0}
    assert asks_from(quick.open_task(**LISTED))["GET /new"] == 0
    quick.paid(by=job, **ROUTE)
    quick.operate(grants.approve, quick.pay(by=job, **ROUTE | {"amount": 200_001}).id)
    quick.operate(grants.approve, quick.pay(by=job, **ROUTE | {"amount": 300_000}).id)
    assert asks_from(job)["GET /new"] is None
    _, grant = granted(quick, job, url=f"{SHOP}/in-no-list", request_id="second")
    assert asks_from(job)["GET /in-no-list"] == 200_001
    quick.operate(approvals.deny, grant.id)
    assert "GET /in-no-list" not in asks_from(job)


def test_the_catalogue_has_a_granted_seller_with_no_pin_while_the_policy_would_ask_about_it(quick):
    def shown(by):
        found = quick.do(lambda tx: catalog_for(tx, by, "researcher").find(payee=origin))
        entries = [each.payee.entry(listed) for each in found for listed in each.listed]
        return [(each.route.pattern, each.max_price, each.approval_from) for each in entries]

    origin = "https://new.example"
    quick.apply(unknown_payee='"ask"', approval='{ max_payment = "2" }')
    job, _ = granted(quick, quick.open_task(), url=f"{origin}/a", payee=STRANGER)
    assert shown(job) == [("/*", 2_000_000, 200_001)]
    assert shown(quick.open_task()) == shown(quick.open_task(by=job, payees=["shop"])) == []
    quick.apply()
    assert shown(job) == []


def test_it_answers_no_other_terms_and_no_other_caller(quick):
    both = policy_text(AGENTS, payee='unlisted = "ask"\nprices = { "/old" = "1" }', networks='["base-sepolia", "base"]')
    quick.apply(both.replace('pay_to = ["', f'pay_to = ["{STRANGER}", "'))
    job, _ = granted(quick)
    for other in (
        {"amount": 200_001},
        {"url": f"{SHOP}/new/1"},
        {"url": f"{SHOP}/x/../new"},
        {"method": "POST"},
        {"payee": STRANGER},
        {"chain_id": 8453, "asset": "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"},
        {"by": quick.open_task(**LISTED)},
        {"by": AGENT},
        {"by": AGENT, "agent": "writer"},
    ):
        held = quick.pay(**{"by": job} | ROUTE | other)
        assert held.state == "pending", other
        quick.operate(approvals.deny, held.id)


def test_a_payee_is_granted_on_any_route_at_that_address(quick):
    quick.apply(unknown_payee='"ask"')
    job, _ = granted(quick, quick.open_task(), url="https://new.example/a", payee=STRANGER)
    quick.paid(by=job, url="https://new.example/b", payee=STRANGER)
    assert quick.pay(by=job, url="https://new.example/b").state == "pending"
    assert quick.pay(by=job, url="https://other.example/a", payee=STRANGER).state == "pending"
    quick.apply(policy_text(AGENTS, "https://new.example"))
    assert quick.pay(by=job, url="https://new.example/a", payee=STRANGER).tag == "payee.changed"


def test_it_lifts_no_denial_and_no_hold_that_was_not_shown(quick):
    job, _ = granted(quick)
    quick.apply(approval='{ at = "0.10" }')
    assert "approval.threshold" in quick.pay(by=job, **ROUTE).holds
    quick.apply(max_payment='"0.10"')
    assert quick.pay(by=job, **ROUTE).tag == "cap.agent"
    quick.apply()
    strict = quick.open_task(by=job, prices=LISTED["prices"])
    assert quick.pay(by=strict, **ROUTE).tag == "route.unlisted"


def test_a_loop_or_a_reviewers_objection_is_held_each_time_even_if_it_was_shown(quick):
    def reviewed(**terms):
        asked = request(by=job, **ROUTE | terms)
        return quick.do(steps.reserve, asked, "d", review=Review(asked.offers[0], [Finding("ask", "review.x", "No.")]))

    quick.apply(duplicates='"ask"')
    job = quick.open_task(**LISTED)
    quick.operate(grants.approve, reviewed().id)
    assert "review.x" in reviewed().holds
    quick.paid(by=job, **ROUTE)
    assert "purchase.duplicate" in quick.pay(by=job, **ROUTE).holds
    quick.paid(by=job, url=f"{SHOP}/old")
    for held in (quick.pay(by=job, url=f"{SHOP}/old"), quick.paid(url=SHOP) and quick.pay(url=SHOP)):
        with pytest.raises(SignerdError, match="cannot be given for a job"):
            quick.operate(grants.approve, held.id)


def test_a_small_payment_is_not_served_again_under_the_cap_for_approved_ones(quick):
    terms = '{ at = "0.15", max_payment = "9" }'
    quick.apply(approval=terms)
    job, _ = granted(quick)
    quick.paid("large", by=job, **ROUTE), quick.paid("small", by=job, **ROUTE | {"amount": 100_000})
    quick.apply(approval=terms, max_payment='"0.05"')
    assert quick.paid("large", by=job, **ROUTE).repeated
    assert quick.pay("small", by=job, **ROUTE | {"amount": 100_000}).tag == "cap.agent"


def test_a_grant_for_a_jump_in_price_keeps_no_usual_payment_above_a_lowered_cap(quick):
    keys = {"approval": '{ max_payment = "9" }', "risk": '{ price_jump = "ask" }'}
    quick.apply(**keys)
    for _ in range(3):
        quick.paid(**ROUTE)
    job, grant = granted(quick, amount=2_000_000)
    assert grant.holds.keys() == {"route.unlisted", "risk.price_jump"}
    quick.paid("usual", by=job, **ROUTE), quick.paid("jumped", by=job, **ROUTE | {"amount": 2_000_000})
    assert quick.paid("jumped", by=job, **ROUTE | {"amount": 2_000_000}).repeated
    quick.apply(**keys, max_payment='"0.05"')
    assert quick.pay("usual", by=job, **ROUTE).tag == "cap.agent"


def test_a_path_that_servers_read_in_different_ways_is_granted_only_as_it_was_shown(quick):
    job, _ = granted(quick, url=f"{SHOP}/a/..%3B/b")
    quick.paid(by=job, url=f"{SHOP}/a/..%3B/b")
    assert quick.pay(by=job, url=f"{SHOP}/a/..;/b").state == "pending"


@pytest.mark.parametrize(("first", "second"), [(grants, grants), (grants, approvals), (approvals, grants)])
def test_every_approver_of_a_quorum_must_agree_to_it(quick, first, second):
    quick.apply(approval='{ two_approvers_above = "0.10" }')
    job = quick.open_task(**LISTED)
    asked = quick.pay("first", by=job, **ROUTE)
    quick.do(first.approve, ANA, asked.id)
    assert quick.pay(by=job, **ROUTE).state == "pending"
    quick.do(second.approve, BO, asked.id)
    quick.paid("first", by=job, **ROUTE)
    assert isinstance(quick.reserve(by=job, **ROUTE), steps.Reserved) == (first is second)


def test_what_waits_in_that_job_for_the_same_thing_is_answered_too(desk):
    job, other = desk.open_task(**LISTED), desk.open_task(**LISTED)
    same, late = (desk.pay(name, by=job, **ROUTE) for name in ("same", "late"))
    apart = desk.pay(by=job, **ROUTE | {"amount": 200_001}), desk.pay(by=other, **ROUTE)
    spelled = desk.pay("spelled", by=job, **ROUTE | {"url": f"{SHOP}/x/../new"})
    _, grant = granted(desk, desk.open_task(by=job))
    assert [look(desk, each).state for each in (same, late, *apart)] == ["approved"] * 2 + ["pending"] * 2
    assert desk.paid("same", by=job, **ROUTE).payment.approval == grant.id and look(desk, same).ending == "granted"
    again = desk.pay("spelled", by=job, **ROUTE | {"url": f"{SHOP}/x/../new"})
    assert again.state == "pending" and again.id != spelled.id
    desk.operate(approvals.deny, grant.id)
    assert desk.pay("late", by=job, **ROUTE).tag == "approval.expired"
    assert desk.do(verify_store).problems == []


def set_back(desk, *_):
    desk.now -= MINUTE
    desk.operate(clock.accept_time)


ENDS = {
    "denied": lambda desk, job, grant: desk.operate(approvals.deny, grant.id),
    "frozen": lambda desk, job, grant: (desk.freeze(payee="shop"), desk.unfreeze(payee="shop")),
    "approver removed": lambda desk, job, grant: desk.operate(operators.remove, "ana"),
    "closed": lambda desk, job, grant: desk.operate(tasks.close, job.task),
    "restored": lambda desk, job, grant: (desk.operate(copies.quarantine), desk.operate(copies.confirm)),
    "clock set back": set_back,
}


@pytest.mark.parametrize("end", ENDS)
def test_once_it_has_ended_nothing_is_committed_or_renewed_under_it(quick, end):
    quick.operate(operators.add, "ana", Role.APPROVER)
    job = quick.open_task(**LISTED)
    grant = quick.do(grants.approve, ANA, quick.pay("first", by=job, **ROUTE).id)
    quick.paid("first", by=job, **ROUTE), quick.paid("second", by=job, **ROUTE)
    quick.wait(10 * MINUTE)
    reserved = quick.reserve(by=job, **ROUTE)
    ENDS[end](quick, job, grant)
    quick.restart()
    assert quick.commit(reserved) == Again() and len(quick.entries("approval.grant_ended")) == 1
    assert not isinstance(quick.reserve("second", by=job, **ROUTE), steps.Reserved)
    assert quick.do(verify_store).problems == []


def test_it_outlasts_its_own_request_which_can_still_be_paid_under_it(quick):
    job, grant = granted(quick)
    quick.wait(20 * MINUTE)
    assert quick.paid("first", by=job, **ROUTE).payment.approval == grant.id
    quick.operate(tasks.close, job.task)
    assert quick.do(verify_store).problems == []


def test_it_outlasts_the_subtask_that_asked_and_not_the_job(quick):
    job = quick.open_task(**LISTED)
    worker, _ = granted(quick, quick.open_task(by=job, name="step"))
    quick.operate(tasks.close, worker.task)
    quick.paid(by=job, **ROUTE)
    quick.wait(HOUR)
    later = quick.open_task(by=quick.open_task(**LISTED), name="step")
    assert quick.pay(by=job, **ROUTE).tag == "task.ended" and quick.pay(by=later, **ROUTE).state == "pending"


@pytest.mark.parametrize("edit", [{"amount": "900000"}, {"granted": "t0"}, {"holds": '{"payee.unknown": ""}'}])
def test_the_audit_finds_a_grant_that_was_widened_or_brought_back(quick, edit):
    job, grant = granted(quick)
    quick.paid("first", by=job, **ROUTE)
    quick.do(lambda tx: tx.session.execute(update(core.approvals).values(edit)))
    assert [each.tag for each in quick.do(verify_store).problems] == ["grant.edited"]
    quick.do(approvals.deny, SHELL, grant.id)
    quick.do(lambda tx: tx.session.execute(update(core.approvals).values(granted=job.task)))
    assert [each.tag for each in quick.do(verify_store).problems] == ["grant.unjournaled"]


def test_a_replay_takes_it_for_the_holds_that_it_answers(quick):
    job, _ = granted(quick)
    for _ in range(2):
        quick.wait(1000)
        quick.paid(by=job, **ROUTE)

    def outcomes(**keys):
        seen = []
        with quick.store.read() as tx:
            draft = load_policy(policy_text(AGENTS, **keys))
            replay(tx, draft, START, observer=lambda entry, outcome, history: seen.append(outcome.result))
        return seen

    assert outcomes() == ["held", "signed", "signed"]
    assert outcomes(duplicates='"ask"') == ["held", "signed", "held"]
