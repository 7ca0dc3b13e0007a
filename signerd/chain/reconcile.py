"""A round of reconciliation on one network: first the theft alarm, then the books while the alarm goes on looking."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from policy.assets import network_id
from signerd.chain.alarm import TheftAlarm
from signerd.chain.balances import LowWatch
from signerd.chain.books import Bookkeeper
from signerd.chain.errors import NodeError, NotAllowed
from signerd.chain.node import Node
from signerd.core import covers, holdings
from signerd.core.actors import SIGNERD, Actor
from signerd.core.evidence import RoundReport
from signerd.core.holdings import NodeState
from signerd.core.store.entries import ChainDown, ChainUp
from signerd.core.store.transaction import Store
from signerd.errors import SignerdError
from signerd.settings.chain import ChainSettings

_ASKED_EVERY = 2  # seconds between looks, while denials ask for them
_SOONEST = 0.25  # the same for metered payments, which wait. It doubles while looks let no payment through


class Reconciler:
    def __init__(self, store: Store, chain_id: int, settings: ChainSettings, patience: int = 0) -> None:
        """`patience` is how many rounds in a row may have a problem before it is stored and announced."""
        self._store = store
        self._chain_id = chain_id
        self._poll = settings.poll
        self._patience = patience
        self._troubled = 0
        self._alarms: list[str] = []
        # Each job has connections of its own, so that a slow request for old blocks holds up no look.
        self._nodes = Node(chain_id, settings), Node(chain_id, settings)
        self._alarm = TheftAlarm(store, self._nodes[0], settings, self._alarmed)
        self._low = LowWatch(store, chain_id)
        self.books = Bookkeeper(store, self._nodes[1], settings)
        self.on_alarm: Callable[[str], None] = lambda message: None  # told at once: a catch-up can take hours
        self.on_look: Callable[[list[NodeError]], None] = lambda errors: None

    def close(self) -> None:
        for node in self._nodes:
            node.close()

    def run(self, accepted_by: Actor | None = None) -> RoundReport:
        """With an operator's name, takes the node's word for blocks and balances that the books disagree with."""
        report, self._alarms = RoundReport(), []
        errors = []
        self._look()
        with self._still_looking():
            try:
                self.books.catch_up(report, accepted_by)
            except NodeError as error:
                errors.append(error)
        if report.accepted:
            self._look()
        # With no round to follow, nothing is left for later.
        while not self._patience and not self._alarm.errors and (unread := self._alarm.unread):
            self._look()
            if self._alarm.unread and self._alarm.unread[1] >= unread[1]:
                break
        for message in report.alarms:
            self.on_alarm(message)
        report.alarms[:0] = self._alarms
        errors += self._alarm.errors
        report.problems = list(dict.fromkeys([*report.problems, *map(str, errors)]))
        report.lasting = self._save(report.problems, errors)
        self._low.step()
        return report

    def rest(self, seconds: float, done: threading.Event | None = None) -> bool:
        """Waits, and looks meanwhile whenever a denial asks for a new reading. Returns False once `done` is set."""
        done, end = done or threading.Event(), time.monotonic() + seconds
        pause, payments = _SOONEST, 0
        while (left := end - time.monotonic()) > 0:
            pause = pause if self._alarm.is_metered else _ASKED_EVERY
            if done.wait(min(left, pause)):
                return False
            with suppress(SignerdError):  # the next round reports it
                with self._store.read() as tx:
                    asked = left > pause and covers.is_asked_for(tx, self._chain_id)
                    in_vain, payments = asked and tx.state.last_payment == payments, tx.state.last_payment
                pause = min(2 * pause, _ASKED_EVERY) if in_vain else _SOONEST
                if asked:
                    self._look()
        return True

    def _look(self) -> None:
        self._alarm.look()
        self.on_look(self._alarm.errors)

    def _alarmed(self, message: str) -> None:
        self._alarms.append(message)
        self.on_alarm(message)

    @contextmanager
    def _still_looking(self) -> Iterator[None]:
        done = threading.Event()

        def look() -> None:
            while self.rest(self._poll, done):
                with suppress(SignerdError):  # of the store or the policy, which the books meet as well
                    self._look()
                    self._save([*map(str, self._alarm.errors)], self._alarm.errors, whole_round=False)

        thread = threading.Thread(target=look, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _save(self, problems: list[str], errors: list[NodeError], whole_round: bool = True) -> list[str]:
        """Returns the problems that are on record. Only a whole round can tell that they are over."""
        self._troubled = self._troubled + 1 if problems else 0 if whole_round else self._troubled
        lasts = self._troubled > self._patience or any(isinstance(error, NotAllowed) for error in errors)
        with self._store.write(uses_policy=False) as tx:
            before = next((s.problems for s in holdings.node_states(tx) if s.chain_id == self._chain_id), [])
            now = list(dict.fromkeys(problems)) if (problems and lasts) or (whole_round and not problems) else before
            network = network_id(self._chain_id)
            if now and not before:
                tx.remark(SIGNERD, ChainDown(network=network, message=" ".join(now)))
            elif before and not now:
                tx.remark(SIGNERD, ChainUp(network=network))
            holdings.save_node_state(tx, NodeState(self._chain_id, tx.wall, int(self._poll * 1000), now))
        return now
