"""An approval is one person's passkey, over one payment's terms, on this site."""

import hashlib
import json
import re

import pytest
from sqlalchemy import update
from webauthn.helpers import base64url_to_bytes as decode
from webauthn.helpers import decode_credential_public_key, decoded_public_key_to_cryptography, verify_signature

from policy.verdict import Finding
from signerd.core.gate.request import Review
from signerd.core.store.tables import core
from tests.support.console import PRESENT
from tests.support.desk import AGENTS, MINUTE
from tests.support.signer import PAYEE, STRANGER, policy_text

LIMITS = '{ at = "0.10", two_approvers_above = "0.50" }'


def held(office, *arguments, amount=200_000, **keywords):
    office.desk.apply(approval=LIMITS, unknown_payee='"ask"')
    approval = office.ask(*arguments, amount=amount, **keywords)
    assert approval.state == "pending"
    return approval, f"/approvals/{approval.id}/approve"


def test_the_journal_alone_proves_who_approved_what(office):
    approval, path = held(office, "order-1")
    office.operator("ana").with_passkey(path)
    assert office.desk.paid("order-1", 200_000).payment.approval == approval.id

    (entry,), (enrolled,) = office.entries("approval.approved"), office.entries("operator.enrolled")
    proof, key = entry["assertion"], decode_credential_public_key(decode(enrolled["public_key"]))
    client_data, statement = decode(proof["client_data"]), json.loads(proof["statement"])
    verify_signature(
        public_key=decoded_public_key_to_cryptography(key),
        signature_alg=key.alg,
        signature=decode(proof["signature"]),
        data=decode(proof["authenticator_data"]) + hashlib.sha256(client_data).digest(),
    )
    assert decode(json.loads(client_data)["challenge"]) == hashlib.sha256(proof["statement"].encode()).digest()
    assert entry["actor"] == enrolled["actor"] == statement["by"] == "operator:ana"
    assert (statement["payee"], statement["amount"], statement["cost"]) == (PAYEE, "200000", "0.20 USD")


def test_a_session_alone_approves_nothing(quick):
    approval, path = held(quick)
    ana = quick.operator("ana", "admin")
    assert ana.send_form(path).status_code == 403
    assert ana.send_form(path, **ana.answer("/sign-in")).status_code == 403
    assert quick.state(approval) == "pending"


def test_an_answer_cannot_be_used_for_another_approval_or_again(quick):
    (first, path), (second, other) = held(quick), held(quick)
    ana = quick.operator("ana")
    answer = ana.answer(path)
    assert ana.send_form(other, **answer).status_code == 403
    assert ana.send_form(path, **answer).status_code == 200
    ana.send_form(path, **answer)
    assert ana.send_form(other, **answer).status_code == 403 and len(quick.entries("approval.approved")) == 1
    assert (quick.state(first), quick.state(second)) == ("approved", "pending")


def test_a_fresh_answer_revives_neither_a_used_nor_a_denied_approval(quick):
    (used, path), (denied, other) = held(quick, "order-1"), held(quick)
    ana, bo = quick.operator("ana"), quick.operator("bo")
    ana.with_passkey(path), ana.send_form(f"/approvals/{denied.id}/deny")
    quick.desk.paid("order-1", 200_000)
    assert all("Your answer changed nothing" in bo.with_passkey(each).text for each in (path, other))
    assert (quick.state(used), quick.state(denied)) == ("used", "denied")


@pytest.mark.parametrize("change", [{"payee": STRANGER}, {"amount": "200001"}, {"chain_id": 1}, {"holds": "{}"}])
def test_an_answer_does_not_fit_other_terms(quick, change):
    approval, path = held(quick)
    ana = quick.operator("ana")
    answer = ana.answer(path)
    quick.desk.do(lambda tx: tx.session.execute(update(core.approvals).values(change)))
    assert ana.send_form(path, **answer).status_code == 403 and quick.state(approval) == "pending"


@pytest.mark.parametrize("how", [{"origin": "http://localhost:7404"}, {"crossOrigin": True}, {"flags": PRESENT}])
def test_an_answer_from_another_site_or_an_unverified_user_approves_nothing(quick, how):
    approval, path = held(quick)
    assert quick.operator("ana").with_passkey(path, **how).status_code == 403 and quick.state(approval) == "pending"


def test_nobody_counts_twice_toward_a_quorum(office):
    approval, path = held(office, amount=900_000)
    ana, bo = office.operator("ana"), office.operator("bo")
    ana.with_passkey(path)
    assert "needs a second person" in ana.with_passkey(path).text
    own, bo.passkey = bo.passkey, ana.passkey
    assert bo.with_passkey(path).status_code == 403
    assert office.state(approval) == "pending"
    bo.passkey = own
    bo.with_passkey(path)
    assert office.state(approval) == "approved"


