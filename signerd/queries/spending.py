"""A month's spending, summed by team, agent, payee, task or label. It needs no node."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from policy.model import Policy
from policy.money import format_money
from policy.quoting import did_you_mean, quote
from signerd.core.store import settlement, tasks
from signerd.core.store.settlement import MonthSum
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.queries.sums import Sum, Sums

NONE = "(none)"
# Only the policy's labels are the signer's facts. The mark comes last, so no label's own text can stand in for it.
WHOSE = {"policy": "", "task": "the task's opener's words", "worker": "a worker's words", None: "the caller's words"}

_KEYS = ("team", "agent", "payee", "task", "label")
_LABEL = "label:"


def parse_keys(given: Sequence[str], policy: Policy) -> list[str]:
    """A label that the policy sets may be named without `label:`."""
    labels = {key for agent in policy.agents.values() for key in agent.labels}
    keys = []
    for word in (word.strip() for text in given for word in text.split(",")):
        if (plain := word.lower().removesuffix("s")) in _KEYS:
            keys.append(plain)
        elif word.lower().startswith(_LABEL) and (label := word[len(_LABEL) :].strip()):
            keys.append(_LABEL + label)
        elif word in labels:
            keys.append(_LABEL + word)
        elif word:
            hint = did_you_mean(word, [*_KEYS, *labels])
            raise SignerdError(f"--by: {quote(word)} is unknown.{hint} Give {', '.join(_KEYS)} or label:KEY.")
    if not keys:
        raise SignerdError("--by is empty. Write it as in: --by team,payee")
    return list(dict.fromkeys(keys))


def name_of(policy: Policy, row: MonthSum, key: str) -> str:
    """For `team`, `agent`, `payee` or `task`, as it was when the payment was made."""
    if key == "agent":
        return f"(outside) {row.agent}" if row.agent == row.wallet else row.agent
    if key == "payee":
        pinned = policy.pins.get(row.origin)
        return row.payee_name or (pinned.name if pinned else row.origin or row.payee or NONE)
    return (row.team if key == "team" else row.task) or NONE


def labels_of(row: MonthSum) -> dict[str, tuple[str, str | None]]:
    """Each label's value, and whether the policy or a task set it."""
    sources = json.loads(row.label_sources)
    return {key: (value, sources.get(key)) for key, value in json.loads(row.labels).items()}


def spending_by(tx: Transaction, start: int, end: int, keys: Sequence[str]) -> dict[str, Any]:
    """One line for each combination of the keys, and their total. With `label`, a payment is under each of its own."""
    sums, total, policy = Sums(), Sum(), tx.policy

    @lru_cache(maxsize=1024)
    def purpose(task_id: str | None) -> str:
        task = tasks.get(tx, task_id) if task_id and "task" in keys else None
        if not task or not task.terms.purpose:
            return ""
        return _marked(task.terms.purpose, "worker" if task.parent else "task")

    for row in settlement.month_sums(tx, start, end):
        total = total.plus(found := Sum.of(row))
        labels = labels_of(row)
        each_label = [_marked(f"{key}={value}", source) for key, (value, source) in labels.items()]
        for label in each_label or [NONE] if "label" in keys else [NONE]:
            names = (label if key == "label" else _cell(policy, row, labels, key) for key in keys)
            sums.add((*names, purpose(row.task)), found)
    lines = (_line(dict(zip(keys, names[:-1], strict=True)), found, names[-1]) for names, found in sums)
    return {"by": list(keys), "lines": lines if sums else [], "total": _line({}, total, "")}


def _cell(policy: Policy, row: MonthSum, labels: dict[str, tuple[str, str | None]], key: str) -> str:
    if not key.startswith(_LABEL):
        return name_of(policy, row, key)
    found = labels.get(key.removeprefix(_LABEL))
    return _marked(*found) if found else NONE


def _marked(text: str, source: str | None) -> str:
    return f"{text} ({WHOSE[source]})" if WHOSE[source] else text


def _line(names: dict[str, str], found: Sum, purpose: str) -> dict[str, Any]:
    about = {"purpose": purpose} if "task" in names else {}
    return names | found.figures() | {"spent": format_money(found.settled + found.unsettled + found.recorded)} | about
