"""Fixtures that run a test on both databases."""

import itertools
import shutil
from contextlib import closing

import pytest

from signerd.core.store import schema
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


@pytest.fixture(scope="session")
def new_sqlite_store(tmp_path_factory):
    """The file of a store that was just made. Copying it is far quicker than running the migrations."""
    (path := tmp_path_factory.mktemp("new") / "store.db").touch()
    with closing(Sqlite(path)) as database:
        schema.create(database)
    return path


@pytest.fixture(scope="session")
def new_postgres_store(postgres_server):
    """The same, as a URL."""
    with closing(Postgres(url := postgres_server.new_database())) as database:
        schema.create(database)
    return url


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def new_database(request, tmp_path):
    made, urls, numbers = [], [], itertools.count()

    def make(is_empty=True):
        original = None if is_empty else request.getfixturevalue(f"new_{request.param}_store")
        if request.param == "postgres":
            urls.append((postgres := request.getfixturevalue("postgres_server"), postgres.new_database(original)))
            made.append(Postgres(urls[-1][1]))
        else:
            (path := tmp_path / f"{next(numbers)}.db").touch()
            made.append(Sqlite(shutil.copyfile(original, path) if original else path))
        return made[-1]

    yield make
    for database in made:
        database.close()
    for postgres, url in urls:
        postgres.drop_database(url)


@pytest.fixture
def desk(new_database):
    return Desk(new_database(is_empty=False), is_empty=False)
