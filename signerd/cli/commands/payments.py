"""`signerd payments`."""

import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import chain, islice
from typing import Annotated, get_args
from zoneinfo import ZoneInfo

import typer

from policy.address import Address, parse_address
from policy.model import Policy, buyer
from policy.money import format_money
from policy.origin import Origin
from policy.quoting import did_you_mean, quote, visible
from signerd.admin.writing import act
from signerd.cli.options import (
    BOOKS,
    DEFAULT_HOME,
    AgentOption,
    AssetOption,
    CustomerOption,
    HomeOption,
    JsonOption,
    NetworkOption,
    chosen_amount,
    one_asset,
    operator,
)
from signerd.cli.output import end_lacking, print_json, print_json_list, say, table, warn
from signerd.cli.views import cost_text, payment_json
from signerd.core import payments, tasks
from signerd.core.accounts import account
from signerd.core.mandates import in_force
from signerd.core.payments import Payment
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import NotFound, SignerdError
from signerd.home.folder import Home
from signerd.queries import archived, customers
from signerd.queries.export import Export
from signerd.queries.payments import Query, every_payment, find_payments
from signerd.text.values import iso, month_period, parse_month

app = typer.Typer()
group = typer.Typer()
app.add_typer(group, name="payments", rich_help_panel=BOOKS)

_MAX_TEXT = 200


@group.callback(invoke_without_command=True)
def list_payments(
    context: typer.Context,
    agent: AgentOption = None,
    customer: CustomerOption = None,
    team: Annotated[str | None, typer.Option(help="Only those made under this team, whoever is in it now.")] = None,
    task: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this task's, and those of the tasks below it.")
    ] = None,
    state: Annotated[str | None, typer.Option(help="Only those in this state, such as signed or settled.")] = None,
    disputed: Annotated[
        bool, typer.Option("--disputed", help="Only those that settled although the seller said that they failed.")
    ] = False,
    outside: Annotated[bool, typer.Option("--outside", help="Only spending that signerd did not authorize.")] = False,
    month: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="Only that month's, in the policy's time zone.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=10**9,
            metavar="N",
            help="How many to list, or 0 for all.",
            show_default="50, or all with --json or --csv",
        ),
    ] = None,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV. Its column `spent` is zero where the budget came back.")
    ] = False,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """List payments, newest first."""
    if context.invoked_subcommand:
        return
    if state and state not in (states := get_args(payments.PaymentState)):
        raise SignerdError(f"--state must be one of: {', '.join(states)}.")
    if as_csv and as_json:
        raise SignerdError("Give --csv or --json, not both.")
    most = (None if as_json or as_csv else 50) if limit is None else limit or None
    with Home(home).open_store(lenient=True).read() as tx:
        since, until = (None, None) if month is None else month_period(parse_month(month), Export.of(tx).timezone)
        wanted = Query(
            # Outside spending counts for every agent of its wallet.
            agents=(agent, *account(tx, agent).addresses) if agent else None,
            team=None if team is None else _team(tx, team.strip()),
            state=state,
            disputed=disputed,
            outside=outside,
            since=since,
            until=until,
        )
        if customer is not None:
            whom = customers.lookup(tx, customer, agent)
            wanted = replace(wanted, agents=(whom.agent,), customer=whom.name)
        if task is not None:
            whose = wanted.agents[0] if wanted.agents else "", wanted.customer or ""
            wanted = replace(wanted, task=tasks.lookup(tx, task, *whose))
        found = every_payment(tx, wanted, most and most + 1)
        shown, gap = islice(found, most), archived.gap_in(tx, wanted)
        later = islice(every_payment(tx, replace(wanted, since=gap.before), most), most) if gap and most else ()
        if sum(1 for _ in later) == most:
            gap = None  # the list is full before it gets there
        if as_json:
            print_json_list(payment_json(each) | {"archived_before": archived.stamp(gap)} for each in shown)
        elif as_csv:
            sys.stdout.writelines(Export.of(tx)._replace(archived_before=archived.stamp(gap)).lines(shown))
        else:
            _print_table(shown)
        if next(found, None):
            warn("There are older ones: raise --limit.", "note")
    if gap:
        end_lacking(gap, as_json or as_csv)


