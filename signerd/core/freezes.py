"""The kill switch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from policy.freezes import Freeze
from policy.model import Policy
from policy.quoting import listed
from signerd.admin.freeze_targets import target as target
from signerd.admin.freeze_targets import targets as targets
from signerd.admin.freeze_targets import team_freeze, unmatched
from signerd.core.store import freezes
from signerd.core.store.database import LOCK_TIMEOUT, give_up_after
from signerd.core.store.entries.freezes import FreezeChanged, FreezeLifted, FreezePut
from signerd.core.store.freezes import RESTORED, RETIRED, in_place, spendable
from signerd.core.store.payments import Payment
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import NotFound, SignerdError, StoreError, unexpected

NOT_FROZEN = (
    "NOT FROZEN. Stop every `signerd serve` that uses this store (systemctl stop signerd), or unplug the device, "
    "then freeze again."
)


class Frozen(NamedTuple):
    freezes: list[Freeze]
    # Signed before the freeze, and not known to be spent or run out. None if they cannot be read: a warning says why.
    spendable: list[Payment] | None
    warnings: list[str]


@contextmanager
def or_not_frozen() -> Iterator[None]:
    """Around each step on the way to a freeze: whatever fails there says NOT FROZEN. A refusal keeps its class."""
    try:
        yield
    except SignerdError as error:
        if not str(error).startswith("NOT FROZEN."):
            error.args = (f"{NOT_FROZEN if isinstance(error, StoreError) else 'NOT FROZEN.'} {error}",)
        raise
    except UnicodeEncodeError as error:
        raise SignerdError(f"NOT FROZEN. What was typed is not valid {error.encoding} text. Type it again.") from error
    except Exception as error:
        raise StoreError(f"{NOT_FROZEN} {error if isinstance(error, OSError) else unexpected(error)}") from error


def freeze(store: Store, actor: str, wanted: Sequence[Freeze], reason: str = "", *, by_operator: bool = True) -> Frozen:
    """Once this returns, nothing that it covers is committed or served again.

    An operator's new reason replaces that of a freeze in place. A credential's repeat does not even take the lock.
    """
    with or_not_frozen(), give_up_after(LOCK_TIMEOUT):
        made = None if by_operator else _all_in_place(store, wanted)
        if made is None:
            with store.write(uses_policy=any(each.kind == "team" for each in wanted)) as tx:
                _require_in_use(tx)
                # A policy that was applied since the team was looked up may have added to it.
                wanted = [team_freeze(tx, each.subject) if each.kind == "team" else each for each in wanted]
                made = [_put(tx, actor, each, reason, new_reason=by_operator) for each in wanted]
                _end_approvals(tx, actor, made)
    # Nothing that it covers is signed from here on, so the list is as complete without the lock.
    try:
        with store.read() as tx:
            return Frozen(made, spendable(tx, made), [warning for each in made if (warning := unmatched(tx, each))])
    except Exception as error:
        return Frozen(made, None, [unlisted(error)])


def unlisted(error: Exception) -> str:
    why = error if isinstance(error, SignerdError) else unexpected(error)
    return f"It is frozen, but what can still be spent cannot be listed. {why}"


def put(tx: Transaction, actor: str, wanted: Freeze, reason: str = "") -> Freeze:
    """Adds a freeze within a transaction. One that is in place already is left as it is."""
    made = _put(tx, actor, wanted, reason, new_reason=False)
    _end_approvals(tx, actor, [made])
    return made


def follow_teams(tx: Transaction, actor: str, policy: Policy) -> None:
    """Holds whoever a new policy puts in a frozen team. Those that it takes out stay held."""
    for name in freezes.of_teams(tx):
        if name in policy.teams:
            put(tx, actor, Freeze("team", name, agents=policy.teams[name].agents))


def unfreeze(
    tx: Transaction, actor: str, agent: str | None = None, payee: str | None = None, team: str | None = None
) -> Freeze:
    return unfreeze_all(tx, actor, [] if agent is None else [agent], payee, team)[0]


def unfreeze_all(
    tx: Transaction, actor: str, agents: Sequence[str] = (), payee: str | None = None, team: str | None = None
) -> list[Freeze]:
    """Lifts just the freezes that are named, or none if one of them is not in place."""
    present = tx.registry.freezes
    # A payee's or a team's is also found by the name that it had, should the policy have changed since.
    kind, typed = ("team", team) if payee is None else ("payee", payee if team is None else None)
    typed = typed.strip() if typed and not agents else ""
    named = [each for each in present if typed and each.kind == kind and typed in (each.name, each.subject)]
    lifted = []
    for wanted in named[:1] or targets(tx, agents, payee, team):
        if found := lift(tx, actor, wanted):
            lifted.append(found)
        elif special := in_place(tx, RETIRED) or in_place(tx, RESTORED):
            raise SignerdError(f"Everything is frozen, and unfreezing cannot lift that. {special.reason}")
        else:
            others = f"These are frozen: {', '.join(map(str, present))}." if present else "Nothing is frozen."
            raise NotFound(
                f"There is no freeze on {wanted}, so nothing was lifted. {_by_team(present, wanted)}{others}"
            )
    return lifted


def lift(tx: Transaction, actor: str, wanted: Freeze) -> Freeze | None:
    """Returns None if it was not in place."""
    if lifted := in_place(tx, wanted):
        freezes.remove(tx, lifted)
        tx.record(actor, _entry(FreezeLifted, lifted, ""))
    return lifted


def _by_team(present: Sequence[Freeze], wanted: Freeze) -> str:
    agents = {wanted.subject} if wanted.kind == "agent" else wanted.agents
    for each in present:
        if held := agents & each.agents:
            return f"The freeze on {each} holds {listed(held)}: signerd unfreeze --team {each.subject}\n"
    return ""


def _require_in_use(tx: Transaction) -> None:
    if in_place(tx, RETIRED):
        raise SignerdError(RETIRED.reason)


def _all_in_place(store: Store, wanted: Sequence[Freeze]) -> list[Freeze] | None:
    with store.read() as tx:
        _require_in_use(tx)
        found = [earlier for each in wanted if (earlier := in_place(tx, each)) and _is_as_wide(earlier, each)]
    return found if len(found) == len(wanted) else None


def _is_as_wide(earlier: Freeze, wanted: Freeze) -> bool:
    return set(wanted.addresses) <= set(earlier.addresses) and wanted.agents <= earlier.agents


def _put(tx: Transaction, actor: str, wanted: Freeze, reason: str, new_reason: bool) -> Freeze:
    made = replace(wanted, reason=reason, actor=actor, at=tx.now)
    if earlier := in_place(tx, wanted):
        kept = reason if reason and new_reason else earlier.reason
        if kept == earlier.reason and _is_as_wide(earlier, wanted):
            return earlier
        addresses = tuple(sorted({*wanted.addresses, *earlier.addresses}))
        made = replace(
            earlier, name=wanted.name or earlier.name, addresses=addresses, agents=wanted.agents | earlier.agents
        )
        if kept != earlier.reason:
            made = replace(made, reason=kept, actor=actor)
    freezes.save(tx, made)
    tx.record(actor, _entry(FreezePut, made, reason or made.reason))
    return made


def _end_approvals(tx: Transaction, actor: str, made: Sequence[Freeze]) -> None:
    freezes.stop_renewals(tx, made)
    if not (covered := freezes.open_approvals(tx, made)):
        return
    # These bring in all the rules, which most freezes need not wait for.
    from signerd.core.gate.approvals import end
    from signerd.core.store import approvals

    for approval_id in covered:
        try:
            approval = approvals.get(tx, approval_id)
        except Exception:
            continue  # a damaged one cannot be collected either, and a failure of the store shows at the commit
        if approval:
            end(tx, actor, approval, approvals.Ending.FROZEN)


def _entry(kind: type[FreezeChanged], what: Freeze, reason: str) -> FreezeChanged:
    return kind(
        target=str(what),
        scope=what.kind,
        subject=what.subject or None,
        agent=what.subject if what.kind == "agent" else None,
        addresses=list(what.addresses) or None,
        agents=sorted(what.agents) or None,
        reason=reason or None,
    )
