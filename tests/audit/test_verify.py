"""An audit names whatever was changed behind the journal's back, on both databases."""

import json
import sqlite3
from contextlib import closing

import pytest

from signerd.audit.verify import verify_store
from signerd.core import accounts, payments
from signerd.core.gate import own_tasks
from signerd.core.store import pages
from signerd.core.store.entries import ClockFault
from signerd.core.store.journal import GENESIS, canonical, link
from signerd.core.store.sqlite import Sqlite
from tests.support.desk import AGENTS, FINGERPRINT, HOUR, SECOND, SHELL, Desk
from tests.support.signer import STRANGER, policy_text


@pytest.fixture
def busy(desk, monkeypatch):
    """Payments 1 to 4 are signed, 5 is voided and 6 is reserved."""
    for module in ("core.store.pages", "audit.payments"):
        monkeypatch.setattr(f"signerd.{module}.PAGE", 2)
    budgets = {"category_budgets": '{ "market data" = { day = "9" } }', "rate": '"100/1m"'}
    desk.apply(policy_text(AGENTS, payee='category = "market data"', top='timezone = "Asia/Tokyo"', **budgets))
    for _ in range(4):
        desk.wait(SECOND)
        desk.paid()
    desk.pay(payee=STRANGER)
    desk.do(payments.void, desk.reserve().payment, "The device failed.")
    desk.reserve()
    desk.freeze("writer")
    desk.freeze(payee="shop")
    desk.unfreeze(payee="shop")
    desk.operate(accounts.revoke_credential, FINGERPRINT[:12])
    desk.operate(accounts.remove_agent, "writer")
    return desk


def tamper(desk, *statements):
    with desk.database.transaction(write=True) as session:
        for statement in statements:
            assert session.connection.exec_driver_sql(statement).rowcount


def audit(desk, saved=None):
    with desk.elsewhere().read() as tx:
        return verify_store(tx, saved)


def found(desk, saved=None):
    return [problem[:2] for problem in audit(desk, saved).problems]


def head(desk):
    with desk.store.read() as tx:
        return tx.journal.head


def test_honest_books_raise_no_alarm(busy):
    assert pages.PAGE == 2
    report = audit(busy, head(busy))
    assert (report.problems, report.payments, report.head) == ([], 6, head(busy))
    busy.wait(48 * HOUR)
    busy.freeze()
    assert found(busy) == []


def test_a_stray_byte_from_a_shell_raises_no_alarm(desk):
    desk.do(lambda tx: tx.record(SHELL, ClockFault(message="caf\udce9 \U0001f600 \\ud800")))
    assert found(desk) == []


SWAP = ["UPDATE journal SET seq = -seq WHERE seq IN (7, 8)", "UPDATE journal SET seq = 15 + seq WHERE seq < 0"]


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (["UPDATE journal SET entry = replace(entry, '10000', '10') WHERE seq = 7"], [("entry.edited", 7)]),
        (["UPDATE journal SET entry = '[[[' WHERE seq IN (2, 9)"], [("entry.edited", 2), ("entry.edited", 9)]),
        (["DELETE FROM journal WHERE seq = 1"], [("entry.removed", 1)]),
        (["DELETE FROM journal WHERE seq IN (6, 7)"], [("entry.removed", 6)]),
        (SWAP, [("entry.reordered", 7)]),
        (["DELETE FROM journal WHERE seq > 9"], [("journal.cut_short", 9)]),
        (["UPDATE journal SET code = NULL WHERE code IS NOT NULL"], [("entry.misfiled", 10)]),
        (["UPDATE journal SET payment = 9 WHERE seq = 6"], [("entry.misfiled", 6)]),
        (["UPDATE policies SET text = text || ' ' WHERE id = 1"], [("policy.edited", 1)]),
        (["UPDATE state SET policy_id = 1", "DELETE FROM totals"], [("policy.replaced", 1)]),
        (["DELETE FROM policies WHERE id = 1"], [("policy.removed", "1")]),
        ([f"UPDATE payments SET payee = '{STRANGER}' WHERE id = 4"], [("payment.edited", 4)]),
        (["UPDATE payments SET at = 5 WHERE id = 1", "DELETE FROM totals"], [("payment.edited", 1)]),
        (["UPDATE payments SET cost = 1 WHERE id = 2", "DELETE FROM totals"], [("payment.edited", 2)]),
        (["UPDATE payments SET state = 'expired' WHERE id = 3", "DELETE FROM totals"], [("payment.state", 3)]),
        (["DELETE FROM payments WHERE id = 1", "DELETE FROM totals"], [("payment.removed", 1)]),
        (["UPDATE payments SET state = 'signed' WHERE id = 6"], [("payment.unjournaled", 6)]),
        (["DELETE FROM freezes"], [("freeze.removed", "agent writer")]),
        (["UPDATE credentials SET revoked_at = NULL"], [("credential.edited", FINGERPRINT[:12])]),
        (["UPDATE agents SET removed_at = NULL"], [("agent.edited", "writer")]),
        (["UPDATE wallets SET key = 'other' WHERE key = 'writer'"], [("wallet.edited", f"0x{2:040x}")]),
        (["UPDATE payments SET counts = false WHERE id = 2", "DELETE FROM totals"], [("payment.edited", 2)]),
        (
            ["UPDATE payments SET counts = false, retired = true WHERE id = 2", "DELETE FROM totals"],
            [("payment.edited", 2)],
        ),
        (["UPDATE payments SET purchase_spent = 1 WHERE id = 2"], [("payment.edited", 2)]),
        (["UPDATE payments SET purchase = 1 WHERE id = 2"], [("payment.edited", 2)]),
        (["UPDATE purchases SET request_id = 'other' WHERE id = 2"], [("payment.edited", 2)]),
        (["DELETE FROM purchases WHERE id = 2"], [("payment.removed", 2)]),
        (["UPDATE payments SET scopes = '' WHERE id = 2", "DELETE FROM totals"], [("payment.edited", 2)]),
        (["UPDATE payments SET team = 'other' WHERE id = 2"], [("payment.edited", 2)]),
    ],
)
def test_no_tampering_goes_unnamed(busy, statements, expected):
    tamper(busy, *statements)
    assert found(busy) == expected