@group.command()
def record(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="Whose budgets it counts against.")],
    amount: Annotated[str, typer.Argument(metavar="AMOUNT", help="In the policy's currency, such as 5.00.")],
    record_id: Annotated[
        str, typer.Option("--id", help="Your name for it, such as an invoice number. An id counts only once.")
    ],
    payee: Annotated[str | None, typer.Option(help="A payee's name or an address.")] = None,
    transaction: Annotated[
        str | None, typer.Option(metavar="HASH", help="The transaction's hash, if it has been sent.")
    ] = None,
    network: NetworkOption = None,
    asset: AssetOption = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="When it was paid, as in 2027-01-31T14:00.", show_default="now")
    ] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the journal.")] = "",
    label: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="For statements.")] = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Count a payment that was made without signerd, even if it is over budget."""
    from signerd.core import outside

    transaction = None if transaction is None else _hash("--transaction", transaction)
    store = Home(home).open_store()
    with store.read() as tx:
        policy, found = tx.policy, account(tx, agent)
        token = one_asset(policy, found.name, network, asset)
        if token.currency != policy.currency:
            raise SignerdError(f"{token.symbol} is in {token.currency}, and budgets are in {policy.currency}.")
        address, origin = _payee(policy, payee)
        entry = outside.ManualPayment(
            _text("--id", record_id),
            found.name,
            chosen_amount(amount),
            token,
            address,
            origin,
            transaction,
            None if at is None else _time(at, policy.timezone),
            reason and _text("--reason", reason),
            dict(map(_label, label or ())),
        )
    payment, new = act(store, operator(), outside.record, entry)
    if as_json:
        print_json(payment_json(payment) | {"new": new})
    elif new:
        say(f"Recorded payment {payment.id}: {format_money(payment.cost)} counts against the budgets of {found.name}.")
    else:
        say(f"That is payment {payment.id}, which is counted already.")
    if new and not address and not transaction:
        warn("With no payee's address and no --transaction, a transfer from the wallet would count again.", "note")
    _warn_if_over_budget(store, found.name)


@group.command()
def assign(
    transaction: Annotated[str, typer.Argument(metavar="HASH", help="The transaction in which the money left.")],
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="The one agent that it counts for.")] = None,
    customer: Annotated[str | None, typer.Option(metavar="NAME", help="And that agent's customer.")] = None,
    nobody: Annotated[bool, typer.Option("--nobody", help="It counts against no budget.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Say whose spending an outside transfer was. Until then, it counts for every agent of its wallet."""
    from signerd.core import outside

    if bool(agent) == nobody:
        raise SignerdError("Give either --agent NAME or --nobody.")
    if nobody and customer is not None:
        raise SignerdError("A customer is an agent's. Give --agent NAME with --customer.")
    store = Home(home).open_store()
    _read_policy(store)
    if customer is not None:
        with store.read() as tx:
            customer = customers.lookup(tx, customer, agent).name
    assigned = act(store, operator(), outside.assign, _hash("HASH", transaction), agent or None, customer)
    with store.read() as tx:
        sharing = {name for payment, _ in assigned for name in tx.registry.answerable(payment.wallet)}
        frozen = sorted(sharing & {each.subject for each in tx.registry.freezes if each.kind == "agent"})
    if as_json:
        print_json([payment_json(payment) | {"new": new} for payment, new in assigned])
    for payment, new in () if as_json else assigned:
        whose = "no budget" if nobody else f"the budgets of {buyer(payment.agent, payment.customer)} alone"
        counts = "now counts" if new else "already counts"
        say(f"Payment {payment.id} of {format_money(payment.cost)} {counts} against {whose}.")
    if frozen:
        warn(f"This lifts no freeze. If the key is safe, run: signerd unfreeze {' '.join(frozen)}", "note")
    if agent:
        _warn_if_over_budget(store, agent)


