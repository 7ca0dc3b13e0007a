"""Money that leaves without signerd's signature."""

import time

import pytest
from sqlalchemy import update

from policy.assets import BUILT_IN
from policy.verdict import Code, Denial
from signerd.core import outside
from signerd.core.store.tables import core
from tests.support.signer import PAYEE, STRANGER
from tests.support.treasury import policy

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("way", ["transfer", "forge"])
def test_theft_is_counted_for_every_agent_of_the_wallet_and_freezes_them(on_each_store, way):
    signer = on_each_store
    signer.pay(agent="writer")
    transaction = getattr(signer, way)(4_500_000, agent="writer")

    (row,) = signer.reconcile()["outside"]

    (entry,) = signer.journal("spending.outside")
    assert (row["transaction"], entry["transaction"], entry["payee"]) == (transaction, transaction, STRANGER)
    assert signer.frozen() == {"writer", "editor"}
    assert [signer.spent(name) for name in ("writer", "editor", "researcher")] == ["4.75", "4.50", "0.00"]
    assert [each["id"] for each in signer.json("payments", "--agent", "editor", "--outside")] == [row["id"]]
    signer.cli("unfreeze", "editor")
    assert signer.reserve(amount=600_000, agent="editor").code is Code.OVER_BUDGET


def test_alarm_does_not_wait_for_finality_or_undo_an_unfreeze(signer):
    signer.transfer(1_000_000)

    assert len(signer.reconcile(mine=False)["alarms"]) == 1
    assert (signer.frozen(), signer.rows()) == ({"researcher"}, [])

    signer.cli("unfreeze", "researcher")
    signer.reconcile(mine=False)
    signer.reconcile()
    assert (signer.frozen(), signer.spent()) == (set(), "1.00")


def test_theft_that_is_reorganised_away_costs_no_budget(signer):
    fork = signer.chain.rpc("evm_snapshot")
    signer.transfer(1_000_000)
    signer.reconcile(mine=False)
    signer.chain.rpc("evm_revert", fork)
    signer.mine()
    signer.reconcile()
    assert (signer.frozen(), signer.spent()) == ({"researcher"}, "0.00")


def test_notify_counts_and_does_not_freeze(signer):
    signer.node(outside_spending="notify")
    signer.transfer(1_000_000)
    signer.reconcile(mine=False)
    signer.reconcile()
    assert (signer.frozen(), signer.spent()) == (set(), "1.00")


def test_transfer_of_nothing_raises_no_alarm(signer):
    free = signer.pay(amount=0)
    signer.settle(free)
    # transferFrom, by an account that has no allowance
    data = f"0x23b872dd{int(signer.wallet, 16):064x}{int(STRANGER, 16):064x}{0:064x}"
    assert signer.send({"to": free.asset, "data": data})
    signer.reconcile(mine=False)
    signer.reconcile()
    assert (signer.frozen(), signer.states(), signer.journal("spending.suspected")) == (set(), ["settled"], [])


def test_transfer_to_itself_costs_nothing_and_still_shows_that_the_key_is_out(signer):
    signer.transfer(1_000_000, to=signer.wallet)
    assert signer.reconcile()["problems"] == []
    assert (signer.frozen(), signer.spent()) == ({"researcher"}, "0.00")


@pytest.mark.parametrize(("amount", "to"), [(250_000, STRANGER), (3_000_000, PAYEE)])
def test_our_nonce_with_other_terms_does_not_pass_for_our_payment(signer, amount, to):
    payment = signer.pay("order")
    signer.forge(amount, to, payment.nonce)

    signer.reconcile()

    assert [(row.state, row.cost) for row in signer.rows()] == [("cancelled", 250_000), ("settled", amount)]
    assert signer.frozen() == {"researcher"}
    signer.cli("unfreeze", "researcher")
    assert isinstance(signer.reserve("order"), Denial)


