"""A console in this process. `office` runs a test on both databases, and `quick` on SQLite alone."""

import pytest

from signerd.core.store.sqlite import Sqlite
from tests.support.console import Office
from tests.support.desk import Desk


@pytest.fixture
def office(desk, tmp_path):
    return Office(desk, tmp_path)


@pytest.fixture
def quick(tmp_path):
    (tmp_path / "quick.db").touch()
    database = Sqlite(tmp_path / "quick.db")
    yield Office(Desk(database), tmp_path)
    database.close()
