"""Finds the nonces of metered payments' transfers, which no log has.

A call straight to x402's proxy has the nonce and the amount in its input, and that is proof. Any other call proves
nothing, whatever its input looks like, since a contract can do with its input what it likes. A transfer made in such a
call is excused by a payment that allows it and whose nonce was spent in the same blocks, each by one of its own.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from policy.assets import BUILT_IN
from policy.order import UPTO
from signerd.chain.errors import NodeError
from signerd.chain.node import Call, Node
from signerd.chain.token import Token
from signerd.core import evidence
from signerd.core.holdings import Event, Place
from signerd.core.payments import Payment
from signerd.core.schemes import SCHEMES
from signerd.core.schemes.upto import PERMIT2, PROXY
from signerd.core.store.transaction import Store

# By the selectors of `settle` and `settleWithPermit`: how many words come before the payment's.
_PERMIT_WORDS = {"0xff11e7b4": 0, "0x016c1748": 5}


class Settlement(NamedTuple):
    """The words of the proxy's input, in their order."""

    token: int
    ceiling: int
    nonce: int
    deadline: int
    amount: int
    owner: int
    payee: int
    permit: int | None  # its value, which the proxy holds to the ceiling

    def is_from(self, place: Place) -> bool:
        return (self.token, self.owner) == (int(place.asset, 16), int(place.wallet, 16))


def with_nonces(store: Store, node: Node, events: list[Event], hurried: bool = False) -> list[Event]:
    """Given all of one token's events in some blocks. With `hurried`, a node that shows no input is done without."""
    if not (untied := [each for each in events if _is_untied(each)]):
        return events
    with store.read() as tx:
        since = min(each.time for each in untied)
        signed = [each for place in {e.place for e in untied} for each in evidence.metered_after(tx, place, since)]
        booked = {each for each in untied if evidence.is_booked(tx, each)}
        # A payment that a restore has forgotten needs its nonce too, or its request id could be paid again.
        if not signed and not tx.unchecked_policy.metered:
            return events
    events = _decoded(node, events, hurried)
    hidden = [each for each in events if _is_untied(each) and each not in booked]
    inferred: dict[Event, str] = {}
    if any(_allows(payment, event) for event in hidden for payment in signed):
        spent, later = _spent_meanwhile(node, signed, events, hurried)
        taken = {each.nonce for each in (*events, *later) if each.scheme == UPTO}
        inferred = _matched([*hidden, *filter(_is_untied, later)], [each for each in spent if each.nonce not in taken])
    excused = {each.transaction for each in (*inferred, *booked)}
    return [
        each._replace(nonce=inferred[each], scheme=UPTO, inferred=True) if each in inferred else each
        for each in events
        if not (each.transaction in excused and _may_be_remainder(each))
    ]


def read_settlement(call: Call | None) -> Settlement | None:
    """The proxy ignores bytes after its arguments, and so does this."""
    if call is None or call.to != PROXY.lower() or (skipped := _PERMIT_WORDS.get(call.input[:10].lower())) is None:
        return None
    words = [call.input[10 + 64 * at : 74 + 64 * at] for at in range(skipped, skipped + 7)]
    if len(words[-1]) < 64:
        return None
    token, ceiling, nonce, deadline, amount, owner, payee = (int(word, 16) for word in words)
    return Settlement(token, ceiling, nonce, deadline, amount, owner, payee, ceiling if skipped else None)


def _is_untied(event: Event) -> bool:
    return event.kind == "out" and not (event.nonce or event.nearby_nonce)


def _may_be_remainder(event: Event) -> bool:
    """Some tokens log what is left of an allowance as it is used. USDC does not, and the alarm still sees a rise."""
    return event.kind == "approval" and event.other == PERMIT2 and event.place[:2] not in BUILT_IN


def _decoded(node: Node, events: list[Event], hurried: bool) -> list[Event]:
    transfers = Counter(each.transaction for each in events if each.kind == "out")
    asked = [each.transaction for each in events if _is_untied(each) and transfers[each.transaction] == 1]
    found: dict[str, Settlement | None] = {}
    with suppress(*[NodeError] * hurried):
        found = dict(zip(asked, map(read_settlement, node.calls(asked)), strict=True))
    decoded = []
    for event in events:
        if (call := found.get(event.transaction)) and call.is_from(event.place):
            if _is_untied(event) and (call.payee, call.amount) == (int(event.other, 16), event.amount):
                event = event._replace(nonce=f"0x{call.nonce:064x}", scheme=UPTO)
            elif event.kind == "approval" and event.other == PERMIT2 and event.amount != call.permit:
                continue  # the proxy takes no other permit, so this is what is left of the allowance
        decoded.append(event)
    return decoded


def _spent_meanwhile(
    node: Node, signed: Sequence[Payment], events: Sequence[Event], hurried: bool
) -> tuple[list[Payment], list[Event]]:
    """The payments whose nonces were spent in the events' blocks.

    A pruned node tells only what is spent by now, so then the later events have a claim to those nonces as well.
    """
    token, first, last = Token(node, signed[0].asset), min(e.block for e in events), max(e.block for e in events)

    def spent_at(block: int, payments: Sequence[Payment]) -> list[Payment]:
        nonces = list({(each.wallet, each.nonce) for each in payments})
        states = dict(zip(nonces, token.spent(SCHEMES[UPTO], nonces, block), strict=True)) if nonces else {}
        return [each for each in payments if states[each.wallet, each.nonce]]

    with suppress(NodeError):
        spent = spent_at(last, signed)
        before = {each.id for each in spent_at(first - 1, spent)}
        return [each for each in spent if each.id not in before], []
    head = max(node.head().number, last)
    later = [each for _, found in token.history({p.wallet for p in signed}, last + 1, head) for each in found]
    return spent_at(head, signed), _decoded(node, later, hurried)


def _matched(transfers: Sequence[Event], spent: list[Payment]) -> dict[Event, str]:
    """The largest transfer first, each with the payment that ends soonest, which leaves the most for the others."""
    nonces = {}
    for event in sorted(transfers, key=lambda each: -each.amount):
        if fitting := [each for each in spent if _allows(each, event)]:
            nonces[event] = min(fitting, key=lambda each: (each.valid_before, each.id)).nonce
            spent = [each for each in spent if each.nonce != nonces[event]]
    return nonces


def _allows(payment: Payment, event: Event) -> bool:
    alike = payment.place == event.place and event.time < payment.valid_before
    return alike and SCHEMES[UPTO].accounts_for(payment.authorization, event.other, event.amount)
