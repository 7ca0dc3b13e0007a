"""What `doctor` says of the store's growth."""

import shutil
from types import SimpleNamespace

import pytest

from policy.window import DAY
from signerd.core.store.sqlite import Sqlite
from signerd.doctor.store import check_growth
from signerd.queries.growth import growth
from signerd.text.values import iso


def pay(desk, count):
    for _ in range(count):
        desk.paid(amount=1)


def test_the_pace_is_that_of_the_last_day_or_week_and_old_entries_do_not_count(desk):
    pay(desk, 20)
    desk.wait(8 * DAY)
    desk.apply()
    before = desk.do(lambda tx: tx.journal.head.seq)
    desk.wait(8 * DAY)
    assert desk.do(growth).per_day == 0
    assert "has not grown" in desk.do(check_growth).message
    pay(desk, 20)
    today = desk.do(growth)
    assert today.per_day == pytest.approx(today.used * 20 / (before + 20), abs=1) and today.used > 100_000
    desk.wait(2 * DAY)
    assert desk.do(growth).per_day == pytest.approx(today.per_day / 7, rel=0.1)


@pytest.mark.parametrize(("days", "level"), [(9, "warning"), (400, "ok")])
def test_it_says_when_the_disk_will_be_full(desk, monkeypatch, days, level):
    pay(desk, 1)
    _, reusable, per_day = desk.do(growth)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=days * per_day - reusable))
    found = desk.do(check_growth)
    if isinstance(desk.store.database, Sqlite):
        day = iso(desk.do(lambda tx: tx.now) + days * DAY)[:10]
        assert found.level == level and f"full in {days} days, around {day}" in found.message
        assert ("signerd archive" in found.message) == (level == "warning")
    else:
        assert found.level == "ok" and "cannot be seen from here" in found.message
