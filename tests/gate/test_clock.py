"""A wrong clock gives no money, and `clock accept` leaves nothing of it behind."""

import dataclasses

import pytest
from sqlalchemy import BigInteger, func, select

from signerd.audit import stored_rows
from signerd.audit.verify import verify_store
from signerd.core import accounts, clock, denials, operators, payments, upkeep
from signerd.core.clock import accept_time, live_signatures, recent_dispute
from signerd.core.daemons import Daemon
from signerd.core.gate.request import Signed
from signerd.core.gate.steps import Again
from signerd.core.store import copying
from signerd.core.store.clock_watch import ClockWatch
from signerd.drafting.replay.events import events
from signerd.errors import Unavailable
from tests.support.desk import HOUR, MINUTE, SECOND, START, request

DAY = 24 * HOUR
MONTH = 30 * DAY


def start(desk, boot="first"):
    desk.store = desk.elsewhere(ClockWatch(lambda: desk.steady, boot))
    desk.do(lambda tx: upkeep.beat(tx, Daemon("east", desk.daemon, tx.wall, {})))


def audit(desk):
    with desk.elsewhere().read() as tx:
        return [problem.tag for problem in verify_store(tx).problems]


def dates(desk):
    return desk.do(lambda tx: [payment.at for payment in reversed(payments.find(tx))])


@pytest.fixture
def desk(desk):
    desk.apply(budgets='{ "1h" = "0.03" }')
    start(desk)
    return desk


def test_a_jump_while_no_daemon_runs_is_noticed_although_a_command_has_written_since(desk):
    desk.paid(amount=30_000)
    desk.now += MONTH
    desk.freeze("writer")
    start(desk)
    with pytest.raises(Unavailable, match="jumped forward by 2592000s"):
        desk.pay()
    desk.now -= MONTH
    desk.operate(accept_time)
    assert desk.pay().tag == "budget.agent" and audit(desk) == []


def test_a_long_rest_and_a_reboot_are_no_jump(desk):
    desk.wait(MONTH)
    start(desk)
    desk.paid()
    desk.now, desk.steady = desk.now + MONTH, 0
    start(desk, "second")
    desk.paid()


def test_a_time_that_is_set_right_and_accepted_between_two_heartbeats_stays_accepted(desk):
    desk.now += MONTH
    start(desk)
    desk.now -= MONTH
    desk.operate(accept_time)
    desk.paid()


def test_a_callers_clock_refuses_that_caller_alone_and_is_journaled_once_an_hour(desk):
    def ask(behind):
        return desk.take(dataclasses.replace(request(), caller_time=desk.now - behind))

    for behind in (11 * MINUTE, MONTH, 2**72):
        assert isinstance(refusal := ask(behind), Unavailable) and "ahead of this caller's" in str(refusal)
    assert desk.states() == [] and desk.entries("payment.denied") == []
    assert [entry["seconds"] for entry in desk.entries("clock.disputed")] == [660]
    assert all(isinstance(desk.commit(ask(behind)), Signed) for behind in (9 * MINUTE, -MONTH))
    assert "researcher" in desk.do(recent_dispute)
    desk.wait(HOUR)
    assert desk.do(recent_dispute) is None


