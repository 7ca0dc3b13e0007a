"""Promise 4's second half: a purchase counts once in every budget, and has one `spent`."""

import json
from dataclasses import replace
from datetime import date

import pytest

from policy.assets import BUILT_IN
from signerd.audit.verify import verify_store
from signerd.core import accounts, holdings, payments, tasks
from signerd.core.actors import Caller
from signerd.core.gate import own_tasks, steps, tries
from signerd.core.gate.next_step import MAX_ATTEMPTS
from signerd.core.gate.request import Claim
from signerd.core.holdings import NodeState
from signerd.queries.statement import statement_by
from signerd.queries.status import statuses
from signerd.queries.tasks import task_status
from tests.support.desk import AGENT, AGENTS, FINGERPRINT, HOUR, MINUTE, SECOND, START, request
from tests.support.signer import PAYEE, STRANGER, policy_text

PRICE = 600_000
FEBRUARY = 1_801_440_000_000
BASE_USDC = next(address for (chain, address), asset in BUILT_IN.items() if (chain, asset.symbol) == (8453, "USDC"))


@pytest.fixture(autouse=True)
def audited_afterwards(desk):
    yield
    assert desk.do(verify_store).problems == []


def counted(desk):
    """In the agent's budget: as the running total has it, which must be what the payments add up to."""
    running = desk.do(statuses)[0].gauges[0]
    key = running.budget.key
    assert desk.do(lambda tx: tx.totals.recount(key, key.window.start(tx.now))).spent == running.spent
    return running.spent


def spent(desk):
    """Of each payment, oldest first."""
    return [each.spent for each in reversed(desk.do(payments.find))]


def billed(desk, month):
    return desk.do(statement_by, date(2027, month, 1), ["agent"])["total"]["spent"]


def renewed(desk, *arguments, **keywords):
    desk.wait(5 * MINUTE)
    signed = desk.paid(*arguments, **keywords)
    assert not signed.repeated
    return signed


def test_renewals_cost_nothing_and_do_not_pile_up(desk):
    desk.apply(budgets='{ "24h" = "1.00" }', rate='"1/1h"', risk='{ structuring = { total = "1", action = "deny" } }')
    first = desk.paid("a", PRICE).payment
    assert [renewed(desk, "a", PRICE).adds for _ in range(MAX_ATTEMPTS + 1)] == [0] * (MAX_ATTEMPTS + 1)
    assert (counted(desk), spent(desk)[0], sum(spent(desk))) == (PRICE, PRICE, PRICE)
    assert len(desk.do(payments.attempts, first.purchase)) == 1


def test_a_renewal_is_judged_in_a_window_that_does_not_hold_its_purchase(desk):
    desk.apply(budgets='{ "1h" = "1.00" }')
    desk.paid("a", PRICE)
    desk.wait(HOUR)
    desk.paid("b", PRICE)
    assert desk.pay("a", PRICE).tag == "budget.agent"
    desk.wait(HOUR)
    desk.paid("a", PRICE)
    assert (counted(desk), spent(desk)) == (PRICE, [PRICE, PRICE, 0])


def test_a_renewal_is_judged_again_once_the_chain_has_given_the_budget_back(desk):
    desk.apply(budgets='{ "24h" = "1.00" }')
    first = desk.paid("a", PRICE).payment
    desk.wait(6 * MINUTE)
    desk.resolve(first, "expired")
    desk.paid("b", PRICE)
    assert desk.pay("a", PRICE).tag == "budget.agent"


def test_a_purchase_that_moves_to_another_task_counts_in_both_and_once_above(desk):
    outer = desk.open_task("0.60")
    first, second = desk.open_task("0.60", by=outer, life="1m"), desk.open_task("0.60", by=outer)
    desk.paid("a", PRICE, by=first)
    desk.wait(5 * MINUTE)
    assert desk.pay("a", PRICE, by=desk.open_task("0.59", by=outer)).tag == "budget.task"
    desk.paid("a", PRICE, by=second)
    assert counted(desk) == PRICE
    standing = [desk.do(lambda tx, t=t: task_status(tx, tasks.lookup(tx, t.task))) for t in (outer, first, second)]
    assert [(each.usage.spent, each.left) for each in standing] == [(PRICE, 0), (PRICE, 0), (0, 0)]
    desk.do(lambda tx: tx.totals.drop())
    assert desk.pay("b", 1, by=second).tag == desk.pay("b", 1, by=outer).tag == "budget.task"
    desk.wait(24 * HOUR - 5 * MINUTE)
    assert counted(desk) == PRICE
    desk.wait(5 * MINUTE)
    assert counted(desk) == 0


