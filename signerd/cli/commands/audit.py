"""`signerd audit`."""

from typing import Annotated

import typer

from signerd.audit.chain import verify_chain
from signerd.cli.options import BOOKS, DEFAULT_HOME, HomeOption, JsonOption
from signerd.cli.output import print_json, say
from signerd.home import Home
from signerd.store.journal import Head

app = typer.Typer()
audit = typer.Typer(no_args_is_help=True, help="Verify the journal.")
app.add_typer(audit, name="audit", rich_help_panel=BOOKS)


@audit.command()
def verify(
    head: Annotated[str | None, typer.Option(help="A head from a receipt or from `audit head`.")] = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Check that no entry of the journal was edited, removed or reordered."""
    with Home(home).open_store().read() as books:
        last = verify_chain(books, Head.parse(head) if head else None)
    if as_json:
        print_json({"ok": True, "entries": last.seq, "head": str(last)})
    else:
        say(f"The journal is intact: {last.seq:,} entries. Its head is {last}")


@audit.command()
def head(as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """Print one word, to keep elsewhere and give to `verify --head`."""
    with Home(home).open_store().read() as books:
        word = str(books.journal.head)
    print_json({"head": word}) if as_json else say(word)
