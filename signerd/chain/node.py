"""A chain node's JSON-RPC, within whatever limits its provider sets."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, StringConstraints, TypeAdapter, ValidationError

from policy.assets import network_name
from signerd.chain.web import JsonServer, Response
from signerd.errors import Unavailable
from signerd.settings.chain import ChainSettings

T = TypeVar("T")

TIMEOUT = 20
PAUSES = (0.5, 1, 2, 4, 8)  # seconds, while the provider asks for fewer requests

_MAX_BATCH = 50
_WIDEN_AFTER = 20  # ranges in a row that were answered
# Providers share no error code: -32005 means too many requests at one, and too many logs at another.
_SLOW_DOWN = re.compile(r"\brate\b|rate.?limit|too many requests|per second|/second|throughput", re.IGNORECASE)


def _number(text: object) -> int:
    if not isinstance(text, str) or not re.fullmatch("0x[0-9a-fA-F]{1,12}", text):
        raise ValueError("not a quantity")
    return int(text, 16)


Number = Annotated[int, BeforeValidator(_number)]
Word = Annotated[str, StringConstraints(pattern="^0x[0-9a-fA-F]{64}$", to_lower=True)]


class Block(BaseModel):
    number: Number
    hash: Word
    timestamp: Number


class Log(BaseModel):
    address: Annotated[str, StringConstraints(to_lower=True)]
    topics: list[Word]
    data: str
    blockNumber: Number
    logIndex: Number
    transactionHash: Word
    blockTimestamp: Number | None = None
    removed: bool = False


class _Receipt(BaseModel):
    logs: list[Log]


_NUMBER: TypeAdapter[int] = TypeAdapter(Number)
_BLOCK: TypeAdapter[Block | None] = TypeAdapter(Block | None)
_RECEIPT: TypeAdapter[_Receipt | None] = TypeAdapter(_Receipt | None)
_LOGS = TypeAdapter(list[Log])
_RETURNED: TypeAdapter[str] = TypeAdapter(Annotated[str, StringConstraints(pattern="^0x([0-9a-fA-F]{64})?$")])


class NodeError(Unavailable):
    pass


class Refused(NodeError):
    """The node works, but not for this request: it may be too large, or about state that was pruned."""


class Node:
    def __init__(self, chain_id: int, settings: ChainSettings) -> None:
        self.chain_id = chain_id
        self._settings = settings
        self._server = JsonServer(settings.url.get_secret_value(), TIMEOUT)
        self.name = f"The node at {self._server.host}"
        self._batch = _MAX_BATCH
        self._span = settings.max_range
        self._answered = 0

    def close(self) -> None:
        self._server.close()

    def check_network(self) -> None:
        (found,) = self._ask("eth_chainId", [[]], _NUMBER)
        if found != self.chain_id:
            raise NodeError(
                f"{self.name} is on the wrong chain: {network_name(found)}, not {network_name(self.chain_id)}. "
                "Correct its url in signerd.toml."
            )

    def head(self) -> Block:
        return self.blocks(["latest"])[0]

    def final(self, head: Block) -> Block:
        if self._settings.confirmations is not None:
            return self.blocks([max(head.number - self._settings.confirmations, 0)])[0]
        try:
            return self.blocks(["finalized"])[0]
        except Refused as error:
            raise NodeError(f"{error} If it knows no finalized block, set `confirmations` in signerd.toml.") from error

    def blocks(self, which: Sequence[int | str]) -> list[Block]:
        found = [block for block in self._blocks(which) if block]
        if len(found) < len(which):
            raise Refused(f"{self.name} lacks a block that it should have.")
        return found

    def block_before(self, seconds: int, newest: Block) -> Block:
        """The last block before that time, or the oldest that the node has."""
        if newest.timestamp < seconds:
            return newest
        low, before, after = -1, None, newest
        while after.number - low > 1:
            middle = (low + after.number) // 2
            try:
                (block,) = self._blocks([middle])
            except Refused:
                block = None
            if block and block.timestamp >= seconds:
                after = block
            else:
                low, before = middle, block
        return before or after

    def read(self, contract: str, calls: Sequence[str], block: int) -> list[int | None]:
        """The word that each call returns. None where there was no contract."""
        questions = [[{"to": contract, "data": data}, hex(block)] for data in calls]
        return [None if word == "0x" else int(word, 16) for word in self._ask("eth_call", questions, _RETURNED)]

    def logs(self, contract: str, topics: list[Any], first: int, last: int) -> list[Log]:
        wanted = {"address": contract, "topics": topics, "fromBlock": hex(first), "toBlock": hex(last)}
        (logs,) = self._ask("eth_getLogs", [[wanted]], _LOGS)
        return [log for log in logs if not log.removed and first <= log.blockNumber <= last]

    def receipts(self, transactions: Sequence[str]) -> list[list[Log]]:
        """The logs of each, or an empty list for one that the node no longer indexes."""
        found = self._ask("eth_getTransactionReceipt", [[each] for each in transactions], _RECEIPT)
        return [receipt.logs if receipt else [] for receipt in found]

    def in_ranges(self, first: int, last: int, fetch: Callable[[int, int], T]) -> Iterator[tuple[int, T]]:
        """Covers the blocks in ranges that the provider accepts. Yields the end of each, and what was fetched."""
        span = self._span
        while first <= last:
            end = min(first + span - 1, last)
            try:
                fetched = fetch(first, end)
            except Refused:
                if end == first:
                    raise
                span, self._answered = (end - first + 1) // 2, 0
                continue
            except NodeError as error:
                if isinstance(error.__cause__, TimeoutError):
                    self._span, self._answered = max(span // 4, 1), 0
                raise
            self._answered += 1
            if self._answered % _WIDEN_AFTER == 0:
                span = min(2 * span, self._settings.max_range)
            first, self._span = end + 1, span
            yield end, fetched

    def _blocks(self, which: Sequence[int | str]) -> list[Block | None]:
        return self._ask("eth_getBlockByNumber", [[hex(n) if isinstance(n, int) else n, False] for n in which], _BLOCK)

    def _ask(self, method: str, questions: Sequence[list[Any]], shape: TypeAdapter[T]) -> list[T]:
        results: list[Any] = []
        pauses = iter(PAUSES)
        while waiting := questions[len(results) : len(results) + self._batch]:
            answer, replies = self._post(method, waiting)
            failed = next((n for n, reply in enumerate(replies) if "result" not in reply or reply.get("error")), None)
            results += [reply["result"] for reply in replies[:failed]]
            if failed is None:
                pauses = iter(PAUSES)
                continue
            error = replies[failed].get("error")
            said = error.get("message") if isinstance(error, dict) else error
            if answer.status == 429 or _SLOW_DOWN.search(str(said)):
                if failed:
                    pauses = iter(PAUSES)
                else:
                    self._batch = max(min(self._batch, len(waiting)) // 2, 1) if len(waiting) > 1 else self._batch
                self._pause(next(pauses, None), answer)
            elif answer.status in (401, 403):
                raise NodeError(f"{self.name} answered HTTP {answer.status}. Check the API key in its url.")
            elif len(waiting) > 1 and (not isinstance(answer.body, list) or not said or "batch" in str(said).lower()):
                self._batch = len(waiting) // 2
            elif said or answer.status == 413:
                raise Refused(f"{self.name} refused {method}: {self._server.shown(said or 'too large')}.")
            else:
                raise NodeError(f"{self.name} is down, or is not a node: HTTP {answer.status} without a result.")
        try:
            return [shape.validate_python(result) for result in results]
        except ValidationError:
            raise NodeError(f"{self.name} gave a malformed answer to {method}.") from None

    def _post(self, method: str, questions: Sequence[list[Any]]) -> tuple[Response, list[dict[str, Any]]]:
        """One reply for each question, in order. An error for the whole batch is the reply to each."""
        calls = [{"jsonrpc": "2.0", "id": n, "method": method, "params": each} for n, each in enumerate(questions)]
        try:
            answer = self._server.post(calls if len(calls) > 1 else calls[0])
        except (TimeoutError, ConnectionError) as error:
            raise NodeError(f"{self.name} is down: {error}.") from error
        if isinstance(answer.body, dict):
            return answer, [answer.body if len(calls) == 1 else {"error": answer.body.get("error")}] * len(calls)
        listed = answer.body if isinstance(answer.body, list) else []
        by_id = {str(reply.get("id")): reply for reply in listed if isinstance(reply, dict)}
        return answer, [by_id.get(str(n), {}) for n in range(len(calls))]

    def _pause(self, seconds: float | None, answer: Response) -> None:
        if seconds is None:
            raise NodeError(f"{self.name} keeps asking for fewer requests. Raise `poll` in signerd.toml.")
        asked = int(answer.retry_after) if re.fullmatch("[0-9]{1,6}", answer.retry_after) else 0
        time.sleep(max(seconds, min(asked, 60)))
