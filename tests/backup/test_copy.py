"""A copy has every row of every table, and a quarantined one signs nothing."""

import pytest
from sqlalchemy import Boolean, Integer, LargeBinary, insert, inspect, select

from signerd.audit.verify import verify_store
from signerd.core import approvals, freezes, operators
from signerd.core.copies import confirm, quarantine
from signerd.core.freezes import RETIRED
from signerd.core.store import schema
from signerd.core.store.copying import copy_tables, every_table
from signerd.core.store.pages import unwatched
from signerd.core.store.sqlite import Sqlite
from signerd.errors import SignerdError


def contents(database):
    with database.transaction(write=False) as session:
        assert {*inspect(session.connection).get_table_names()} == {"alembic_version", *(t.name for t in every_table())}
        return {table.name: set(map(tuple, session.execute(select(table)))) for table in every_table()}


def copy(source, target, progress=unwatched):
    with source.transaction(write=False) as reading, target.transaction(write=True) as writing:
        copy_tables(reading, writing, progress)


def filler(column, number):
    if isinstance(column.type, Boolean):
        return bool(number % 2)
    if isinstance(column.type, LargeBinary):
        return bytes([number, 255])
    return number if isinstance(column.type, Integer) else "aB é-"[number]


@pytest.mark.slow
def test_no_table_or_row_is_lost_there_and_back(new_database, tmp_path, monkeypatch):
    monkeypatch.setattr("signerd.core.store.pages.PAGE", 2)
    source, back = new_database(), new_database()
    with source.transaction(write=True) as session:
        assert inspect(session.connection).get_table_names() == []
        schema.migrate(session)
        for table in every_table():
            session.execute(insert(table), [{c.name: filler(c, number) for c in table.columns} for number in range(5)])
    (tmp_path / "between").touch()
    between = Sqlite(tmp_path / "between")
    copy(source, between)
    copy(between, back)
    assert contents(back) == contents(source)
    assert {len(rows) for rows in contents(back).values()} == {5}


def test_no_table_draws_its_keys_from_a_sequence():
    """A copy would leave PostgreSQL's sequence at its start."""
    assert [table.name for table in every_table() if table.autoincrement_column is not None] == []


@pytest.mark.slow
def test_payments_made_meanwhile_are_not_half_copied(desk, new_database):
    desk.paid()
    before, target = contents(desk.database), new_database()
    copy(desk.database, target, lambda *_: desk.paid())
    assert contents(target) == before != contents(desk.database)


def test_a_copy_that_fails_leaves_nothing(desk, new_database):
    def fail(task, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    target = new_database()
    with pytest.raises(KeyboardInterrupt):
        copy(desk.database, target, fail)
    with target.transaction(write=False) as session:
        assert inspect(session.connection).get_table_names() == []


def test_nothing_under_way_survives_quarantine(desk):
    desk.apply(approval='{ at = "0.50" }', budgets='{ "24h" = "1.00" }')
    desk.approve(desk.pay("approved", 600_000))
    reserved = desk.reserve("reserved", 450_000)
    session = desk.do(operators.issue, "session", None)
    desk.freeze("writer")
    desk.operate(quarantine)

    assert desk.pay().tag == "frozen.all"
    with pytest.raises(SignerdError, match="signerd restore confirm"):
        desk.unfreeze()
    desk.freeze()
    desk.unfreeze()
    assert desk.pay().tag == "frozen.all"

    desk.operate(confirm)
    desk.commit(reserved)
    assert desk.states() == ["voided"]
    assert desk.pay("approved", 600_000).tag == "approval.expired"
    assert desk.pay(agent="writer").tag == "frozen.agent"
    desk.paid(amount=400_000)
    desk.paid(amount=400_000)
    with desk.store.read() as tx:
        assert approvals.still_open(tx) == []
        assert operators.holder(tx, "session", session) is None
        assert verify_store(tx).problems == []
    with pytest.raises(SignerdError, match="not waiting"):
        desk.operate(confirm)


def test_a_freeze_in_a_retired_store_does_not_claim_success(desk):
    desk.operate(freezes.put, RETIRED)
    with pytest.raises(SignerdError, match="NOT FROZEN"):
        desk.freeze()
