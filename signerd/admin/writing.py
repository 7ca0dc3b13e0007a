"""Changing the store and files together."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from signerd.core.store.transaction import Store, Transaction
from signerd.errors import SignerdError
from signerd.files import drafted


@contextmanager
def store_and_files(
    store: Store, *paths: Path, if_unplaced: str, uses_policy: bool = False
) -> Iterator[tuple[Transaction, list[Path]]]:
    """A transaction, and a draft of each file to `fill` within it. The drafts replace the files after the commit.

    So a full disk or a failed commit changes neither. Only the renaming can fail later: `if_unplaced` says what then.
    """
    committed = False
    try:
        with ExitStack() as stack:
            drafts = [stack.enter_context(drafted(path)) for path in paths]
            with store.write(uses_policy) as tx:
                yield tx, drafts
            committed = True
    except SignerdError as error:
        if committed:
            raise SignerdError(f"{error} {if_unplaced}") from error
        raise
