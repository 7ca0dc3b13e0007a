"""`signerd statement`."""

import csv
import re
import sys
from datetime import date, datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer

from policy.assets import network_name, parse_network
from policy.quoting import quote
from signerd.cli.options import BOOKS, DEFAULT_HOME, HomeOption, JsonOption
from signerd.cli.output import print_json, say, table
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.text.spreadsheet import safe_cell

app = typer.Typer()

_SECTIONS = ("agent", "payee", "label")


@app.command(rich_help_panel=BOOKS)
def statement(
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM", show_default="this month")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Show a month's balances for each wallet, and spending by agent, payee and label."""
    from signerd.chain.statement import statement as compile_statement

    if as_csv and as_json:
        raise SignerdError("Give --csv or --json, not both.")
    with Home(home).open_store(lenient=True).read() as tx:
        current = datetime.fromtimestamp(tx.now // 1000, ZoneInfo(tx.policy.timezone)).date().replace(day=1)
        report = compile_statement(tx, current if month is None else _month(month))
    (print_json if as_json else _print_csv if as_csv else _print_tables)(report)


def _month(text: str) -> date:
    if not (found := re.fullmatch(r"(2[0-9]{3})[-/.](0?[1-9]|1[0-2])", text.strip())):
        raise SignerdError(f"{quote(text)} is not a month. Write the year and the month, as in --month 2027-01.")
    return date(int(found[1]), int(found[2]), 1)


def _print_tables(report: dict[str, Any]) -> None:
    from signerd.chain.statement import BALANCES, COSTS, OUTFLOWS

    say(f"Statement for {report['month']} ({report['timezone']}), amounts in {report['currency']}.\n")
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
    for note in notes:
        say(note)
    for section in _SECTIONS:
        if lines := report[f"by_{section}"]:
            say()
            table(
                [section, "payments", *COSTS], ([line[key] for key in ("name", "payments", *COSTS)] for line in lines)
            )


def _print_csv(report: dict[str, Any]) -> None:
    """One table, whose first column says what each row is about."""
    from signerd.chain.statement import BALANCES, OUTFLOWS

    words = ["section", "month", "name", "agents", "network", "asset"]
    figures = [*BALANCES, *(f"out_{key}" for key in OUTFLOWS), "payments", "settled", "recorded"]
    rows = [
        each
        | {f"out_{key}": each[key] for key in OUTFLOWS}
        | {"section": "wallet", "name": each["wallet"], "agents": " ".join(each["agents"]), "payments": None}
        for each in report["wallets"]
    ]
    rows += [line | {"section": section} for section in _SECTIONS for line in report[f"by_{section}"]]
    writer = csv.writer(sys.stdout)
    writer.writerow([*words, *figures, "note"])
    for row in rows:
        row["month"] = report["month"]
        writer.writerow([*(safe_cell(row.get(key, "")) for key in words), *map(row.get, figures), row.get("note")])
