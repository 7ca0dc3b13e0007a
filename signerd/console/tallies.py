"""Budgets' totals, remembered from one look to the next.

The store has a total only while payments use it, and a reader saves none. Without this, every look at an idle or
frozen agent would add up its whole window again.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select

from policy import budgets
from policy.budgets import Tally
from signerd.console.rendering import usable_policy
from signerd.store.books import Books, Store
from signerd.store.journal import Head
from signerd.store.tables.core import journal, payments
from signerd.store.totals import Total


class Tallies:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: dict[Tally, Total | None] = {}
        self._head, self._policy, self._last_payment, self._now = Head(0, ""), 0, 0, 0

    @contextmanager
    def read(self, store: Store) -> Iterator[Books]:
        """Like `store.read`, for one caller at a time, so that no snapshot is older than what is remembered."""
        with self._lock, store.read() as books:
            self._forget_what_changed(books)
            self._head, self._policy = books.journal.head, books.state.policy_id
            self._last_payment, self._now = books.state.last_payment, books.now
            books.totals.known = self._known
            yield books

    def is_busy(self) -> bool:
        """Whether another caller keeps it for longer than a person should wait."""
        if free := self._lock.acquire(timeout=2):
            self._lock.release()
        return not free

    def _forget_what_changed(self, books: Books) -> None:
        run, policy, table = books.session.execute, usable_policy(books), payments.c
        restored = run(select(journal.c.hash).where(journal.c.seq == self._head.seq)).scalar() != self._head.hash
        if restored or policy is None or books.state.policy_id != self._policy or books.now < self._now:
            self._known.clear()
            return
        named = select(journal.c.payment).where(journal.c.seq > self._head.seq)
        kinds = select(table.agent, table.origin, table.allowance, table.outside).distinct()
        # A reservation has no entry in the journal yet.
        for changed in (table.id.in_(named), table.id > self._last_payment):
            for agent, origin, allowance, outside in run(kinds.where(changed)):
                # What left a wallet counts for all of its agents.
                for tally in list(self._known) if outside else budgets.tallies(policy, agent, origin, allowance):
                    self._known.pop(tally, None)
