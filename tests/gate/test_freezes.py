"""Promise 6: the kill switch is exact, and so is a policy that takes something away."""

import threading

import pytest

from signerd.core import accounts, freezes, payments
from signerd.core.gate.request import Signed
from signerd.core.gate.steps import Again
from signerd.errors import NotFound, SignerdError, StoreError, Unauthenticated
from tests.support.desk import AGENTS, FINGERPRINT, MINUTE, SECOND, SHELL
from tests.support.signer import PAYEE, SHOP, STRANGER, policy_text

TARGETS = [{}, {"agent": "researcher"}, {"payee": "shop"}, {"payee": SHOP.upper() + "/"}, {"payee": PAYEE.lower()}]


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_after_freeze_nothing_is_signed_committed_or_served_again(desk, target):
    earlier, inside_the_device = desk.paid("a"), desk.reserve("b")
    assert [payment.id for payment in desk.freeze(**target)] == [earlier.payment.id]
    assert desk.commit(inside_the_device) == Again()
    desk.restart()
    assert [desk.pay(name).code for name in "abc"] == ["PA_FROZEN"] * 3
    assert desk.states() == ["signed", "voided"]
    desk.unfreeze(**target)
    desk.paid("c")


@pytest.mark.parametrize(
    ("pinned", "typed"),
    [("http://127.0.0.1:8080", "127.0.0.1:8080"), ("http://localhost:81", "localhost:81"), (SHOP, "http" + SHOP[5:])],
)
def test_a_missing_or_wrong_scheme_does_not_leave_the_pinned_origin_open(desk, pinned, typed):
    desk.apply(origin=pinned)
    desk.freeze(payee=typed)
    assert desk.pay(url=pinned).tag == "frozen.payee"
    desk.unfreeze(payee=typed)
    desk.paid(url=pinned)


def test_a_mistyped_address_does_not_pass_for_a_freeze(desk):
    with pytest.raises(SignerdError, match="bad checksum"):
        desk.freeze(payee=PAYEE[:-1] + "8")


def test_freezing_one_agent_stops_no_other_and_lifting_one_freeze_lifts_no_other(desk):
    desk.paid(agent="writer")
    assert desk.freeze("researcher") == []
    desk.paid(agent="writer")
    desk.freeze()
    desk.unfreeze()
    assert desk.pay().tag == "frozen.agent"
    with pytest.raises(NotFound, match="agent researcher"):
        desk.unfreeze()


def test_frozen_payee_cannot_be_paid_by_claiming_another_origin_or_by_renaming_it(desk):
    twin = f'[payees.twin]\norigin = "https://twin.example"\npay_to = "{PAYEE}"'
    desk.apply(payee=twin, payees='["*"]')
    desk.freeze(payee="shop")
    assert desk.pay(url="https://twin.example/").tag == "frozen.payee"
    desk.apply(policy_text(pay_to=STRANGER).replace("payees.shop", "payees.store").replace('["shop"]', '["store"]'))
    assert desk.pay(payee=STRANGER).tag == "frozen.payee"
    desk.unfreeze(payee="shop")
    desk.paid(payee=STRANGER)


def test_list_of_spendable_signatures_has_none_that_ran_out_or_settled(desk):
    desk.paid(timeout=30)
    desk.do(payments.move, desk.paid().payment, "settled")
    live = desk.paid(timeout=60)
    desk.wait(59 * SECOND)
    assert [payment.id for payment in desk.freeze()] == [live.payment.id]


@pytest.mark.parametrize(
    "keys",
    [
        {"pay_to": STRANGER},
        {"payees": "[]"},
        {"active": "false"},
        {"max_payment": '"0.001"'},
        {"budgets": '{ "24h" = "0.015" }'},
        {"top": 'budgets = { "1h" = "0.015" }'},
        {"rate": '"1/1m"'},
        {"approval": '{ at = "0.01" }'},
        {"duplicates": '"deny"'},
        {"max_validity": '"1m"'},
    ],
    ids=str,
)
def test_signature_inside_the_device_is_dropped_by_a_policy_that_forbids_it(desk, keys):
    desk.paid(url=SHOP)
    reserved = desk.reserve(url=SHOP)
    desk.apply(**keys)
    assert desk.commit(reserved) == Again()
    assert desk.states() == ["signed", "voided"]


def test_policy_edit_that_still_allows_a_payment_neither_drops_it_nor_counts_it_twice(desk):
    reserved = desk.reserve()
    desk.apply(budgets='{ "1h" = "0.01" }')
    assert isinstance(desk.commit(reserved), Signed)
    assert desk.pay(amount=1).code == "PA_OVER_BUDGET"


def test_revoked_credential_gets_no_signature_even_one_inside_the_device(desk):
    desk.paid("a")
    reserved = desk.reserve("b")
    desk.operate(accounts.revoke_credential, FINGERPRINT[:12])
    assert desk.commit(reserved) == Again()
    with pytest.raises(Unauthenticated, match="revoked"):
        desk.pay("a")


def test_removed_agent_gets_no_signature_though_the_policy_still_names_it(desk):
    reserved = desk.reserve()
    desk.operate(accounts.remove_agent, AGENTS[0])
    assert desk.commit(reserved) == Again()
    assert desk.pay().tag == "agent.removed"


def test_signature_that_comes_back_too_late_is_dropped(desk):
    reserved = desk.reserve()
    desk.wait(5 * MINUTE - 5 * SECOND)
    assert "too late" in str(desk.commit(reserved))
    assert desk.states() == ["voided"]


def test_freeze_that_cannot_commit_says_not_frozen(desk):
    holding, done = threading.Event(), threading.Event()

    def hold():
        with desk.store.write() as tx:
            holding.set()
            while not done.wait(0.1):
                tx.session.command("SELECT 1")

    holder = threading.Thread(target=hold)
    holder.start()
    holding.wait()
    try:
        with pytest.raises(StoreError, match=r"NOT FROZEN.*signerd serve"):
            freezes.freeze(desk.elsewhere(), SHELL, [freezes.Freeze("all")])
    finally:
        done.set()
        holder.join()
