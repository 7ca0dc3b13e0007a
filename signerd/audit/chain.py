"""Walks the journal's hash chain."""

from sqlalchemy import select

from signerd.errors import SignerdError
from signerd.store.books import Books
from signerd.store.journal import GENESIS, Head, link
from signerd.store.tables.core import journal


def verify_chain(books: Books, saved: Head | None) -> Head:
    head = Head(0, GENESIS)
    for row in books.session.execute(select(journal.c.seq, journal.c.hash, journal.c.entry).order_by(journal.c.seq)):
        head = Head(head.seq + 1, link(head.hash, row.entry))
        if head != Head(row.seq, row.hash) or (saved and saved.seq == head.seq and saved != head):
            raise SignerdError(f"Journal entry {head.seq} was edited, removed or moved.")
    if head != books.journal.head or (saved and saved.seq > head.seq):
        raise SignerdError(f"The journal was cut short or rolled back: it ends at entry {head.seq}.")
    return head
