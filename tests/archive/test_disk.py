"""What an archive leaves in SQLite's files: no words, and little else."""

import copy
import random
import re
import secrets
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
from sqlalchemy import Column, Integer, MetaData, Table, Text

from policy.model import TaskTerms
from signerd.archive import scrub
from signerd.core import payments, tasks
from signerd.core.actors import Caller
from signerd.core.gate import own_tasks, steps
from signerd.core.store import sqlite
from signerd.core.store.entries import PaymentSettled
from signerd.core.store.pages import unwatched
from signerd.errors import SignerdError
from tests.support.archiving import DAY, FEBRUARY, MARCH, archive, audit, bytes_by_table, count
from tests.support.desk import AGENT, HOUR, SHELL, request
from tests.support.signer import SHOP

BUDGETS = '{ "24h" = "1000.00" }'


def fill(desk, word, number, stay=0):
    """Every text that an agent writes has the word. Rows grow after they are made, so SQLite moves them about."""
    chance = random.Random(number)
    with desk.store.write() as tx:
        for start in range(0, number, 20):
            terms = TaskTerms(10**9, purpose=f"{word} purpose")
            task = own_tasks.open_task(tx, AGENT, "researcher", own_tasks.Opening(terms, HOUR, f"{word}-{start}"))
            reserved = []
            for each in range(start, start + 20):
                is_kept = stay and each % stay == 0
                own = "kept" if is_kept else word
                texts = {"reason": f"{own} " * chance.choice((1, 5, 40, 900)), "labels": {"a": own}}
                by = AGENT if is_kept else Caller(AGENT.credential, task.id, "researcher")
                asked = request(f"{own}-{each}", 100, url=f"{SHOP}/{own}/{each}", by=by, **texts)
                reserved.append(steps.reserve(tx, asked, "daemon"))
            for each in reserved:
                signed = steps.commit(tx, each, secrets.token_bytes(65)).payment
                if stay and signed.task:
                    payments.move(tx, signed, "settled")
                    tx.record(
                        SHELL, PaymentSettled(agent=signed.agent, payment=signed.id, transaction=None, disputed=None)
                    )
            tasks.end(tx, SHELL, [task], "It is done.")


def files_with(folder, word):
    return [path.name for path in folder.glob("local.db*") if word.encode() in path.read_bytes()]


@pytest.mark.parametrize("earlier_release", [False, True])
def test_no_archived_word_is_in_any_of_the_files_while_the_store_is_in_use(local, tmp_path, earlier_release):
    local.apply(budgets=BUDGETS)
    with pytest.MonkeyPatch.context() as patch:
        if earlier_release:
            patch.setattr(sqlite, "_PRAGMAS", (*sqlite._PRAGMAS, "secure_delete=OFF"))
            local.database.close()
        fill(local, "zebra", 300, stay=37)
        with local.database.transaction(write=True) as session:  # as a migration does
            session.command("CREATE TABLE old AS SELECT * FROM payments")
            session.command("DROP TABLE old")
    local.database.close()
    local.wait(30 * DAY)
    local.paid(reason="present")
    stop, paid = threading.Event(), []

    def pay():
        while not stop.wait(0.02):
            paid.append(local.paid(reason="present"))

    beside = copy.copy(local)
    with closing(sqlite.Sqlite(local.database.path)) as beside.database:
        (payer := threading.Thread(target=pay)).start()
        try:
            assert archive(beside, tmp_path / "out", nodes=[84532]).stayed == 9
        finally:
            stop.set()
            payer.join()
    local.paid()
    assert count(local, "payments") == 9 + 2 + len(paid) and audit(local, tmp_path / "out") == []
    with local.store.read() as tx:
        assert tx.session.connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
    assert files_with(tmp_path, "zebra") == [] and files_with(tmp_path, "kept")


def test_the_end_of_a_page_that_an_earlier_release_used_again_is_cleared(tmp_path, monkeypatch):
    path, long = tmp_path / "local.db", "kept" * 1200
    table = Table("t", MetaData(), Column("id", Integer, primary_key=True), Column("a", Text))
    monkeypatch.setattr(scrub, "every_table", lambda: [table])
    with closing(sqlite3.connect(path, isolation_level=None)) as plain:
        plain.executescript("PRAGMA secure_delete=OFF; CREATE TABLE t (id INTEGER PRIMARY KEY, a); BEGIN")
        plain.executemany("INSERT INTO t (a) VALUES (?)", [["zebra" * 3000]] * 20)
        plain.execute("DELETE FROM t WHERE id > 0")
        plain.executemany("INSERT INTO t (a) VALUES (?)", [[long[:size]] for size in range(4062, 4200, 7)])
        plain.execute("COMMIT")
        before = plain.execute("SELECT * FROM t").fetchall()
    with closing(sqlite.Sqlite(path)) as database:
        scrub.scrub(database, unwatched)
    with closing(sqlite3.connect(path)) as plain:
        assert plain.execute("SELECT * FROM t").fetchall() == before
    assert files_with(tmp_path, "zebra") == []


