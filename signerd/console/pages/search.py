"""One search for jobs, customers, payments, denials and approvals."""

from dataclasses import replace
from typing import Any, NamedTuple

from starlette.responses import Response

from policy.quoting import did_you_mean
from signerd.console import filters
from signerd.console.filters import Filter
from signerd.console.pages.tasks import listed
from signerd.console.rendering import usable_policy
from signerd.console.request import PageRequest, route, status_of
from signerd.core.approvals import Approval
from signerd.core.payments import Payment
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError, StoreError
from signerd.queries import archived, customers, journal
from signerd.queries.approvals import find_approvals
from signerd.queries.jobs import find_jobs
from signerd.queries.payments import Query, find_payments, searched_since

_SHOWN, _NAMED = 20, 10  # of each kind of record, and of jobs and of each gateway's customers
# The filter with which the longer lists go on, for each meaning of the words.
_FIELDS = {"id": ["request_id"], "day": ["since", "until"], "": []}
_OF_JOBS = {"day": "Jobs that ran on that day", "team": "Jobs of that team", "": "Jobs"}


class Records(NamedTuple):
    title: str  # follows "Payments"
    more: Filter
    payments: list[Payment]
    denials: list[journal.Recorded]
    approvals: list[Approval]


def results(request: PageRequest) -> Response:
    wanted = Filter.of(request.fields)
    with request.store.read() as tx:
        try:
            query = wanted.query(tx)
        except StoreError:
            raise
        except SignerdError as error:
            return request.page(tx, "search.html", status_of(error), wanted=wanted, mistake=str(error), any=False)
        everywhere = bool(request["total"])
        since = None if everywhere else searched_since(tx, query)
        meanings = filters.meanings(tx, wanted.q, replace(query, words=None)) if wanted.typed else {}
        found: dict[str, Any] = {
            "records": _records(tx, wanted, query, meanings, since),
            "found_jobs": _jobs(tx, wanted, query, meanings, everywhere),
            "customers": _customers(tx, query),
        }
        is_cut = any((matches := jobs["found"].matches) and matches.is_cut for *_, jobs in found["found_jobs"])
        values = {"any": any(found.values()), "since": since, "is_cut": is_cut, "shown": _SHOWN, **found}
        values["gap"] = archived.gap_in(tx, query) if wanted.typed else None
        hint = "" if values["any"] else _hint(tx, wanted.q)
        return request.page(tx, "search.html", wanted=wanted, mistake=None, hint=hint, **values)


def _records(
    tx: Transaction, wanted: Filter, query: Query, meanings: dict[str, Query], since: int | None
) -> list[Records]:
    """For each thing that the words name, and then those others that only hold them."""
    found = []
    for meaning, named in meanings.items():
        found.append(_find(tx, meaning and f"by {meaning}", _filter_for(wanted, meaning), named))
    if query.words:
        worded = _find(tx, "with those words", wanted, replace(query, since=since or query.since))
        payments = {payment.id for each in found for payment in each.payments}
        denials = {entry["seq"] for each in found for entry in each.denials}
        approvals = {approval.id for each in found for approval in each.approvals}
        found.append(
            worded._replace(
                payments=_unless_shown(worded.payments, {each.id for each in worded.payments} <= payments),
                denials=_unless_shown(worded.denials, {each["seq"] for each in worded.denials} <= denials),
                approvals=_unless_shown(worded.approvals, {each.id for each in worded.approvals} <= approvals),
            )
        )
    return [each for each in found if each.payments or each.denials or each.approvals]


def _filter_for(wanted: Filter, meaning: str) -> Filter:
    return replace(wanted, q="", **dict.fromkeys(_FIELDS.get(meaning, [meaning]), wanted.q))


def _unless_shown(rows: list[Any], all_are_shown: bool) -> list[Any]:
    return [] if all_are_shown and len(rows) <= _SHOWN else rows


def _find(tx: Transaction, title: str, more: Filter, query: Query) -> Records:
    return Records(
        title,
        more,
        find_payments(tx, query, None, _SHOWN + 1),
        journal.find_entries(tx, replace(query, kinds=journal.DENIALS), None, _SHOWN + 1),
        find_approvals(tx, query, None, _SHOWN + 1),
    )


def _jobs(
    tx: Transaction, wanted: Filter, query: Query, meanings: dict[str, Query], everywhere: bool
) -> list[tuple[str, Filter, dict[str, Any]]]:
    """A title, the filter of the longer list, and the first jobs. A filter that only payments have leaves none."""
    if wanted.payee or wanted.request_id or wanted.task or wanted.state:
        return []
    asked = [("Jobs", wanted, query)] if query.words else []
    asked += [(_OF_JOBS[key], _filter_for(wanted, key), named) for key, named in meanings.items() if key in _OF_JOBS]
    found = ((title, more, find_jobs(tx, each, size=_NAMED, quick=not everywhere)) for title, more, each in asked)
    return [(title, more, listed(tx, jobs)) for title, more, jobs in found if jobs.ids]


def _customers(tx: Transaction, query: Query) -> list[dict[str, Any]]:
    if query.words is None:
        return []
    teams = {name: agent.team or "" for name, agent in policy.agents.items()} if (policy := usable_policy(tx)) else {}
    found = []
    for agent in customers.gateways(tx):
        if (query.agents is None or agent in query.agents) and query.team in (None, teams.get(agent)):
            page = customers.search_customers(tx, agent, query.words, _NAMED + 1)
            named = [each for each in page.found if query.customer in (None, each.customer.name)]
            rows = [(each, customers.tightest_of(tx, each)) for each in named[:_NAMED]]
            if rows or page.ends_at:
                found.append({"agent": agent, "rows": rows, "has_more": bool(page.ends_at or named[_NAMED:])})
    return found


def _hint(tx: Transaction, words: str) -> str:
    names = set(tx.registry.accounts)
    if policy := usable_policy(tx):
        names |= {*policy.teams, *policy.payees, *(origin.removeprefix("https://") for origin in policy.pins)}
    return "" if words in names else did_you_mean(words, names)


ROUTES = [route("GET", "/search", results)]
