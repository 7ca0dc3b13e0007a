"""Freezing from a shell, which must reach the store that the daemon signs from, whatever signerd.toml says by now."""

from collections.abc import Sequence
from contextlib import closing

from signerd.core import freezes
from signerd.core.freezes import Frozen
from signerd.core.store.database import LOCK_TIMEOUT, give_up_after
from signerd.errors import SignerdError, StoreError
from signerd.home import running
from signerd.home.folder import Home

# A payee or a team is looked up in the policy. The seconds that a large one takes to parse must not fail the freeze.
_WITH_PARSING = 20


def freeze_home(
    home: Home, actor: str, agents: Sequence[str], payee: str | None, team: str | None, reason: str
) -> Frozen:
    """Freezes each running daemon's store, and the one that the next daemon will open. They are usually the same."""
    locations, warnings, failures = _locations(home)
    done: dict[str, Frozen] = {}
    for location in locations:
        try:
            with (
                freezes.or_not_frozen(),
                give_up_after(LOCK_TIMEOUT if payee is None and team is None else _WITH_PARSING),
                closing(home.open_store_to_freeze(location)) as store,
            ):
                with store.read() as tx:
                    wanted = freezes.targets(tx, agents, payee, team)
                done[store.database.name] = freezes.freeze(store, actor, wanted, reason)
        except SignerdError as error:
            failures.append(error)
    if failures:
        with freezes.or_not_frozen():
            raise StoreError(f"{failures[0]}\nOnly this store is frozen: {', '.join(done)}") if done else failures[0]
    if len(done) > 1:
        warnings.append(
            f"The running daemon and signerd.toml do not name the same store. Each is frozen: {', '.join(done)}. "
            "Set `store` back, or restart the daemon."
        )
    return _joined(list(done.values()), warnings)


def _joined(results: list[Frozen], warnings: list[str]) -> Frozen:
    """One store is usually a copy of the other, so a signature that both have is listed once."""
    by_signature = {(p.id, p.signature): p for each in results for p in each.spendable or ()}
    complete = all(each.spendable is not None for each in results)
    spendable = sorted(by_signature.values(), key=lambda payment: payment.valid_before) if complete else None
    said = dict.fromkeys(warning for each in results for warning in each.warnings)
    return Frozen(results[0].freezes, spendable, [*said, *warnings])


def _locations(home: Home) -> tuple[list[str], list[str], list[SignerdError]]:
    """The daemons' first. Then warnings, and what keeps the freeze from being sure."""
    locations, warnings, failures = [], [], list[SignerdError]()
    try:
        locations = running.stores(home.path)
    except OSError as error:
        failures.append(StoreError(f"Which store the daemon uses cannot be told: {error}"))
    try:
        named = home.store_location()
    except SignerdError as error:
        if locations:
            warnings.append(f"The running daemon's store is frozen, but signerd.toml names none for the next. {error}")
        else:
            failures.insert(0, StoreError(str(error)))
    else:
        if not any(running.is_same(home.path, named, each) for each in locations):
            locations.append(named)
    return locations, warnings, failures
