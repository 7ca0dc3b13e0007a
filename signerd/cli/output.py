"""The terminal: printing, progress bars and asking. All that is printed is plain text, never markup or escape codes."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice

import typer

from policy.quoting import visible
from signerd.errors import SignerdError

# A longer table is printed as it comes, and its columns widen where they have to.
_ALIGNED_ROWS = 5000


def say(text: str = "") -> None:
    """For signerd's own lines. Put an agent's or a seller's text through `visible` first, as it may hold a newline."""
    print("\n".join(map(visible, text.split("\n"))), flush=True)


def warn(text: str, word: str = "warning") -> None:
    print(f"{word}: " + "\n".join(map(visible, text.split("\n"))), file=sys.stderr, flush=True)


def end_lacking(notice: object, for_script: bool) -> None:
    """Ends a command whose answer lacks archived records. A script gets exit code 3, which an empty list has too."""
    warn(str(notice), "note")
    if for_script:
        raise typer.Exit(3)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_json_list(values: Iterable[object]) -> None:
    """As `print_json` would print them in a list, but one at a time."""
    before = "["
    for value in values:
        sys.stdout.write(before + ("\n" + json.dumps(value, indent=2)).replace("\n", "\n  "))
        before = ","
    print("[]" if before == "[" else "\n]")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """No cell is wrapped or cut, so that an address or an id can always be copied whole."""
    from rich.cells import cell_len

    lines = chain([[heading.upper() for heading in headings]], ([visible(str(cell)) for cell in row] for row in rows))
    widths = [0] * len(headings)
    while batch := list(islice(lines, _ALIGNED_ROWS)):
        widths = [max(width, *(cell_len(line[column]) for line in batch)) for column, width in enumerate(widths)]
        for line in batch:
            padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
            print("  ".join(padded).rstrip())


def agrees(question: str) -> bool:
    """With no terminal and no answer on standard input, the answer is no."""
    try:
        return typer.confirm(question)
    except typer.Abort:
        print()  # the question's line was never ended
        return False


def require_yes(question: str, refusal: str) -> None:
    if not agrees(question):
        raise SignerdError(refusal)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """On standard error, and only if that is a terminal. They go away at the end."""
    if not sys.stderr.isatty():
        yield lambda task, done, total: None
        return
    from rich import console, progress

    tasks: dict[str, progress.TaskID] = {}
    with progress.Progress(console=console.Console(stderr=True), transient=True, redirect_stdout=False) as bars:

        def show(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task)
            bars.update(tasks[task], completed=done, total=total)

        yield show
