"""`signerd task`."""

from itertools import chain
from typing import Annotated, Any

import typer

from policy.model import buyer
from policy.money import format_money
from signerd.admin.writing import act
from signerd.cli.options import DEFAULT_HOME, STOP, HomeOption, JsonOption, operator
from signerd.cli.output import print_json, print_json_list, say, table
from signerd.cli.views import payment_json, print_spendable
from signerd.core import tasks
from signerd.core.accounts import account
from signerd.home.folder import Home
from signerd.queries.tasks import (
    TaskStatus,
    open_statuses,
    spendable_in,
    task_status,
)
from signerd.text.values import counted, iso

app = typer.Typer()
task = typer.Typer(no_args_is_help=True, help="List and close the tasks that agents have opened.")
app.add_typer(task, name="task", rich_help_panel=STOP)


@task.command("list")
def list_tasks(
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """List the open tasks, newest first. Their names, purposes and labels come from agents, and are not checked."""
    with Home(home).open_store(lenient=True).read() as tx:
        found = map(_json, open_statuses(tx, None if agent is None else account(tx, agent).name))
        if as_json:
            print_json_list(found)
        elif first := next(found, None):
            facts = ["id", "agent", "credential", "parent", "budget", "spent", "left", "expires"]
            rows = (
                row
                | {
                    "agent": buyer(row["agent"], row["customer"]),
                    "words of": "a worker" if row["parent"] else "its opener",
                }
                for row in chain([first], found)
            )
            columns = [*facts, "words of", "name", "purpose"]
            table(columns, ([row[key] or "" for key in columns] for row in rows))
        else:
            say("No task is open.")


@task.command()
def close(
    task_id: Annotated[
        str, typer.Argument(metavar="ID", help="From `task list`, or the name that the agent gave the task.")
    ],
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """End a task and those below it at once, and list what they can still spend."""
    store = Home(home).open_store(lenient=True)
    found = act(store, operator(), tasks.close, task_id)
    with store.read() as tx:
        status, spendable = task_status(tx, tasks.lookup(tx, found.id)), spendable_in(tx, found)
    if as_json:
        print_json({"task": _json(status), "spendable": [payment_json(payment) for payment in spendable]})
        return
    spent = f"{format_money(status.usage.spent)} of {format_money(found.terms.budget)}"
    say(
        f"Task {found.id} of {found.agent} {'is closed' if found.is_open(tx.now) else 'had ended already'}. "
        f"It spent {spent}, in {counted(status.usage.payments, 'payment')}."
    )
    print_spendable(spendable)
    if spendable:
        say(f"That also cancels what {found.agent} has signed outside this task.")


def _json(status: TaskStatus) -> dict[str, Any]:
    each, terms = status.task, status.task.terms
    return {
        "id": each.id,
        "agent": each.agent,
        "customer": each.customer,
        "parent": each.parent,
        "credential": each.credential[:12],
        "open": status.is_open,
        "opened": iso(each.opened_at),
        "expires": iso(each.expires_at),
        "budget": format_money(terms.budget),
        "spent": format_money(status.usage.spent),
        "left": format_money(status.left),
        "payments": status.usage.payments,
        "name": each.name,
        "purpose": terms.purpose,
        "labels": dict(terms.labels),
        "payees": None if terms.payees is None else sorted(terms.payees),
        "prices": {
            payee: {route.pattern: format_money(route.cap) for route in routes}
            for payee, routes in terms.prices.items()
        },
        "unlisted": terms.unlisted,
        "max_payment": None if terms.max_payment is None else format_money(terms.max_payment),
        "max_payments": terms.max_payments,
    }
