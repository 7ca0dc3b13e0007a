"""A token's logs, turned into what happened to some wallets."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import pairwise
from typing import Literal

from hardware.messages import keccak256
from policy.address import Address, parse_address
from signerd.chain.node import Log, Node
from signerd.core.holdings import Event, Place

TRANSFER = "0x" + keccak256(b"Transfer(address,address,uint256)").hex()
USED = "0x" + keccak256(b"AuthorizationUsed(address,bytes32)").hex()
CANCELLED = "0x" + keccak256(b"AuthorizationCanceled(address,bytes32)").hex()
APPROVAL = "0x" + keccak256(b"Approval(address,address,uint256)").hex()

# On Arc, USDC is also the native coin. This address logs each movement of it, with 18 decimals for the token's 6.
NATIVE_LOGGER = "0x" + "ff" * 19 + "fe"
_NATIVE_SCALE = 10**12
_NATIVE_TOKENS = {(chain_id, "0x3600000000000000000000000000000000000000") for chain_id in (5042, 5042002)}


def is_native(chain_id: int, asset: Address) -> bool:
    return (chain_id, asset) in _NATIVE_TOKENS


class EventReader:
    def __init__(self, node: Node, asset: Address, wallets: Iterable[Address]) -> None:
        self._node = node
        self._asset = asset
        self._native = is_native(node.chain_id, asset)
        self._wallets = {"0x" + wallet[2:].lower().rjust(64, "0"): wallet for wallet in wallets}  # by topic

    def logs(self, first: int, last: int) -> list[Log]:
        topics, logs = list(self._wallets), []
        for source in [self._asset, *[NATIVE_LOGGER] * self._native]:
            logs += self._node.logs(source, [[TRANSFER, USED, CANCELLED, APPROVAL], topics], first, last)
            logs += self._node.logs(source, [TRANSFER, None, topics], first, last)
        return logs

    def events(self, logs: list[Log]) -> list[Event]:
        """In order."""
        logs, repeats = self._tidy(given := logs)
        # Half of a payment would look like a theft, so whatever is not a plain pair is read again from its receipt.
        doubtful = [key[0] for key, sent in _by_sender(logs, self._wallets).items() if not _is_plain(sent, repeats)]
        from_receipts = [log for receipt in self._node.receipts(list(dict.fromkeys(doubtful))) for log in receipt]
        logs, repeats = self._tidy([*given, *from_receipts])
        whole = {log.transactionHash for log in from_receipts}

        events = [
            self._event(log, "in") for log in logs if log.topics[0] == TRANSFER and log.topics[2] in self._wallets
        ]
        for sent in _by_sender(logs, self._wallets).values():
            use = None
            for log in sent:
                if log.topics[0] == USED:
                    use = log
                elif log.topics[0] == CANCELLED:
                    events.append(self._event(log, "cancel", log.topics[2]))
                elif log.topics[0] == APPROVAL:
                    events.append(self._event(log, "approval")._replace(amount=int(log.data[2:66] or "0", 16)))
                else:
                    nonce = use.topics[2] if use else None
                    # With no receipt, the logs between the two may have been dropped, and this be another's transfer.
                    if use and log.transactionHash not in whole and not _adjoin(use, log, repeats):
                        events.append(self._event(log, "out")._replace(nearby_nonce=nonce))
                    else:
                        events.append(self._event(log, "out", nonce))
                    use = None
        # Anyone can forge a transfer or an allowance of nothing.
        meant = (event for event in events if event.amount or event.nonce or event.nearby_nonce)
        return self._timed(sorted(meant, key=lambda event: (event.block, event.position)))

    def _event(self, log: Log, kind: Literal["in", "out", "cancel", "approval"], nonce: str | None = None) -> Event:
        own, other = (2, 1) if kind == "in" else (1, 1 if kind == "cancel" else 2)
        amount = _value(log)
        if log.address == NATIVE_LOGGER:
            # Rounded against the wallet, so that a fraction of a unit never looks like a shortfall.
            amount = amount // _NATIVE_SCALE if kind == "in" else -(-amount // _NATIVE_SCALE)
        place = Place(self._node.chain_id, self._asset, self._wallets[log.topics[own]])
        where = log.blockNumber, log.logIndex, log.blockTimestamp or 0, log.transactionHash
        return Event(place, *where, kind, parse_address("0x" + log.topics[other][-40:]), amount, nonce)

    def _tidy(self, logs: Iterable[Log]) -> tuple[list[Log], set[tuple[int, int]]]:
        """This token's logs, each once and in order, and the places of native ones that only repeat one of those."""
        sources = {
            self._asset.lower(): (TRANSFER, USED, CANCELLED, APPROVAL),
            NATIVE_LOGGER: (TRANSFER,) * self._native,
        }
        found = {
            (log.blockNumber, log.logIndex): log
            for log in logs
            if len(log.topics) == 3 and log.topics[0] in sources.get(log.address, ())
        }
        native = defaultdict(list)
        for place, log in sorted(found.items(), reverse=True):
            if log.address == NATIVE_LOGGER:
                native[log.transactionHash, *log.topics, _value(log)].append(place)
        repeats = {
            twins.pop()
            for log in found.values()
            if log.address != NATIVE_LOGGER
            and (twins := native.get((log.transactionHash, *log.topics, _value(log) * _NATIVE_SCALE)))
        }
        return [found[place] for place in sorted(found.keys() - repeats)], repeats

    def _timed(self, events: list[Event]) -> list[Event]:
        """Only some nodes put the block's time in a log."""
        numbers = sorted({event.block for event in events if not event.time})
        times = dict(zip(numbers, (block.timestamp for block in self._node.blocks(numbers)), strict=True))
        return [event._replace(time=event.time or times[event.block]) for event in events]


def _value(log: Log) -> int:
    return int(log.data[2:66] or "0", 16) if log.topics[0] == TRANSFER else 0


def _by_sender(logs: list[Log], wallets: Collection[str]) -> dict[tuple[str, str], list[Log]]:
    found = defaultdict(list)
    for log in logs:
        if log.topics[1] in wallets:
            found[log.transactionHash, log.topics[1]].append(log)
    return found


def _adjoin(use: Log, transfer: Log, repeats: Collection[tuple[int, int]]) -> bool:
    following = use.logIndex + 1 + ((use.blockNumber, use.logIndex + 1) in repeats)
    return transfer.logIndex == following and transfer.address == use.address


def _is_plain(sent: list[Log], repeats: Collection[tuple[int, int]]) -> bool:
    """Whether each use of a nonce is followed at once by its transfer, and no other transfer moves anything."""
    paired = {
        log.logIndex
        for use, transfer in pairwise(sent)
        if (use.topics[0], transfer.topics[0]) == (USED, TRANSFER) and _adjoin(use, transfer, repeats)
        for log in (use, transfer)
    }
    return not any(log.topics[0] == USED or _value(log) for log in sent if log.logIndex not in paired)
