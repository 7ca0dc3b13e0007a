"""The store as the rest of signerd sees it: `with store.write() as tx`, or `store.read()`."""

import secrets
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import NamedTuple, Protocol

from sqlalchemy import bindparam, select, update

from policy.budgets import ScopeKey, TotalKey
from policy.model import Customer, Policy, Task
from policy.origin import Origin
from policy.scope import Spending
from policy.scopes import scope_keys
from signerd.core.actors import SIGNERD, Actor
from signerd.core.store.clock_watch import ClockWatch
from signerd.core.store.database import Database
from signerd.core.store.entries import ClockFault, Entry, Remark
from signerd.core.store.journal import Head, Journal
from signerd.core.store.registry import Registry, read_registry
from signerd.core.store.session import Prepared, Session
from signerd.core.store.tables.core import policies, state
from signerd.core.store.totals import Total, Totals
from signerd.errors import SignerdError, StoreError, Unavailable

_MAX_KNOWN_TOTALS = 50_000


@dataclass(slots=True)
class State:
    signer_id: str
    secret: str
    stamp: str
    registry_stamp: str
    policy_id: int
    policy_hash: str
    journal_seq: int
    journal_hash: str
    last_payment: int
    time: int
    clock_fault: str | None
    last_purchase: int
    boots: str
    read_until: int
    archived_before: int


class StoredPolicy(NamedTuple):
    id: int
    hash: str
    text: str
    signature: str | None
    serial: int | None
    currency: str
    at: int
    actor: str
    mark: str


# Given the policy in force and the signer's id, returns it parsed or raises SignerdError.
PolicyLoader = Callable[[StoredPolicy, str], Policy]

_CHANGING = [field.name for field in fields(State)][2:]
_NUMBERS = [column for column, field in enumerate(fields(State)) if field.type is int]
_READ_STATE = Prepared(select(state))
_WRITE_STATE = Prepared(update(state).values({name: bindparam(f"new_{name}") for name in _CHANGING}))


class Transaction:
    """One transaction. It reads the time once."""

    def __init__(self, store: "Store", session: Session, writing: bool) -> None:
        rows = session.rows(_READ_STATE)
        if len(rows) != 1 or not all(isinstance(rows[0][column], int) for column in _NUMBERS):
            raise StoreError(f"The store {store.database.name} is damaged. Restore a backup.")
        self.store = store
        self.session = session
        self.state = State(*rows[0])
        self.wall = store.clock() if store.clock else store.database.time(session)
        self.journal = Journal(session, Head(self.state.journal_seq, self.state.journal_hash))
        if writing and store.watch and not self.state.clock_fault:
            self._check_clock(store.watch)
        # Time never runs backward, and stands still while the clock is in doubt.
        self.now = self.state.time if self.state.clock_fault else max(self.wall, self.state.time)
        known = store.take_totals(self.state.stamp) if writing else {}
        self.totals = Totals(session, self._scopes_now, self.now, known, writing, self.state.archived_before)
        self.tasks: dict[str, Task] = {}  # those that it has read
        self.customers: dict[tuple[str, str], Customer] = {}  # the same
        self.denial_counts: dict[tuple[str, str | None, int, int], int] = {}

    @property
    def registry(self) -> Registry:
        registry = self.store.registry
        if registry is None or registry.stamp != self.state.registry_stamp:
            registry = self.store.registry = read_registry(self.session, self.state.registry_stamp)
        return registry

    @property
    def policy(self) -> Policy:
        """The policy in force, with its mandate checked. Whatever leads to a signature reads this."""
        return _usable(self.store.checked_policy(self))

    @property
    def unchecked_policy(self) -> Policy:
        """For reports and the books. It may lack an owner's signature, which only a store that is not lenient minds."""
        return _usable(self.store.loaded_policy(self)) if self.store.lenient else self.policy

    @property
    def counting_policy(self) -> Policy | None:
        """The policy in force, even without an owner's signature. Giving budget back must not wait for one."""
        policy = self.store.loaded_policy(self)
        return None if isinstance(policy, str) else policy

    def stored_policy(self) -> StoredPolicy:
        return StoredPolicy(*self.session.execute(select(policies).where(policies.c.id == self.state.policy_id)).one())

    def registry_changed(self) -> None:
        """To be called after each change to wallets, agents, credentials or freezes."""
        self.state.registry_stamp = secrets.token_hex(8)

    def record(self, actor: Actor, entry: Entry) -> Head:
        """Adds to the journal."""
        details = {name: value for name, value in vars(entry).items() if value is not None}
        details.update(at=self.now, kind=entry.KIND, actor=str(actor), policy=self.state.policy_hash)
        return self.journal.append(details)

    def remark(self, actor: Actor, entry: Remark) -> None:
        """The one way into the journal for code outside the core."""
        self.record(actor, entry)

    def flush(self) -> None:
        self.journal.flush()
        self.totals.flush()

    def save(self) -> None:
        self.flush()
        self.state.stamp = secrets.token_hex(8)
        self.state.time = self.now
        self.state.journal_seq, self.state.journal_hash = self.journal.head
        self.session.run(_WRITE_STATE, {f"new_{name}": getattr(self.state, name) for name in _CHANGING})

    def _scopes_now(self, agent: str, origin: Origin, at: int) -> Collection[ScopeKey]:
        return scopes_covering(self.counting_policy or self.unchecked_policy, self.registry, agent, origin, at)

    def _check_clock(self, watch: ClockWatch) -> None:
        if fault := watch.fault(self.wall, self.state.time, self.state.boots):
            self.state.clock_fault, self.now = fault, self.state.time
            self.record(SIGNERD, ClockFault(message=fault))
        else:
            self.state.boots = watch.noted(self.wall, self.state.boots)


