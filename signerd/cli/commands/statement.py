"""`signerd statement` and `customers`."""

import csv
import json
import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated, Any

import typer

from policy.assets import network_name, parse_network
from signerd.cli.options import BOOKS, DEFAULT_HOME, HomeOption, JsonOption
from signerd.cli.output import print_json_list, say, table, warn
from signerd.cli.views import gauge_json, left_cell, tightest_json
from signerd.core.accounts import account
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.queries.archived import notice
from signerd.queries.customers import CustomerStatus, every_customer, tightest_of
from signerd.queries.statement import (
    ARCHIVED,
    BALANCES,
    COSTS,
    NONE,
    OUTFLOWS,
    SECTIONS,
    SOURCE,
    beside,
    parse_keys,
    sourced,
    statement_by,
    this_month,
)
from signerd.queries.statement import statement as whole_statement
from signerd.text.untrusted import safe_cell
from signerd.text.values import iso, parse_month

app = typer.Typer()

_WHOSE = {
    "customer": "the gateway's words",
    "task": "the task's opener's words",
    "worker": "a worker's words",
    "caller": "the caller's words",
    "archive": "archived",
}


@app.command(rich_help_panel=BOOKS)
def statement(
    month: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="In the policy's time zone.", show_default="this month")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEYS",
            help="Show only spending, grouped by any of team, agent, customer, payee, job, task, label and label:KEY.",
        ),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Show a month's balances for each wallet, and spending by team, agent, payee and label."""
    if as_csv and as_json:
        raise SignerdError("Give --csv or --json, not both.")
    with Home(home).open_store(lenient=True).read() as tx:
        first = this_month(tx) if month is None else parse_month(month)
        if by:
            keys = parse_keys(by, {key for agent in tx.unchecked_policy.agents.values() for key in agent.labels})
            report = statement_by(tx, first, keys)
            report["lines"] = report["lines"] and (_with_none_named(line, keys) for line in report["lines"])
        else:
            report = whole_statement(tx, first)
    if as_json:
        _print_json(report)
    elif by:
        _print_lines(report, as_csv)
    else:
        (_print_csv if as_csv else _print_tables)(report)
    if before := report["archived_before"]:
        warn(notice(before, f"so are their tasks and labels. What they spent is under {ARCHIVED[0]}"), "note")


