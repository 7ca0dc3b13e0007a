"""What each wallet can cover: its balance, less the live signatures whose nonces were unused at that balance's block.

Each reading of a node works that out afresh, and each reservation until the next is added to it. So a payment reads
one row, and none at all while no reading is fresh. A reading can only deny, so whenever it is in doubt it is ignored.

Where metered payments are allowed, a reading also has the wallet's allowance for Permit2 and the ceilings that may
still draw on it, both as of one block. Those payments cannot do without it: see `gate/metering.py`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, func, insert, select, update

from policy.order import EXACT, UPTO
from policy.window import MINUTE, SECOND
from signerd.core.holdings import Place
from signerd.core.store.session import Prepared
from signerd.core.store.tables.core import ceilings, covers, payments, purchases, transfers
from signerd.core.store.transaction import Transaction

STALE_BLOCK = 2 * MINUTE  # a node whose newest block is older may not have seen a deposit
ANSWER_WITHIN = 10 * SECOND  # of a denial, or the node is taken to be failing
LONGEST_FRESH = 5 * MINUTE

Blocked = Literal["", "paused", "blacklisted"]


class Allowance(NamedTuple):
    amount: int
    permit_nonce: int | None  # the token's next. None if it has no permits, or the network lacks Permit2 or the proxy


class Ceiling(NamedTuple):
    amount: int  # zero once its seller has waived it
    valid_before: int

    def widened(self, other: "Ceiling") -> "Ceiling":
        """Of two signatures under one nonce, only one can be spent."""
        return Ceiling(max(self.amount, other.amount), max(self.valid_before, other.valid_before))


class Reading(NamedTuple):
    balance: int
    used: Collection[str]  # the nonces of live signatures that were used by the same block
    blocked: Blocked = ""
    allowance: Allowance | None = None


class Cover(NamedTuple):
    place: Place
    balance: int
    promised: int
    blocked: Blocked
    block: int
    block_time: int  # in seconds
    fresh_until: int
    asked_at: int | None  # when a denial first asked for a new reading
    wanted: int  # the largest amount that was denied, until the balance reaches it
    allowance: Allowance | None = None

    @property
    def available(self) -> int:
        return max(self.balance - self.promised, 0)

    def is_fresh(self, now: int) -> bool:
        unanswered = self.asked_at is not None and now - self.asked_at >= ANSWER_WITHIN
        return 0 < self.fresh_until - now <= LONGEST_FRESH and not unanswered


class Live(NamedTuple):
    place: Place
    nonce: str
    amount: int
    valid_before: int
    scheme: str = EXACT
    waived: bool = False


class Outstanding(NamedTuple):
    """A network's signatures, listed before its node is asked, so that no lock is held while they are."""

    chain_id: int
    at: int
    signatures: list[Live]
    last_payment: int  # later ones may be missing


_AT_PLACE = [covers.c[name] == bindparam(f"at_{name}") for name in Place._fields]
_GET = Prepared(select(covers).where(*_AT_PLACE))
_PROMISE = Prepared(update(covers).where(*_AT_PLACE).values(promised=bindparam("all")))
_ASK = Prepared(update(covers).where(*_AT_PLACE).values(asked_at=bindparam("when"), wanted=bindparam("most")))
_ASK_ANYWAY = Prepared(update(covers).where(*_AT_PLACE, covers.c.asked_at.is_(None)).values(asked_at=bindparam("when")))
_INSERT = Prepared(insert(covers))
_CEILINGS_AT = [ceilings.c[name] == bindparam(f"at_{name}") for name in Place._fields]
_CEILINGS = Prepared(select(*ceilings.c["nonce", "amount", "valid_before"]).where(*_CEILINGS_AT))
_DROP_CEILING = Prepared(delete(ceilings).where(*_CEILINGS_AT, ceilings.c.nonce == bindparam("key")))
_ADD_CEILING = Prepared(insert(ceilings))


