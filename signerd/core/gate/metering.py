"""Whether a wallet can make a metered payment now, and whether that carries a permit. It changes nothing.

A permit replaces the allowance, and the token takes a wallet's permits strictly in turn. So:

1. A payment goes without one only if the allowance covers its ceiling and all others that are open.
2. It carries one only if the allowance is below its ceiling, so that the permit can only raise it, and no other
   ceiling is open and no operator's permit can still be mined.
3. A ceiling is open until a block shows its nonce used or its time over, or its seller waives it: by charging nothing,
   or by answering with an error. Otherwise each such answer would stop the wallet for `max_validity`.
4. A retry is signed anew if its signature cannot settle, as when another permit has taken its turn.

The allowance and the permit's nonce are a node's word, and a waiver is a client's. If either is false, a payment fails
to settle, and no more. Neither frees any budget.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from policy.assets import network_name
from policy.verdict import ALLOWANCE_BUSY, ALLOWANCE_UNREAD, Code, Denial
from policy.window import SECOND
from signerd.core import covers, holdings, permits
from signerd.core.covers import Allowance, Ceiling
from signerd.core.holdings import Place
from signerd.core.payments import Payment
from signerd.core.store.transaction import Transaction
from signerd.text.values import iso

MAX_OPEN = 1000  # ceilings of one wallet, since each payment reads them all under the lock
_RETRY_AFTER = 2 * SECOND


class Host(NamedTuple):
    """What a daemon knows from its own settings, and the store does not."""

    is_attended: Callable[[str], bool] = lambda device: False
    nodes: Collection[int] = ()  # chain ids. The store knows a node only once it has been asked
    waits: bool = True  # for an allowance that is busy or unread, so the rules leave that to step 1


NO_HOST = Host()


class Draw(NamedTuple):
    """How a payment draws on the allowance."""

    permit_nonce: int | None = None
    earlier: Ceiling | None = None  # its purchase's
    is_spent: bool = False  # its nonce is, so it draws nothing


class Meter:
    """One wallet's allowance, as one purchase finds it."""

    def __init__(self, tx: Transaction, place: Place, attempts: Sequence[Payment], host: Host) -> None:
        self._tx, self._place, self._attempts, self._host = tx, place, attempts, host
        cover = covers.get(tx, place)
        self._allowance = cover.allowance if cover else None
        self._block_time = cover.block_time if cover else 0
        self._others = covers.open_ceilings(tx, place) if self._allowance else {}
        self._own = self._others.pop(attempts[0].nonce, None) if attempts else None
        self._standing = permits.valid_after(tx, place, self._block_time) if self._allowance else []
        self._has_node = bool(cover) or place.chain_id in host.nodes or _has_been_asked(tx, place.chain_id)

    def draw(self, agent: str, ceiling: int) -> Draw | Denial:
        network, allowance = network_name(self._place.chain_id), self._allowance
        if self._is_spent():
            return Draw(is_spent=True)
        if self._host.is_attended(self._tx.registry.wallets[self._place.wallet].device):
            message = f'The key of agent {agent} is on a Ledger, where signerd does not sign "upto" payments.'
            return Denial(Code.SCHEME_NOT_SUPPORTED, "scheme.device", message)
        if not self._has_node:
            message = f'An "upto" payment needs a node, and signerd.toml has none for {network}. Its owner can add one.'
            return Denial(Code.SCHEME_NOT_SUPPORTED, "scheme.no_node", message)
        if allowance is None:
            message = (
                f'An "upto" payment needs the wallet\'s allowance, and the node for {network} has not shown it lately.'
            )
            return self._later(ALLOWANCE_UNREAD, f"{message} If that lasts, its owner can run: signerd doctor")
        if allowance.permit_nonce is None:
            message = (
                f'"upto" needs a token that takes permits, Permit2 and x402\'s proxy. On {network}, one is missing.'
            )
            return Denial(Code.SCHEME_NOT_SUPPORTED, "scheme.contracts", message)
        return self._within(allowance, allowance.permit_nonce, agent, ceiling)

    def strands(self, payment: Payment) -> bool:
        """Whether that signature has neither the allowance for its ceiling nor a permit that works."""
        if self._allowance is None or self._is_spent():
            return False
        amount, nonce = self._allowance
        return int(payment.amount) > amount and payment.permit_nonce != str(nonce)

    def _within(self, allowance: Allowance, nonce: int, agent: str, ceiling: int) -> Draw | Denial:
        wallet, others = self._place.wallet, self._others.values()
        unmined = [each for each in self._standing if each.nonce >= nonce]
        least = min([allowance.amount, *(each.amount for each in unmined)])
        if ceiling + sum(each.amount for each in others) <= least and len(others) < MAX_OPEN:
            return Draw(None, self._own)
        if unmined:
            until = iso(max(each.valid_before for each in unmined) * SECOND)
            return self._later(ALLOWANCE_BUSY, f"A new allowance for {wallet} waits to be mined, until {until}.")
        fix = f"signerd permit {agent} --amount AMOUNT"
        if ceiling > allowance.amount and self._is_shared(agent):
            message = f"Wallet {wallet} is shared, and its allowance is below this ceiling. Its owner must run: {fix}"
            return Denial(Code.WALLET, "wallet.allowance", message)
        if len(others) >= MAX_OPEN or any(each.amount for each in others) or (others and self._is_suspended(agent)):
            until = iso(max(each.valid_before for each in others) * SECOND)
            message = (
                f"Other metered payments are using the allowance of {wallet}, until they settle or {until}. "
                f"For more at once, its owner can run: {fix}"
            )
            return self._later(ALLOWANCE_BUSY, message)
        return Draw(nonce, self._own)

    def _is_spent(self) -> bool:
        """Only its nonce's use closes the ceiling of a signature that was still good at the reading's block."""
        is_live = any(each.state == "signed" and each.valid_before > self._block_time for each in self._attempts)
        has_settled = any(each.state == "settled" for each in self._attempts)
        return has_settled or (self._allowance is not None and is_live and self._own is None)

    def _is_suspended(self, agent: str) -> bool:
        """By an operator's permit for 0, which a payment's permit would undo for the waived ceilings too."""
        since = self._block_time - self._tx.policy.agents[agent].max_validity // SECOND
        return any(not each.amount for each in permits.valid_after(self._tx, self._place, since))

    def _is_shared(self, agent: str) -> bool:
        """One seller that withheld a permit would then stop everybody."""
        has_others = any(each.name != agent for each in self._tx.registry.users(self._place.wallet))
        return has_others or self._tx.policy.agents[agent].customers is not None

    def _later(self, tag: str, message: str) -> Denial:
        return Denial(Code.RATE_LIMITED, tag, message, self._tx.now + _RETRY_AFTER)


def _has_been_asked(tx: Transaction, chain_id: int) -> bool:
    """Another replica may have the node."""
    return any(each.chain_id == chain_id for each in holdings.node_states(tx))
