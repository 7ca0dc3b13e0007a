"""Promise 10."""

import hashlib
import json
from dataclasses import replace

import pytest

from signerd.core import accounts, approvals
from signerd.core.store.entries import PaymentVoided
from tests.support.desk import FINGERPRINT
from tests.support.signer import STRANGER


def test_no_decision_or_operator_action_is_missing_from_the_chain(desk):
    start = len(desk.journal())
    desk.apply(approval='{ at = "0.50" }')
    signed = desk.paid("a")
    desk.paid("a")
    desk.pay(payee=STRANGER)
    desk.approve(asked := desk.pay(amount=500_000))
    desk.operate(approvals.deny, asked.id)
    desk.freeze()
    desk.unfreeze()
    desk.operate(accounts.remove_agent, "writer")
    desk.operate(accounts.revoke_credential, FINGERPRINT[:12])

    entries = [json.loads(text) for text in desk.journal()[start:]]
    assert " ".join(entry["kind"] for entry in entries) == (
        "policy.applied payment.signed payment.repeated payment.denied approval.requested approval.approved "
        "approval.denied freeze unfreeze agent.removed credential.revoked"
    )
    assert {entry["policy"] for entry in entries} == {signed.payment.policy_hash}
    heads = ["0" * 64]
    for text in desk.journal():
        heads.append(hashlib.sha256((heads[-1] + text).encode()).hexdigest())
    assert heads[signed.head.seq] == signed.head.hash
    with desk.store.read() as tx:
        assert tx.journal.head == (len(heads) - 1, heads[-1])


def test_journal_holds_no_signature_query_or_user_part(desk):
    signed = desk.paid(url="https://me:hunter2@api.shop.example/a?key=swordfish")
    desk.pay(url="https://me:hunter2@other.example/a?key=swordfish")
    text = "".join(desk.journal()) + repr(tuple(signed.payment._replace(signature=None)))
    assert text.count("query_hash") == 2
    assert not any(secret in text for secret in ("hunter2", "swordfish", signed.payment.signature[2:]))


def test_an_entry_takes_its_own_fields_and_no_others():
    assert replace(PaymentVoided(agent="a", payment=1, message="x"), payment=2).payment == 2
    with pytest.raises(TypeError):
        PaymentVoided(agent="a", payment=1, mesage="x")