def is_waived(success: bool | None, transaction: str | None, amount: str | None) -> bool:
    """Whether a seller is said to have charged nothing, or to have failed without a transaction."""
    return amount == "0" if success else success is not None and not transaction


def get(tx: Transaction, place: Place) -> Cover | None:
    """None without a fresh reading."""
    if tx.now >= tx.state.read_until:
        return None
    cover = next(map(_cover, tx.session.rows(_GET, **_key(place))), None)
    return cover if cover and cover.is_fresh(tx.now) else None


def every(tx: Transaction, *conditions: ColumnElement[bool]) -> dict[Place, Cover]:
    """Fresh or not."""
    return {each.place: each for each in map(_cover, tx.session.execute(select(covers).where(*conditions)))}


def promise(tx: Transaction, cover: Cover, amount: int) -> None:
    if amount:
        tx.session.run(_PROMISE, {**_key(cover.place), "all": str(max(cover.promised + amount, 0))})


def ask_for_reading(tx: Transaction, place: Place, amount: int) -> None:
    """For a denial. The wallet may have been funded since it was read."""
    if (cover := get(tx, place)) and (cover.asked_at is None or amount > cover.wanted):
        tx.session.run(_ASK, {**_key(place), "when": cover.asked_at or tx.now, "most": str(max(amount, cover.wanted))})


def ask_for_allowance(tx: Transaction, place: Place) -> None:
    """For a metered payment, which also needs a new reading when there is no fresh one."""
    tx.session.run(_ASK_ANYWAY, {**_key(place), "when": tx.now})


def open_ceilings(tx: Transaction, place: Place) -> dict[str, Ceiling]:
    """By nonce. They belong to the wallet's reading, and mean nothing unless that has an allowance."""
    return {nonce: Ceiling(int(amount), until) for nonce, amount, until in tx.session.rows(_CEILINGS, **_key(place))}


def set_ceiling(tx: Transaction, place: Place, nonce: str, ceiling: Ceiling | None) -> None:
    tx.session.run(_DROP_CEILING, {**_key(place), "key": nonce})
    if ceiling:
        tx.session.run(_ADD_CEILING, _ceiling_row(place, nonce, ceiling))


def is_asked_for(tx: Transaction, chain_id: int) -> bool:
    return bool(every(tx, covers.c.chain_id == chain_id, covers.c.asked_at.is_not(None)))


def outstanding(tx: Transaction, chain_id: int) -> Outstanding:
    since = (tx.wall - STALE_BLOCK) // 1000
    reserved = tx.session.execute(select(func.min(payments.c.id + 0)).where(payments.c.state == "reserved")).scalar()
    signed = _live(tx, chain_id, payments.c.state == "signed", payments.c.valid_before > since)
    own = select(transfers).where(transfers.c.chain_id == chain_id, transfers.c.valid_before > since)
    for each in tx.session.execute(own):
        signed.append(Live(Place(chain_id, each.asset, each.wallet), each.nonce, int(each.amount), each.valid_before))
    return Outstanding(chain_id, tx.wall, signed, reserved - 1 if reserved else tx.state.last_payment)