@group.command()
def refund(
    payment: Annotated[
        int, typer.Argument(metavar="PAYMENT", min=1, max=2**63 - 1, help="Its id, as `signerd payments` lists it.")
    ],
    transaction: Annotated[str, typer.Option(metavar="HASH", help="The transaction in which the money came back.")],
    amount: Annotated[
        str | None, typer.Option(metavar="X", help="In the policy's currency.", show_default="as much as it can")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Take money that a seller sent back off a purchase, in budgets and statements."""
    from signerd.core import refunds
    from signerd.settings.chain import by_chain_id

    given = _hash("--transaction", transaction), None if amount is None else chosen_amount(amount)
    store, nodes = Home(home).open_store(), by_chain_id(Home(home).settings().chains)
    _read_policy(store)
    row, cost, new, senders = act(store, operator(), refunds.apply, payment, *given, nodes)
    if as_json:
        print_json(payment_json(row) | {"new": new})
    else:
        what = "Refunded" if new else "That transaction has already refunded"
        say(f"{what} {format_money(cost)} of payment {row.id}, whose purchase has spent {format_money(row.spent)}.")
    if new and senders is None:
        warn("Its network has no node, so the transaction was not checked.", "note")
    elif senders and row.payee not in senders:
        warn(f"The money came from {min(senders)}, and the payment went to {row.payee}.", "note")


def _read_policy(store: Store) -> None:
    """Before the lock is taken, since a large one takes seconds."""
    with store.read() as tx:
        store.loaded_policy(tx)


def _hash(what: str, text: str) -> str:
    if not re.fullmatch("0x[0-9a-f]{64}", transaction := text.strip().lower()):
        raise SignerdError(f"{what} must be a transaction's hash: 0x and 64 hexadecimal digits.")
    return transaction


def _warn_if_over_budget(store: Store, agent: str) -> None:
    from signerd.queries.status import statuses

    with store.read() as tx:
        for gauge in statuses(tx, [account(tx, agent)])[0].gauges:
            if gauge.spent > gauge.budget.limit:
                limit = f"{format_money(gauge.budget.limit)} / {gauge.budget.key.window}"
                warn(f"{gauge.budget.scope} is over budget, at {format_money(gauge.spent)} of {limit}.")


def _team(tx: Transaction, name: str) -> str:
    """A mistyped name must not pass for a team that spent nothing."""
    teams = policy.teams if (policy := in_force.readable(tx)) else {}
    if name not in teams and not find_payments(tx, Query(team=name), None, 1) and not archived.has_team(tx, name):
        raise NotFound(f"Neither the policy nor any payment has a team {quote(name)}.{did_you_mean(name, teams)}")
    return name


def _print_table(shown: Iterator[Payment]) -> None:
    if (first := next(shown, None)) is None:
        say("No payments.")
        return
    table(
        ["id", "time", "agent", "cost", "state", "seller", "request id"],
        (
            [
                p.id,
                iso(p.at),
                buyer(p.agent, p.customer),
                cost_text(p),
                _state(p),
                p.origin or p.payee,
                p.request_id,
            ]
            for p in chain([first], shown)
        ),
    )


def _state(payment: Payment) -> str:
    figures = {"proved": payment.proved_cost, "seller said": payment.seller_cost}
    known = ", ".join(f"{whose} {format_money(cost)}" for whose, cost in figures.items() if cost is not None)
    return _outcome(payment) + (known and f" ({known})")


def _outcome(payment: Payment) -> str:
    if payment.refunded and payment.purchase_spent is not None:
        return f"{payment.state} (refunded {format_money(payment.refunded)})"
    if payment.outside:
        return "settled (outside, nobody's)" if payment.is_nobodys else "settled (outside)"
    disputed = payment.state == "settled" and payment.seller_success is not None and not payment.seller_success
    return "settled (seller said failed)" if disputed else payment.state


def _payee(policy: Policy, text: str | None) -> tuple[Address | None, Origin | None]:
    if text is None:
        return None, None
    if pinned := policy.payees.get(text.strip()):
        addresses = list(pinned.pay_to or ())
        return (addresses[0] if len(addresses) == 1 else None), pinned.origin
    if not text.strip().lower().startswith("0x"):
        hint = did_you_mean(text, policy.payees)
        raise SignerdError(f"The policy has no payee {quote(text)}.{hint} Give a payee's name or an address.")
    try:
        address = parse_address(text)
    except ValueError as error:
        raise SignerdError(f"--payee: {error}") from error
    origins = [each.origin for each in policy.payees.values() if address in (each.pay_to or ())]
    return address, origins[0] if len(origins) == 1 else None


def _time(text: str, timezone: str) -> int:
    """In the policy's time zone, unless it names another."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        if moment.year >= 2000:
            return int(moment.replace(tzinfo=moment.tzinfo or ZoneInfo(timezone)).timestamp() * 1000)
    except ValueError:
        pass
    raise SignerdError(f"--at: {quote(text)} is not a time. Write it as 2027-01-31 or 2027-01-31T14:00.")


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise SignerdError(f"--label {quote(text)} has no value. Write KEY=VALUE.")
    return _text("A label's key", key), _text("A label's value", value)


def _text(what: str, text: str) -> str:
    if not 0 < len(text.strip()) <= _MAX_TEXT:
        raise SignerdError(f"{what} must have 1 to {_MAX_TEXT} characters.")
    return visible(text.strip())
