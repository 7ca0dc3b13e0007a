"""A seller that refuses a payment with a new quote: promises 3 and 4."""

import pytest

from signerd.audit.verify import verify_store
from signerd.core import payments
from signerd.core.gate import tries
from signerd.core.gate.next_step import MAX_REQUOTES
from signerd.core.gate.request import Claim
from signerd.queries.status import statuses
from tests.support.desk import AGENT, HOUR, MINUTE
from tests.support.signer import SHOP


@pytest.fixture(autouse=True)
def audited_afterwards(desk):
    yield
    assert desk.do(verify_store).problems == []


def spent(desk):
    return desk.do(statuses)[0].gauges[0].spent


def test_a_lower_quote_is_signed_under_the_same_nonce_and_needs_no_more_budget(desk):
    desk.apply(budgets='{ "24h" = "0.01" }', rate='"1/1h"')
    first = desk.paid("a", 10_000)
    assert desk.pay("a", 9_900).tag == "request.other_terms"
    second = desk.paid("a", 9_900, requote=True)
    assert (second.payment.nonce, second.payment.amount, spent(desk)) == (first.payment.nonce, "9900", 10_000)
    assert desk.paid("a", 9_900).payment.signature == second.payment.signature
    assert desk.paid("a", 10_000).payment.signature == first.payment.signature


def test_a_rise_needs_the_callers_maximum_and_room_for_it(desk):
    desk.apply(budgets='{ "24h" = "0.02" }')
    desk.paid("a", 10_000)
    assert desk.pay("a", 10_001, requote=True).tag == "request.other_terms"
    assert desk.pay("a", 20_000, requote=True, max_amount=19_999).tag == "cap.caller"
    assert desk.pay("a", 20_001, requote=True, max_amount=90_000).tag == "budget.agent"
    desk.paid("a", 20_000, requote=True, max_amount=20_000)
    assert spent(desk) == 20_000


def test_only_the_amount_may_differ_and_only_a_few_times(desk):
    desk.paid("a", 10_000)
    assert desk.pay("a", 9_000, url=SHOP + "/other", requote=True).tag == "request.other_terms"
    for less in range(1, MAX_REQUOTES + 1):
        desk.paid("a", 10_000 - less, requote=True)
    assert desk.pay("a", 5, requote=True).tag == "request.other_terms"


def test_each_window_counts_the_largest_that_it_holds(desk):
    desk.paid("a", 10_000)
    desk.wait(MINUTE)
    desk.paid("a", 1, requote=True)
    desk.wait(24 * HOUR - MINUTE - 1)
    assert spent(desk) == 10_000
    desk.wait(1)
    assert spent(desk) == 1


@pytest.mark.parametrize(
    ("evidence", "counts"),
    [
        ([(0, "settled"), (1, "expired")], [10_000, 10_000]),
        ([(1, "settled"), (0, "expired")], [4_000, 4_000]),
        ([(0, "expired"), (1, "expired")], [4_000, 0]),
        ([(1, "expired"), (0, "settled")], [10_000, 10_000]),
        ([(1, "cancelled"), (0, "cancelled")], [10_000, 0]),
    ],
)
def test_the_chain_tells_which_one_counts(desk, evidence, counts):
    signed = [desk.paid("a", 10_000).payment, desk.paid("a", 4_000, requote=True).payment]
    for (which, state), wanted in zip(evidence, counts, strict=True):
        desk.resolve(signed[which], state)
        assert spent(desk) == wanted


def test_a_requote_that_is_voided_leaves_the_first_signature_counted(desk):
    desk.paid("a", 10_000)
    desk.do(payments.void, desk.reserve("a", 30_000, requote=True, max_amount=30_000).payment, "The device failed.")
    assert spent(desk) == 10_000


def test_a_requote_from_another_task_takes_nothing_off_the_first(desk):
    outer = desk.open_task("0.01")
    desk.paid("a", 10_000, by=desk.open_task(by=outer, life="1m"))
    desk.wait(MINUTE)
    desk.paid("a", 9_000, requote=True, by=desk.open_task())
    assert desk.pay(by=outer).tag == "budget.task"


def test_an_approval_covers_its_purchase_for_less_and_not_for_more(desk):
    desk.apply(approval='{ at = "0.50" }')
    asked = desk.pay("a", 600_000)
    assert desk.pay("a", 599_999).id == asked.id
    desk.approve(asked)
    assert desk.paid("a", 599_999).payment.approval == asked.id
    assert desk.paid("a", 600_000, requote=True, max_amount=10**6).payment.approval == asked.id
    assert desk.pay("a", 600_001, requote=True, max_amount=10**6).state == "pending"


def test_a_success_stays_and_a_pending_settlement_keeps_its_hash(desk):
    payment = desk.paid("a").payment

    def report(*claim):
        desk.do(tries.note_claim, AGENT, "researcher", Claim(payment.id, *claim))
        found = desk.do(payments.get, payment.id)
        return found.seller_success, found.seller_transaction

    assert report(False, "0xabc", "settlement_pending", True) == (None, "0xabc")
    assert not desk.paid("a").delivered
    assert report(True, "", "") == report(False, "", "nonce used") == (True, "0xabc")
    assert desk.paid("a").delivered
