"""kill -9 under load, and proof that the check of the books can fail."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.crashes import crash_repeatedly
from tests.support.signer import RunningSigner
from tests.support.traffic import check_books, pay

pytestmark = pytest.mark.slow


def test_kills_at_random_moments_overspend_repeat_and_lose_nothing(tmp_path):
    with RunningSigner(tmp_path) as signer:
        counts = crash_repeatedly(signer, kills=4)
    assert counts["retried"]


def test_the_check_notices_each_kind_of_harm(faulty):
    signer = faulty
    with signer.client() as client:
        received = [pay(client), pay(client)]
    signer.stop()
    check_books(signer, received)
    store = signer.home / "signerd.db"
    with closing(sqlite3.connect(store)) as sound, closing(sqlite3.connect(":memory:")) as copy:
        sound.backup(copy)
        for harm, verdict in {
            "UPDATE payments SET cost = 60000000": "overspent",
            "UPDATE purchases SET request_id = 'same'": "paid twice",
            "DELETE FROM payments WHERE id = 2": "lost",
            "DELETE FROM journal WHERE payment = 2": "lost from the journal",
            "UPDATE totals SET spent = 0": "miscounted",
            "UPDATE journal SET entry = entry || ' ' WHERE seq = 2": "code=1",
        }.items():
            sound.executescript(harm)
            with pytest.raises(AssertionError, match=verdict):
                check_books(signer, received)
            copy.backup(sound)