@app.command(rich_help_panel=BOOKS)
def customers(
    agent: Annotated[str | None, typer.Argument(metavar="AGENT", help="A gateway.", show_default="all")] = None,
    used: Annotated[
        int, typer.Option(min=0, max=100, metavar="PERCENT", help="Only those who have used this much of a budget.")
    ] = 0,
    limit: Annotated[
        int | None,
        typer.Option(
            min=0, max=10**9, metavar="N", help="How many to list, or 0 for all.", show_default="50, or all with --json"
        ),
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """List a gateway's customers, newest first, with what each has spent and has left."""
    most = (None if as_json else 50) if limit is None else limit or None
    with Home(home).open_store(lenient=True).read() as tx:
        names = tx.registry.accounts if agent is None else [account(tx, agent).name]
        found = chain.from_iterable(every_customer(tx, name, used) for name in names)
        shown = (_customer_json(tx, each) for each in islice(found, most))
        if as_json:
            print_json_list(shown)
        elif first := next(shown, None):
            rows = (row for each in chain([first], shown) for row in _customer_rows(each))
            table(["agent", "state", "budget", "spent", "left", "customer"], rows)
        else:
            say(f"No customer has used {used}% of a budget." if used else "There are no customers.")
        if next(found, None):
            warn("There are older ones: raise --limit.", "note")


def _customer_json(tx: Transaction, status: CustomerStatus) -> dict[str, Any]:
    customer = status.customer
    return {
        "agent": customer.agent,
        "name": customer.name,
        "state": status.state,
        "active": customer.active,
        "frozen": customer.frozen,
        "created": iso(customer.at),
        "used_percent": status.used_percent,
        "budgets": [gauge_json(gauge) for gauge in status.gauges],
        **tightest_json(tightest_of(tx, status)),
        "labels": dict(customer.labels),
    }


def _customer_rows(each: dict[str, Any]) -> list[list[str]]:
    """The name is last, so that no name can pass for other columns."""
    budgets = [[f"{one['limit']} / {one['window']}", one["spent"], left_cell(one, each)] for one in each["budgets"]]
    return [[each["agent"], each["state"], *cells, each["name"]] for cells in budgets or [["", "", ""]]]


def _with_none_named(line: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """But for a customer, which could have that very name. A label that is missing has no source."""
    return line | {key: NONE for key in keys if line[key] is None and key != "customer"}


def _print_json(report: dict[str, Any]) -> None:
    """As `print_json` would, but a list that comes line by line is printed so."""
    # A line is flat, so separators can indent it, at a fraction of the cost of `indent`.
    flat, write = json.JSONEncoder(separators=(",\n      ", ": ")), sys.stdout.write
    for number, (key, value) in enumerate(report.items()):
        write(f'{"," if number else "{"}\n  "{key}": ')
        if isinstance(value, Iterator):
            for index, line in enumerate(value):
                write(f"{',' if index else '['}\n    {{\n      {flat.encode(line)[1:-1]}\n    }}")
            write("\n  ]")
        else:
            write(json.dumps(value, indent=2).replace("\n", "\n  "))
    print("\n}")


def _print_heading(report: dict[str, Any]) -> None:
    say(f"Statement for {report['month']} ({report['timezone']}), amounts in {report['currency']}.\n")


def _print_lines(report: dict[str, Any], as_csv: bool) -> None:
    keys, lines = report["by"], report["lines"]
    columns = [*keys, "payments", *COSTS, "spent", *beside(keys)]
    if as_csv:
        columns += [SOURCE + key for key in sourced(keys)]
        writer = csv.writer(sys.stdout)
        writer.writerow(["month", *map(safe_cell, columns)])
        for line in lines:
            writer.writerow([report["month"], *("" if line[k] is None else safe_cell(str(line[k])) for k in columns)])
        return
    _print_heading(report)
    if not lines:
        say("No payment is on record for this month.")
        return
    total = report["total"] | {keys[0]: "(total)"}
    table(columns, ([_in_words(line, key) for key in columns] for line in chain(lines, [total])))


def _in_words(line: dict[str, Any], key: str) -> object:
    """The source comes last, so no label's own text can stand in for it."""
    value, whose = line.get(key, ""), _WHOSE.get(line.get(SOURCE + key, ""))
    return NONE if value is None else f"{value} ({whose})" if whose not in (None, _WHOSE[ARCHIVED[1]]) else value


def _whose(section: str, line: dict[str, Any]) -> str:
    if section != "label" or line["name"] == NONE:
        return ""
    return _WHOSE.get(line.get("source", "caller"), "the policy's")


def _print_tables(report: dict[str, Any]) -> None:
    _print_heading(report)
    if not report["wallets"] and not report["by_agent"]:
        say("No balance or payment is on record for this month.")
        return
    rows, notes = [], []
    for each in report["wallets"]:
        agents, network = " ".join(each["agents"]), network_name(parse_network(each["network"]))
        rows.append([agents, network, each["asset"], *(each[key] or "?" for key in BALANCES), each["wallet"]])
        if each["out"] != each["payments"]:
            parts = ", ".join(f"{each[key]} {key}" for key in OUTFLOWS if each[key] != "0.00")
            notes.append(f"{agents} on {network}: Out is {parts}.")
        if each["note"]:
            notes.append(f"{agents} on {network}: {each['note']}")
    if rows:
        table(["agents", "network", "asset", *BALANCES, "wallet"], rows)
    for note in [*notes, *map(_deposit_note, report["deposits_from_payees"])]:
        say(note)
    for section in SECTIONS:
        if lines := report[f"by_{section}"]:
            say()
            table(
                [section, "payments", *COSTS, "source" if section == "label" else ""],
                ([*(line[key] for key in ("name", "payments", *COSTS)), _whose(section, line)] for line in lines),
            )


def _deposit_note(deposit: dict[str, Any]) -> str:
    amount, transaction = deposit["amount"], deposit["transaction"]
    came = f"{amount} {deposit['asset']} came to {deposit['wallet']} from payee {deposit['payee']} at {deposit['at']}."
    if deposit["refunded"] == amount:
        return f"{came} It is booked as a refund."
    part = f" {deposit['refunded']} of it is booked as a refund." if deposit["refunded"] != "0.00" else ""
    return f"{came}{part} To book it as a refund: signerd payments refund PAYMENT --transaction {transaction}"


def _print_csv(report: dict[str, Any]) -> None:
    """One table, whose first column says what each row is about."""
    words = ["section", "month", "name", "agents", "network", "asset"]
    *outflows, moved = (f"out_{key}" for key in OUTFLOWS)
    # A new column goes last, since a spreadsheet finds the others by their place.
    figures = [*BALANCES, *outflows, "payments", "settled", "recorded", "note", moved]
    rows = [
        each
        | {f"out_{key}": each[key] for key in OUTFLOWS}
        | {"section": "wallet", "name": each["wallet"], "agents": " ".join(each["agents"]), "payments": None}
        for each in report["wallets"]
    ]
    for each in report["deposits_from_payees"]:
        rows.append(each | {"section": "deposit", "name": each["payee"], "note": _deposit_note(each)})
    lines = (line | {"section": key, "note": _whose(key, line)} for key in SECTIONS for line in report[f"by_{key}"])
    writer = csv.writer(sys.stdout)
    writer.writerow([*words, *figures])
    for row in chain(rows, lines):
        row["month"] = report["month"]
        writer.writerow([*(safe_cell(row.get(key, "")) for key in words), *map(row.get, figures)])
