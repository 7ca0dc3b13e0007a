"""The audit finds a forged checkpoint, and archives that are missing, swapped or edited."""

import gzip
import hashlib
import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest

from signerd.archive import run
from signerd.audit import export, stored_rows
from signerd.audit.archives import Shelf
from signerd.core import accounts
from signerd.core.archives import checkpoint, packed, sums
from signerd.core.store.journal import Head
from signerd.core.store.sqlite import Sqlite
from tests.support.archiving import APRIL, DAY, FEBRUARY, archive, audit, sql
from tests.support.desk import FINGERPRINT, SHELL, Desk


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    (folder / "db").touch()
    with closing(Sqlite(folder / "db")) as database:
        desk, heads = Desk(database), []
        for _ in range(3):
            heads += [desk.paid().head for _ in range(2)]
            desk.wait(30 * DAY)
        archive(desk, folder / "files", APRIL)
        desk.paid()
    return folder, desk, heads


@pytest.fixture
def own(made, tmp_path):
    folder, desk, heads = made
    shutil.copytree(folder, tmp_path / "copy")
    with closing(Sqlite(tmp_path / "copy/db")) as desk.database:
        files = sorted((tmp_path / "copy/files").iterdir())
        yield SimpleNamespace(desk=desk, folder=files[0].parent, files=files, heads=heads)


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE archived_sums SET cost = cost - 1",
        "UPDATE archived_sums SET agent = 'writer'",
        "UPDATE archived_sums SET at = 0",
        "DELETE FROM archived_sums WHERE slot = (SELECT min(slot) FROM archived_sums)",
        "DELETE FROM archived_keys",
        "UPDATE archived_keys SET data = substr(data, 2)",
        "UPDATE archived_keys SET first = 0",
        "INSERT INTO archived_outflows VALUES (1, 'a', 'b', 1, '5')",
        "UPDATE state SET archived_before = 0",
        "UPDATE archives SET digest = 'x' WHERE number = 1",
        "UPDATE archives SET last_payment = 99",
        "UPDATE archives SET seal = '{}'",
        "UPDATE archives SET seal = 'x'",
        "UPDATE archives SET seq = 'x'",
        "UPDATE archives SET finished = 0",
        "DELETE FROM archives WHERE number = 1",
        "DELETE FROM journal WHERE kind = 'policy.applied'",
        "UPDATE journal SET entry = replace(entry, '\"guard\":false', '\"guard\":true')",
    ],
)
def test_an_edit_of_the_checkpoint_is_found_without_the_archives(own, edit):
    sql(own.desk, edit)
    assert set(audit(own.desk)) == {"checkpoint.edited"}


@pytest.mark.parametrize("edit", ["DELETE FROM archives", "UPDATE archives SET seq = seq + 3 WHERE number = 3"])
def test_a_checkpoint_cannot_hide_entries(own, edit):
    sql(own.desk, edit)
    assert audit(own.desk)


def test_a_later_payment_cannot_pass_for_archived(own):
    sql(own.desk, "DELETE FROM payments")
    assert "payment.removed" in audit(own.desk)


def test_a_forgery_that_is_sealed_and_journaled_is_found_by_the_archives(own):
    with own.desk.elsewhere().write() as tx:
        empty = checkpoint.newest(tx)._replace(number=4, name="forged", digest=hashlib.sha256().hexdigest())
        checkpoint.begin(tx, SHELL, empty, checkpoint.Seal())
        with checkpoint.resealing(tx, 4) as (_, seal):
            row = next(stored_rows.rows(tx, "archived_sums"))
            terms = sums.Terms(*(row[name] for name in sums.Terms._fields))
            sums.save(tx, seal, {terms: sums.Figures(cost=-5)})
        checkpoint.finish(tx, SHELL, 4)
    assert audit(own.desk) == [] and audit(own.desk, own.folder) == ["archive.missing"]
    (own.folder / "forged.jsonl").touch()
    assert audit(own.desk, own.folder) == ["checkpoint.forged"]


def test_an_archive_cannot_be_sealed_twice(own):
    with own.desk.elsewhere().write() as tx:
        tx.session.command("UPDATE archives SET finished = 0 WHERE number = 3")
        with checkpoint.resealing(tx, 3) as (_, seal):
            packed.change(tx, seal, 1, lambda _: [])
        checkpoint.finish(tx, SHELL, 3)
    assert audit(own.desk) == ["checkpoint.edited"]


