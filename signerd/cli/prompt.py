"""Asking before a change."""

import typer

from signerd.errors import SignerdError


def require_yes(question: str, refusal: str) -> None:
    """With no terminal and no answer on standard input, the answer is no."""
    try:
        agreed = typer.confirm(question)
    except typer.Abort:
        print()  # the question's line was never ended
        agreed = False
    if not agreed:
        raise SignerdError(refusal)
