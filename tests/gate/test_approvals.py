import pytest

from signerd.audit.verify import verify_store
from signerd.core import approvals
from signerd.core.actors import Actor, Kind, Role
from signerd.core.approvals import end_overdue, still_open
from signerd.core.gate.next_step import MAX_WAITING
from signerd.core.gate.steps import Again
from signerd.errors import SignerdError
from signerd.queries.approvals import signed_before
from tests.support.desk import MINUTE
from tests.support.signer import SHOP, STRANGER

LARGE = 500_000


@pytest.fixture
def desk(desk):
    desk.apply(approval='{ at = "0.50" }', budgets='{ "24h" = "1.00" }', unknown_payee='"ask"', duplicates='"ask"')
    return desk


def test_held_payment_reserves_nothing_and_asks_once(desk):
    first = desk.pay("a", LARGE)
    assert (first.state, list(first.holds)) == ("pending", ["approval.threshold"])
    assert desk.pay("a", LARGE).id == first.id
    assert desk.states() == []


def test_approval_is_used_up_by_one_purchase_and_its_day_of_renewals(desk):
    desk.approve(first := desk.pay("a", LARGE))
    signed = desk.paid("a", LARGE)
    assert desk.paid("a", LARGE).payment.signature == signed.payment.signature
    desk.wait(24 * 60 * MINUTE - 6 * MINUTE)
    assert desk.paid("a", LARGE).payment.approval == first.id
    desk.wait(6 * MINUTE)
    again = desk.pay("a", LARGE)
    assert again.state == "pending" and again.id != first.id


@pytest.mark.parametrize(
    "other", [{"amount": LARGE + 1}, {"url": f"{SHOP}/b"}, {"request_id": "b"}, {"agent": "writer"}]
)
def test_approval_is_good_for_no_other_terms(desk, other):
    asked = {"request_id": "a", "amount": LARGE, "url": f"{SHOP}/a"}
    desk.approve(desk.pay(**asked))
    assert desk.pay(**asked | other).state == "pending"


def test_approval_does_not_cover_a_hold_that_was_not_shown(desk):
    desk.approve(desk.pay("a", LARGE, url=SHOP))
    desk.paid("b", url=SHOP)
    assert "purchase.duplicate" in desk.pay("a", LARGE, url=SHOP).holds


def test_approval_lifts_no_other_rule(desk):
    desk.approve(desk.pay("a", 900_000))
    desk.paid(amount=200_000)
    assert desk.pay("a", 900_000).code == "PA_OVER_BUDGET"


def test_nobody_is_asked_about_another_address_for_a_pinned_origin(desk):
    assert desk.pay(payee=STRANGER).tag == "payee.changed"
    desk.approve(desk.pay("a", url="https://new.example/", payee=STRANGER))
    assert desk.paid("a", url="https://new.example/", payee=STRANGER).payment.payee == STRANGER


def test_denial_stands_and_can_take_back_a_yes_while_the_device_signs(desk):
    desk.approve(asked := desk.pay("a", LARGE))
    reserved = desk.reserve("a", LARGE)
    desk.operate(approvals.deny, asked.id)
    assert desk.commit(reserved) == Again()
    assert [desk.pay("a", LARGE).code for _ in "12"] == ["PA_APPROVAL_DENIED"] * 2
    with pytest.raises(SignerdError, match="was denied"):
        desk.approve(asked)


@pytest.mark.parametrize("answered", [True, False])
@pytest.mark.parametrize("ending", ["time", "freeze"])
def test_approval_does_not_outlive_its_time_or_a_freeze(desk, answered, ending):
    asked = desk.pay("a", LARGE)
    if answered:
        desk.approve(asked)
    if ending == "time":
        desk.wait(15 * MINUTE)
    else:
        desk.freeze()
        desk.unfreeze()
    with pytest.raises(SignerdError, match="expired"):
        desk.approve(asked)
    assert desk.pay("a", LARGE).code == "PA_APPROVAL_EXPIRED"
    assert desk.pay("a", LARGE).state == "pending"


@pytest.mark.parametrize("answered", [True, False])
def test_approval_is_no_longer_open_once_its_time_is_up_though_nothing_has_ended_it(desk, answered):
    asked = desk.pay("a", LARGE)
    if answered:
        desk.approve(asked)
    desk.wait(15 * MINUTE - 1)
    assert [each.id for each in desk.do(still_open)] == [asked.id]
    desk.wait(1)
    assert desk.do(still_open) == []


def test_agent_cannot_queue_more_than_a_few(desk):
    asked = [desk.pay(amount=LARGE) for _ in range(MAX_WAITING)]
    assert desk.pay(amount=LARGE).tag == "approval.too_many"
    assert desk.pay(amount=LARGE, agent="writer").state == "pending"
    desk.operate(approvals.deny, asked[0].id)
    assert desk.pay(amount=LARGE).state == "pending"


