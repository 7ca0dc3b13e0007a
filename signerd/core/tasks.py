"""Finding the task that an operator means, and ending tasks."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from policy.model import Task
from policy.quoting import listed, quote
from signerd.core.gate import approvals as asking
from signerd.core.store import approvals, task_changes, tasks
from signerd.core.store.approvals import Ending
from signerd.core.store.entries.tasks import TaskEnded
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError

_ENDED_AT_ONCE = 200
_NAMESAKES = 5


def lookup(tx: Transaction, typed: str) -> Task:
    """By its id, or its opener's name for it. Workers name their own tasks, so such a name never hides another."""
    if task := tasks.get(tx, typed.strip().lower()):
        return task
    named = task_changes.namesakes(tx, typed, _NAMESAKES) if typed.isprintable() else []
    if not named:
        raise NotFound(f"There is no task {quote(typed)}. `signerd task list` shows the open ones.")
    alike = [task for task in named if (task.parent is None) == (named[0].parent is None)]
    likely = [task for task in alike if task.is_open(tx.now)] or named
    if len(likely) > 1:
        ids = listed(
            f"{task.id} ({task.agent}{f', below {task.parent}' if task.parent else ''}"
            f"{'' if task.is_open(tx.now) else ', ended'})"
            for task in likely
        )
        raise SignerdError(f"Several tasks are named {quote(typed)}. Give the id of one, such as: {ids}.")
    return likely[0]


def close(tx: Transaction, actor: str, task: Task) -> None:
    """Once this is committed, nothing is signed or served again for it, or for a task below it."""
    end(tx, actor, [task], "It was closed.")


def end_all(
    tx: Transaction, actor: str, why: str, agent: str | None = None, credential: str | None = None
) -> list[Task]:
    """Those of one agent, of the credential with that fingerprint, or all. Returns the ones that were still open."""
    found = task_changes.unended(tx, agent, credential)
    end(tx, actor, found, why)
    return [task for task in found if task.is_open(tx.now)]


def end_overdue(tx: Transaction) -> None:
    """The rules already deny their payments. This takes them out of the totals and the approvals."""
    end(tx, "signerd", task_changes.overdue(tx, _ENDED_AT_ONCE), "Its time ran out.")


def end(tx: Transaction, actor: str, chosen: Sequence[Task], why: str) -> None:
    """With every task below them, and their open approvals."""
    reasons = {task.id: why for task in chosen if task.ended_at is None}
    by_agent: dict[str, list[Task]] = defaultdict(list)
    for task in chosen:
        if task.id in reasons:
            by_agent[task.agent].append(task)
    for agent, ending in sorted(by_agent.items()):
        below = []
        for task_id, parent in task_changes.parents(tx, agent).items():
            if parent in reasons and task_id not in reasons:
                reasons[task_id] = f"Task {parent} ended."
                below.append(task_id)
        for task in chain(ending, task_changes.each_of(tx, below)):
            task_changes.mark_ended(tx, task)
            tx.record(actor, TaskEnded(agent=agent, task=task.id, message=reasons[task.id]))
    for approval_id, task_id in task_changes.open_approvals(tx, list(by_agent)) if reasons else ():
        if task_id in reasons and (approval := approvals.get(tx, approval_id)):
            asking.end(tx, actor, approval, Ending.TASK_ENDED)
