"""`signerd audit`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from signerd.audit.archives import Shelf
from signerd.audit.export import lines, verify_file
from signerd.audit.verify import verify_store
from signerd.cli.options import BOOKS, DEFAULT_HOME, HomeOption, JsonOption
from signerd.cli.output import print_json, progress_bars, say, warn
from signerd.core.store.journal import Head
from signerd.errors import SignerdError
from signerd.files import drafted, require_new
from signerd.home.folder import Home
from signerd.queries import archived
from signerd.text.values import counted, parse_month

app = typer.Typer()
audit = typer.Typer(no_args_is_help=True, help="Verify and export the journal.")
app.add_typer(audit, name="audit", rich_help_panel=BOOKS)


@audit.command()
def verify(
    head: Annotated[
        str | None, typer.Option(help="Also check that the journal has this head, from a receipt or `audit head`.")
    ] = None,
    file: Annotated[Path | None, typer.Option(help="Check a file from `audit export`. Works without a signer.")] = None,
    archives: Annotated[
        list[Path] | None,
        typer.Option(metavar="FOLDER", help="Also check the archives in this folder. May be repeated."),
    ] = None,
    archives_from: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="Do without the archives of earlier months.")
    ] = None,
    identity: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A recipient's secret key, for encrypted archives.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Check that no entry of the journal was edited, removed or reordered, and that the books agree with it."""
    saved = None if head is None else Head.parse(head)
    if not archives and (archives_from or identity):
        raise SignerdError("--archives-from and --identity are about archives. Name their folder: --archives FOLDER")
    first = "" if archives_from is None else f"{parse_month(archives_from, '--archives-from'):%Y-%m}"
    shelf = Shelf(archives, identity, first) if archives else None
    with progress_bars() as progress:
        if file:
            found = verify_file(file, saved, progress, shelf)
        else:
            with Home(home).open_store(lenient=True).read() as tx:
                found = verify_store(tx, saved, progress, shelf)
    if as_json:
        problems = [problem._asdict() for problem in found.problems]
        counts: dict[str, object] = {
            "entries": found.head.seq - found.after,
            "payments": None if file else found.payments,
        }
        counts |= {"archives": [each.journaled for each in found.archives], "archived_entries_unread": found.after}
        print_json({"ok": found.ok, **counts, "head": str(found.head), "problems": problems, "more": found.unlisted})
    elif found.ok:
        say(f"The journal is intact: {found.head.seq - found.after:,} entries. Its head is {found.head}")
        if found.after:
            say(f"The first {found.after:,} entries are archived, and were not read. To check them: --archives FOLDER")
        elif found.archives and shelf:
            say(f"That includes {counted(len(found.archives), 'archive')}, from the first entry on.")
        if found.archives and not found.archives[-1].finished:
            warn("`signerd archive` is at work, or did not finish. If it is not running, run it again.", "note")
        if not file:
            checked = f"{counted(found.payments, 'payment')}, budget totals, policies, credentials and freezes"
            say(f"The store agrees with the journal. Checked: {checked}.")
        if not saved:
            say("Only a head that was kept elsewhere shows a rollback or a complete rewrite. Give it with --head.")
    else:
        say("\n".join(problem.message for problem in found.problems))
        more = f", of which the first {len(found.problems)} are shown" if found.unlisted else ""
        say(f"The audit FAILED: {counted(len(found.problems) + found.unlisted, 'problem')}{more}.")
    if not found.ok:
        raise typer.Exit(1)


@audit.command()
def export(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file to write.", show_default="standard output")
    ] = None,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Write the journal as JSON Lines, which can be verified without the store."""
    if out:
        require_new(out)
    with Home(home).open_store().read() as tx:
        if after := archived.last_entry(tx):
            warn(
                f"The first {after:,} entries are archived. This export lists their archives, and goes on from there.",
                "note",
            )
        if out is None:
            sys.stdout.writelines(lines(tx))
            return
        with progress_bars() as progress, drafted(out) as draft, draft.open("w", encoding="utf-8") as file:
            file.writelines(lines(tx, progress))
    say(f"Wrote {tx.journal.head.seq - after:,} entries to {out}. The head is {tx.journal.head}")


@audit.command()
def head(as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """Print the journal's head. Keep it elsewhere, so that `verify --head` can detect a rewritten history."""
    with Home(home).open_store().read() as tx:
        word = str(tx.journal.head)
    print_json({"head": word}) if as_json else say(word)