def test_after_signing_a_month_ahead_nothing_lies_in_the_future_and_all_of_it_counts(desk):
    desk.apply(budgets='{ "1h" = "0.04" }', **{"approval.at": '"0.02"'})
    desk.paid()
    desk.now += MONTH
    start(desk, "second")
    ahead = desk.paid(by=desk.open_task(name="job")).payment
    desk.paid()
    held, reserved = desk.pay(amount=20_000), desk.reserve(agent="writer")
    desk.operate(lambda tx, _: operators.issue(tx, "session", None))
    for _ in range(denials.BURST + 1):
        desk.pay(amount=5_000_000)
    desk.now -= MONTH - MINUTE

    assert desk.operate(accept_time).redated == 3
    with desk.store.read() as tx:
        for table in copying.every_table():
            for column in table.c:
                if isinstance(column.type, BigInteger) and column.name not in ("route", "request", "request_key"):
                    latest = tx.session.execute(select(func.max(column))).scalar() or 0
                    life = {"approvals": held.expires_at - held.at, "tasks": HOUR, "credentials": 9000 * HOUR}
                    assert latest <= desk.now + (life[table.name] if column.name == "expires_at" and latest else 0), (
                        column
                    )
        assert max(event.at for event in events(tx, START)) == desk.now
    assert desk.commit(reserved) == Again() and audit(desk) == []
    assert isinstance(desk.pay(), Signed) and desk.pay().tag == "budget.agent"
    assert len(desk.entries("payment.denied")) == denials.BURST + 1
    desk.wait(HOUR)
    assert ahead.id in [each.id for each in desk.do(live_signatures)] and len(desk.do(live_signatures)) == 2
    desk.paid()
    assert audit(desk) == []


def test_every_column_that_holds_a_time_is_redated_or_has_a_reason_not_to_be():
    named = {
        str(column)
        for table in copying.every_table()
        for column in table.c
        if column.name.split("_")[-1] in ("at", "until", "since")
    }
    handled = [*clock.MOMENTS, *(end for end, _ in (*clock._ENDS, *clock._HORIZONS))]
    of_blocks = {"holdings.first_at", "holdings.checked_at", "holdings.skipped_until", "movements.at"}
    of_blocks.add("archived_outflows.at")
    others = {"payments.resolved_at", "credentials.expires_at", "console_tokens.expires_at", "state.read_until"}
    assert named - set(map(str, handled)) == of_blocks | others


def test_accepting_a_time_that_is_too_early_is_undone_by_accepting_the_right_one(desk):
    desk.paid(amount=20_000)
    desk.wait(SECOND)
    desk.paid()
    before = dates(desk)
    desk.now -= 12 * MONTH
    desk.operate(accept_time)
    assert dates(desk) == [desk.now] * 2 and desk.pay().tag == "budget.agent" and audit(desk) == []
    desk.now += 12 * MONTH
    assert desk.operate(accept_time).redated == 2
    assert dates(desk) == before and desk.pay().tag == "budget.agent" and audit(desk) == []


@pytest.mark.parametrize(("table", "tag"), [("payments", "payment.edited"), ("journal", "entry.misfiled")])
def test_the_audit_allows_no_other_date_than_the_one_that_was_accepted(desk, table, tag):
    desk.now += MONTH
    start(desk, "second")
    desk.paid()
    desk.now -= MONTH - MINUTE
    desk.operate(accept_time)
    desk.do(lambda tx: tx.session.command(f"UPDATE {table} SET at = at - 1 WHERE at = {desk.now}"))
    assert tag in audit(desk)


def test_accepting_a_later_time_keeps_every_total(desk):
    desk.paid(by=desk.open_task())
    before = desk.do(lambda tx: list(stored_rows.rows(tx, "totals")))
    desk.now += MINUTE
    desk.operate(accept_time)
    assert desk.do(lambda tx: list(stored_rows.rows(tx, "totals"))) == before
    assert any("task:" in row["name"] for row in before)


def test_a_credential_keeps_the_length_of_its_life_whichever_time_is_accepted(desk):
    def ends():
        return desk.do(lambda tx: {each.id: each.expires_at for each in tx.registry.credentials.values()})

    right = ends()
    desk.now += MONTH
    start(desk, "second")
    ahead = desk.operate(accounts.add_credential, "ab" * 32, ["writer"], False, desk.now + DAY)
    desk.now -= MONTH - MINUTE
    desk.operate(accept_time)
    assert ends() == right | {ahead.id: desk.now + DAY} and audit(desk) == []
    for step in (-24 * MONTH, 24 * MONTH):
        desk.now += step
        desk.operate(accept_time)
        assert audit(desk) == []
    assert ends().items() >= right.items() and ends()[ahead.id] <= desk.now + DAY
    desk.paid()
