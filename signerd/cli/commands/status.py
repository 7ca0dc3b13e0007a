"""`signerd status`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import typer

from policy.assets import network_id, network_name, parse_network
from policy.money import format_money
from policy.quoting import listed
from signerd.admin.kill_switch import unmatched
from signerd.chain.balances import Balance, balances, chain_warnings, lag
from signerd.cli.options import DEFAULT_HOME, RUN, HomeOption, JsonOption
from signerd.cli.output import print_json, say, table, warn
from signerd.cli.views import freeze_json, freezes_table, gauge_json, left_cell, tightest_json
from signerd.core import customers, daemons, holdings
from signerd.core.accounts import is_removed
from signerd.core.clock import recent_dispute
from signerd.core.freezes import CUSTOMERS_LISTED
from signerd.core.freezes import listed as listed_freezes
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError, Unavailable
from signerd.home.folder import Home
from signerd.home.replica import waiting
from signerd.queries import budget_totals
from signerd.queries.customers import frozen_customers
from signerd.queries.status import (
    AgentStatus,
    TeamStatus,
    shared_gauges,
    statuses,
    team_statuses,
    tightest_of_team,
    tightest_over,
    widest_first,
)
from signerd.settings.chain import by_chain_id
from signerd.text.values import iso

app = typer.Typer()


@app.command(rich_help_panel=RUN)
def status(as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """Show each agent's and team's spending, budgets, freezes, waiting approvals, tasks, customers and balances."""
    folder = Home(home)
    store = folder.open_store(lenient=True)
    with store.read() as tx:
        report, freezes = _report(folder, tx), widest_first(listed_freezes(tx))
    if bypassed := store.bypassed():
        report["warnings"].insert(0, bypassed)
    if as_json:
        print_json(report)
        return
    policy = f"amounts in {report['currency']}" if report["currency"] else "which cannot be used"
    say(f"Signer {report['signer']}, policy {report['policy_hash'][:12]}, {policy}.")
    if freezes and freezes[0].kind == "all":
        say("EVERYTHING IS FROZEN, so nothing is signed.")
    for daemon in report["daemons"]:
        devices = ", ".join(f"{name} {'ok' if state['ok'] else 'DOWN'}" for name, state in daemon["devices"].items())
        state = "is running, but SIGNS NOTHING" if daemon["waiting"] else "is running"
        say(f"Daemon {daemon['name']} {state}. Devices: {devices}.")
    if not report["daemons"]:
        say(f"No daemon is running. {daemons.HOW_TO_START}")
    say()
    if report["agents"]:
        table(["agent", "state", "waiting", "budget", "spent", "left", "address"], _rows(report))
    elif report["currency"]:
        say("There are no agents. Add one: signerd agent add NAME")
    if report["teams"]:
        say()
        table(["team", "state", "budget", "spent", "left", "agents"], _team_rows(report))
    if busy := [agent for agent in report["agents"] if agent["open_tasks"]]:
        counts = listed(f"{agent['name']} has {agent['open_tasks']:,}" for agent in busy)
        say(f"\nOpen tasks: {counts}. To see them: signerd task list")
    if gateways := [agent for agent in report["agents"] if agent["customers"]]:
        counts = listed(f"{agent['name']} has {agent['customers']:,}" for agent in gateways)
        say(f"\nCustomers: {counts}. To see them: signerd customers {gateways[0]['name']}")
    if report["balances"]:
        say()
        table(["agents", "network", "balance", "as of"], map(_balance_row, report["balances"]))
    if freezes:
        say()
        freezes_table(store, freezes)
    for warning in report["warnings"]:
        warn(warning)


def _report(home: Home, tx: Transaction) -> dict[str, Any]:
    running, waits = daemons.running(tx), waiting(tx)
    warnings = [home.drift(tx), recent_dispute(tx)]
    if tx.state.clock_fault:
        warnings.append(f"{tx.state.clock_fault} Nothing is signed until you run: signerd clock accept")
    if (count := frozen_customers(tx)) > CUSTOMERS_LISTED:
        warnings.append(f"{count:,} customers are frozen, and the last {CUSTOMERS_LISTED} are listed here.")
    warnings += [unmatched(tx, freeze) for freeze in listed_freezes(tx)]
    for daemon in running:
        warnings += [f"Device {name} is down: {detail}" for name, (ok, detail) in daemon.devices.items() if not ok]
        warnings += daemon.job_troubles()
        if why := waits.get(daemon.id):
            warnings.append(f"Daemon {daemon.name} signs nothing. {why}")
    try:
        currency = tx.unchecked_policy.currency
    except Unavailable as error:
        # Budgets need the policy. Freezes and daemons do not, and matter most at such a time.
        currency, agents, teams, shared, held = None, [], [], [], []
        warnings.append(str(error))
    else:
        budget_totals.build_team_totals(tx)
        agents, teams, shared, held = statuses(tx), team_statuses(tx), shared_gauges(tx), balances(tx)
    warnings += [*_unwatched(home, tx), *chain_warnings(tx), *(balance.warning for balance in held)]
    on_wallet: dict[str, list[str]] = defaultdict(list)
    for account in tx.registry.accounts.values():
        for address in (account.wallet.address, *account.retired):
            on_wallet[address].append(account.name)
    on_wallet |= {each: ["(treasury)"] for each in tx.registry.treasuries}
    return {
        "signer": tx.state.signer_id,
        "policy_hash": tx.state.policy_hash,
        "currency": currency,
        "agents": [_agent(tx, each) for each in agents],
        "teams": [_team(tx, each) for each in teams],
        "budgets": [gauge_json(gauge) for gauge in shared],
        "balances": [_balance(balance, on_wallet[balance.wallet]) for balance in held],
        "chains": [{"network": network_id(key), "lag_seconds": seconds} for key, seconds in lag(tx).items()],
        "freezes": [freeze_json(freeze) for freeze in listed_freezes(tx)],
        "daemons": [
            {
                "name": d.name,
                "devices": {name: {"ok": ok, "detail": said} for name, (ok, said) in d.devices.items()},
                "stopped_jobs": d.stopped_jobs,
                "waiting": waits.get(d.id),
            }
            for d in running
        ],
        "warnings": [warning for warning in dict.fromkeys(warnings) if warning],
    }


def _agent(tx: Transaction, each: AgentStatus) -> dict[str, Any]:
    return {
        "name": each.account.name,
        "address": each.account.wallet.address,
        "device": each.account.wallet.device,
        "state": each.state,
        "frozen": each.freeze is not None,
        "waiting": each.waiting,
        "team": each.limits.team if each.limits else None,
        "open_tasks": each.open_tasks,
        "customers": customers.count(tx, each.account.name),
        "budgets": [gauge_json(gauge) for gauge in each.gauges],
        **tightest_json(tightest_over(tx, each.account.name) if each.limits else None),
    }


def _team(tx: Transaction, each: TeamStatus) -> dict[str, Any]:
    return {
        "name": each.team.name,
        "agents": sorted(name for name in each.team.agents if not is_removed(tx, name)),
        "state": "frozen" if each.freeze else "active",
        "frozen": each.freeze is not None,
        "budgets": [gauge_json(gauge) for gauge in each.gauges],
        **tightest_json(tightest_of_team(tx, each.team)),
    }


def _unwatched(home: Home, tx: Transaction) -> list[str]:
    try:
        unread = by_chain_id(home.settings().chains).keys() - {each.chain_id for each in holdings.node_states(tx)}
    except SignerdError as error:
        return [str(error)]
    return [f"{network_name(key)}: Not reconciled yet. Start the daemon, or run: signerd reconcile" for key in unread]


def _balance(balance: Balance, agents: list[str]) -> dict[str, Any]:
    return {
        "wallet": balance.wallet,
        "agents": agents,
        "network": network_id(balance.chain_id),
        "asset": balance.symbol,
        "value": format_money(balance.value),
        "at": iso(balance.at),
        "days_left": None if balance.days_left is None else round(balance.days_left, 1),
        "warning": balance.warning,
    }


def _balance_row(balance: dict[str, Any]) -> list[object]:
    network = network_name(parse_network(balance["network"]))
    return [" ".join(balance["agents"]), network, f"{balance['value']} {balance['asset']}", balance["at"]]


def _rows(report: dict[str, Any]) -> Iterator[Sequence[object]]:
    for agent in report["agents"]:
        first, *others = _budget_cells(agent, f"agent {agent['name']}")
        yield [agent["name"], agent["state"], agent["waiting"], *first, agent["address"]]
        yield from (["", "", "", *other, ""] for other in others)
    if report["budgets"]:
        yield from (["(all agents)", "", "", *cells, ""] for cells in _budget_cells(report, "all agents"))


def _team_rows(report: dict[str, Any]) -> Iterator[Sequence[object]]:
    for team in report["teams"]:
        first, *others = _budget_cells(team, f"team {team['name']}")
        yield [team["name"], team["state"], *first, listed(team["agents"])]
        yield from (["", "", *other, ""] for other in others)


def _budget_cells(whose: dict[str, Any], own_scope: str) -> list[list[str]]:
    """At least one row."""
    rows = []
    for budget in whose["budgets"]:
        scope = "" if budget["scope"] == own_scope else f" ({budget['scope']})"
        left = budget["left"] if scope else left_cell(budget, whose)  # an allowance is beside the agent's own budgets
        rows.append([f"{budget['limit']} / {budget['window']}{scope}", budget["spent"], left])
    return rows or [["", "", ""]]
