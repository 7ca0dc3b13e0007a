"""An operator's word that the time is right."""

from signerd.store.books import Books


def accept_time(books: Books, actor: str) -> None:
    fault, was = books.state.clock_fault, books.state.time
    books.state.clock_fault, books.now = None, books.wall
    # After a step back, payments that had left a window are in it again.
    books.totals.drop()
    books.record("clock.accepted", actor, message=fault, previous=was)