def test_one_person_cannot_make_a_quorum(desk):
    desk.apply(approval='{ at = "0.10", two_approvers_above = "0.20" }')
    asked = desk.pay("a", LARGE)
    assert desk.do(approvals.approve, Actor(Kind.OPERATOR, "ann", Role.APPROVER), asked.id).state == "pending"
    with pytest.raises(SignerdError, match="second person"):
        desk.do(approvals.approve, Actor(Kind.OPERATOR, "ann", Role.APPROVER), asked.id)
    assert desk.pay("a", LARGE).state == "pending"
    desk.do(approvals.approve, Actor(Kind.OPERATOR, "bob", Role.APPROVER), asked.id)
    desk.paid("a", LARGE)


def test_allowance_widens_nothing_for_unattended_payments(desk):
    allowance = '{ at = "0.50", max_payment = "50", budgets = { "30d" = "60" } }'
    desk.apply(approval=allowance, max_payment='"0.40"', budgets='{ "24h" = "0.40" }')
    desk.approve(desk.pay("a", 50_000_000))
    desk.paid("a", 50_000_000)
    assert desk.pay(amount=51_000_000).tag == "cap.approved"
    assert desk.pay(amount=11_000_000).tag == "budget.approved"
    assert desk.pay(amount=450_000).tag == "cap.agent"
    desk.paid(amount=400_000)
    assert desk.pay().tag == "budget.agent"
    desk.apply(budgets='{ "24h" = "50" }')
    assert desk.pay().tag == "budget.agent"


@pytest.mark.parametrize("change", ["time", "policy", "other terms", "in the device"])
def test_a_no_stands_for_its_whole_time_whatever_becomes_of_the_hold(desk, change):
    desk.paid(url=SHOP)
    asked = desk.pay("a", url=SHOP)
    if change in ("policy", "in the device"):
        desk.apply()
    reserved = desk.reserve("a", url=SHOP) if change == "in the device" else None
    desk.operate(approvals.deny, asked.id)
    if reserved:
        assert desk.commit(reserved) == Again()
    if change == "other terms":
        assert desk.pay("a", LARGE).tag == "approval.denied"
    desk.wait(15 * MINUTE - 1)
    assert desk.pay("a", url=SHOP).tag == "approval.denied"
    desk.wait(1)
    desk.paid("a", url=SHOP)


@pytest.mark.parametrize(
    ("ending", "state", "by"),
    [
        ("used", "used", "credential:"),
        ("unneeded", "used", "credential:"),
        ("denied", "denied", "shell:"),
        ("timeout", "uncollected", "signerd"),
        ("refused", "uncollected", "signerd"),
        ("frozen", "uncollected", "shell:"),
        ("replaced", "uncollected", "credential:"),
        ("other_holds", "uncollected", "credential:"),
    ],
)
def test_an_approval_records_how_it_ended_and_by_whom(desk, ending, state, by):
    desk.approve(asked := desk.pay("a", LARGE))
    edits = {
        "unneeded": {},
        "refused": {"budgets": '{ "24h" = "0.10" }'},
        "other_holds": {"approval": '{ at = "0.50", two_approvers_above = "0.10" }'},
    }
    if ending in edits:
        desk.apply(**edits[ending])
    if ending == "denied":
        desk.operate(approvals.deny, asked.id)
    elif ending == "frozen":
        desk.freeze()
    elif ending != "timeout":
        desk.pay("a", LARGE + (ending == "replaced"))
    desk.wait(15 * MINUTE)
    for _ in ("as it is read", "as it is stored"):
        found = desk.do(approvals.lookup, asked.id)
        assert (found.ending, found.state) == (ending, state) and found.ended_by.startswith(by)
        desk.do(end_overdue)
    assert desk.do(verify_store).problems == []


def test_a_yes_by_the_printed_link_is_no_part_of_a_quorum(desk):
    desk.apply(approval='{ at = "0.10", two_approvers_above = "0.20" }')
    with pytest.raises(SignerdError, match="two operators"):
        desk.do(approvals.approve, Actor(Kind.LOCAL_LINK, "local", Role.ADMIN), desk.pay("a", LARGE).id)
    assert (
        desk.do(approvals.approve, Actor(Kind.LOCAL_LINK, "local", Role.ADMIN), desk.pay("b", 150_000).id).state
        == "approved"
    )


def test_a_no_warns_of_a_signature_that_has_left(desk):
    desk.paid("a", 400_000)
    asked = desk.pay("a", LARGE, requote=True, max_amount=LARGE)
    assert "already signed" in desk.do(signed_before, desk.operate(approvals.deny, asked.id))[0]