@pytest.mark.parametrize("change", ["spent = 0", "payments = 0", "spent = 0, payments = 0, tail = 1900000000000"])
def test_no_budget_total_can_be_lowered(busy, change):
    tamper(busy, f"UPDATE totals SET {change}")
    problems = found(busy)
    assert {tag for tag, _ in problems} == {"total.wrong"}
    assert {name for _, name in problems} == {
        '["86400000ms", "researcher", null, null, null, ""]',
        '["60000ms", "researcher", null, null, null, ""]',
        '["day@Asia/Tokyo", "researcher", null, "category:market data", null, ""]',
    }


def test_a_journal_rewritten_whole_cannot_match_a_saved_head(busy):
    saved, previous = head(busy), GENESIS
    for entry in map(json.loads, busy.journal()):
        text = canonical({**entry, "actor": "nobody"})
        previous = link(previous, text)
        tamper(busy, f"UPDATE journal SET entry = '{text}', hash = '{previous}' WHERE seq = {entry['seq']}")
    assert found(busy) == [("journal.rewritten", saved.seq)]
    tamper(busy, f"UPDATE state SET journal_hash = '{previous}'")
    assert found(busy) == []
    assert found(busy, saved) == [("journal.rewritten", saved.seq)]


def test_a_rollback_cannot_match_a_later_head(busy):
    now = head(busy)
    assert found(busy, now._replace(seq=now.seq + 1)) == [("journal.cut_short", now.seq)]


def test_payments_made_meanwhile_do_not_disturb_an_audit(desk):
    desk.paid()
    with desk.elsewhere().read() as tx:
        report = verify_store(tx, None, lambda *_: desk.paid())
    assert (report.ok, report.payments) == (True, 1)
    assert len(desk.states()) > 3


def test_an_emptied_table_of_wallets_is_named(tmp_path):
    (path := tmp_path / "store.db").touch()
    desk = Desk(Sqlite(path))
    desk.paid()
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("DELETE FROM wallets")
    assert [tag for tag, _ in found(desk)] == ["wallet.removed"] * 2


@pytest.mark.parametrize(
    ("statement", "tag"),
    [
        ("UPDATE tasks SET terms = replace(terms, '5000000', '9000000') WHERE ended_at IS NULL", "task.edited"),
        ("UPDATE tasks SET expires_at = expires_at + 1 WHERE ended_at IS NULL", "task.edited"),
        ("UPDATE tasks SET ended_at = NULL", "task.edited"),
        ("DELETE FROM tasks WHERE ended_at IS NOT NULL", "task.removed"),
        ("UPDATE payments SET task = NULL", "payment.edited"),
        ("UPDATE totals SET spent = 0 WHERE name LIKE '__since%%'", "total.wrong"),
        ("UPDATE approvals SET state = 'approved'", "approval.edited"),
        ("UPDATE approvals SET amount = '999999'", "approval.edited"),
        ("UPDATE approvals SET approvers = '['", "approval.edited"),
        ("DELETE FROM approvals", "approval.removed"),
    ],
)
def test_no_task_or_approval_can_be_widened(desk, statement, tag):
    desk.apply(approval='{ at = "0.50" }')
    desk.do(own_tasks.close_task, desk.open_task(), "researcher", "")
    desk.paid(by=desk.open_task())
    desk.pay(amount=500_000)
    assert found(desk) == []
    tamper(desk, statement)
    assert {each for each, _ in found(desk)} == {tag}