@pytest.mark.parametrize(
    "edits",
    [
        ["DELETE FROM journal WHERE kind = 'freeze'", "DELETE FROM freezes"],
        ["DELETE FROM journal WHERE kind = 'credential.revoked'", "UPDATE credentials SET revoked_at = NULL"],
        [
            "UPDATE journal SET entry = replace(entry, '\"guard\":false', '\"guard\":true')",
            "UPDATE credentials SET guard = 1",
        ],
        ["DELETE FROM journal WHERE payment IS NOT NULL", *(f"DELETE FROM {e}" for e in ("payments", "totals"))],
    ],
    ids=["freeze", "revocation", "guard", "payment"],
)
def test_what_had_stayed_in_the_store_cannot_be_changed_under_a_new_seal(local, tmp_path, edits):
    def forge(_):
        with local.elsewhere().write() as tx, checkpoint.resealing(tx, 1) as (begun, seal):
            for times, statements in ((-1, edits), (1, [])):
                for page in stored_rows.entry_pages(tx, 0, begun.seq):
                    for row in page:
                        seal.add("entries", (row["hash"], row["entry"]), times)
                for statement in statements:
                    tx.session.command(statement)

    local.paid()
    local.freeze("writer")
    with local.store.write() as tx:
        accounts.revoke_credential(tx, SHELL, FINGERPRINT[:12])
    local.wait(30 * DAY)
    run.archive(run.Job(local.elsewhere(), SHELL, FEBRUARY, tmp_path, tmp_path, nodes=[84532]), forge)
    assert (audit(local), audit(local, tmp_path)) == ([], ["checkpoint.forged"])


def test_a_head_from_archived_time_is_checked_in_its_archive(own):
    for head in own.heads:
        assert audit(own.desk, own.folder, head=head) == []
        assert audit(own.desk, own.folder, head=Head(head.seq, "0" * 64)) == ["journal.rewritten"]
    assert audit(own.desk, head=own.heads[0]) == ["head.archived"]
    assert audit(own.desk, head=own.heads[-1]) == []
    assert audit(own.desk, head=Head(own.heads[-1].seq, "0" * 64)) == ["journal.rewritten"]


def test_a_missing_archive_is_found_unless_its_month_is_given_up(own):
    own.files[0].unlink()
    assert audit(own.desk, own.folder) == ["archive.missing"]
    assert audit(own.desk, own.folder, first_month="2027-02", head=own.heads[2]) == []
    assert audit(own.desk, own.folder, first_month="2027-02", head=own.heads[0]) == ["head.archived"]


def test_swapped_archives_are_found(own):
    first, second = (each.read_bytes() for each in own.files[:2])
    own.files[0].write_bytes(second)
    own.files[1].write_bytes(first)
    assert audit(own.desk, own.folder).count("archive.edited") == 2


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: gzip.compress(text.replace(b'"cost":10000,"valid', b'"cost":10001,"valid', 1)),
        lambda text: gzip.compress(text.replace(b'"decided_at":1', b'"decided_at":2', 1)),
        lambda text: gzip.compress(b"".join(reversed(text.splitlines(True)))),
        lambda text: gzip.compress(text + b'{"purchase":[[]]}\n'),
        lambda text: gzip.compress(text)[:-9],
        lambda text: b"",
        lambda text: b"\xff" * 100,
    ],
)
def test_an_edited_archive_is_found(own, edit):
    own.files[1].write_bytes(edit(gzip.decompress(own.files[1].read_bytes())))
    assert "archive.edited" in audit(own.desk, own.folder)


def test_an_archive_may_be_unpacked(own):
    own.files[1].with_suffix("").write_bytes(gzip.decompress(own.files[1].read_bytes()))
    own.files[1].unlink()
    assert audit(own.desk, own.folder) == []


def test_an_export_and_the_archives_show_the_whole_chain_with_no_store(own, tmp_path):
    with own.desk.elsewhere().read() as tx:
        lines, head = list(export.lines(tx)), tx.journal.head
    (file := tmp_path / "export").write_text("".join(lines))
    alone, whole = export.verify_file(file, head), export.verify_file(file, own.heads[0], shelf=Shelf([own.folder]))
    assert (alone.ok, alone.after, whole.ok, whole.after) == (True, own.heads[-1].seq, True, 0)
    file.write_text("".join([lines[0].replace('"last_payment":6', '"last_payment":7'), *lines[1:]]))
    assert [each.tag for each in export.verify_file(file).problems] == ["checkpoint.edited"]
