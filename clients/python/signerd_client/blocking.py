"""Runs the client's coroutines without an event loop, so that its logic is written once for both kinds of caller."""

from collections.abc import Coroutine
from typing import Any, TypeVar, cast

T = TypeVar("T")


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine whose I/O blocks instead of suspending."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return cast("T", finished.value)
    coroutine.close()
    raise RuntimeError("A blocking call tried to suspend: use AsyncSigner with asynchronous clients.")