def test_our_terms_after_our_expiry_do_not_pass_for_our_payment(signer):
    payment = signer.pay()
    signer.warp(payment.valid_before + 1)
    signer.forge(250_000, PAYEE, payment.nonce)
    signer.reconcile()
    assert (signer.states(), signer.frozen()) == (["expired", "settled"], {"researcher"})


def test_our_nonce_in_another_wallet_settles_nothing(signer):
    signer.forge(250_000, PAYEE, signer.pay().nonce, agent="writer")
    signer.reconcile()
    assert (signer.states(), signer.frozen()) == (["signed", "settled"], {"writer", "editor"})


def test_past_of_an_adopted_key_is_not_theft(signer):
    signer.transfer(1_000_000)
    added = int(time.time()) + 60

    def adopt_later(tx):
        tx.session.execute(update(core.wallets).values(at=added * 1000))
        tx.registry_changed()

    signer.step(adopt_later)
    signer.reconcile()
    assert (signer.frozen(), signer.rows()) == (set(), [])

    signer.warp(added + 60)
    signer.transfer(2_000_000)
    signer.reconcile()
    assert signer.spent() == "2.00"


def test_record_is_kept_over_budget_and_once_for_each_id(on_each_store):
    signer = on_each_store
    signer.node()
    record = ("payments", "record", "researcher", "$7.50", "--id", "inv-1")

    assert "over budget" in signer.cli(*record).err
    assert "counted already" in signer.cli(*record).out
    assert "other terms" in signer.cli("payments", "record", "researcher", "1", "--id", "inv-1", check=False).err

    assert (signer.spent(), signer.frozen()) == ("7.50", set())
    assert signer.reserve().code is Code.OVER_BUDGET


@pytest.mark.parametrize("by", ["payee", "transaction"])
@pytest.mark.parametrize("first", ["record", "chain"])
def test_record_that_the_chain_shows_does_not_count_twice(signer, by, first):
    transaction = signer.transfer(2_000_000, to=PAYEE)
    option = ("--payee", "shop") if by == "payee" else ("--transaction", transaction.upper())
    if first == "chain":
        signer.reconcile()

    signer.cli("payments", "record", "researcher", "2.00", "--id", "inv-1", *option)
    signer.reconcile(mine=False)
    signer.reconcile()

    assert [(row.cost, row.transaction) for row in signer.rows()] == [(2_000_000, transaction)]
    assert bool(signer.frozen()) == (first == "chain")


def test_record_excuses_one_transfer_to_its_payee_and_no_other(signer):
    signer.cli("payments", "record", "researcher", "1.00", "--id", "card")
    signer.cli("payments", "record", "researcher", "1.00", "--id", "inv-1", "--payee", PAYEE.lower())
    stolen, _, again = (signer.transfer(1_000_000, to) for to in (STRANGER, PAYEE, PAYEE))

    assert [row["transaction"] for row in signer.reconcile()["outside"]] == [stolen, again]


def test_mistaken_record_counts_nothing(signer):
    for options, words in [
        (["0"], "The amount is 0"),
        (["1,50"], "ambiguous"),
        (["1", "--payee", "shp"], 'Did you mean "shop"'),
        (["1", "--payee", "0x12"], "not an address"),
        (["1", "--transaction", "0x12"], "64 hexadecimal"),
        (["1", "--at", "2999-01-01"], "in the future"),
        (["1", "--at", "9999-12-31T23:59-23:59"], "in the future"),
        (["1", "--at", "1/2/27"], "not a time"),
        (["1", "--network", "bse"], "unknown network"),
        (["1", "--asset", "DAI"], "has no asset"),
        (["1", "--label", "team"], "KEY=VALUE"),
    ]:
        assert words in signer.cli("payments", "record", "researcher", "--id", "x", *options, check=False).err
    assert signer.rows() == []