def _usable(policy: Policy | str) -> Policy:
    if isinstance(policy, str):
        raise Unavailable(f"The policy in force cannot be used, so nothing is signed. {policy}")
    return policy


def scopes_covering(policy: Policy, registry: Registry, agent: str, origin: Origin, at: int) -> set[ScopeKey]:
    """`at` matters only for outside spending: see `Registry.answerable`."""
    return {key for name in registry.answerable(agent, at) for key in scope_keys(Spending(policy, name, origin))}


class Mandate(Protocol):
    """Whose signature the policy in force needs, and whether anything may be signed under it."""

    def owners(self, tx: Transaction) -> Sequence[str]: ...

    def objection(self, tx: Transaction, policy: Policy) -> str | None: ...


class Store:
    """Holds only caches, and each is checked against the state row of the transaction that uses it.

    One that is `lenient`, or has no `mandate`, is for looking, and the gate refuses it.
    `bypassed` gives a warning while a running daemon would not see a change to this store.
    """

    def __init__(
        self,
        database: Database,
        load_policy: PolicyLoader,
        watch: ClockWatch | None = None,
        clock: Callable[[], int] | None = None,
        *,
        mandate: Mandate | None = None,
        lenient: bool = False,
        bypassed: Callable[[], str | None] = lambda: None,
    ) -> None:
        self.database = database
        self.mandate = mandate
        self.lenient = lenient or mandate is None
        self.bypassed = bypassed
        self.watch = watch
        self.clock = clock
        self.registry: Registry | None = None
        self._load_policy = load_policy
        self._policy: tuple[tuple[int, str], Policy | str] | None = None
        self._parsing = threading.Lock()
        self._totals: dict[str, dict[TotalKey, Total | None]] = {}

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self.database.transaction(write=False) as session:
            yield Transaction(self, session, writing=False)

    @contextmanager
    def write(self, uses_policy: bool = True) -> Iterator[Transaction]:
        """Commits when the block ends, durably, unless it raises."""
        self.require_not_bypassed()
        while True:
            with self.database.transaction(write=True) as session:
                tx = Transaction(self, session, writing=True)
                if not uses_policy or self._knows_policy(tx):
                    yield tx
                    tx.save()
                    break
            # A large policy takes seconds to parse, which must not be spent holding the lock.
            with self.read() as reading:
                self.checked_policy(reading)
        if len(tx.totals.known) < _MAX_KNOWN_TOTALS:
            self._totals = {tx.state.stamp: tx.totals.known}

    def take_totals(self, stamp: str) -> dict[TotalKey, Total | None]:
        """The totals of this process's last commit, if nobody has written since. A rollback does not put them back."""
        return self._totals.pop(stamp, {})

    def require_not_bypassed(self) -> None:
        if why := self.bypassed():
            raise SignerdError(f"Nothing was changed. {why}")

    def checked_policy(self, tx: Transaction) -> Policy | str:
        """The policy in force if it has its mandate, or why nothing may be signed."""
        if isinstance(policy := self.loaded_policy(tx), str):
            return policy
        if self.mandate is None:
            return "This store was opened without the owners in signerd.toml."
        return self.mandate.objection(tx, policy) or policy

    def loaded_policy(self, tx: Transaction) -> Policy | str:
        """The policy in force whether or not an owner has signed it, or why it cannot be read."""
        wanted = tx.state.policy_id, tx.state.policy_hash
        if (cached := self._policy) and cached[0] == wanted:
            return cached[1]
        with self._parsing:
            if not (self._policy and self._policy[0] == wanted):
                try:
                    self._policy = wanted, self._load_policy(tx.stored_policy(), tx.state.signer_id)
                except SignerdError as error:
                    self._policy = wanted, str(error)
            return self._policy[1]

    def close(self) -> None:
        self.database.close()

    def _knows_policy(self, tx: Transaction) -> bool:
        return (cached := self._policy) is not None and cached[0] == (tx.state.policy_id, tx.state.policy_hash)
