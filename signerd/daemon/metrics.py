"""Prometheus metrics. Every label's value is the operator's or signerd's own, never a caller's."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sized
from datetime import datetime

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from policy.assets import network_id
from policy.money import UNIT
from policy.verdict import Code, Denial
from signerd.chain.balances import balances, lag
from signerd.core import customers, daemons
from signerd.core.gate.gate import Gate
from signerd.core.gate.request import Answer, Request, Signed
from signerd.core.schemes.scheme import UnsignedKind
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.jobs.supervisor import Supervisor
from signerd.port.refusals import Refusals
from signerd.queries.customers import frozen_customers
from signerd.queries.status import shared_gauges, statuses, team_statuses
from signerd.x402.unsigned import missed_kinds

# However often it is scraped, the store is read no more often than this, in seconds.
_FRESH = 2
# From SoftHSM to a person at a Ledger.
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_FREEZE_KINDS = ("all", "team", "agent", "payee", "customer")

_Samples = Iterable[tuple[tuple[object, ...], float]]


class Metrics(Collector):
    """A payment costs one addition here and one in a histogram. The rest is worked out on the scraper's thread."""

    def __init__(self, gate: Gate, refusals: Refusals, supervisor: Supervisor, authority_expires: datetime) -> None:
        self._gate, self._refusals = gate, refusals
        self._supervisor, self._authority_expires = supervisor, authority_expires
        self._decisions: Counter[tuple[str, str, str]] = Counter()
        self._denials: Counter[tuple[str, str]] = Counter()
        self._warnings: Counter[tuple[str, str]] = Counter()
        self._holds: Counter[tuple[str, str]] = Counter()
        self._price_rises = 0
        self._unsigned = Counter(dict.fromkeys(UnsignedKind, 0))
        self._reading = threading.Lock()
        self._read: tuple[float, list[Metric]] | None = None
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        seconds = Histogram(
            "signerd_device_sign_seconds",
            "Time for a signature, with its wait in the device's queue.",
            ["device"],
            buckets=_BUCKETS,
            registry=self.registry,
        )
        gate.on_signature = lambda device, took: seconds.labels(device).observe(took)

    def count(self, request: Request, answer: Answer) -> None:
        agent = request.order.agent
        if isinstance(answer, Signed):
            result, code = "repeated" if answer.repeated else "signed", ""
            for tag in () if answer.repeated else {note.tag for note in answer.warnings}:
                self._warnings[agent, tag] += 1
        elif isinstance(answer, Denial):
            result, code = "denied", answer.code.value
            self._denials[agent, answer.tag] += 1
            self._unsigned.update(missed_kinds(request.offers, answer))
        else:
            result, code = "pending", Code.ESCALATION_REQUIRED.value
            self._holds.update((agent, tag) for tag in answer.holds)
        self._decisions[agent, result, code] += 1

    def count_rises(self, rises: Sized) -> None:
        self._price_rises += len(rises)

    def collect(self) -> Iterator[Metric]:
        # Each is copied in one step, since the event loop goes on changing it.
        decisions, refused, troubles = dict(self._decisions), dict(self._refusals.ever), dict(self._supervisor.troubles)
        yield _counter("decisions", "Answers to Authorize.", "agent result code", decisions.items())
        yield _counter("denials", "Denials, by the rule that gave them.", "agent tag", dict(self._denials).items())
        yield _counter("holds", "Reasons for which a person was asked.", "agent tag", dict(self._holds).items())
        yield _counter("warnings", "Warnings on payments that were signed.", "agent tag", dict(self._warnings).items())
        yield _counter(
            "unsigned_offers",
            "Purchases lost because every offer was of a kind that signerd does not sign.",
            "kind",
            [((kind,), count) for kind, count in dict(self._unsigned).items()],
        )
        yield _counter("price_rises", "Routes whose price rose, across agents.", "", [((), self._price_rises)])
        yield _counter("calls_refused", "Calls that ended in a gRPC error.", "agent status", refused.items())
        yield _gauge(
            "trouble",
            "1 while a part of the daemon is not in order. The log says why.",
            "part",
            [((part,), bool(why)) for part, why in troubles.items()],
        )
        yield _gauge(
            "device_up",
            "1 if the device answers.",
            "device",
            [((name,), not why) for name, why in self._supervisor.devices.items()],
        )
        yield from _of_jobs(self._supervisor)
        yield _single(
            "authority_expiry_timestamp_seconds",
            "When the authority, and the server's certificate with it, runs out.",
            self._authority_expires.timestamp(),
        )
        with self._reading:
            if self._read is None or time.monotonic() - self._read[0] > _FRESH:
                found = self._from_store()
                self._read = time.monotonic(), found
            found = self._read[1]
        yield from found

    def _from_store(self) -> list[Metric]:
        """Figures that cannot be read are left out, never served stale."""
        try:
            with self._gate.store.read() as tx:
                found = [*_of_registry(tx)]
                if not isinstance(tx.store.checked_policy(tx), str):
                    found += _of_money(tx)
        except SignerdError:
            found = []
        return [*found, _single("store_up", "1 if the store can be read.", bool(found))]


