"""A disk that is full, and a store that is read-only, damaged or gone."""

import resource
import sqlite3
from contextlib import closing

import pytest

from signerd_client.errors import Unavailable
from tests.support.fleet import Fleet
from tests.support.signer import eventually
from tests.support.traffic import Traffic, check_books, pay, pay_at_last, wait_until_nothing_is_reserved
from tests.support.watching import is_serving

pytestmark = pytest.mark.slow

PAGE = 4096


def test_a_full_disk_signs_nothing_unrecorded_and_signing_resumes_when_there_is_room(faulty):
    def limit(size):
        resource.prlimit(faulty.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with Traffic([faulty.credential()] * 4) as traffic, faulty.client() as client:
        traffic.wait_for_more()
        # First a write is torn in the middle of a page. Then there is no room at all, for the log either.
        limit((faulty.home / "signerd.db-wal").stat().st_size + 10 * PAGE + 100)
        eventually(lambda: traffic.seen["retried"])
        limit(0)
        eventually(lambda: not is_serving(faulty))
        with pytest.raises(Unavailable, match="has room"):
            pay(client, "while-full")
        limit(resource.RLIM_INFINITY)
        late = pay_at_last(client, "while-full")
        traffic.wait_for_more()
    assert not late.repeated
    eventually(lambda: is_serving(faulty))
    wait_until_nothing_is_reserved(faulty)
    check_books(faulty, [*traffic.received, late])


def test_a_store_that_is_moved_away_is_not_written_to_or_made_anew(faulty):
    store, aside = faulty.home / "signerd.db", faulty.home / "aside"
    with faulty.client() as client:
        received = [pay(client)]
        store.rename(aside)
        with pytest.raises(Unavailable, match=r"The store cannot be opened.*would forget what was spent"):
            pay(client, "while-gone")
        assert not store.exists()
        aside.rename(store)
        received.append(pay_at_last(client, "while-gone"))
    check_books(faulty, received)


@pytest.fixture(scope="module")
def used(first_faulty, tmp_path_factory):
    with Fleet.copy(first_faulty, tmp_path_factory.mktemp("used") / "signer") as signer:
        with signer.start().client() as client:
            signer.received = [pay(client) for _ in range(3)]
        signer.stop()
        yield signer


@pytest.fixture
def spoil(used):
    """Rewrites the stopped signer's store, which is put back and checked afterwards."""
    store = used.home / "signerd.db"
    with closing(sqlite3.connect(store)) as connection:
        assert connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0
        pages = dict(connection.execute("SELECT name, rootpage FROM sqlite_schema"))
    sound = store.read_bytes()

    def replace(content):
        for file in used.home.glob("signerd.db*"):
            file.unlink()
        if content is not None:
            store.write_bytes(content)

    yield lambda change: replace(change(sound, pages))
    used.stop()
    replace(sound)
    check_books(used, used.received)


def overwritten(content, page):
    return content[: (page - 1) * PAGE] + b"\xff" * PAGE + content[page * PAGE :]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda content, pages: None, "No such file"),
        (lambda content, pages: b"", "is empty"),
        (lambda content, pages: b"not a store " * 1000, "is damaged"),
        (lambda content, pages: content[: len(content) // 2], "is damaged"),
        (lambda content, pages: overwritten(content, pages["payments_origin"]), "is damaged"),
    ],
    ids=["missing", "empty", "another file", "cut short", "one page overwritten"],
)
def test_serve_does_not_start_on_a_store_that_is_not_whole(used, spoil, change, said):
    spoil(change)
    ran = used.shell("serve", check=False)
    assert ran.code == 1
    assert ran.err.startswith("error: The store ")
    assert said in ran.err
    assert "restore a backup" in ran.err


def test_serve_does_not_start_on_a_journal_that_has_lost_its_end(used, spoil):
    spoil(lambda content, pages: content)
    with closing(sqlite3.connect(used.home / "signerd.db")) as connection:
        connection.executescript("DELETE FROM journal WHERE seq = (SELECT max(seq) FROM journal)")
    assert "journal does not end where it should" in used.shell("serve", check=False).err


def test_a_read_only_store_signs_nothing_and_freeze_does_not_claim_to_have_worked(used, spoil):
    # A write version from the future makes SQLite open it read-only. File modes would not stop root.
    spoil(lambda content, pages: content[:18] + b"\3" + content[19:])
    with used.start().client() as client:
        for request_id in ("new", used.received[0].request_id):
            with pytest.raises(Unavailable, match="readonly"):
                pay(client, request_id)
    assert not is_serving(used)
    assert "NOT FROZEN" in used.cli("freeze", check=False).err
