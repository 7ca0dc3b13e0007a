"""Checks that every agent has a credential, and that none which is in use runs out unnoticed."""

from collections import defaultdict
from collections.abc import Iterator

from policy.quoting import listed
from signerd.core.accounts import is_removed
from signerd.core.store.registry import Credential
from signerd.core.store.transaction import Transaction
from signerd.doctor.diagnosis import Diagnosis, Level
from signerd.text.values import counted, iso

RENEW_WITHIN = 30 * 24 * 3600 * 1000

_GUARD = "(guard)"  # stands beside agents' names, and can be none of them


def check_credentials(tx: Transaction) -> Iterator[Diagnosis]:
    """An old credential is no cause for alarm once it has been renewed."""
    unrevoked = [each for each in tx.registry.credentials.values() if each.revoked_at is None]
    serves = {each: names for each in unrevoked if (names := _serves(tx, each))}
    by_name: dict[str, list[Credential]] = defaultdict(list)
    for credential, names in serves.items():
        for name in names:
            by_name[name].append(credential)
    for name, account in tx.registry.accounts.items():
        if account.removed_at is None and name not in by_name:
            yield Diagnosis(f"credential of {name}", "warning", f"It has none. Run: {_command({name})}")
    good = []
    for credential, names in serves.items():
        if credential.expires_at - tx.now >= RENEW_WITHIN:
            good.append(credential)
        elif not any(_renews(each, serves[each], credential, names) for each in by_name[min(names)]):
            cut_off = any(all(each.expires_at <= tx.now for each in by_name[name]) for name in names - {_GUARD})
            yield _running_out(credential, names, "problem" if cut_off else "warning", tx.now)
    if agents := {name for each in good for name in serves[each]} - {_GUARD}:
        until = min(max(each.expires_at for each in by_name[name]) for name in agents)
        yield Diagnosis("credentials", "ok", f"good for {counted(len(agents), 'agent')} until {iso(until)[:10]}")


def _serves(tx: Transaction, credential: Credential) -> set[str]:
    return {name for name in credential.agents if not is_removed(tx, name)} | ({_GUARD} if credential.guard else set())


def _renews(new: Credential, new_names: set[str], old: Credential, old_names: set[str]) -> bool:
    """A gateway's credential is on another host than an agent's own, so it does not stand in for that."""
    is_own = len(old.agents) + old.guard == 1
    same_use = len(new.agents) + new.guard == 1 if is_own else old_names <= new_names
    return same_use and (new.expires_at, new.at, new.id) > (old.expires_at, old.at, old.id)


def _running_out(credential: Credential, names: set[str], level: Level, now: int) -> Diagnosis:
    when = f"It {'expired' if credential.expires_at <= now else 'expires'} at {iso(credential.expires_at)}."
    fix = f"Run: {_command(names)}, or if nothing uses it: signerd credential revoke {credential.id}"
    return Diagnosis(f"credential of {listed(names)}", level, f"{when} {fix}")


def _command(names: set[str]) -> str:
    agents = sorted(names - {_GUARD})
    file = f"{agents[0]}.credential" if names == set(agents[:1]) else "FILE"
    return " ".join(["signerd credential issue", *agents, *["--guard"] * (_GUARD in names), "--out", file])
