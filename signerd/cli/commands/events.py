"""`signerd events`."""

import json
import re
import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from policy.quoting import quote
from signerd.cli.options import DEFAULT_HOME, RUN, HomeOption
from signerd.cli.output import end_lacking, warn
from signerd.core.store.transaction import Store
from signerd.errors import SignerdError, StoreError
from signerd.home.folder import Home
from signerd.notify.events import after as events_after
from signerd.notify.events import unmatched_kind
from signerd.queries import archived

app = typer.Typer()

_POLL = 0.5  # seconds


@app.command(rich_help_panel=RUN)
def events(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing new ones, until Ctrl-C.")] = False,
    after: Annotated[
        str, typer.Option(metavar="SEQ", help="Skip the events up to this seq. `now` skips all past events.")
    ] = "0",
    kind: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Only these kinds, as in 'approval.*'. May be repeated.")
    ] = None,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Print the journal's events as JSON lines, oldest first."""
    store = Home(home).open_store(lenient=True)
    with store.read() as tx:
        head, last_archived = tx.journal.head.seq, archived.last_entry(tx)
    if not re.fullmatch(r"now|[0-9]{1,18}", after.strip()):
        raise SignerdError(f"--after: {quote(after)} is neither an event's seq nor `now`.")
    seq = head if after.strip() == "now" else int(after)
    if seq > head:
        raise SignerdError(
            f"--after: the last event is {head}. Your number is from another store, or from before a restore."
        )
    lacking = f"The events up to {last_archived} are archived, and most of them are not included here."
    if seq < last_archived and follow:
        warn(lacking)
    if warning := unmatched_kind(kind or ()):
        warn(warning)
    with suppress(KeyboardInterrupt):
        _print(store, seq, kind or ["*"], None if follow else head)
    if seq < last_archived and not follow:
        end_lacking(lacking, for_script=True)


def _print(store: Store, seq: int, kinds: list[str], last: int | None) -> None:
    trouble = ""
    while last is None or seq < last:
        try:
            with store.read() as tx:
                found, reached = events_after(tx, seq, kinds)
            trouble = ""
        except StoreError as error:
            if last is not None:
                raise
            if trouble != str(error):
                warn(trouble := str(error))
            found, reached = [], seq
        sys.stdout.writelines(json.dumps(event) + "\n" for event in found)
        sys.stdout.flush()
        if reached == seq:
            if last is not None:
                raise StoreError(f"The journal ends at {seq}, and not at {last}. To check it: signerd audit verify")
            time.sleep(_POLL)
        seq = reached
