"""Statements and balances."""

import csv
import io
import time
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from policy.money import format_money, parse_money
from policy.window import midnight
from signerd.core.store.tables import core
from signerd.text.untrusted import safe_cell
from tests.support.treasury import policy

pytestmark = pytest.mark.slow

ZONE = "Pacific/Auckland"


def test_statement_ties_out_across_a_month_end(on_each_store):
    signer, chain = on_each_store, on_each_store.chain
    signer.apply(policy(top=f'timezone = "{ZONE}"'))
    # Months that lie wholly ahead, whenever this runs.
    first = (datetime.now(UTC).date().replace(day=1) + timedelta(days=63)).replace(day=1)
    second = (first + timedelta(days=31)).replace(day=1)
    turn = midnight(second, ZONE) // 1000

    def go_to(seconds):
        signer.warp(seconds)
        signer.ahead = seconds - int(time.time())

    go_to(turn - 86_400)
    balances = [chain.balance(signer.wallet)]
    chain.mint(signer.wallet, 2_000_000)
    signer.settle(signer.pay(amount=300_000, labels={"team": "data"}))
    signer.pay(amount=400_000)  # never used
    signer.transfer(1_000_000)
    go_to(turn - 200)
    late = signer.pay("late", 50_001, labels={"team": "data"})
    signer.pay("late", 40_000, requote=True)  # which counts in neither month
    balances.append(chain.balance(signer.wallet))
    signer.warp(turn)
    signer.settle(late)
    signer.mine()
    signer.reconcile()
    balances.append(chain.balance(signer.wallet))

    one, two = (signer.json("statement", "--month", f"{month:%Y-%m}") for month in (first, second))

    before, after = (signer.line("--month", each["month"]) for each in (one, two))
    opening, middle, closing = map(format_money, balances)
    keys = "opening", "in", "out", "closing", "payments", "outside"
    assert [before[key] for key in keys] == [opening, "2.00", "1.30", middle, "0.30", "1.00"]
    assert [after[key] for key in keys] == [middle, "0.00", "0.050001", closing, "0.050001", "0.00"]
    assert after["unsettled"] == "0.00"
    assert before["note"] is None and "up to" in after["note"]
    # The late one belongs to the first month, though the wallet still had its money then. The unused one is in neither.
    assert before["unsettled"] == "0.050001"
    line = {"name": "team=data", "payments": 2, "settled": "0.350001", "unsettled": "0.00", "recorded": "0.00"}
    assert line in one["by_label"]
    assert sum(parse_money(line["settled"]) for line in one["by_agent"]) == 1_350_001
    assert two["by_payee"] == two["by_agent"] == []
    assert "Out is 0.30 payments, 1.00 outside" in signer.cli("statement", "--month", f"{first:%Y-%m}").out


def test_without_a_node_no_balance_is_made_up(signer):
    signer.node()
    signer.pay(labels={"=cmd()": "x;@SUM(A1)\n"})
    signer.cli("payments", "record", "researcher", "2", "--id", "card", "--label", "team=ops")

    report = signer.json("statement")
    rows = list(csv.DictReader(io.StringIO(signer.cli("statement", "--csv").out)))

    (wallet,) = report["wallets"]
    assert (wallet["opening"], wallet["closing"], wallet["unsettled"]) == (None, None, "0.25")
    assert [(line["unsettled"], line["recorded"]) for line in report["by_agent"]] == [("0.25", "2.00")]
    assert [row["name"] for row in rows if row["section"] == "label"] == ["'=cmd()=x;'@SUM(A1)<U+000A>", "team=ops"]
    assert "No node" in signer.cli("statement").out
    assert "No balance or payment" in signer.cli("statement", "--month", "2020-1").out
    assert "is not a month" in signer.cli("statement", "--month", "2027-13", check=False).err


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", "  =1", '"=1', "\uff1d1"])
def test_cell_cannot_start_a_formula(text):
    assert safe_cell(text) == f"'{text}"


def test_status_warns_of_too_much_and_too_little(signer):
    signer.reconcile()
    assert signer.json("status")["warnings"] == []
    signer.chain.mint(signer.wallet, 990_000_000)
    signer.send(signer.json("sweep", "writer", "--amount", "9.50")[0])

    signer.reconcile(mine=False)

    ran = signer.cli("status")
    assert "1000.00 USDC" in ran.out and "0.50 USDC" in ran.out
    assert "far more than the 150.00" in ran.err and "too little for a payment of 1.00" in ran.err
    signer.cli("freeze")
    warnings = signer.cli("status").err
    assert "far more" in warnings and "Send it more" not in warnings


def test_opening_of_an_adopted_key_does_not_pass_for_the_months(signer):
    month = (datetime.now(UTC).date().replace(day=1) + timedelta(days=32)).replace(day=1)
    added = midnight(month, "UTC") // 1000 + 10 * 86_400

    def adopt_later(tx):
        tx.session.execute(update(core.wallets).values(at=added * 1000))
        tx.registry_changed()

    signer.step(adopt_later)
    signer.warp(added - 86_400)
    signer.transfer(1_000_000)
    signer.warp(added)
    signer.reconcile()

    line = signer.line("--month", f"{month:%Y-%m}")
    assert (line["opening"], line["out"]) == ("9.00", "0.00") and "Opens at" in line["note"]
