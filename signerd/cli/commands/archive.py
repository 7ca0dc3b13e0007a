"""`signerd archive`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from signerd.archive import run
from signerd.archive.files import ENTRY
from signerd.backup.encryption import parse_recipients
from signerd.cli.options import BOOKS, DEFAULT_HOME, EncryptToOption, HomeOption, JsonOption, operator
from signerd.cli.output import print_json, progress_bars, say, warn
from signerd.core.store.clock_watch import ClockWatch
from signerd.home.folder import Home
from signerd.notify import destinations
from signerd.settings.chain import by_chain_id
from signerd.text.values import counted, parse_month

app = typer.Typer()


@app.command(rich_help_panel=BOOKS)
def archive(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write one file for each month.")],
    before: Annotated[str, typer.Option(metavar="YYYY-MM", help="The first month that stays in the store.")],
    encrypt_to: EncryptToOption = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Move old months of the journal, purchases, approvals and tasks out of the store, into files."""
    month, recipients, signer = parse_month(before, "--before"), parse_recipients(encrypt_to or ()), Home(home)
    settings = signer.settings()
    nodes, channels = list(by_chain_id(settings.chains)), destinations.listed(settings)
    with closing(signer.open_store(watch=ClockWatch.of_this_host())) as store, progress_bars() as progress:
        job = run.Job(store, operator(), month, folder, signer.path, recipients, nodes, channels, progress)
        outcome = run.archive(job, _say_written if not as_json else lambda _: None)
    if as_json:
        print_json({"archives": list(map(_as_json, outcome.written)), "purchases_kept": outcome.stayed})
    elif outcome.written:
        say(f"The months before {month:%Y-%m} are archived. These files are the only copy, so back them up.")
    else:
        say(f"There is nothing to archive before {month:%Y-%m}.")
    if outcome.stayed:
        warn(
            f"{counted(outcome.stayed, 'purchase')} of those months stayed for a later run: "
            "each can still be spent or renewed, or waits for its task, a person, a node or a channel.",
            "note",
        )
    for warning in outcome.warnings:
        warn(warning)


def _say_written(written: run.Written) -> None:
    held = ", ".join(counted(written.counts[kind], kind) for kind in ("purchase", "task"))
    say(f"Wrote and verified {written.path}: {held} and {written.counts[ENTRY]:,} entries.")


def _as_json(written: run.Written) -> dict[str, object]:
    archive, counts = written.archive, written.counts
    which = {"number": archive.number, "month": archive.month, "file": str(written.path), "digest": archive.digest}
    figures = {"purchases": counts["purchase"], "tasks": counts["task"], "entries": counts[ENTRY]}
    return which | {"head": str(archive.through)} | figures
