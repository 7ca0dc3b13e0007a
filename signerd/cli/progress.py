"""Progress bars for long runs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from signerd.core.store.pages import Progress, unwatched


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """On standard error, and only if that is a terminal. They go away at the end."""
    if not sys.stderr.isatty():
        yield unwatched
        return
    from rich import console, progress

    tasks: dict[str, progress.TaskID] = {}
    with progress.Progress(console=console.Console(stderr=True), transient=True, redirect_stdout=False) as bars:

        def show(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task)
            bars.update(tasks[task], completed=done, total=total)

        yield show
