"""A calendar month's statement, from the store alone. Only a wallet's balances go by the time of blocks."""

import heapq
import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import lru_cache
from itertools import chain, groupby
from operator import add, itemgetter
from typing import IO, Any, NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import Row, case, func, select

from policy.assets import network_id
from policy.model import Policy, Task
from policy.money import UNIT, Money, format_money
from policy.quoting import did_you_mean, quote
from signerd.core import holdings, refunds, tasks, transfers
from signerd.core.holdings import Holding, Movement, Place
from signerd.core.store.tables import core
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.queries import archived
from signerd.queries.archived import SUMS
from signerd.queries.payments import Query, sum_by
from signerd.text.values import iso, month_period, tokens

SECTIONS = ("team", "agent", "payee", "label")
BALANCES = ("opening", "in", "out", "unsettled", "closing")
OUTFLOWS = ("payments", "outside", "swept", "other", "moved")  # the parts of `out`

_OUTFLOW = {"payment": "payments", "outside": "outside", "sweep": "swept"}

COSTS = ("settled", "unsettled", "recorded")
HELD = 10_000  # names in memory, after which they go to a temporary file
Names = tuple[str, ...]

NONE = "(none)"
# The name and the source of the line that has archived purchases, whose tasks and labels the store does not keep.
ARCHIVED = "(archived)", "archive"
# Before a key, it names the field that says who wrote its value. Only the policy's labels are the signer's facts.
SOURCE = "source:"

_COLUMN = core.payments.c
_Alike = Row[*tuple[Any, ...]]  # what a group of purchases has in common
# Each key of `--by`: the columns that it needs, and the name that a line gets from them, as it was at the time.
_BY: dict[str, tuple[Sequence[Any], Callable[[Policy, _Alike], str | None]]] = {
    "team": ([_COLUMN.team], lambda _, row: row.team),
    "agent": ([_COLUMN.agent, core.purchases.c.wallet], lambda _, row: _agent_name(row)),
    "payee": (_COLUMN["payee_name", "origin", "payee"].values(), lambda policy, row: _payee_name(policy, row)),
    "job": ([_COLUMN.task], lambda _, row: row.task),  # until `statement_by` has looked up its job
    "task": ([_COLUMN.task], lambda _, row: row.task),
    "customer": ([_COLUMN.customer, _COLUMN.agent.label("gateway")], lambda _, row: row.customer),
}
_SUMMED = _BY.keys() - {"job", "task"}
_KEYS = (*_BY, "label")
_LABEL = "label:"
_LACKING = "", ""  # a value and its source
_KIND = case(
    (_COLUMN.outside & _COLUMN.resolved_at.is_(None), "recorded"),
    (_COLUMN.state == "settled", "settled"),
    else_="unsettled",
).label("kind")


class Figures(NamedTuple):
    payments: int = 0
    settled: Money = 0
    unsettled: Money = 0
    recorded: Money = 0

    @property
    def spent(self) -> Money:
        return self.settled + self.unsettled + self.recorded

    def plus(self, other: Iterable[int]) -> "Figures":
        return Figures(*map(add, self, other))

    def shown(self) -> dict[str, Any]:
        return {"payments": self.payments, **{key: format_money(getattr(self, key)) for key in COSTS}}


_Group = tuple[_Alike, Figures, bool]  # the last says that it is archived


class Lines:
    """Added up by name, in order and in bounded memory, since every payment may have a task or a label of its own.

    It can be read once, and needs no transaction then.
    """

    def __init__(self) -> None:
        self._held: dict[Names, Figures] = {}
        self._files: list[IO[str]] = []

    def __bool__(self) -> bool:
        return bool(self._held or self._files)

    def add(self, names: Names, found: Figures) -> None:
        self._held[names] = self._held[names].plus(found) if names in self._held else found
        if len(self._held) >= HELD:
            self._files.append(file := tempfile.TemporaryFile("w+"))  # noqa: SIM115, `_read` closes it
            file.writelines(f"{json.dumps(item)}\n" for item in sorted(self._held.items()))
            file.seek(0)
            self._held = {}

    def __iter__(self) -> Iterator[tuple[Names, Figures]]:
        merged = heapq.merge(sorted(self._held.items()), *map(_read, self._files))
        for names, parts in groupby(merged, itemgetter(0)):
            total = Figures()
            for _, part in parts:
                total = total.plus(part)
            yield names, total


