"""An EIP-3009 token on a node: what happened to some wallets, their state, and the calls that spend or cancel."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from hardware.messages import Cancel, Message, keccak256
from policy.address import Address, parse_address
from signerd.chain.node import Block, Log, Node, NodeError, Refused
from signerd.store.holdings import Place

TRANSFER = "0x" + keccak256(b"Transfer(address,address,uint256)").hex()
USED = "0x" + keccak256(b"AuthorizationUsed(address,bytes32)").hex()
CANCELLED = "0x" + keccak256(b"AuthorizationCanceled(address,bytes32)").hex()


class Event(NamedTuple):
    place: Place
    block: int
    position: int
    time: int  # of the block, in seconds
    transaction: str
    kind: Literal["in", "out", "cancel"]
    other: Address  # the wallet at the other end
    amount: int
    nonce: str | None  # of the authorization, if there was one


class Token:
    def __init__(self, node: Node, asset: Address) -> None:
        self._node = node
        self._asset = asset

    def history(self, wallets: Collection[Address], first: int, last: int) -> Iterator[tuple[int, list[Event]]]:
        """Range by range: its last block, and its events in order."""
        topics = {f"0x{_word(wallet)}": wallet for wallet in wallets}

        def fetch(start: int, end: int) -> list[Log]:
            sent = self._node.logs(self._asset, [[TRANSFER, USED, CANCELLED], list(topics)], start, end)
            return sent + self._node.logs(self._asset, [TRANSFER, None, list(topics)], start, end)

        for end, logs in self._node.in_ranges(first, last, fetch):
            yield end, self._events(logs, topics)

    def balances(self, wallets: Sequence[Address], block: int) -> list[int]:
        """Nothing is held in a block before the contract existed."""
        calls = [_call("balanceOf(address)", wallet) for wallet in wallets]
        return [word or 0 for word in self._node.read(self._asset, calls, block)]

    def spent(self, nonces: Sequence[tuple[Address, str]], block: int) -> list[bool]:
        """Whether each wallet's nonce was used or cancelled."""
        calls = [_call("authorizationState(address,bytes32)", *each) for each in nonces]
        words = self._node.read(self._asset, calls, block)
        if None in words:
            raise Refused(f"{self._node.name} has no contract at {self._asset} in block {block}.")
        return [word != 0 for word in words]

    def final_balances(self, wallets: Sequence[Address], final: Block) -> list[int]:
        """A pruned node has forgotten the state of a final block, which is then worked back from the newest."""
        try:
            return self.balances(wallets, final.number)
        except Refused:
            head = self._newer_than(final)
        found = dict(zip(wallets, self.balances(wallets, head.number), strict=True))
        for event in self._since(wallets, final, head):
            found[event.place.wallet] -= event.amount if event.kind == "in" else -event.amount
        return list(found.values())

    def finally_spent(self, nonces: Sequence[tuple[Address, str]], final: Block) -> list[bool | None]:
        """None where that cannot be told yet. A nonce that is unspent in a later block was unspent in the final one."""
        try:
            return list(self.spent(nonces, final.number))
        except Refused:
            head = self._newer_than(final)
        states = dict(zip(nonces, self.spent(nonces, head.number), strict=True))
        wallets = {wallet for (wallet, _), spent in states.items() if spent}
        recent = {(event.place.wallet, event.nonce) for event in self._since(wallets, final, head)} if wallets else ()
        return [None if each in recent else states[each] for each in nonces]

    def _newer_than(self, final: Block) -> Block:
        head = self._node.head()
        if head.number < final.number:
            raise NodeError(f"{self._node.name} is behind: its newest block is older than its final one.")
        return head

    def _since(self, wallets: Collection[Address], final: Block, head: Block) -> list[Event]:
        events = [event for _, found in self.history(wallets, final.number + 1, head.number) for event in found]
        if self._node.blocks([head.number])[0].hash != head.hash:
            raise NodeError(f"{self._node.name} changed its newest blocks while they were read. Try again.")
        return events

    def _events(self, logs: list[Log], wallets: dict[str, Address]) -> list[Event]:
        # Half of a payment would look like a theft, so whatever is not a plain pair is read again from its receipt.
        doubtful = [
            transaction
            for (transaction, _), sent in _by_sender(self._tidy(logs), wallets).items()
            if not _is_plain(sent)
        ]
        receipts = self._node.receipts(list(dict.fromkeys(doubtful)))
        logs = self._tidy([*logs, *(log for receipt in receipts for log in receipt)])
        whole = {log.transactionHash for receipt in receipts for log in receipt}

        def event(log: Log, kind: Literal["in", "out", "cancel"], nonce: str | None = None) -> Event:
            own, other = (2, 1) if kind == "in" else (1, 1 if kind == "cancel" else 2)
            place = Place(self._node.chain_id, self._asset, wallets[log.topics[own]])
            where = log.blockNumber, log.logIndex, log.blockTimestamp or 0, log.transactionHash
            return Event(place, *where, kind, parse_address("0x" + log.topics[other][-40:]), self._amount(log), nonce)

        events = [event(log, "in") for log in logs if log.topics[0] == TRANSFER and log.topics[2] in wallets]
        for sent in _by_sender(logs, wallets).values():
            use = None
            for log in sent:
                if log.topics[0] == USED:
                    use = log
                elif log.topics[0] == CANCELLED:
                    events.append(event(log, "cancel", log.topics[2]))
                else:
                    # With no receipt, the logs between the two may have been dropped, and this be another's transfer.
                    paired = use and (log.transactionHash in whole or log.logIndex == use.logIndex + 1)
                    events.append(event(log, "out", use.topics[2] if use and paired else None))
                    use = None
        # Anyone can forge a transfer of nothing.
        return self._timed(sorted((e for e in events if e.amount or e.nonce), key=lambda e: (e.block, e.position)))

    def _tidy(self, logs: Iterable[Log]) -> list[Log]:
        """This token's three kinds of log, each once and in order."""
        found = {
            (log.blockNumber, log.logIndex): log
            for log in logs
            if log.address == self._asset.lower()
            and len(log.topics) == 3
            and log.topics[0] in (TRANSFER, USED, CANCELLED)
        }
        return [found[place] for place in sorted(found)]

    def _amount(self, log: Log) -> int:
        try:
            return int.from_bytes(bytes.fromhex(log.data[2:66])) if log.topics[0] == TRANSFER else 0
        except ValueError:
            raise NodeError(f"{self._node.name} gave a malformed log.") from None

    def _timed(self, events: list[Event]) -> list[Event]:
        """Only some nodes put the block's time in a log."""
        numbers = sorted({event.block for event in events if not event.time})
        times = dict(zip(numbers, (block.timestamp for block in self._node.blocks(numbers)), strict=True))
        return [event._replace(time=event.time or times[event.block]) for event in events]


