"""Jobs and tasks, with their grants and denials, as text and as JSON."""

from collections.abc import Iterable, Iterator
from typing import Any

from policy.model import buyer
from policy.money import format_money
from policy.quoting import printable, visible
from signerd.cli.output import say, table
from signerd.cli.views import grant_words, left_cell, tightest_json
from signerd.core import tasks
from signerd.core.approvals import Approval
from signerd.core.store.transaction import Transaction
from signerd.queries import denials, journal
from signerd.queries.actors import who
from signerd.queries.jobs import LATELY, Job, Line
from signerd.queries.status import obstacles
from signerd.queries.tasks import left_in
from signerd.text.untrusted import with_twins_numbered
from signerd.text.values import counted, iso

_DENIALS = 10  # the latest, which a table shows


def task_json(tx: Transaction, line: Line) -> dict[str, Any]:
    each, terms, tally = line.task, line.task.terms, line.tally
    job, left, limits = tasks.job_of(tx, each.id), left_in(tx, each), obstacles(tx, each)
    tx.tasks.clear()  # a long list would keep them all
    return {
        "id": each.id,
        "agent": each.agent,
        "customer": each.customer,
        "parent": each.parent,
        "credential": each.credential[:12],
        "job": job,
        "open": tally.is_open,
        "frozen": limits.freeze is not None,
        "opened": iso(each.opened_at),
        "expires": iso(each.expires_at),
        "ended": None if tally.is_open else iso(each.ended_at or each.expires_at),
        "budget": format_money(terms.budget),
        "spent": format_money(tally.spent),
        "spent_lately": format_money(tally.lately),
        "left": format_money(left),
        **tightest_json(limits.tightest),
        "payments": tally.purchases,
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


def denial_json(entry: journal.Recorded) -> dict[str, Any]:
    said = {key: entry.get(key) for key in ("task", "code", "tag", "message", "origin", "request_id")}
    cost = None if entry.get("cost") is None else format_money(entry["cost"])
    return {"at": iso(entry["at"]), **said, "path": entry.get("path", ""), "cost": cost}


def print_jobs(tx: Transaction, listed: Iterable[Job]) -> None:
    """What agents wrote comes last, so that none of it can pass for another column."""
    facts = ["id", "agent", "credential", "opened", "state", f"last {LATELY}", "spent", "budget", "left"]
    columns = [*facts, "words of", "name", "labels", "purpose"]

    def rows() -> Iterator[list[str]]:
        for job in listed:
            for line in job.lines:
                row = task_json(tx, line)
                yield [
                    "  " * line.depth + row["id"],
                    buyer(row["agent"], row["customer"]),
                    row["credential"],
                    row["opened"],
                    _state(row),
                    row["spent_lately"] if row["open"] else "",
                    row["spent"],
                    row["budget"],
                    _left(row) if row["open"] else "",
                    "a worker" if row["parent"] else "its opener",
                    row["name"] or "",
                    printable(_labels(row), 60),
                    printable(row["purpose"], 80),
                ]
            if job.left_out:
                yield [f"  and {job.left_out:,} more", *[""] * (len(columns) - 1)]

    table(columns, rows())


def print_facts(row: dict[str, Any], ending: str) -> None:
    whose = "Worker" if row["parent"] else "Opener"
    facts = {
        "Subtask" if row["parent"] else "Job": f"{row['id']} of {buyer(row['agent'], row['customer'])}, {_state(row)}",
        "Part of job": row["parent"] and row["job"],
        "Opened": row["opened"],
        "Ends" if row["open"] else "Ended": f"{row['ended'] or row['expires']} {ending}",
        "Spent": f"{row['spent']} of {row['budget']}, in {counted(row['payments'], 'payment')}",
        f"Last {LATELY}": row["open"] and row["spent_lately"],
        "Left": row["open"] and _left(row),
        "Waiting": row["waiting"] and f"for approval {', '.join(row['waiting'])}. See: signerd approvals",
        f"{whose}'s name": row["name"],
        f"{whose} labels": _labels(row),
        f"{whose} says": row["purpose"],
    }
    for name, value in facts.items():
        if value:
            say(f"{name + ':':16}{visible(value.strip())}")


def print_grants(tx: Transaction, granted: list[Approval]) -> None:
    if granted:
        say("\nApproved for the rest of the job:")
    for each in granted:
        stands = each.granted and tasks.lookup(tx, each.granted).is_open(tx.now)
        terms = with_twins_numbered(visible(grant_words(each, tx.stored_policy().currency)))
        by = " and ".join(who(tx, approver) for approver in each.approvers) or "an operator who was removed"
        say(f"  {each.id}  {terms}, by {by}{'' if stands else ' (ended)'}")


def how_it_ended(tx: Transaction, ending: journal.Recorded) -> str:
    return f"{ending['message']} Ended by {who(tx, ending['actor'], ending.get('by_task'))}."


def print_denials(denied: denials.OfTask) -> None:
    if denied.newest:
        causes = (f"{denials.CAUSES.get(cause, cause)}: {count:,}" for cause, count in denied.by_cause.most_common())
        say(f"\n{counted(len(denied.newest), 'denial')}{' or more' if denied.is_cut else ''}. {'. '.join(causes)}.")
        latest = map(denial_json, denied.newest[:_DENIALS])
        rows = ([*(each[key] for key in ("at", "task", "tag")), each["origin"] + each["path"]] for each in latest)
        table(["latest", "task", "tag", "url"], rows)
    if denied.some_uncertain:
        say("\nSome of its agent's denials in that time were kept only as a count, which names no task.")


def _state(row: dict[str, Any]) -> str:
    return "frozen" if row["frozen"] else "open" if row["open"] else "ended"


def _left(row: dict[str, Any]) -> str:
    return left_cell({"scope": f"task {row['id']}", "left": row["left"]}, row)


def _labels(row: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in row["labels"].items())
