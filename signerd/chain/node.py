"""A network's node: what its results must look like, its urls tried in order, and its provider's limits kept."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints, TypeAdapter, ValidationError

from policy.window import MINUTE
from signerd.chain.errors import (
    NodeError,
    NotAllowed,
    RateLimited,
    Reverted,
    Temporary,
    TimedOut,
    TooLarge,
    TooOld,
    Unclear,
)
from signerd.chain.rpc import Rpc
from signerd.settings.chain import ChainSettings

T = TypeVar("T")

TIMEOUT = 20
HURRIED_TIMEOUT = 8
PAUSES = (0.5, 1, 2, 4, 8)  # seconds before each further try
STALE_HEAD = 5 * MINUTE
ANY_RANGE = 10  # blocks whose logs any provider gives in one request

_RETRIES: dict[type[NodeError], int] = {RateLimited: 5, Temporary: 3, Unclear: 1}
_REST = 60  # seconds for which a url that timed out is tried last
_WIDEN_AFTER = 20  # ranges in a row that were answered


def _number(text: object) -> int:
    if not isinstance(text, str) or not re.fullmatch("0x[0-9a-fA-F]{1,12}", text):
        raise ValueError("not a quantity")
    return int(text, 16)


Number = Annotated[int, BeforeValidator(_number)]
Seconds = Annotated[Number, Field(lt=2**37)]  # a time that can still be written as a date
Word = Annotated[str, StringConstraints(pattern="^0x[0-9a-fA-F]{64}$", to_lower=True)]
Hex = Annotated[str, StringConstraints(pattern="^0x[0-9a-fA-F]*$")]


class Block(BaseModel):
    number: Number
    hash: Word
    timestamp: Seconds


class Log(BaseModel):
    address: Annotated[str, StringConstraints(to_lower=True)]
    topics: list[Word]
    data: Hex
    blockNumber: Number
    logIndex: Number
    transactionHash: Word
    blockTimestamp: Seconds | None = None
    removed: bool = False


class Receipt(BaseModel):
    logs: list[Log]


class Call(BaseModel):
    """A transaction."""

    to: Annotated[str, StringConstraints(to_lower=True)] | None = None
    input: Hex


CALL: TypeAdapter[Call | None] = TypeAdapter(Call | None)
BLOCK = TypeAdapter(Block)
RECEIPT: TypeAdapter[Receipt | None] = TypeAdapter(Receipt | None)
LOGS = TypeAdapter(list[Log])
CODE: TypeAdapter[str] = TypeAdapter(Hex)
RETURNED: TypeAdapter[str] = TypeAdapter(Annotated[str, StringConstraints(pattern="^0x([0-9a-fA-F]{64})?$")])


class Node:
    def __init__(self, chain_id: int, settings: ChainSettings, hurried: bool = False) -> None:
        """`hurried` is for a person who waits in an emergency: it gives up sooner."""
        self.chain_id = chain_id
        self._settings = settings
        self._hurried = hurried
        timeout = HURRIED_TIMEOUT if hurried else TIMEOUT
        self._configured = [Rpc(chain_id, url.get_secret_value(), timeout) for url in settings.url]
        self._order = list(self._configured)
        self._rests_until: dict[Rpc, float] = {}
        self._span = settings.max_range
        self._answered = 0

    @property
    def name(self) -> str:
        return self._order[0].name

    def close(self) -> None:
        for rpc in self._configured:
            rpc.close()

    def start(self, now: int) -> Block:
        """Begins a round from the first url that is not behind at this time. Returns the newest block."""
        self._order = sorted(self._configured, key=lambda rpc: self._rests_until.get(rpc, 0) > time.monotonic())
        for rpc in self._order:
            rpc.on_right_chain = False
        stale: dict[Rpc, Block] = {}
        for _ in self.each_url():
            head = self.head()
            if now - head.timestamp * 1000 <= STALE_HEAD:
                return head
            stale[self._order[0]] = head
        best = max(stale, key=lambda rpc: stale[rpc].number)
        self._order.sort(key=lambda rpc: rpc is not best)
        return stale[best]

    def each_url(self) -> Iterator[None]:
        """Puts each url first in turn, for a caller that doubts an answer."""
        for wanted in list(self._order):
            self._order.remove(wanted)
            self._order.insert(0, wanted)
            yield

    def head(self) -> Block:
        return self._ask("eth_getBlockByNumber", [["latest", False]], BLOCK)[0]

    def final(self, head: Block) -> Block:
        if self._settings.confirmations is not None:
            return self.block(max(head.number - self._settings.confirmations, 0))
        try:
            return self._ask("eth_getBlockByNumber", [["finalized", False]], BLOCK)[0]
        except NodeError as error:
            if not (error.said or isinstance(error, Unclear)) or isinstance(error, RateLimited):
                raise
            raise NodeError(f"{error} If it knows no finalized block, set `confirmations` in signerd.toml.") from error

    def block(self, number: int) -> Block:
        return self.blocks([number])[0]

    def blocks(self, numbers: Sequence[int]) -> list[Block]:
        def ask(which: Sequence[int]) -> list[Block]:
            return self._ask("eth_getBlockByNumber", [[hex(number), False] for number in which], BLOCK)

        return self._of_the_past(min(numbers), lambda: ask(numbers), lambda newest: ask([newest])) if numbers else []

    def read(self, contract: str, calls: Sequence[str], block: int) -> list[int | None]:
        """The word that each call returns. None where there was no contract."""

        def ask(some: Sequence[str], at: int) -> list[str]:
            return self._ask("eth_call", [[{"to": contract, "data": data}, hex(at)] for data in some], RETURNED)

        words = self._of_the_past(block, lambda: ask(calls, block), lambda newest: ask(calls[:1], newest))
        return [None if word == "0x" else int(word, 16) for word in words]

    def have_code(self, addresses: Sequence[str], block: int) -> list[bool]:
        found = self._ask("eth_getCode", [[address, hex(block)] for address in addresses], CODE)
        return [code not in ("0x", "0x0") for code in found]

    def logs(self, contract: str, topics: list[Any], first: int, last: int) -> list[Log]:
        def ask(start: int, end: int) -> list[Log]:
            wanted = {"address": contract, "topics": topics, "fromBlock": hex(start), "toBlock": hex(end)}
            return self._ask("eth_getLogs", [[wanted]], LOGS, can_shrink=start < end)[0]

        if first < last:  # a refusal may be for its size, which `in_ranges` finds out
            logs = ask(first, last)
        else:
            logs = self._of_the_past(first, lambda: ask(first, last), lambda newest: ask(newest, newest))
        return [log for log in logs if not log.removed and first <= log.blockNumber <= last]

    def receipts(self, transactions: Sequence[str]) -> list[list[Log]]:
        """The logs of each, or an empty list for one that the node no longer indexes."""
        try:
            found = self._ask("eth_getTransactionReceipt", [[each] for each in transactions], RECEIPT)
        except TooOld:
            return [self.receipts([each])[0] for each in transactions] if len(transactions) > 1 else [[]]
        return [receipt.logs if receipt else [] for receipt in found]

    def calls(self, transactions: Sequence[str]) -> list[Call | None]:
        """None for one that the node no longer indexes, or will not show."""
        try:
            return self._ask("eth_getTransactionByHash", [[each] for each in transactions], CALL)
        except (TooOld, NotAllowed, Unclear):
            return [self.calls([each])[0] for each in transactions] if len(transactions) > 1 else [None]

    def in_ranges(
        self, first: int, last: int, fetch: Callable[[int, int], T], newest_first: bool = False
    ) -> Iterator[tuple[int, int, T]]:
        """Covers the blocks in ranges that the provider accepts. Yields the ends of each, and what was fetched."""
        span = self._span
        while first <= last:
            start, end = (max(last - span + 1, first), last) if newest_first else (first, min(first + span - 1, last))
            try:
                fetched = fetch(start, end)
            except TimedOut:
                self._span, self._answered = max(min(span, end - start + 1) // 4, 1), 0
                raise
            except NodeError as error:
                size, temporary = end - start + 1, isinstance(error, Temporary)
                if size <= (ANY_RANGE if temporary else 1) or isinstance(error, RateLimited):
                    raise
                if temporary:
                    self.head()  # raises if it is down. If not, the range may be more than it can manage
                span, self._answered = max(size // 8, ANY_RANGE) if temporary else size // 2, 0
                continue
            self._answered += 1
            if self._answered % _WIDEN_AFTER == 0:
                span = min(2 * span, self._settings.max_range)
            self._span = span
            first, last = (first, start - 1) if newest_first else (end + 1, last)
            yield start, end, fetched

    def _of_the_past(self, block: int, ask: Callable[[], T], ask_at: Callable[[int], object]) -> T:
        """Whatever its words, a node that answers for its newest block and keeps refusing an older one has lost it."""
        try:
            return ask()
        except NodeError as error:
            if not _may_be_too_old(error) or (newest := self.head().number) <= block:
                raise
        ask_at(newest)
        try:
            return ask()
        except NodeError as error:
            if _may_be_too_old(error):
                raise TooOld(f"{self.name} answers for its newest block, but no longer for block {block}.") from error
            raise

    def _ask(
        self, method: str, questions: Sequence[list[Any]], shape: TypeAdapter[T], can_shrink: bool = False
    ) -> list[T]:
        """`can_shrink` says that the caller will ask for less if this is too large. If not, the next url is tried."""
        results: list[T] = []
        tries = 0
        while len(results) < len(questions):
            try:
                results += self._ask_any(method, questions[len(results) :], shape, can_shrink)
                tries = 0
            except NodeError as error:
                if tries >= min(_RETRIES.get(type(error), 0), 2 if self._hurried else len(PAUSES)):
                    raise
                asked = error.retry_after if isinstance(error, RateLimited) else 0
                time.sleep(max(PAUSES[tries], min(asked, 2 if self._hurried else 60)))
                tries += 1
        return results

    def _ask_any(self, method: str, questions: Sequence[list[Any]], shape: TypeAdapter[T], can_shrink: bool) -> list[T]:
        errors: dict[Rpc, NodeError] = {}
        for rpc in self._order:
            try:
                results = [shape.validate_python(result) for result in rpc.ask(method, questions)]
            except ValidationError:
                errors[rpc] = rpc.malformed(method)
            except NodeError as error:
                if isinstance(error, Reverted) or (can_shrink and isinstance(error, TooLarge)):
                    raise
                errors[rpc] = error
                if isinstance(error, TimedOut):
                    self._rests_until[rpc] = time.monotonic() + _REST
            else:
                # One that only lacks old blocks stays ahead. The others go last for the rest of the round.
                self._order.sort(key=lambda each: isinstance(errors.get(each), Temporary | TooLarge | NotAllowed))
                return results
        # History counts as gone only if no url that is down for now could have it.
        ranks = (Temporary, Unclear, TooOld, NodeError)
        raise next(error for rank in ranks for error in errors.values() if isinstance(error, rank))


def _may_be_too_old(error: NodeError) -> bool:
    return isinstance(error, Unclear) or (type(error) is NotAllowed and bool(error.said))
