"""Open tasks, one task's terms and spending, and closing it."""

from starlette.responses import Response

from signerd.admin.writing import act
from signerd.console import filters
from signerd.console.filters import Filter
from signerd.console.rendering import usable_policy
from signerd.console.request import PageRequest, route
from signerd.core import tasks
from signerd.queries import journal
from signerd.queries.payments import Query, find_payments
from signerd.queries.tasks import open_tasks, spendable_in, task_status

_PAGE = 50
_PAYMENTS_SHOWN = 10


def listing(request: PageRequest) -> Response:
    wanted = Filter(request["agent"], request["team"], customer=request.fields.get("customer", ""))
    before = filters.number(request["before"])
    with request.store.read() as tx:
        policy, found = usable_policy(tx), list(open_tasks(tx, wanted.agent or None))
        found = [task for task in found if wanted.customer in ("", task.customer)]
        if wanted.team:
            team = policy.teams.get(wanted.team) if policy else None
            found = [task for task in found if team and task.agent in team.agents]
        page = [task for task in found if before is None or task.seq < before]
        return request.page(
            tx,
            "tasks.html",
            tasks=[task_status(tx, task) for task in page[:_PAGE]] if policy else [],
            count=len(found),
            older=page[_PAGE - 1].seq if len(page) > _PAGE else None,
            wanted=wanted,
        )


def detail(request: PageRequest) -> Response:
    with request.store.read() as tx:
        task = tasks.lookup(tx, request["id"])
        status = task_status(tx, task)
        endings = [] if status.is_open else journal.find_entries(tx, Query(task=task, kinds=("task.ended",)), None, 1)
        return request.page(
            tx,
            "task.html",
            standing=status,
            task=task,
            ending=next(iter(endings), None),
            spendable=spendable_in(tx, task),
            below=[each for each in open_tasks(tx, task.agent) if each.parent == task.id],
            payments=find_payments(tx, Query(task=task), None, _PAYMENTS_SHOWN),
        )


def close(request: PageRequest) -> Response:
    task = act(request.store, request.actor, tasks.close, request["id"])
    return request.go_to(f"/tasks/{task.id}")


ROUTES = [
    route("GET", "/tasks", listing),
    route("GET", "/tasks/{id}", detail),
    route("POST", "/tasks/{id}/close", close),
]
