"""`signerd-client payments` and `spending`: what was paid, one payment at a time or summed for a month."""

from __future__ import annotations

import argparse

from signerd_client.calls import LATEST
from signerd_client.cli import output, pay
from signerd_client.gen import signer_pb2 as pb
from signerd_client.signer import Signer


def add_payments_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--month", metavar="YYYY-MM", help="only this month, in the policy's time zone")
    flag("--since", metavar="DATE", help="from this day in the policy's time zone, or a time like 2027-01-05T09:00Z")
    flag("--until", metavar="DATE", help="before this day or time")
    flag("--task", metavar="ID", help="only this task and those below it")
    flag("--label", action="append", type=pay.label, metavar="KEY=VALUE", help="only those that have this label")
    output.add_page_flags(parser, "payments", LATEST, ", or all that match a filter")


def payments(signer: Signer, flags: argparse.Namespace) -> int:
    page = signer.payments(
        flags.limit,
        month=flags.month,
        since=flags.since,
        until=flags.until,
        task=flags.task,
        labels=pay.table(flags.label, "--label"),
        page_token=flags.page_token,
    )
    output.say_page(page, "payments", _payment, as_json=flags.json)
    return output.OK


def add_spending_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--month", metavar="YYYY-MM", help="in the policy's time zone (default: this month)")
    flag(
        "--by",
        action="extend",
        default=[],
        type=lambda text: [key.strip() for key in text.split(",")],
        metavar="KEY",
        help="group by customer, payee, job, task, team, agent, label or label:KEY; repeat it or use commas",
    )
    flag("--json", action="store_true", help="print JSON")


def spending(signer: Signer, flags: argparse.Namespace) -> int:
    bill = signer.spending(month=flags.month, by=flags.by)
    if bill.archived_before:
        output.warn(
            f"Purchases from before {output.moment(bill.archived_before)} are archived without tasks or labels."
        )
    if flags.json:
        output.say_json(output.fields(bill))
        return output.OK
    output.say(f"{bill.month} ({bill.timezone}), in {bill.currency}", f"{'Spent':>14} {'Purchases':>9}")
    for line in bill.lines if bill.by else ():
        keys = "  ".join(f"{key}={value}" for key, value in sorted(line.keys.items()))
        output.say(_sum(line, keys or "(none)"))
    output.say(_sum(bill.total, "in all"))
    return output.OK


def _sum(line: pb.SpendingLine, what: str) -> str:
    return f"{line.spent:>14} {line.payments:>9}  {what}"


def _payment(p: pb.Payment) -> str:
    line = f"{output.moment(p.at)}  spent {p.spent}  {output.state(p)}  {p.method} {p.origin}{p.path}  {p.request_id}"
    return f"{line}  for {p.customer}" if p.customer else line
