"""`signerd-client customers` and `set-customer`: a gateway's customers and their terms."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from signerd_client.cli import output, pay
from signerd_client.errors import InvalidRequest
from signerd_client.gen import signer_pb2 as pb
from signerd_client.signer import Signer


def add_listing_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--min-used-percent", type=int, default=0, metavar="N", help="only those that have used this much of a budget"
    )
    output.add_page_flags(parser, "customers", 100)


def list_them(signer: Signer, flags: argparse.Namespace) -> int:
    page = signer.list_customers(flags.limit, min_used_percent=flags.min_used_percent, page_token=flags.page_token)
    output.say_page(page, "customers", _line, as_json=flags.json)
    return output.OK


def add_setting_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the customer, which is made if it is new")
    budgets, labels, state = (parser.add_mutually_exclusive_group().add_argument for _ in range(3))
    budgets(
        "--budget",
        action="append",
        type=pay.label,
        metavar="WINDOW=AMOUNT",
        help="as in month=100; together they replace the budgets that were set before",
    )
    budgets("--default-budgets", dest="budget", action="store_const", const=[], help="go back to the policy's budgets")
    labels(
        "--label",
        action="append",
        type=pay.label,
        metavar="KEY=VALUE",
        help="for its later payments; together they replace the labels that were set before",
    )
    labels("--no-labels", dest="label", action="store_const", const=[], help="remove its labels")
    state("--inactive", dest="active", action="store_const", const=False, help="sign nothing more for it")
    state("--active", dest="active", action="store_const", const=True, help="resume it")
    parser.add_argument("--json", action="store_true", help="print the customer as JSON")


def set_one(signer: Signer, flags: argparse.Namespace) -> int:
    budgets, labels = pay.table(flags.budget, "--budget"), pay.table(flags.label, "--label")
    customer = signer.set_customer(flags.name, budgets=budgets, active=flags.active, labels=labels)
    if flags.json:
        output.say_json(output.fields(customer))
    else:
        output.say(_line(customer))
    return output.OK


def chosen(given: Sequence[str]) -> str | None:
    """A script that fixes the customer and passes its other arguments on must not be overruled by one of those."""
    if len(set(given)) > 1:
        raise InvalidRequest("--customer is given twice, with different names.")
    return given[0] if given else None


def state(customer: pb.Customer) -> str:
    return "FROZEN" if customer.frozen else "active" if customer.active else "not active"


def _line(customer: pb.Customer) -> str:
    budgets = "; ".join(f"{b.spent} spent and {b.left} of {b.limit} left in {b.window}" for b in customer.budgets)
    return f"{customer.name}  ({state(customer)}, {customer.used_percent}% used)  {budgets}"