def statement(tx: Transaction, month: date) -> dict[str, Any]:
    """As `--json` prints it, but lines come one by one. A figure that only a node could give is None without one."""
    start, end, heading = _month(tx, month)
    by, has_teams = {key: Lines() for key in SECTIONS}, False
    unsettled: Counter[Place] = Counter()
    # The wallet still had the money at the month's end.
    later = ((_COLUMN.state == "signed") | (func.coalesce(_COLUMN.resolved_at, 0) >= end)).label("left_later")
    query, summed_later = Query(since=start, until=end), (SUMS.left_by >= end).label("left_later")
    groups = chain(
        _groups(tx, query, SECTIONS, _COLUMN.chain_id, _COLUMN.asset, later),
        _archived_groups(tx, query, SECTIONS, SUMS.chain_id, SUMS.asset, summed_later),
    )
    for row, found, is_archived in groups:
        has_teams = has_teams or bool(row.team)
        for key in ("team", "agent", "payee"):
            by[key].add((_BY[key][1](tx.unchecked_policy, row) or NONE, ""), found)
        for name, source in [ARCHIVED] if is_archived else _named_labels(row) or [(NONE, "")]:
            by["label"].add((name, "" if source == "caller" else source), found)
        if row.left_later:
            unsettled[Place(row.chain_id, row.asset, row.wallet)] += found.spent
    if not has_teams:
        by["team"] = Lines()
    known = {each.place: each for each in holdings.every(tx) if each.first_at < end}
    agents = defaultdict(list, {each: ["(treasury)"] for each in tx.registry.treasuries})
    for account in tx.registry.accounts.values():
        for address in account.addresses:
            agents[address].append(account.name)
    wallets = [
        {"wallet": place.wallet, "agents": agents[place.wallet], **figures}
        for place in {*known, *unsettled}
        if (figures := _wallet(tx, place, known.get(place), unsettled[place], start, end))
    ]
    return {
        **heading,
        "archived_before": archived.stamp(archived.gap_since(tx, start)),
        "wallets": sorted(wallets, key=lambda each: (each["agents"], each["network"], each["asset"])),
        "deposits_from_payees": _from_payees(tx, known, start, end),
        **{f"by_{key}": _lines(sums) if sums else [] for key, sums in by.items()},
    }


def statement_by(tx: Transaction, month: date, keys: Sequence[str], within: Query | None = None) -> dict[str, Any]:
    """One line for each combination of the keys, and their total. With `label`, a payment is under each of its own.

    A value that a line lacks is None. Whatever a caller may have written has its source in a field of its own.
    """
    start, end, heading = _month(tx, month)
    sums, total, policy = Lines(), Figures(), tx.unchecked_policy

    @lru_cache(maxsize=1024)
    def task_of(task_id: str | None) -> Task | None:
        return next(tasks.each_of(tx, [task_id]), None) if task_id else None

    def job_of(task_id: str | None) -> str | None:
        """A task's own credential sees nothing above that task."""
        task, top = task_of(task_id), within.task.id if within and within.task else None
        return job_of(task.parent) if task and task.parent and task.id != top else task_id

    def cells(row: _Alike, is_archived: bool) -> dict[str, Names]:
        found: dict[str, Names] = {"agent": (row.gateway if "customer" in keys and row.customer else "", "")}
        if is_archived:
            summed = {key: _cell(policy, row, key) if key in _SUMMED else ARCHIVED for key in keys}
            return found | dict.fromkeys(("job_name", "purpose"), _LACKING) | summed
        found |= {key: _cell(policy, row, key) for key in keys if key != "label"}
        if "job" in keys:
            job = task_of(job_id := job_of(row.task))
            found |= {"job": (job_id or "", ""), "job_name": _words_of(job, job.name if job else None)}
        if "task" in keys or "job" in keys:
            task = task_of(row.task if "task" in keys else found["job"][0])
            found["purpose"] = _words_of(task, task.terms.purpose if task else None)
        return found

    fields, query = [*keys, *beside(keys)], replace(within or Query(), since=start, until=end)
    is_lacking = query.task or any(key not in _SUMMED for key in keys)
    heading["archived_before"] = archived.stamp(archived.gap_in(tx, query) if is_lacking else None)
    for row, found, is_archived in chain(_groups(tx, query, keys), _archived_groups(tx, query, keys)):
        total, known = total.plus(found), cells(row, is_archived)
        labels = ([ARCHIVED] if is_archived else _named_labels(row)) if "label" in keys else []
        for label in labels or [_LACKING]:
            sums.add(tuple(part for key in fields for part in (label if key == "label" else known[key])), found)
    lines = (_line(keys, names, found) for names, found in sums)
    return heading | {"by": list(keys), "lines": lines if sums else [], "total": _line([], (), total)}