def calldata(message: Message, signature: bytes) -> str:
    """The call that submits a signed message, in the form with v, r and s that EIP-3009 defines."""
    types = ",".join(kind for kind, _ in message.FIELDS)
    name = "cancelAuthorization" if isinstance(message, Cancel) else "transferWithAuthorization"
    values = *message.values(), signature[64], signature[:32], signature[32:64]
    return _call(f"{name}({types},uint8,bytes32,bytes32)", *values)


def _by_sender(logs: list[Log], wallets: Collection[str]) -> dict[tuple[str, str], list[Log]]:
    found = defaultdict(list)
    for log in logs:
        if log.topics[1] in wallets:
            found[log.transactionHash, log.topics[1]].append(log)
    return found


def _is_plain(sent: list[Log]) -> bool:
    """Whether each use of a nonce is followed at once by its transfer, and no other transfer moves anything."""
    paired = {
        log.logIndex
        for use, transfer in pairwise(sent)
        if (use.topics[0], transfer.topics[0]) == (USED, TRANSFER) and transfer.logIndex == use.logIndex + 1
        for log in (use, transfer)
    }
    lone = [log for log in sent if log.logIndex not in paired]
    return not any(log.topics[0] == USED or log.data[2:].strip("0") for log in lone)


def _call(function: str, *values: str | int | bytes) -> str:
    return "0x" + keccak256(function.encode())[:4].hex() + "".join(map(_word, values))


def _word(value: str | int | bytes) -> str:
    """A number, bytes, or text in hex."""
    if isinstance(value, int):
        return f"{value:064x}"
    return (value.hex() if isinstance(value, bytes) else value[2:].lower()).rjust(64, "0")
