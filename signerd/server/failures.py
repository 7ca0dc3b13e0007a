"""Turns an error into the gRPC status and the words that an agent may read."""

from typing import NamedTuple

import grpc
import structlog

from signerd.admin.freezes import NOT_FROZEN
from signerd.errors import Forbidden, NotFound, SignerdError, StoreError, Throttled, Unauthenticated, Unavailable
from signerd.store.database import Database
from signerd.store.sqlite import Sqlite

log = structlog.get_logger()

_MAX_DETAILS = 1500
_IN_DOUBT = "The last change may or may not be recorded."
_STATUS = {
    NotFound: grpc.StatusCode.NOT_FOUND,
    Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    Forbidden: grpc.StatusCode.PERMISSION_DENIED,
    Throttled: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Unavailable: grpc.StatusCode.UNAVAILABLE,
    SignerdError: grpc.StatusCode.INVALID_ARGUMENT,
}


class Failure(NamedTuple):
    status: grpc.StatusCode
    details: str


def failure_of(error: Exception, database: Database) -> Failure:
    if not isinstance(error, SignerdError):
        log.error("call failed", exc_info=error)
        return Failure(grpc.StatusCode.INTERNAL, "signerd failed; its log says how. Retry with the same id.")
    status = next(code for kind, code in _STATUS.items() if isinstance(error, kind))
    said = str(error)
    # Only the signer's own failures are looked at: one that quotes the caller would confirm a guess at the name.
    if isinstance(error, StoreError) or (isinstance(error, Unavailable) and database.name in said):
        said = _without_location(said, database)
    return Failure(status, said[:_MAX_DETAILS])


def _without_location(said: str, database: Database) -> str:
    if isinstance(database, Sqlite):
        # SQLite's own messages name no file.
        return said.replace(f" {database.path}", "").replace(f" {database.path.parent}", "")
    # A database server and its driver name hosts, ports, users and files in any form, so none of their words pass.
    before = [NOT_FROZEN] if "NOT FROZEN" in said else []
    after = [_IN_DOUBT] if _IN_DOUBT in said else []
    return " ".join([*before, "The store failed.", *after, "The signer's operator can see why with `signerd doctor`."])