def _of_jobs(supervisor: Supervisor) -> Iterator[Metric]:
    jobs, started = dict(supervisor.jobs), time.time() - supervisor.steady()
    yield _gauge(
        "job_up",
        "0 while a background job keeps failing, or has not succeeded for too long.",
        "part",
        [((name,), not job.why_stopped(supervisor.steady())) for name, job in jobs.items()],
    )
    yield _gauge(
        "job_last_success_timestamp_seconds",
        "When a background job last succeeded, or 0 if it has not since the daemon started.",
        "part",
        [((name,), 0 if job.succeeded_at is None else started + job.succeeded_at) for name, job in jobs.items()],
    )


def _of_registry(tx: Transaction) -> Iterator[Metric]:
    yield _single("daemons", "Daemons that are running on this store.", len(daemons.running(tx)))
    yield _single("journal_entries", "The journal's length. It never falls.", tx.state.journal_seq)
    yield _single("clock_fault", "1 until an operator runs `signerd clock accept`.", bool(tx.state.clock_fault))
    kinds = Counter[str](freeze.kind for freeze in tx.registry.freezes)
    kinds["customer"] = frozen_customers(tx)
    yield _gauge("freezes", "Freezes in place.", "kind", [((kind,), kinds[kind]) for kind in _FREEZE_KINDS])
    present = {name for name, account in tx.registry.accounts.items() if account.removed_at is None}
    yield _gauge(
        "credential_expiry_timestamp_seconds",
        "When a credential that is not revoked runs out.",
        "credential agents",
        [
            ((each.id, " ".join(sorted(each.agents & present))[:200]), each.expires_at / 1000)
            for each in tx.registry.credentials.values()
            if each.revoked_at is None and (each.guard or each.agents & present)
        ],
    )
    yield _gauge(
        "reconciliation_lag_seconds",
        "Age of the last block at which a network agreed with the books.",
        "network",
        [((network_id(chain),), seconds) for chain, seconds in lag(tx).items()],
    )


def _of_money(tx: Transaction) -> Iterator[Metric]:
    agents = statuses(tx)
    teams = team_statuses(tx)
    gauges = [("", gauge) for gauge in (*shared_gauges(tx), *(gauge for team in teams for gauge in team.gauges))]
    gauges += [(agent.account.name, gauge) for agent in agents for gauge in agent.gauges]
    budgets = {(name, gauge.budget.scope, gauge.budget.key.window): gauge for name, gauge in gauges}
    labels = "agent scope window"
    yield _gauge(
        "budget_limit",
        "A budget, in the policy's currency.",
        labels,
        [(key, gauge.budget.limit / UNIT) for key, gauge in budgets.items()],
    )
    yield _gauge("budget_left", "What is left of it.", labels, [(key, g.left / UNIT) for key, g in budgets.items()])
    yield _gauge(
        "approvals_waiting",
        "Approvals that wait for a person.",
        "agent",
        [((a.account.name,), a.waiting) for a in agents],
    )
    yield _gauge("tasks_open", "Open tasks.", "agent", [((each.account.name,), each.open_tasks) for each in agents])
    gateways = [each.account.name for each in agents if each.limits and each.limits.customers]
    yield _gauge(
        "customers", "A gateway's customers.", "agent", [((each,), customers.count(tx, each)) for each in gateways]
    )
    members = [((each.account.name, each.limits.team), 1) for each in agents if each.limits and each.limits.team]
    yield _gauge("agent_team", "1 for the team that an agent is in.", "agent team", members)
    yield _gauge(
        "team_frozen", "1 while a team is frozen.", "team", [((each.team.name,), bool(each.freeze)) for each in teams]
    )
    held = {(each.wallet, network_id(each.chain_id), each.symbol): each for each in balances(tx)}
    yield _gauge(
        "wallet_days_left",
        "How long a wallet lasts at its recent pace, or 0 once a payment was denied for lack of funds.",
        "wallet network asset",
        [(key, each.days_left) for key, each in held.items() if each.days_left is not None],
    )
    yield _gauge(
        "wallet_balance",
        "What a wallet held at the last reconciliation.",
        "wallet network asset",
        [(key, each.value / UNIT) for key, each in held.items()],
    )


def _counter(name: str, text: str, labels: str, samples: _Samples) -> Metric:
    return _filled(CounterMetricFamily(f"signerd_{name}", text, labels=labels.split()), samples)


def _gauge(name: str, text: str, labels: str, samples: _Samples) -> Metric:
    return _filled(GaugeMetricFamily(f"signerd_{name}", text, labels=labels.split()), samples)


def _single(name: str, text: str, value: float) -> Metric:
    return _gauge(name, text, "", [((), value)])


def _filled(family: CounterMetricFamily | GaugeMetricFamily, samples: _Samples) -> Metric:
    for labels, value in samples:
        family.add_metric([str(label) for label in labels], value)
    return family