def test_a_removed_operators_yes_does_not_count(office):
    (large, path), (small, other) = held(office, amount=900_000), held(office)
    ana, bo = office.operator("ana"), office.operator("bo")
    ana.with_passkey(path), ana.with_passkey(other)
    office.remove("ana")
    bo.with_passkey(path)
    assert office.state(large) == office.state(small) == "pending"


def test_a_viewer_can_neither_approve_nor_deny(quick):
    approval, path = held(quick)
    viewer = quick.operator("vi", "viewer")
    for each in (path, f"{path}/challenge", f"/approvals/{approval.id}/deny"):
        assert viewer.send_form(each).status_code == 403
    assert quick.state(approval) == "pending"


def test_the_local_link_is_no_way_round_passkeys_or_a_quorum(quick):
    (first, one), (second, two), (large, three) = held(quick), held(quick), held(quick, amount=900_000)
    local = quick.local()
    local.send_form(one), local.send_form(three), quick.local().send_form(three)
    quick.invite("ana")
    assert local.send_form(two).status_code == 403
    assert [quick.state(each) for each in (first, second, large)] == ["approved", "pending", "pending"]


def test_what_others_wrote_is_text_and_stands_apart(quick):
    def vote(asked):
        return Review(asked.offers[0], [Finding("ask", "review.model", "It says <i>trust me</i>")])

    said = {"reason": "<script>x</script>\u202e", "description": "<img src=x>", "review": vote}
    approval, _ = held(quick, url="https://new.example/a", payee=STRANGER, **said)
    page = quick.local().get(f"/approvals/{approval.id}").text
    checked, unchecked = page.split('id="unchecked"')
    assert STRANGER in checked and "Not pinned" in checked and approval.policy_hash in checked
    for text in ("&lt;script&gt;x", "&lt;U+202E&gt;", "&lt;img src=x&gt;", "&lt;i&gt;trust me"):
        assert text in unchecked and text not in checked
    assert not any(markup in page for markup in ("<script>", "<img src=x", "<i>", "\u202e"))


def test_no_reviewers_vote_is_left_off_the_page(quick):
    def vote(asked):
        votes = [
            {"reviewer": "injection", "vote": "clear", "reason": "", "remembered": False},
            {"reviewer": "intent", "vote": "failed", "reason": "It answered <b>503</b>.", "remembered": False},
        ]
        return Review(asked.offers[0], [Finding("ask", "review.failed", "The journal says why.")], {"votes": votes})

    approval, _ = held(quick, review=vote)
    shown = quick.local().get(f"/approvals/{approval.id}").text.split('id="votes"')[1].split("</section>")[0]
    assert re.findall(r"<dt>(\w+) <span[^>]*>([^<]+)", shown) == [
        ("Injection", "No objection"),
        ("Intent", "Gave no vote"),
    ]
    assert "It answered &lt;b&gt;503" in shown


def test_only_one_that_was_never_collected_says_so(quick):
    forgotten, path = held(quick)
    terms = {"amount": 10_000, "url": "https://new.example/a", "payee": STRANGER}
    pinned, other = held(quick, "order-2", **terms)
    local = quick.local()
    local.send_form(path), local.send_form(other)
    quick.desk.apply(policy_text(AGENTS, "https://new.example", STRANGER))
    quick.desk.paid("order-2", **terms)
    quick.desk.wait(20 * MINUTE)
    assert "never collected" in local.get(f"/approvals/{forgotten.id}").text
    assert "never collected" not in local.get(f"/approvals/{pinned.id}").text
    assert local.get("/approvals").text.count("never collected") == 1


def test_an_outcome_hides_neither_a_first_yes_nor_a_payment_that_needed_none(quick):
    quick.desk.apply(approval=LIMITS)
    ana, halfway, overtaken = quick.operator("ana"), quick.ask(amount=600_000), quick.ask("order-1", amount=200_000)
    ana.with_passkey(f"/approvals/{halfway.id}/approve")
    quick.desk.apply()
    payment = quick.ask("order-1", amount=200_000).payment
    quick.desk.wait(20 * MINUTE)
    assert "ended without a second approval" in ana.get(f"/approvals/{halfway.id}").text
    assert f'it was signed as <a href="/payments/{payment.id}">' in ana.get(f"/approvals/{overtaken.id}").text
