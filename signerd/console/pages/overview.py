"""The first page: what needs attention, what was spent, and where each agent stands."""

from typing import NamedTuple

from starlette.responses import Response

from policy.money import format_money
from policy.window import DAY
from signerd.admin.status import shared_gauges, statuses
from signerd.chain.balances import Balance, balances, chain_warnings
from signerd.console import chart, search
from signerd.console.rendering import usable_policy, zone
from signerd.console.visit import Visit, route
from signerd.notify import destinations
from signerd.store import approvals, daemons
from signerd.store.tables.core import payments
from signerd.store.transaction import Transaction
from signerd.text.values import counted

_AGENTS_SHOWN = 60
_ENOUGH = 100


class Alert(NamedTuple):
    level: str
    text: str
    link: str = ""


def overview(visit: Visit) -> Response:
    if visit.console.activity.is_busy():
        with visit.store.read() as tx:
            return visit.page(tx, "counting.html")
    span = visit["span"] if visit["span"] in chart.SPANS else "24h"
    with visit.store.read() as tx:
        policy, periods = usable_policy(tx), chart.periods(span, tx.now, zone(tx))
        wallets = balances(tx) if policy else []
        summary = visit.console.activity.summary(visit.store, [period.start for period in periods])
        accounts = [account for account in tx.registry.accounts.values() if account.removed_at is None]
        skipped = search.number(visit["skip"]) or 0
        return visit.page(
            tx,
            "overview.html",
            alerts=_alerts(visit, tx, wallets),
            pending=[approval for approval in approvals.still_open(tx) if approval.state == "pending"][::-1],
            span=span,
            spans=chart.SPANS,
            periods=periods,
            summary=summary,
            top=chart.ceiling(max(summary.spent) or 10**6),
            statuses=statuses(tx, accounts[skipped : skipped + _AGENTS_SHOWN]) if policy else [],
            more_agents=skipped + _AGENTS_SHOWN if len(accounts) > skipped + _AGENTS_SHOWN else None,
            shared=shared_gauges(tx) if policy else [],
            balances=wallets,
        )


def _alerts(visit: Visit, tx: Transaction, wallets: list[Balance]) -> list[Alert]:
    running, currency = daemons.running(tx), tx.stored_policy().currency
    alerts = [
        Alert("bad", f"Device {name} is down on {daemon.name}: {detail}")
        for daemon in running
        for name, (ok, detail) in daemon.devices.items()
        if not ok
    ]
    for state, level, what in (
        ("outside", "bad", "left a wallet without signerd's authorization"),
        ("disputed", "warn", "settled although the seller reported failure"),
    ):
        recent = [*search.PaymentFilter(state=state).conditions(tx), payments.c.at >= tx.now - 7 * DAY]
        if found := search.payments_page(tx, recent, None, _ENOUGH):
            sums = f"{counted(len(found), 'payment')} ({format_money(sum(each.cost for each in found))} {currency})"
            text = f"In the last 7 days, {'at least ' if len(found) == _ENOUGH else ''}{sums} {what}."
            alerts.append(Alert(level, text, f"/payments?state={state}"))
    if not running:
        alerts.append(Alert("warn", "No daemon is running, so nothing is signed. Start one: signerd serve"))
    if usable_policy(tx):
        alerts += [Alert("warn", warning) for warning in chain_warnings(tx)]
        alerts += [Alert("warn", balance.warning) for balance in wallets if balance.warning][:5]
    if visit.console.home.drift(tx):
        alerts.append(Alert("warn", "policy.toml differs from the policy in force.", "/policy"))
    failing = [each.name for each in destinations.failing(visit.console.home.settings(), tx)]
    return alerts + [
        Alert("warn", f"Notifications to {name} are failing, and will be tried again.") for name in failing
    ]


def banners(visit: Visit) -> Response:
    """The frame of a page alone, with which a list keeps its banners up to date."""
    with visit.store.read() as tx:
        return visit.page(tx, "base.html", section=visit["at"])


ROUTES = [route("GET", "/", overview), route("GET", "/banners", banners)]