@pytest.mark.parametrize("retried", ["before", "after"])
def test_restore_forgets_no_spending_and_counts_none_twice(signer, retried):
    signer.settle(signer.pay())
    signer.reconcile()
    signer.cli("backup", signer.folder / "backup")
    signer.settle(signer.pay("order", 1_000_000))
    signer.reconcile()
    signer.cli("restore", signer.folder / "backup")
    assert "restore confirm" in signer.cli("sweep", "researcher", check=False).err
    signer.cli("restore", "confirm", "--yes")
    assert signer.spent() == "0.25"

    if retried == "before":
        assert signer.settle(signer.pay("order", 1_000_000)) is None
    signer.reconcile()
    if retried == "after":
        assert "may be this signer's own" in signer.journal("spending.outside")[0]["message"]
        signer.cli("unfreeze", "researcher")

    assert isinstance(signer.reserve("order", 1_000_000), Denial)
    assert (signer.spent(), signer.frozen()) == ("1.25", set())


@pytest.mark.parametrize(
    ("limits", "tag"),
    [
        ({"payee": 'budgets = { "24h" = "1.00" }'}, "budget.payee"),
        ({"payee_budgets": '{ "24h" = "1.00" }'}, "budget.agent_payee"),
        ({"payee": 'category = "data"', "category_budgets": '{ data = { "24h" = "1.00" } }'}, "budget.category"),
    ],
)
def test_restore_does_not_refill_the_budgets_for_a_payee(signer, limits, tag):
    signer.apply(policy(**limits))
    signer.cli("backup", signer.folder / "backup")
    signer.settle(signer.pay(amount=900_000))
    signer.cli("restore", signer.folder / "backup")
    signer.reconcile()
    signer.cli("restore", "confirm", "--yes")
    signer.cli("unfreeze", "researcher")

    assert signer.reserve(amount=200_000).tag == tag


def test_restore_does_not_excuse_a_theft_and_shows_how_far_spending_is_counted(signer):
    signer.reconcile()
    signer.cli("backup", signer.folder / "backup")
    signer.settle(signer.pay())
    signer.forge(1_000_000)
    signer.cli("restore", signer.folder / "backup")

    own, stolen = signer.reconcile()["outside"]

    assert "this signer's own" in own["reason"] and "this signer's own" not in stolen["reason"]
    assert "On base-sepolia, spending is counted up to 2" in signer.cli("restore", "confirm", "--yes").out


def test_only_a_transfer_that_no_record_claims_is_unexplained(signer):
    signer.cli("payments", "record", "researcher", "3", "--id", "card")
    invoice, theft = signer.transfer(1_000_000), signer.transfer(2_000_000)
    signer.reconcile()
    signer.cli("payments", "record", "researcher", "1", "--id", "inv-1", "--transaction", invoice)

    assert [each.transaction for each in signer.step(outside.unexplained, 0)] == [theft]


def test_a_purchase_that_a_restore_forgot_is_not_paid_again_on_another_network(signer):
    base = next(asset for asset in BUILT_IN.values() if asset.chain_id == 8453)
    signer.apply(policy(networks='["base-sepolia", "base"]'))
    signer.cli("backup", signer.folder / "backup")
    forgotten = signer.pay("order")
    signer.cli("restore", signer.folder / "backup")
    for prepare in (lambda: None, signer.reconcile):
        prepare()
        assert "books of base-sepolia must" in signer.cli("restore", "confirm", "--yes", check=False).err

    assert signer.settle(forgotten)
    signer.warp(int(time.time()) + 310)
    signer.reconcile()
    signer.cli("restore", "confirm", "--yes")
    signer.cli("unfreeze", "researcher")

    assert signer.reserve("order", chain_id=8453, asset=base.address).code is Code.ALREADY_PAID
    assert not isinstance(signer.reserve("another", chain_id=8453, asset=base.address), Denial)


def test_an_operator_may_confirm_a_restore_without_waiting_for_the_chain(signer):
    signer.apply(policy(networks='["base-sepolia", "base"]'))
    signer.cli("backup", signer.folder / "backup")
    signer.cli("restore", signer.folder / "backup")
    assert "Nothing is frozen" in signer.cli("restore", "confirm", "--yes", "--no-wait").out
