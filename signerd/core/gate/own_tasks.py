"""A caller opens and closes its own tasks. Neither can widen what the agent may do."""

import secrets
from typing import NamedTuple

from policy import task_terms
from policy.decide import admitted
from policy.model import Task, TaskTerms
from policy.quoting import quote
from policy.verdict import Denial
from signerd.core import customers, tasks
from signerd.core.actors import Caller
from signerd.core.archives import archived_facts, checkpoint
from signerd.core.clock import require_clock
from signerd.core.gate.next_step import removed
from signerd.core.gate.request import identify, moment_for
from signerd.core.store.entries import TaskOpened, TaskReopened
from signerd.core.store.transaction import Transaction
from signerd.errors import Forbidden, NotFound, SignerdError

MAX_DEPTH = 4
MAX_OPEN_IN_JOB, MAX_OPEN_FOR_CUSTOMER, MAX_OPEN = 1_000, 2_000, 10_000  # the last is for each agent
MAX_HOLDERS = 1_000  # of each task
MAX_NAME = 200


class Opening(NamedTuple):
    """From `policy.task_terms`, which reads them outside the lock."""

    terms: TaskTerms
    life: int
    name: str = ""
    holder: str = ""


def open_task(tx: Transaction, caller: Caller, agent: str, opening: Opening) -> Task:
    credential, account = identify(tx, caller, agent)
    require_clock(tx)
    if len(opening.name) > MAX_NAME or not opening.name.isprintable():
        raise SignerdError(f"task_id: It must have up to {MAX_NAME} printable characters.")
    moment = moment_for(tx, agent, caller.customer, caller.task)
    if isinstance(limits := removed(account) or admitted(moment, agent), Denial):
        raise Forbidden(f"No task was opened ({limits.tag}). {limits.message}")
    if opening.name and (earlier := tasks.named(tx, agent, caller.customer, caller.task, opening.name)):
        return _open_again(tx, caller, earlier, opening)
    if opening.name and not caller.task and archived_facts.has_task(tx, agent, caller.customer, opening.name):
        raise _has_ended(opening.name)
    if len(moment.tasks) >= MAX_DEPTH:
        raise SignerdError(f"Tasks nest {MAX_DEPTH} deep, which is the limit, and task {caller.task} is that deep.")
    _require_room(tx, caller, agent)
    if moment.customer and (full := customers.has_no_room(tx, moment.customer)):
        raise SignerdError(full)
    try:
        task_terms.check_payees(opening.terms, limits, moment.tasks)
    except ValueError as error:
        raise SignerdError(str(error)) from error
    customers.meet(tx, caller.actor, agent, caller.customer)
    task = Task(
        id=f"t{secrets.token_hex(8)}",
        agent=agent,
        terms=opening.terms,
        opened_at=tx.now,
        expires_at=min(tx.now + opening.life, credential.expires_at, *(above.expires_at for above in moment.tasks)),
        parent=caller.task,
        name=opening.name or None,
        credential=caller.credential,
        seq=tx.journal.head.seq + 1,
        customer=caller.customer,
    )
    tasks.add(tx, task)
    if task.name:
        tasks.add_holder(tx, task, opening.holder)
    entry = TaskOpened(
        agent=agent,
        customer=task.customer,
        task=task.id,
        parent=task.parent,
        name=task.name,
        credential=credential.id,
        expires_at=task.expires_at,
        terms=tasks.terms_as_json(task.terms),
    )
    tx.record(caller.actor, entry)
    return task


def close_task(tx: Transaction, caller: Caller, agent: str, typed: str, holder: str = "") -> tuple[str, bool]:
    """Returns its id, and whether it has ended. A holder ends it only if it is the last."""
    task = own_task(tx, caller, agent, typed)
    if holder and tasks.holders(tx, task) - {holder}:
        tasks.remove_holder(tx, task, holder)
        return task.id, False
    tasks.end(tx, caller.actor, [task], tasks.CLOSED)
    return task.id, True


def _require_room(tx: Transaction, caller: Caller, agent: str) -> None:
    if (job := tasks.job_of(tx, caller.task)) and len(tasks.unended_within(tx, agent, job)) >= MAX_OPEN_IN_JOB:
        full = f"Job {job} has {MAX_OPEN_IN_JOB:,}"
    elif caller.customer and tasks.count_open(tx, agent, caller.customer) >= MAX_OPEN_FOR_CUSTOMER:
        full = f"Customer {caller.customer} has {MAX_OPEN_FOR_CUSTOMER:,}"
    elif tasks.count_open(tx, agent) >= MAX_OPEN:
        full = f"Agent {agent} has {MAX_OPEN:,}"
    else:
        return
    raise SignerdError(f"{full} open tasks, which is the limit. Close some first.")


def _has_ended(name: str) -> SignerdError:
    return SignerdError(f"task_id: Task {quote(name)} has ended, and never opens again. Choose another.")


def _open_again(tx: Transaction, caller: Caller, task: Task, opening: Opening) -> Task:
    if not task.is_open(tx.now):
        raise _has_ended(opening.name)
    if task.credential != caller.credential:
        # Its credentials end with the one that opened it, so revoking this caller's would not end them.
        raise SignerdError(f"task_id: Task {quote(task.name)} is open under another credential. Choose another.")
    if task.terms != opening.terms:
        raise SignerdError(
            f"task_id: Task {quote(task.name)} is open on other terms. Send the same, or choose another."
        )
    if opening.holder not in (holders := tasks.holders(tx, task)):
        if len(holders) >= MAX_HOLDERS:
            raise SignerdError(f"task_id: Task {quote(task.name)} has {MAX_HOLDERS:,} holders, which is the limit.")
        tasks.add_holder(tx, task, opening.holder)
    tx.record(caller.actor, TaskReopened(agent=task.agent, task=task.id))
    return task


def own_task(tx: Transaction, caller: Caller, agent: str, typed: str, only_reads: bool = False) -> Task:
    identify(tx, caller, agent, only_reads)
    if not (typed := typed or caller.task or ""):
        raise SignerdError("id is required, since this is not a task's credential.")
    task = tasks.get(tx, typed) if len(typed) <= MAX_NAME else None
    is_own = task and task.agent == agent and caller.customer in (None, task.customer)
    if not (task and is_own and tasks.is_within(tx, task.id, caller.task)):
        task = tasks.named(tx, agent, caller.customer, caller.task, typed) if typed.isprintable() else None
    if task is None:
        raise NotFound(f"This caller has no task {quote(typed)}.{checkpoint.hint(tx)}")
    return task
