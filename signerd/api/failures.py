"""What a failed call leaves behind: the words that its agent may read, and a count in the journal."""

from signerd.core.actors import Actor, Kind
from signerd.core.freezes import NOT_FROZEN
from signerd.core.store.database import Database
from signerd.core.store.entries import CallsRefused
from signerd.core.store.sqlite import Sqlite
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError, StoreError, Unavailable
from signerd.port.refusals import Refusal

_IN_DOUBT = "The last change may or may not be recorded."


def journal_refusals(tx: Transaction, counts: dict[Refusal, int]) -> None:
    for (credential, agent, status), count in counts.items():
        tx.remark(Actor(Kind.CREDENTIAL, credential), CallsRefused(agent=agent or None, status=status, count=count))


def words_for_agent(database: Database, error: SignerdError) -> str:
    said = str(error)
    # Only the signer's own failures are looked at: one that quotes the caller would confirm a guess at the name.
    if isinstance(error, StoreError) or (isinstance(error, Unavailable) and database.name in said):
        return _without_location(said, database)
    return said


def _without_location(said: str, database: Database) -> str:
    if isinstance(database, Sqlite):
        # SQLite's own messages name no file.
        return said.replace(f" {database.path}", "").replace(f" {database.path.parent}", "")
    # A database server and its driver name hosts, ports, users and files in any form, so none of their words pass.
    before = [NOT_FROZEN] if "NOT FROZEN" in said else []
    after = [_IN_DOUBT] if _IN_DOUBT in said else []
    return " ".join([*before, "The store failed.", *after, "The signer's operator can see why with `signerd doctor`."])
