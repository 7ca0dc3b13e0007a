"""No error tells an agent where the store is."""

from functools import partial

import pytest

from signerd.api.failures import words_for_agent
from signerd.core import freezes
from signerd.core.store.postgres import Postgres
from signerd.core.store.sqlite import Sqlite
from signerd.errors import SignerdError, StoreError, Unavailable
from signerd.port.refusals import failure_of
from tests.support.signer import unused_port


@pytest.mark.parametrize("kind", ["no server", "no file", "no folder"])
def test_a_store_that_fails_is_not_named(kind, tmp_path):
    port = unused_port()
    if kind == "no server":
        database = Postgres(f"postgresql://treasurer@127.0.0.1:{port}/vault")
    else:
        database = Sqlite(tmp_path / ("vault.db" if kind == "no file" else "treasurer/vault.db"))
    with pytest.raises(StoreError) as failed, freezes.or_not_frozen(), database.transaction(write=True):
        pass
    assert "vault" in str(failed.value)
    # A retry that joined an attempt gets its text under another class.
    for error in (failed.value, Unavailable(str(failed.value))):
        status, details = failure_of(error, partial(words_for_agent, database))
        assert status.name == "UNAVAILABLE" and details.startswith("NOT FROZEN.")
        assert not [word for word in ("127.0.0.1", str(port), "treasurer", "vault", str(tmp_path)) if word in details]


def test_a_guess_at_the_stores_name_is_not_confirmed(tmp_path):
    database = Sqlite(tmp_path / "vault.db")
    said = f"There is no approval {database.name}."
    assert words_for_agent(database, SignerdError(said)) == said
