"""`payments assign` and `payments refund`."""

import pytest
from sqlalchemy import text

from policy.verdict import Code
from tests.support.signer import PAYEE, STRANGER

pytestmark = pytest.mark.slow

HASH = "0x" + "ab" * 32


def send_back(signer, amount, sender=PAYEE):
    signer.wallets["seller"] = sender
    signer.chain.mint(sender, amount)
    transaction = signer.transfer(amount, to=signer.wallet, agent="seller")
    signer.reconcile()
    return transaction


def stated(signer):
    return {line["agent"]: line["spent"] for line in signer.json("statement", "--by", "agent")["lines"]}


def refusal(signer, *words):
    ran = signer.cli("payments", *map(str, words), check=False)
    assert ran.code == 1, ran
    return ran.err


def test_outside_spending_goes_to_one_agent_or_to_nobody_and_back(on_each_store):
    signer = on_each_store
    signer.node(outside_spending="notify")
    transaction = signer.transfer(4_900_000, agent="writer")
    assert "signerd reconcile" in refusal(signer, "assign", transaction, "--nobody")
    signer.reconcile()
    assert [signer.reserve(agent=name).code for name in ("writer", "editor")] == [Code.OVER_BUDGET] * 2
    assert "not of researcher" in refusal(signer, "assign", transaction, "--agent", "researcher")
    assert "either" in refusal(signer, "assign", transaction)

    news = [signer.json("payments", "assign", transaction, "--agent", "writer")[0]["new"] for _ in range(2)]
    assert (news, len(signer.journal("spending.assigned"))) == ([True, False], 1)
    signer.pay(agent="editor")
    assert (signer.spent("writer"), stated(signer)) == ("4.90", {"writer": "4.90", "editor": "0.25"})
    assert not signer.json("payments", "record", "writer", "4.9", "--id", "x", "--transaction", transaction)["new"]

    signer.cli("payments", "assign", transaction, "--nobody")
    signer.pay(agent="writer")
    assert (signer.spent("writer"), stated(signer)) == ("0.25", {"writer": "0.25", "editor": "0.25"})

    signer.cli("payments", "assign", transaction, "--agent", "editor")
    assert signer.reserve(agent="editor").code is Code.OVER_BUDGET
    assert signer.json("policy", "replay", signer.home / "policy.toml")["changed"] == 0


def test_a_refund_comes_off_budgets_and_statements_once(on_each_store):
    signer = on_each_store
    paid = [signer.pay(amount=500_000) for _ in range(10)]
    signer.settle(paid[0]), signer.settle(paid[1])
    transaction = send_back(signer, 700_000)
    assert signer.reserve().code is Code.OVER_BUDGET
    assert f"refund PAYMENT --transaction {transaction}" in signer.cli("statement").out

    news = [signer.json("payments", "refund", str(paid[0].id), "--transaction", transaction)["new"] for _ in range(2)]
    assert (news, signer.spent()) == ([True, False], "4.50")
    second = "refund", paid[1].id, "--transaction", transaction
    assert "left of that transfer, which is 0.20" in refusal(signer, *second, "--amount", "0.21")
    assert signer.json("payments", *map(str, second))["spent"] == "0.30"
    assert "already refunded 0.20" in refusal(signer, *second, "--amount", "0.10")

    signer.pay()
    assert (signer.spent(), stated(signer)) == ("4.55", {"researcher": "4.55"})
    (deposit,) = signer.json("statement")["deposits_from_payees"]
    assert (deposit["sender"], deposit["amount"], deposit["refunded"]) == (PAYEE, "0.70", "0.70")
    assert "deposit," in signer.cli("statement", "--csv").out
    assert signer.json("policy", "replay", signer.home / "policy.toml")["changed"] == 0


def test_a_refund_that_the_chain_does_not_bear_out_is_refused(signer):
    early = send_back(signer, 250_000)
    settled, live = signer.pay(), signer.pay()
    signer.settle(settled)
    signer.node(outside_spending="notify")
    own = signer.transfer(250_000, to=signer.wallet, agent="writer")
    later = send_back(signer, 900_000, STRANGER)

    for payment, transaction, more, words in (
        (settled.id, HASH, (), "no deposit"),
        (settled.id, early, (), "came before"),
        (settled.id, own, (), "own wallets"),
        (settled.id, later, ("--amount", "0.26"), "has spent, which is 0.25"),
        (settled.id, "0x12", (), "64 hexadecimal"),
        (live.id, later, (), "can be spent until"),
        (99, later, (), "no payment 99"),
    ):
        assert words in refusal(signer, "refund", payment, "--transaction", transaction, *more)
    assert (signer.spent(), signer.journal("payment.refunded")) == ("0.50", [])
    assert STRANGER in signer.cli("payments", "refund", str(settled.id), "--transaction", later).err


def test_with_no_node_a_purchase_that_ran_out_is_refunded_and_never_signed_again(signer):
    signer.node()

    first = signer.pay("a", timeout=30)
    signer.step(lambda tx: tx.session.execute(text("UPDATE payments SET valid_before = valid_before - 31")))
    signer.audited = False

    ran = signer.cli("payments", "refund", str(first.id), "--transaction", HASH, "--amount", "0.10")

    assert "not checked" in ran.err and signer.spent() == "0.15"
    assert signer.reserve("a").tag == "request.refunded"


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE payments SET refunded = cost, purchase_spent = 0 WHERE NOT outside",
        "UPDATE payments SET assigned = true, counts = false, purchase_spent = NULL WHERE outside",
        "DELETE FROM refunds",
    ],
)
def test_the_audit_finds_a_correction_that_is_not_the_journals(signer, edit):
    signer.settle(payment := signer.pay())
    signer.transfer(100_000)
    signer.cli("payments", "refund", str(payment.id), "--transaction", send_back(signer, 100_000))
    signer.cli("audit", "verify")

    signer.step(lambda tx: [tx.session.execute(text(each)) for each in (edit, "DELETE FROM totals")])

    signer.audited, ran = False, signer.cli("audit", "verify", check=False)
    assert ran.code == 1 and "the journal" in ran.out + ran.err
