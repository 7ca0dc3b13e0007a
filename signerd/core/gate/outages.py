"""Spaces out the attempts with a key whose device keeps failing, since each one leaves a voided payment behind."""

from dataclasses import dataclass

from signerd.core.store.registry import Wallet
from signerd.errors import Unavailable

_FREE_TRIES = 5
_SHORTEST_REST, _LONGEST_REST = 200, 5_000


@dataclass(slots=True)
class _Outage:
    since: int
    tried_at: int
    failures: int = 0
    cause: str = ""


class Outages:
    def __init__(self) -> None:
        self._of: dict[str, _Outage] = {}

    def failed(self, wallet: Wallet, at: int, cause: str) -> None:
        outage = self._of.setdefault(wallet.address, _Outage(at, at))
        outage.failures, outage.cause = outage.failures + 1, cause

    def worked(self, wallet: Wallet) -> None:
        self._of.pop(wallet.address, None)

    def refusal(self, wallet: Wallet, now: int) -> Unavailable | None:
        """None lets one attempt through. The longer the outage has lasted, the rarer that is."""
        if (outage := self._of.get(wallet.address)) is None:
            return None
        rest = min(max((now - outage.since) // 10, _SHORTEST_REST), _LONGEST_REST)
        if outage.failures >= _FREE_TRIES and 0 <= now - outage.tried_at < rest:
            return Unavailable(outage.cause)
        outage.tried_at = now
        return None
