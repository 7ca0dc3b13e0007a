"""Starting while PostgreSQL is down. A process that exits instead is restarted, ever later, and is no better off."""

import time
from collections.abc import Callable
from contextlib import closing

from signerd.core.store.postgres import Postgres
from signerd.errors import StoreError
from signerd.home.folder import Home

RETRY_SECONDS = 1.0


def outage(home: Home) -> str | None:
    """Why the database does not answer now. What waiting cannot mend, such as a wrong password, is raised."""
    with closing(home.database()) as database:
        if not isinstance(database, Postgres):
            return None
        try:
            with database.transaction(write=False):
                return None
        except StoreError as error:
            if not database.is_outage(error):
                raise
            return f"{error} Waiting for it."


def wait_out(home: Home, tell: Callable[[str], None]) -> None:
    told = None
    while why := outage(home):
        if why != told:
            tell(told := why)
        time.sleep(RETRY_SECONDS)
