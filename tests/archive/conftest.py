from contextlib import closing

import pytest

from signerd.core.store.sqlite import Sqlite
from tests.support.desk import Desk


@pytest.fixture
def local(tmp_path):
    """A desk on SQLite alone."""
    (tmp_path / "local.db").touch()
    with closing(Sqlite(tmp_path / "local.db")) as database:
        yield Desk(database)
