"""How an operator's action gets its transaction, alone or together with files."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from signerd.core.actors import Actor
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import SignerdError
from signerd.files import drafted

P = ParamSpec("P")
T = TypeVar("T")

Action = Callable[Concatenate[Transaction, Actor, P], T]


def act(
    store: Store, who: Actor | Callable[[Transaction], Actor], action: Action[P, T], *args: P.args, **kwargs: P.kwargs
) -> T:
    """Runs one action of the core in one transaction. Where a right can be taken away, `who` is looked up within it.

    If the action reads the policy, read that first, so that a large one is not parsed under the lock.
    """
    with store.write(uses_policy=False) as tx:
        return action(tx, who if isinstance(who, Actor) else who(tx), *args, **kwargs)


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
