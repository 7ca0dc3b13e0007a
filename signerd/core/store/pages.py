"""Reading a table of any length in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sqlalchemy import Column, Row, Select, tuple_

from signerd.core.store.session import Session

PAGE = 2000

# Told what is being done, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]


def unwatched(task: str, done: int, total: int) -> None:
    pass


def pages(
    session: Session, statement: Select[*tuple[Any, ...]], *key: Column[Any], start: int | None = None
) -> Iterator[Sequence[Row[*tuple[Any, ...]]]]:
    """In the order of `key`, which must be unique and among the columns selected. `start` is its lowest value."""
    statement = statement.order_by(*key).limit(PAGE)
    # Only for the first page: given two lower bounds, SQLite may scan from the wrong one.
    following = statement if start is None else statement.where(key[0] >= start)
    while rows := session.execute(following).all():
        yield rows
        following = statement.where(tuple_(*key) > tuple(rows[-1]._mapping[column] for column in key))