def this_month(tx: Transaction) -> date:
    return datetime.fromtimestamp(tx.now // 1000, ZoneInfo(tx.unchecked_policy.timezone)).date().replace(day=1)


def sourced(keys: Sequence[str]) -> list[str]:
    """The fields of a line that have a source."""
    return [key for key in (*keys, *beside(keys)) if key not in _BY]


def beside(keys: Sequence[str]) -> list[str]:
    """The fields that tell whose a line is. Two agents can each have a customer of one name."""
    has_agent = "customer" in keys and "agent" not in keys
    return ["agent"] * has_agent + ["job_name"] * ("job" in keys) + ["purpose"] * ("task" in keys or "job" in keys)


def parse_keys(given: Sequence[str], labels: Collection[str], field: str = "--by") -> list[str]:
    """`labels` are the keys of those that the policy sets, which may be named without `label:`."""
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
            raise SignerdError(f"{field}: {quote(word)} is unknown.{hint} Give {', '.join(_KEYS)} or label:KEY.")
    if not keys:
        raise SignerdError(f"{field} is empty. Give keys such as team,payee.")
    return list(dict.fromkeys(keys))


def _groups(tx: Transaction, query: Query, keys: Sequence[str], *more: Any) -> Iterator[_Group]:
    """The month's purchases, told apart as far as these keys need."""
    columns = list(dict.fromkeys(column for key in keys if key in _BY for column in _BY[key][0]))
    if any(key not in _BY for key in keys):
        columns += [_COLUMN.labels, _COLUMN.label_sources]
    for each in sum_by(tx, query, *columns, *more, _KIND):
        yield each.key, Figures(each.purchases, **{each.key.kind: each.spent}), False


def _archived_groups(tx: Transaction, query: Query, keys: Sequence[str], *more: Any) -> Iterator[_Group]:
    names = dict.fromkeys(column.name for key in keys if key in _SUMMED for column in _BY[key][0])
    columns = [SUMS.agent.label(name) if name == "gateway" else SUMS[name] for name in names]
    for row in archived.spent_by(tx, query, *columns, *more, SUMS.kind):
        yield row, Figures(int(row.purchases), **{row.kind: int(row.spent)}), True


def _month(tx: Transaction, month: date) -> tuple[int, int, dict[str, Any]]:
    """Its start, its end, and what heads its statement."""
    policy = tx.unchecked_policy
    start, end = month_period(month, policy.timezone)
    heading = {"month": f"{month:%Y-%m}", "timezone": policy.timezone, "currency": policy.currency}
    return start, end, heading | {"from": iso(start), "to": iso(end)}


def _lines(sums: Lines) -> Iterator[dict[str, Any]]:
    for (name, source), found in sums:
        yield {"name": name, **found.shown(), **({"source": source} if source else {})}


def _wallet(
    tx: Transaction, place: Place, holding: Holding | None, unsettled: Money, start: int, end: int
) -> dict[str, Any] | None:
    """None for one that held and did nothing."""
    asset = holding or tx.unchecked_policy.assets.get((place.chain_id, place.asset))
    figures: dict[str, str | None] = dict.fromkeys((*BALANCES, *OUTFLOWS))
    note = "No node has read this month, so what was signed is shown as unsettled."
    if holding and holding.checked_balance is not None:
        sums = _sums(tx, holding, int(holding.checked_balance), start, end)
        if not unsettled and not any(sums.values()):
            return None
        figures = {key: tokens(sums[key], holding.decimals) for key in figures}
        notes = []
        # A new key has no past to miss. One that opens with money, or was read late, has.
        if holding.first_at > start and (sums["opening"] or holding.first_at > tx.registry.wallets[place.wallet].at):
            notes.append(f"Opens at {iso(holding.first_at)}, where its history starts.")
        if holding.checked_at < end:
            notes.append(f"Agrees with the chain up to {iso(holding.checked_at)}.")
        note = " ".join(notes)
    elif not unsettled:
        return None
    return {
        "network": network_id(place.chain_id),
        "asset": asset.symbol if asset else place.asset,
        **figures,
        "unsettled": format_money(unsettled),
        "note": note or None,
    }


def _sums(tx: Transaction, holding: Holding, checked_balance: int, start: int, end: int) -> Counter[str]:
    """Works from the last balance that the node confirmed."""
    sums = Counter(opening=checked_balance)
    for each in chain(holdings.movements_since(tx, holding, start), archived.movements_since(tx, holding.place, start)):
        sums["opening"] += each.change * ((each.at < start) - (each.block <= holding.checked_block))
        if start <= each.at < end:
            for key in ["in"] if each.incoming else ["out", _outflow(tx, each)]:
                sums[key] += int(each.amount)
    sums["closing"] = sums["opening"] + sums["in"] - sums["out"]
    return sums


def _outflow(tx: Transaction, movement: Movement) -> str:
    """Funding and rotations leave the money with signerd, which a sweep does not."""
    signed = transfers.under(tx, movement.nonce) if movement.kind == "sweep" and movement.nonce else []
    if signed and signed[0].payee in tx.registry.wallets and signed[0].payee != tx.unchecked_policy.recovery_address:
        return "moved"
    return _OUTFLOW.get(movement.kind, "other")


def _from_payees(tx: Transaction, known: dict[Place, Holding], start: int, end: int) -> list[dict[str, Any]]:
    """The month's deposits that may be refunds, with how much of each an operator has tied to purchases."""
    names = {address: payee.name for payee in tx.unchecked_policy.payees.values() for address in payee.pay_to or ()}
    column, tied = core.movements.c, Counter[tuple[Place, str]]()
    for refund in refunds.find(tx):
        tied[refund.place, refund.transaction] += refund.cost
    deposits = select(core.movements).where(column.sender.is_not(None), column.at >= start, column.at < end)
    found = []
    for row in tx.session.execute(deposits.order_by(column.at, column.position)):
        if row.sender in names and (holding := known.get(place := Place(row.chain_id, row.asset, row.wallet))):
            value = int(row.amount) * UNIT // 10**holding.decimals
            refunded = min(value, tied[place, row.transaction])
            tied[place, row.transaction] -= refunded
            where = {"wallet": row.wallet, "network": network_id(row.chain_id), "asset": holding.symbol}
            whose = {"payee": names[row.sender], "sender": row.sender, "transaction": row.transaction}
            figures = {"amount": format_money(value), "refunded": format_money(refunded)}
            found.append({"at": iso(row.at), **where, **whose, **figures})
    return found


def _cell(policy: Policy, row: _Alike, key: str) -> Names:
    """A value and its source."""
    if key in _BY:
        return _BY[key][1](policy, row) or "", ""
    return _labels(row).get(key.removeprefix(_LABEL), _LACKING)


def _words_of(task: Task | None, words: str | None) -> Names:
    return (words, "worker" if task.parent else "task") if task and words else _LACKING


def _agent_name(row: _Alike) -> str:
    return f"(outside) {row.agent}" if row.agent == row.wallet else str(row.agent)


def _payee_name(policy: Policy, row: _Alike) -> str:
    pinned = policy.pins.get(row.origin)
    return str(row.payee_name or (pinned.name if pinned else row.origin or row.payee))


def _labels(row: _Alike) -> dict[str, tuple[str, str]]:
    """Each label's value, and who set it."""
    sources = json.loads(row.label_sources)
    return {key: (value, sources.get(key, "caller")) for key, value in json.loads(row.labels).items()}


def _named_labels(row: _Alike) -> list[tuple[str, str]]:
    return [(f"{key}={value}", source) for key, (value, source) in _labels(row).items()]


def _line(keys: Sequence[str], names: Names, found: Figures) -> dict[str, Any]:
    cells = dict(zip([*keys, *beside(keys)], zip(names[::2], names[1::2], strict=True), strict=True))
    line: dict[str, Any] = {key: None if cells[key] == _LACKING else cells[key][0] for key in keys}
    line |= found.shown() | {"spent": format_money(found.spent)}
    line |= {key: cells[key][0] for key in beside(keys)}
    return line | {SOURCE + key: cells[key][1] or None for key in sourced(keys)}


def _read(file: IO[str]) -> Iterator[tuple[Names, Figures]]:
    with file:
        for names, found in map(json.loads, file):
            yield tuple(names), Figures(*found)
