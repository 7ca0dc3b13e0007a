"""Issuing and renewing the files by which agents connect, and replacing the authority behind them."""

import json
import os
from collections.abc import Collection
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from policy.window import DAY
from signerd.admin.writing import store_and_files
from signerd.core import accounts
from signerd.core.actors import Actor
from signerd.core.identity.authority import replace_with_new
from signerd.core.identity.certificates import Authority, credential_text
from signerd.core.store.registry import Credential
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.files import fill, read_text
from signerd.home.folder import Home

CREDENTIAL_DAYS = 365


class IssuedCredential(NamedTuple):
    credential: Credential
    warnings: list[str]  # what it cannot do, though the command or the file that it renews may suggest so


def replace_authority(home: Home, actor: Actor) -> int:
    """Returns how many credentials it revoked. It needs nothing of the old authority, so it can always be run again."""
    unplaced = "Every credential is revoked, and the new authority is not in place. Run this again."
    files = home.ca_certificate, home.ca_key
    with store_and_files(home.open_store(), *files, if_unplaced=unplaced) as (tx, (certificate, key)):
        return replace_with_new(tx, actor, certificate, key)


def issue_credential(
    home: Home,
    actor: Actor,
    agents: Collection[str],
    out: Path,
    guard: bool = False,
    days: int = CREDENTIAL_DAYS,
    viewer: bool = False,
) -> IssuedCredential:
    """A file that is there is replaced only by its renewal, and only once the store knows that."""
    require_folder(out)
    unplaced = "The store lists the new credential, which nobody holds. Any older one still works."
    with store_and_files(home.open_store(), out, if_unplaced=unplaced) as (tx, (draft,)):
        if (
            viewer
            and not agents
            and not (agents := [a for a in tx.registry.accounts if not accounts.is_removed(tx, a)])
        ):
            raise SignerdError("There is no agent for a viewer to read. Add one: signerd agent add NAME")
        renewed = _renewed(tx, out, agents, guard, viewer)
        # The command that renewed a gateway's credential goes on working after one of its agents is removed.
        left_out = sorted({name for name in agents if renewed is not None and accounts.is_removed(tx, name)})
        warnings = [f"Agent {name} was removed, so the new credential leaves it out." for name in left_out]
        if not guard and any(each.guard and each.id == renewed for each in tx.registry.credentials.values()):
            warnings.append(f"{out} was a guard's credential, and is one no longer. To keep that, give --guard.")
        credential = write_credential(home, tx, actor, set(agents).difference(left_out), draft, guard, days, viewer)
    return IssuedCredential(credential, warnings)


def write_credential(
    home: Home,
    tx: Transaction,
    actor: Actor,
    agents: Collection[str],
    draft: Path,
    guard: bool = False,
    days: int = CREDENTIAL_DAYS,
    viewer: bool = False,
) -> Credential:
    authority = Authority(home.ca_certificate, home.ca_key)
    issued = authority.for_client(timedelta(days=days))
    # The certificate goes by the host's clock, which may have jumped ahead of the store's.
    expires_at = min(issued.expires_at, tx.now + days * DAY)
    credential = accounts.add_credential(tx, actor, issued.fingerprint, agents, guard, expires_at, viewer)
    fill(
        draft,
        credential_text(credential.id, credential.agents, home.settings().endpoints, authority, issued, viewer=viewer),
    )
    return credential


def require_folder(out: Path) -> None:
    if not os.access(out.parent, os.W_OK | os.X_OK):
        raise SignerdError(f"{out} cannot be written: there is no folder {out.parent} to write in. Give --out.")


def not_a_renewal(out: Path) -> SignerdError:
    return SignerdError(f"{out} exists, and this would not be a renewal of it. Choose another name with --out.")


def _renewed(tx: Transaction, out: Path, agents: Collection[str], guard: bool, viewer: bool) -> str | None:
    """The id in the file that is there, if one is. A renewal names all of its agents that have not been removed."""
    if not out.exists():
        return None
    try:
        content = json.loads(read_text(out) if out.is_file() else "")
        older = set(content["agents"])
    except (SignerdError, ValueError, KeyError, TypeError, RecursionError):
        raise not_a_renewal(out) from None
    if "task" in content:  # a worker holds it, and would get all that its agent has
        raise not_a_renewal(out)
    if bool(content.get("viewer")) != viewer:  # a dashboard would get the right to pay, or an agent lose it
        kind, option = ("not ", "leave out") if viewer else ("", "give")
        raise SignerdError(f"{out} is {kind}a viewer's credential. To renew it, {option} --viewer. Or change --out.")
    remaining = {name for name in older if not accounts.is_removed(tx, name)}
    if remaining <= set(agents) if remaining else guard:  # only a guard's is of use with no agent
        return str(content.get("id"))
    if not remaining and older & set(agents):
        raise accounts.removed_for_good(min(older & set(agents)))
    raise not_a_renewal(out)
