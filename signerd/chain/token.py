"""An EIP-3009 token on a node: what happened to some wallets, their state, and the calls that spend or cancel."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from hardware.messages import Cancel, Permit, Transfer, keccak256
from policy.address import Address
from signerd.chain.errors import NodeError, Reverted, Temporary, TooOld, Unclear
from signerd.chain.events import EventReader
from signerd.chain.node import Block, Node
from signerd.core.balances import Obstacle
from signerd.core.covers import Allowance
from signerd.core.holdings import Event
from signerd.core.schemes.scheme import Scheme
from signerd.core.schemes.upto import PERMIT2, PROXY

T = TypeVar("T")

_SETTLED_IN = 16  # blocks after which each of a provider's backends should have the logs


class Token:
    def __init__(self, node: Node, asset: Address) -> None:
        self._node = node
        self._asset = asset

    def history(self, wallets: Collection[Address], first: int, last: int) -> Iterator[tuple[int, list[Event]]]:
        """Range by range: its last block, and its events in order."""
        reader = EventReader(self._node, self._asset, wallets)
        for _, end, logs in self._node.in_ranges(first, last, reader.logs):
            yield end, reader.events(logs)

    def balances(self, wallets: Sequence[Address], block: int) -> list[int]:
        """Nothing is held in a block before the contract existed."""
        return [word or 0 for word in self.balances_if_deployed(wallets, block)]

    def balances_if_deployed(self, wallets: Sequence[Address], block: int) -> list[int | None]:
        return self._node.read(self._asset, [_call("balanceOf(address)", wallet) for wallet in wallets], block)

    def spent(self, scheme: Scheme, nonces: Sequence[tuple[Address, str]], block: int) -> list[bool]:
        """Whether each wallet's nonce was used or cancelled."""
        contract, views = scheme.nonce_contract(self._asset), [scheme.nonce_view(*each) for each in nonces]
        words = self._node.read(contract, [_call(view.function, *view.arguments) for view in views], block)
        if None in words:
            raise Unclear(f"{self._node.name} has no contract at {contract} in block {block}.")
        return [scheme.is_spent(nonce, word or 0) for (_, nonce), word in zip(nonces, words, strict=True)]

    def allowances(self, wallets: Sequence[Address], block: int) -> list[Allowance]:
        """For Permit2."""
        asked = [_call("allowance(address,address)", wallet, PERMIT2) for wallet in wallets]
        try:
            words = self._node.read(self._asset, asked + [_call("nonces(address)", each) for each in wallets], block)
        except Reverted:
            return [Allowance(0, None)] * len(wallets)
        return [Allowance(amount or 0, nonce) for amount, nonce in zip(words, words[len(wallets) :], strict=False)]

    def obstacles(self, wallets: Sequence[Address], block: int) -> list[list[Obstacle]]:
        """For each wallet, what would make the token refuse its signatures."""
        (paused,) = self._flags([_call("paused()")], block)
        listed = self._flags([_call("isBlacklisted(address)", wallet) for wallet in wallets], block)
        names: tuple[Obstacle, ...] = "paused", "blacklisted", "code"
        return [
            [name for name, present in zip(names, (paused, *flags), strict=True) if present]
            for flags in zip(listed, self._node.have_code(wallets, block), strict=True)
        ]

    def final_balances(self, wallets: Sequence[Address], final: Block) -> list[int]:
        """A pruned node has forgotten the state of a final block, which is then worked back from a newer one."""
        block, balances = self._from(final, lambda number: self.balances(wallets, number))
        found = dict(zip(wallets, balances, strict=True))
        for event in self._between(wallets, final, block):
            found[event.place.wallet] -= event.change
        return list(found.values())

    def finally_spent(self, scheme: Scheme, nonces: Sequence[tuple[Address, str]], final: Block) -> list[bool | None]:
        """None where that cannot be told yet. A nonce that is unspent in a later block was unspent in the final one."""
        block, states = self._from(final, lambda number: self.spent(scheme, nonces, number))
        wallets = {wallet for (wallet, _), spent in zip(nonces, states, strict=True) if spent}
        recent = {(event.place.wallet, event.nonce) for event in self._between(wallets, final, block)}
        return [None if each in recent else spent for each, spent in zip(nonces, states, strict=True)]

    def _flags(self, calls: Sequence[str], block: int) -> list[bool]:
        """These are Circle's functions. A token without them reverts."""
        try:
            return [bool(word) for word in self._node.read(self._asset, calls, block)]
        except (Reverted, Unclear):
            return [False] * len(calls)

    def _from(self, final: Block, ask: Callable[[int], T]) -> tuple[Block, T]:
        """Asks at the final block or, failing that, at a later one."""
        # Not only for TooOld: one url may be down while the next is pruned.
        with suppress(NodeError):
            return final, ask(final.number)
        head = self._node.head()
        if head.number < final.number:
            raise Temporary(f"{self._node.name} is behind: its newest block is older than its final one.")
        if head.number - _SETTLED_IN > final.number:
            with suppress(TooOld):
                block = self._node.block(head.number - _SETTLED_IN)
                return block, ask(block.number)
        return head, ask(head.number)

    def _between(self, wallets: Collection[Address], final: Block, last: Block) -> list[Event]:
        if not wallets or last.number == final.number:
            return []
        events = [event for _, found in self.history(wallets, final.number + 1, last.number) for event in found]
        if self._node.block(last.number).hash != last.hash:
            raise Temporary(f"{self._node.name} changed its newest blocks while they were read. Try again.")
        return events


def has_metering(node: Node, block: int) -> bool:
    return all(node.have_code([PERMIT2, PROXY], block))


def calldata(message: Transfer | Cancel | Permit, signature: bytes) -> str:
    """The call that submits a signed message, in the form with v, r and s that EIP-3009 and EIP-2612 define."""
    if isinstance(message, Permit):
        terms = (
            message.sender,
            PERMIT2,
            message.value,
            message.deadline,
            signature[64],
            signature[:32],
            signature[32:64],
        )
        return _call("permit(address,address,uint256,uint256,uint8,bytes32,bytes32)", *terms)
    types = ",".join(kind for kind, _ in message.FIELDS)
    name = "cancelAuthorization" if isinstance(message, Cancel) else "transferWithAuthorization"
    values = *message.values(), signature[64], signature[:32], signature[32:64]
    return _call(f"{name}({types},uint8,bytes32,bytes32)", *values)


def _call(function: str, *values: str | int | bytes) -> str:
    return "0x" + keccak256(function.encode())[:4].hex() + "".join(map(_word, values))


def _word(value: str | int | bytes) -> str:
    """A number, bytes, or text in hex."""
    if isinstance(value, int):
        return f"{value:064x}"
    return (value.hex() if isinstance(value, bytes) else value[2:].lower()).rjust(64, "0")