def test_a_file_that_is_no_longer_the_store_is_not_written_to(local, tmp_path):
    local.database.close()
    file = scrub._File(local.database)
    shutil.copy(local.database.path.rename(tmp_path / "retired"), local.database.path)
    with pytest.raises(SignerdError, match="replaced"):
        file.at_rest(pytest.fail)


def test_scrubbing_changes_no_byte_that_has_a_meaning(tmp_path, monkeypatch):
    monkeypatch.setattr(scrub, "every_table", list)
    chance, path = random.Random(3), tmp_path / "local.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as plain:
        plain.executescript("PRAGMA secure_delete=OFF; CREATE TABLE t (a, b); CREATE INDEX i ON t (b); BEGIN")
        for number in range(1500):
            # Long ones go on in pages that could be taken for any kind.
            filler = bytes([chance.choice((2, 5, 10, 13)), 65, 65]) * chance.choice((1, 30, 300, 3000))
            plain.execute("INSERT INTO t VALUES (?, ?)", ("zebra" if number % 3 else "kept", filler))
        plain.executescript("DELETE FROM t WHERE a = 'zebra'")
        before = plain.execute("SELECT * FROM t").fetchall()
    assert files_with(tmp_path, "zebra")
    with closing(sqlite.Sqlite(path)) as database:
        scrub.scrub(database, unwatched)
    with closing(sqlite3.connect(path)) as plain:
        assert plain.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        assert plain.execute("SELECT * FROM t").fetchall() == before
    assert files_with(tmp_path, "zebra") == []


def test_a_long_reader_is_reported_and_a_rerun_clears_the_words(local, tmp_path, monkeypatch):
    monkeypatch.setattr(scrub, "PATIENCE", 0)
    local.paid(reason="zebra")
    local.wait(30 * DAY)
    with local.elsewhere().read(), pytest.raises(SignerdError, match=r"may still hold.*long read"):
        archive(local, tmp_path)
    assert not archive(local, tmp_path).written and files_with(tmp_path, "zebra") == []


def test_a_request_id_takes_under_100_bytes_and_the_freed_room_is_used_again(local, tmp_path):
    local.apply(budgets=BUDGETS)
    sizes = []
    for month, word in ((FEBRUARY, "first"), (MARCH, "other")):
        fill(local, word, 400)
        local.wait(30 * DAY)
        archive(local, tmp_path, month)
        sizes.append(local.database.path.stat().st_size)
    used = bytes_by_table(local.database.path)
    assert used["archived_keys"] < 100 * 800 and sizes[1] < 1.1 * sizes[0]
    assert sum(used[table] for table in ("payments", "purchases", "journal", "tasks")) < 40 * 4096


def test_nothing_reads_a_table_that_grows_from_end_to_end_while_it_holds_the_lock(local, tmp_path, monkeypatch):
    statements, connect = set(), sqlite.Sqlite._connect

    def traced(database):
        connection, writing = connect(database), []

        def note(statement):
            if statement.startswith(("BEGIN", "COMMIT", "ROLLBACK")):
                writing[:] = [True] * (statement == "BEGIN IMMEDIATE")
            elif writing and not statement.startswith("PRAGMA"):
                statements.add(statement)

        connection.set_trace_callback(note)
        return connection

    monkeypatch.setattr(sqlite.Sqlite, "_connect", traced)
    local.database = sqlite.Sqlite(local.database.path)
    local.restart()
    fill(local, "zebra", 20)
    local.wait(30 * DAY)
    archive(local, tmp_path)
    local.apply(budgets='{ "365d" = "1.00" }', duplicates_within='"90d"')
    local.paid(amount=900_000)
    local.database.close()
    with closing(sqlite3.connect(local.database.path)) as plain:
        steps_taken = {row[3] for each in statements for row in plain.execute(f"EXPLAIN QUERY PLAN {each}")}
    growing = "journal|purchases|payments|approvals|tasks|movements|archived_"
    assert "SEARCH purchases USING INDEX purchases_nonce (<expr>=?)" in steps_taken
    assert [each for each in steps_taken if re.match(f"SCAN ({growing})", each)] == []
