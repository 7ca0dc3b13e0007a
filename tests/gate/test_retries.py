"""Promise 4, one test for each row of the table of retries."""

import pytest

from signerd.audit.verify import verify_store
from signerd.core import payments, upkeep
from signerd.core.daemons import Daemon
from signerd.core.gate.request import nonce_for
from signerd.core.gate.steps import Again, Reserved
from signerd.notify import events
from signerd.queries.export import Export
from tests.support.desk import MINUTE, SECOND
from tests.support.signer import PAYEE, SHOP, STRANGER, policy_text


def test_denied_id_is_decided_afresh(desk):
    assert desk.pay("a", 2_000_000).tag == "cap.agent"
    assert desk.paid("a", 10_000).payment.cost == 10_000


def test_voided_id_is_decided_afresh_and_its_first_signature_never_leaves(desk):
    first = desk.reserve("a")
    desk.do(payments.void, first.payment, "the device failed")
    second = desk.reserve("a", 20_000)
    assert desk.commit(first) == Again()
    assert desk.commit(second).payment.cost == 20_000
    assert desk.states() == ["voided", "signed"]


def test_id_that_a_live_replica_is_signing_is_not_reserved_twice(desk):
    first = desk.reserve("a")
    desk.do(upkeep.beat, Daemon("one", desk.daemon, 0, {}))
    desk.daemon = "another replica"
    assert desk.reserve("a") == Again()
    assert desk.states() == ["reserved"]
    assert desk.commit(first).payment.signature == desk.paid("a").payment.signature


def test_dead_daemons_reservation_does_not_block_its_id(desk):
    desk.reserve("a")
    desk.restart()
    assert desk.reserve("a") == Again()
    assert isinstance(desk.reserve("a"), Reserved)
    assert desk.states() == ["voided", "reserved"]


@pytest.mark.parametrize(
    "change",
    [
        {"amount": 10_001},
        {"url": f"{SHOP}/other"},
        {"url": "https://b.example/v1/a"},
        {"method": "POST"},
        {"payee": STRANGER},
    ],
)
def test_signed_id_cannot_buy_other_terms_even_after_it_ran_out(desk, change):
    desk.paid("a")
    assert desk.pay("a", **change).code == "PA_REPLAY_DETECTED"
    desk.wait(60 * MINUTE)
    assert desk.pay("a", **change).code == "PA_REPLAY_DETECTED"


def test_usable_signature_is_served_again_whatever_the_budget_rate_and_quote_age(desk):
    desk.apply(budgets='{ "24h" = "0.01" }', rate='"1/1h"')
    first = desk.paid("a")
    desk.restart()
    again = desk.paid("a", quote_age=10 * MINUTE)
    assert (again.payment.signature, again.head, again.repeated) == (first.payment.signature, first.head, True)
    assert desk.states() == ["signed"]


@pytest.mark.parametrize(
    ("policy", "tag"),
    [
        (policy_text(pay_to=STRANGER), "payee.changed"),
        (policy_text(origin="https://b.example", pay_to=STRANGER), "payee.unknown"),
        (policy_text(origin="https://b.example", pay_to=STRANGER, unknown_payee='"ask"'), "payee.unknown"),
        (policy_text(max_payment='"0.001"'), "cap.agent"),
        (policy_text(payee='prices = { "GET /v1/*" = "0.001" }'), "cap.price"),
        (policy_text(networks='["base"]'), "network.not_allowed"),
        (policy_text(active="false"), "agent.inactive"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_retry_gets_no_signature_that_the_policy_now_forbids(desk, policy, tag):
    desk.paid("a")
    desk.apply(policy)
    assert desk.pay("a").tag == tag


def test_retry_gets_no_signature_that_outlives_a_shortened_max_validity(desk):
    desk.paid("a")
    desk.apply(max_validity='"1m"')
    assert desk.paid("a").payment.valid_before == desk.now // 1000 + 60


def test_run_out_signature_is_renewed_under_the_same_nonce(desk):
    desk.apply(budgets='{ "24h" = "0.01" }', rate='"1/1h"')
    first = desk.paid("a").payment
    desk.wait(295 * SECOND)
    second = desk.paid("a").payment
    assert (second.nonce, second.valid_before) == (first.nonce, first.valid_before + 295)
    assert desk.pay("b").code == "PA_OVER_BUDGET"


def test_settled_id_is_never_paid_again(desk):
    first = desk.paid("a").payment
    desk.wait(10 * MINUTE)
    desk.paid("a")
    desk.do(payments.move, first, "settled")
    assert desk.pay("a").code == "PA_ALREADY_PAID"


def test_cancelled_id_is_not_signed_again(desk):
    desk.do(payments.move, desk.paid("a").payment, "cancelled")
    assert desk.pay("a").tag == "request.cancelled"


def test_agents_and_signers_do_not_share_nonces(desk, new_database):
    other = type(desk)(new_database())
    nonces = {desk.paid("a").payment.nonce, desk.paid("a", agent="writer").payment.nonce, other.paid("a").payment.nonce}
    assert len(nonces) == 3


def test_same_purchase_under_a_new_id_is_a_duplicate_but_a_retry_is_not(desk):
    desk.apply(duplicates='"deny"', max_validity='"30s"')
    desk.paid("a", url=f"{SHOP}/x?day=1")
    assert desk.pay("b", url=f"{SHOP}/x?day=1").tag == "purchase.duplicate"
    desk.paid("c", url=f"{SHOP}/x?day=2")
    desk.wait(MINUTE)
    assert desk.paid("a", url=f"{SHOP}/x?day=1").payment.payee == PAYEE


def test_an_id_made_from_an_idempotency_key_names_its_purchase_and_is_in_no_export(desk):
    desk.apply(**{"approval.at": '"0.50"'})
    guessable = "5f" * 32
    paid, held, denied = (f"idem-{guessable[:-1]}{last}" for last in "012")
    payment = desk.paid(paid, url=SHOP).payment
    assert desk.paid(paid, url=SHOP).repeated and payment.nonce == desk.do(nonce_for, "researcher", paid)
    desk.pay(held, 600_000, url=f"{SHOP}/held"), desk.pay(denied, 10**9, url=f"{SHOP}/denied")
    desk.resolve(payment, "settled")
    with desk.store.read() as tx:
        told, table = events.after(tx, 0)[0], "".join(Export.of(tx).lines(payments.find(tx)))
        assert verify_store(tx).ok
    assert guessable[:16] not in f"{desk.journal()} {told} {table}"
    (shown,) = {each["request_id"] for each in told if each["payment"] == payment.id}
    assert shown in table and len({each["request_id"] for each in told} - {None}) == 3
