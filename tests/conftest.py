"""Fixtures that run a test on both databases."""

import itertools

import pytest

from signerd.core.store.postgres import Postgres
from signerd.core.store.sqlite import Sqlite
from tests.support import postgres as server
from tests.support.desk import Desk


def pytest_collection_modifyitems(items):
    for item in items:
        if "postgres_server" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def client_state(tmp_path_factory):
    """Where the MCP server keeps quotes and the client deletes old files, which must not be the real home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def postgres_server():
    with server.Postgres() as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def new_database(request, tmp_path):
    made, numbers = [], itertools.count()

    def make():
        if request.param == "postgres":
            made.append(Postgres(request.getfixturevalue("postgres_server").new_database()))
        else:
            path = tmp_path / f"{next(numbers)}.db"
            path.touch()
            made.append(Sqlite(path))
        return made[-1]

    yield make
    for database in made:
        database.close()


@pytest.fixture
def desk(new_database):
    return Desk(new_database())
