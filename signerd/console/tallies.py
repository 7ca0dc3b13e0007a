"""Budgets' totals, remembered from one look to the next.

The store has a total only while payments use it, and a reader saves none. Without this, every look at an idle or
frozen agent would add up its whole window again.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select

from policy import scopes
from policy.budgets import TotalKey
from policy.scope import Spending
from signerd.console.rendering import usable_policy
from signerd.store.journal import Head
from signerd.store.tables.core import journal, payments
from signerd.store.totals import Total
from signerd.store.transaction import Store, Transaction


class Tallies:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: dict[TotalKey, Total | None] = {}
        self._head, self._policy, self._last_payment, self._now = Head(0, ""), 0, 0, 0

    @contextmanager
    def read(self, store: Store) -> Iterator[Transaction]:
        """Like `store.read`, for one caller at a time, so that no snapshot is older than what is remembered."""
        with self._lock, store.read() as tx:
            self._forget_what_changed(tx)
            self._head, self._policy = tx.journal.head, tx.state.policy_id
            self._last_payment, self._now = tx.state.last_payment, tx.now
            tx.totals.known = self._known
            yield tx

    def is_busy(self) -> bool:
        """Whether another caller keeps it for longer than a person should wait."""
        if free := self._lock.acquire(timeout=2):
            self._lock.release()
        return not free

    def _forget_what_changed(self, tx: Transaction) -> None:
        run, policy, table = tx.session.execute, usable_policy(tx), payments.c
        restored = run(select(journal.c.hash).where(journal.c.seq == self._head.seq)).scalar() != self._head.hash
        if restored or policy is None or tx.state.policy_id != self._policy or tx.now < self._now:
            self._known.clear()
            return
        named = select(journal.c.payment).where(journal.c.seq > self._head.seq)
        kinds = select(table.agent, table.origin, table.allowance, table.outside).distinct()
        # A reservation has no entry in the journal yet.
        for changed in (table.id.in_(named), table.id > self._last_payment):
            for agent, origin, allowance, outside in run(kinds.where(changed)):
                # What left a wallet counts for all of its agents.
                for tally in (
                    list(self._known) if outside else scopes.total_keys(Spending(policy, agent, origin, allowance))
                ):
                    self._known.pop(tally, None)
