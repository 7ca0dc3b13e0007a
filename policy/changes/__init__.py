"""Says in words what a new policy makes looser and tighter, in time linear in the two policies."""

from collections.abc import Iterable, Iterator

from policy.assets import BUILT_IN, Asset, network_name
from policy.changes.agents import agent_changes
from policy.changes.payees import payee_changes
from policy.changes.wording import Change, budgets, value
from policy.model import Policy
from policy.quoting import quote

__all__ = ["Change", "changes"]

_ORDER = ("looser", "tighter", "neutral")


def changes(old: Policy | None, new: Policy, more: Iterable[Change] = ()) -> list[Change]:
    """Looser ones first. What could go either way counts as looser, so that nobody skips over it."""
    found = [*_settings(old, new), *_assets(old, new), *payee_changes(old, new), *agent_changes(old, new), *more]
    return sorted(found, key=lambda change: _ORDER.index(change.direction))


def _settings(old: Policy | None, new: Policy) -> Iterator[Change]:
    yield from budgets("Budget of all agents together", old.budgets if old else {}, new.budgets)
    address = old.recovery_address if old else None
    yield from value("looser" if new.recovery_address else "tighter", "recovery_address", address, new.recovery_address)
    yield from value("neutral", "signer", old.signer if old else None, new.signer)
    yield from value("neutral", "serial", old.serial if old else None, new.serial)
    if old:
        yield from value("looser", "currency", old.currency, new.currency)
        yield from value("looser", "timezone, in which calendar budgets start afresh,", old.timezone, new.timezone)


def _assets(old: Policy | None, new: Policy) -> Iterator[Change]:
    before = old.assets if old else BUILT_IN
    for place in sorted({*before, *new.assets}):
        was, now = before.get(place), new.assets.get(place)
        if was and now and was != now:
            yield Change("looser", f"Asset {_asset(was)} becomes {_asset(now)}.")
        elif now and not was:
            yield Change("looser", f"New asset {_asset(now)}.")
        elif was and not now:
            yield Change("tighter", f"Asset {_asset(was)} is removed.")


def _asset(asset: Asset) -> str:
    return (
        f"{asset.symbol} at {asset.address} on {network_name(asset.chain_id)} ({asset.decimals} decimals, in "
        f"{asset.currency}, domain {quote(asset.eip712_name)} version {quote(asset.eip712_version)})"
    )