@pytest.mark.parametrize(
    ("evidence", "january", "february"),
    [
        ([], "0.75", "0.00"),
        ([(0, "settled"), (1, "expired"), (2, "expired")], "0.75", "0.00"),
        ([(0, "expired")], "0.00", "0.75"),
        ([(0, "expired"), (2, "settled"), (1, "expired")], "0.00", "0.75"),
        ([(0, "expired"), (1, "expired"), (2, "expired")], "0.00", "0.00"),
    ],
)
def test_it_belongs_to_the_month_of_its_earliest_signature_that_may_be_spent(desk, evidence, january, february):
    desk.wait(FEBRUARY - 4 * MINUTE - START)
    signed = [desk.paid("a", 750_000).payment, *(renewed(desk, "a", 750_000).payment for _ in range(2))]
    for which, state in evidence:
        desk.resolve(signed[which], state)
        desk.do(payments.set_evidence, signed[which], None, FEBRUARY + 2 * SECOND)
    assert (billed(desk, 1), billed(desk, 2)) == (january, february)
    assert sum(spent(desk)) == (750_000 if "0.75" in (january, february) else 0)


def test_a_settled_purchase_is_shown_again_at_no_cost_and_nothing_more_can_be_spent(desk):
    def shown():
        outcome = desk.do(steps.reserve, replace(request("a", PRICE), resumed=True), desk.daemon)
        return desk.commit(outcome) if isinstance(outcome, steps.Reserved) else outcome

    desk.apply(budgets='{ "1h" = "0.60" }')
    first = desk.paid("a", PRICE).payment
    desk.resolve(first, "settled")
    assert shown().payment.signature == first.signature
    desk.wait(2 * HOUR)
    desk.paid("b", PRICE)
    again = shown()
    assert (again.payment.nonce, again.adds, counted(desk), spent(desk)) == (first.nonce, 0, PRICE, [PRICE, PRICE, 0])
    assert shown().repeated
    assert [each.request_id for each in desk.freeze()] == ["b"]


@pytest.mark.parametrize("change", [{"chain_id": 8453, "asset": BASE_USDC}, {"chain_id": 8453}, {"asset": BASE_USDC}])
def test_a_purchase_keeps_its_network_and_token_since_each_has_nonces_of_its_own(desk, change):
    desk.apply(networks='["base-sepolia", "base"]')
    desk.paid("a")
    assert desk.pay("a", requote=True, **change).tag == "request.other_terms"


def test_its_address_may_change_within_the_pin(desk):
    desk.apply(policy_text(AGENTS, pay_to="any", payee='budgets = { "24h" = "0.01" }'))
    first, second = desk.paid("a").payment, desk.paid("a", payee=STRANGER).payment
    assert (second.nonce, second.payee, counted(desk), spent(desk)) == (first.nonce, STRANGER, 10_000, [10_000, 0])


def test_a_renewal_is_no_duplicate_of_a_later_purchase(desk):
    url = "https://api.shop.example/same"
    desk.paid("a", url=url)
    desk.paid("b", url=url)
    desk.apply(duplicates='"deny"', duplicates_within='"1h"')
    renewed(desk, "a", url=url)
    assert desk.pay("c", url=url).tag == "purchase.duplicate"


APPROVED = {"approval": '{ at = "0.50", max_payment = "9", budgets = { "24h" = "2" } }'}


def test_a_renewal_keeps_the_terms_for_approved_payments_though_its_hold_has_passed(desk):
    desk.apply(
        approval='{ max_payment = "9", budgets = { "24h" = "2" } }', duplicates='"ask"', duplicates_within='"1m"'
    )
    url = "https://api.shop.example/same"
    desk.paid("a", url=url)
    desk.approve(asked := desk.pay("b", 2_000_000, url=url))
    desk.paid("b", 2_000_000, url=url)
    again = renewed(desk, "b", 2_000_000, url=url).payment
    assert (again.approval, bool(again.allowance), counted(desk)) == (asked.id, True, 10_000)


