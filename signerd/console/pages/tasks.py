"""Jobs, one task's cost, subtasks and denials, and closing it."""

from typing import Any

from starlette.responses import Response

from policy.quoting import quote
from signerd.admin.writing import act
from signerd.console import filters
from signerd.console.filters import Filter
from signerd.console.request import PageRequest, route, status_of
from signerd.core import tasks
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError, StoreError
from signerd.queries import archived, denials, jobs, journal
from signerd.queries.approvals import grants_in, waiting_in
from signerd.queries.jobs import Found, State, find_jobs, jobs_of
from signerd.queries.payments import Query, find_payments
from signerd.queries.status import obstacles
from signerd.queries.tasks import spendable_in, task_status

PAGE = 50
_SUBTASKS_LISTED, _SUBTASKS_SHOWN = 3, 200  # in a list of jobs, and on one page of a job
_LATEST = 10
_STATES: dict[str, State | None] = {"": None, "open": "open", "ended": "ended"}


def listing(request: PageRequest) -> Response:
    sent = Filter.of(request.fields)
    wanted = Filter(sent.agent, sent.team, customer=sent.customer, q=sent.q, **sent.period)
    view = {"state": request["state"], "sort": request["sort"] or "now", "total": request["total"]}
    values: dict[str, Any] = {"wanted": wanted, "view": view, "sorts": jobs.SORTS}
    with request.store.read() as tx:
        try:
            if view["state"] not in _STATES:
                raise SignerdError(f"{quote(view['state'])} is not a job's state. These are: open, ended.")
            skip, state = filters.number(request["skip"]) or 0, _STATES[view["state"]]
            values["gap"] = None if state == "open" else archived.gap_in(tx, wanted.query(tx))
            found = find_jobs(tx, wanted.query(tx), state, view["sort"], skip, PAGE, quick=not view["total"])
        except StoreError:
            raise
        except SignerdError as error:
            return request.page(tx, "tasks.html", status_of(error), mistake=str(error), **values)
        return request.page(tx, "tasks.html", mistake=None, skip=skip, size=PAGE, listed=listed(tx, found), **values)


def listed(tx: Transaction, found: Found) -> dict[str, Any]:
    """For `jobs.table` in the templates."""
    shown = list(jobs_of(tx, found.ids, _SUBTASKS_LISTED, found.matches))
    stops = {task.id: obstacles(tx, task) for task in (job.lines[0].task for job in shown)}
    return {"found": found, "jobs": shown, "obstacles": stops}


def detail(request: PageRequest) -> Response:
    with request.store.read() as tx:
        try:
            task = tasks.lookup(tx, request["id"])
        except (NotFound, StoreError):
            raise
        except SignerdError:
            return request.go_to("/tasks", q=request["id"])  # several have that name
        skip = filters.number(request["skip"]) or 0
        (job,) = jobs_of(tx, [task.id], skip + _SUBTASKS_SHOWN)
        return request.page(
            tx,
            "task.html",
            standing=task_status(tx, task),
            task=task,
            gap=archived.gap_in(tx, Query(task=task)),
            above=tasks.chain(tx, task.parent),
            job=job._replace(lines=[job.lines[0], *job.lines[skip + 1 :]]),
            skip=skip,
            size=_SUBTASKS_SHOWN,
            obstacles=obstacles(tx, task),
            pending=waiting_in(tx, task),
            grants=grants_in(tx, task),
            ending=journal.ending_of(tx, task),
            spendable=spendable_in(tx, task),
            denied=denials.of_task(tx, task),
            payments=find_payments(tx, Query(task=task), None, _LATEST),
        )


def close(request: PageRequest) -> Response:
    task = act(request.store, request.actor, tasks.close, request["id"])
    return request.go_to(f"/tasks/{task.id}")


ROUTES = [
    route("GET", "/tasks", listing),
    route("GET", "/tasks/{id}", detail),
    route("POST", "/tasks/{id}/close", close),
]