def save(
    tx: Transaction, listed: Outstanding, block: int, block_time: int, readings: Mapping[Place, Reading], lasts: int
) -> None:
    """Replaces a network's readings. A wallet that has none among these is no longer known."""
    before = every(tx, covers.c.chain_id == listed.chain_id)
    if any(each.block > block and each.is_fresh(tx.now) and each.asked_at is None for each in before.values()):
        return  # a replica's node is further on
    # The empty text keeps a planner on the range of ids.
    later = payments.c.id > listed.last_payment, (payments.c.state + "").in_(["reserved", "signed"])
    live = [*listed.signatures, *_live(tx, listed.chain_id, *later)]
    promised: dict[Place, int] = defaultdict(int)
    for (place, _, _), most in _unspent(live, block_time, readings).items():
        promised[place] += most.amount
    until = listed.at + min(lasts, LONGEST_FRESH) if listed.at - block_time * 1000 <= STALE_BLOCK else 0
    after = {place: each._replace(fresh_until=0, asked_at=None) for place, each in before.items()}
    for place, (balance, _, blocked, allowance) in readings.items():
        wanted = before[place].wanted if place in before and before[place].wanted > balance else 0
        after[place] = Cover(
            place, balance, promised[place], blocked, block, block_time, until, None, wanted, allowance
        )
    tx.session.execute(delete(covers).where(covers.c.chain_id == listed.chain_id))
    tx.session.run_many(_INSERT, map(_row, after.values()))
    if any(each.allowance for each in after.values()):
        tx.session.execute(delete(ceilings).where(ceilings.c.chain_id == listed.chain_id))
        metered = (each._replace(amount=0) if each.waived else each for each in live if each.scheme == UPTO)
        drawing = _unspent(metered, block_time, readings).items()
        tx.session.run_many(_ADD_CEILING, (_ceiling_row(place, nonce, most) for (place, nonce, _), most in drawing))
    tx.state.read_until = max(tx.state.read_until, until)


def doubt(tx: Transaction, chain_ids: Collection[int]) -> None:
    """For nodes that have failed, or are no longer in use."""
    tx.session.execute(update(covers).where(covers.c.chain_id.in_(chain_ids)).values(fresh_until=0, asked_at=None))


def _unspent(
    signatures: Iterable[Live], block_time: int, readings: Mapping[Place, Reading]
) -> dict[tuple[Place, str, str], Ceiling]:
    """By wallet, nonce and scheme. One that has run out since the block may have been spent since, too."""
    largest: dict[tuple[Place, str, str], Ceiling] = {}
    for place, nonce, amount, valid_before, scheme, _ in signatures:
        if valid_before > block_time and place in readings and nonce not in readings[place].used:
            key, most = (place, nonce, scheme), Ceiling(amount, valid_before)
            largest[key] = most.widened(largest[key]) if key in largest else most
    return largest


def _live(tx: Transaction, chain_id: int, *conditions: ColumnElement[bool]) -> list[Live]:
    found = select(payments.c.asset, *purchases.c["wallet", "nonce", "scheme"], *payments.c["amount", "valid_before"])
    found = found.add_columns(*payments.c["seller_success", "seller_transaction", "seller_amount"])
    found = found.where(payments.c.purchase == purchases.c.id, payments.c.chain_id == chain_id, *conditions)
    return [
        Live(Place(chain_id, asset, wallet), nonce, int(amount), valid_before, scheme, is_waived(*claim))
        for asset, wallet, nonce, scheme, amount, valid_before, *claim in tx.session.execute(found)
    ]


def _key(place: Place) -> dict[str, object]:
    return {f"at_{name}": value for name, value in place._asdict().items()}


def _cover(row: Any) -> Cover:
    balance, promised, blocked, block, block_time, fresh_until, asked_at, wanted, allowed, nonce = row[3:]
    allowance = Allowance(int(allowed), int(nonce) if nonce else None) if allowed else None
    read = int(balance), int(promised), blocked, block, block_time
    return Cover(Place(*row[:3]), *read, fresh_until, asked_at, int(wanted), allowance)


def _row(cover: Cover) -> dict[str, object]:
    row = cover.place._asdict() | cover._asdict()
    row["allowance"], row["permit_nonce"] = cover.allowance or (None, None)
    large = "balance", "promised", "wanted", "allowance", "permit_nonce"
    return row | {name: str(row[name]) for name in large if row[name] is not None}


def _ceiling_row(place: Place, nonce: str, ceiling: Ceiling) -> dict[str, object]:
    return place._asdict() | {"nonce": nonce, "amount": str(ceiling.amount), "valid_before": ceiling.valid_before}