@pytest.mark.parametrize("between", ["freeze", "payee's freeze", "revocation", "task's end", "new hold", "new address"])
def test_what_stops_renewals_under_an_approval(desk, between):
    pins = json.dumps([PAYEE, STRANGER])
    desk.apply(policy_text(AGENTS, **APPROVED).replace(json.dumps([PAYEE]), pins))
    desk.operate(accounts.add_credential, "e" * 64, AGENTS, False, START + 100 * HOUR)
    task, later = desk.open_task(), {"by": Caller("e" * 64)}
    desk.approve(asked := desk.pay("a", PRICE, by=task))
    desk.paid("a", PRICE, by=task)
    assert renewed(desk, "a", PRICE, **later).payment.approval == asked.id
    match between:
        case "freeze" | "payee's freeze":
            target = {"agent": "researcher"} if between == "freeze" else {"payee": "shop"}
            desk.freeze(**target)
            desk.unfreeze(**target)
        case "revocation":
            desk.operate(accounts.revoke_credential, FINGERPRINT[:12])
        case "task's end":
            desk.do(own_tasks.close_task, task, "researcher", "")
        case "new hold":
            desk.apply(approval='{ at = "0.50", two_approvers_above = "0.55" }')
        case "new address":
            later["payee"] = STRANGER
    desk.wait(5 * MINUTE)
    assert desk.pay("a", PRICE, **later).state == "pending"


def test_a_freeze_that_is_lifted_while_the_device_signs_still_stops_the_renewal(desk):
    desk.apply(**APPROVED)
    desk.approve(desk.pay("a", PRICE))
    desk.paid("a", PRICE)
    desk.wait(5 * MINUTE)
    reserved = desk.reserve("a", PRICE)
    desk.freeze("researcher")
    desk.unfreeze("researcher")
    assert desk.commit(reserved) == steps.Again()


def test_a_new_policy_judges_a_reserved_renewal_for_what_it_adds(desk):
    desk.paid("a", PRICE)
    desk.wait(5 * MINUTE)
    reserved = desk.reserve("a", PRICE)
    desk.apply(budgets='{ "24h" = "0.60" }')
    assert desk.commit(reserved).adds == 0
    reserved = desk.reserve("b", 0)
    desk.apply(budgets='{ "24h" = "0.59" }')
    assert desk.commit(reserved) == steps.Again()


@pytest.mark.parametrize("whose", ["agent", "task"])
def test_retry_at_is_when_a_node_could_give_the_budget_back(desk, whose):
    desk.apply(budgets='{ month = "1.00" }' if whose == "agent" else '{ month = "9" }')
    by, never = (AGENT, FEBRUARY) if whose == "agent" else (desk.open_task("1.00", life="1d"), None)
    first = desk.paid("a", PRICE, by=by).payment
    assert desk.pay("b", PRICE, by=by).retry_at == never  # with no node, nothing proves that it was not spent

    desk.do(holdings.save_node_state, NodeState(84532, desk.now, 15 * SECOND, []))
    assert desk.pay("b", PRICE, by=by).retry_at == (first.valid_before + 1) * SECOND
    desk.wait(10 * MINUTE)
    assert desk.pay("b", PRICE, by=by).retry_at == desk.now + 15 * SECOND
    desk.do(tries.note_claim, by, "researcher", Claim(first.id, True))
    assert desk.pay("b", PRICE, by=by).retry_at == never


def test_the_journal_gives_away_no_query_or_body(desk, new_database):
    asked = {"url": "https://api.shop.example/x?key=1", "body_hash": "a" * 64}
    other = type(desk)(new_database())
    for each, request_id in ((desk, "a"), (desk, "b"), (other, "a")):
        each.paid(request_id, **asked)
    first, second, foreign = (
        (entry["query_hash"], entry["body_hash"]) for each in (desk, other) for entry in each.entries("payment.signed")
    )
    assert first == second and not {*first} & {*foreign, asked["body_hash"]}
