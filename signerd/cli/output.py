"""Printing. Whatever passes through here reaches the terminal as plain text, never as markup or escape codes."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from policy.quoting import visible


def say(text: str = "") -> None:
    """For signerd's own lines. Put an agent's or a seller's text through `visible` first, as it may hold a newline."""
    print("\n".join(map(visible, text.split("\n"))), flush=True)


def warn(text: str, word: str = "warning") -> None:
    print(f"{word}: " + "\n".join(map(visible, text.split("\n"))), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """No cell is wrapped or cut, so that an address or an id can always be copied whole."""
    lines = [[heading.upper() for heading in headings], *([visible(str(cell)) for cell in row] for row in rows)]
    widths = [max(cell_len(line[column]) for line in lines) for column in range(len(headings))]
    for line in lines:
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip()
        )
