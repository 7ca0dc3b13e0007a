"""Giving an agent its credential file."""

import json
import os
from collections.abc import Collection
from datetime import timedelta
from pathlib import Path

from signerd.admin import accounts
from signerd.errors import SignerdError
from signerd.home.files import write_private
from signerd.home.folder import Home
from signerd.identity.certificates import SERVER_NAME, Authority
from signerd.store.registry import Credential
from signerd.store.transaction import Transaction

CREDENTIAL_DAYS = 365


def check_destination(out: Path, agents: Collection[str], renewing: bool = True, guard: bool = False) -> None:
    """Only a credential for the same agents, or some of them, may be replaced: that is a renewal."""
    if not os.access(out.parent, os.W_OK | os.X_OK):
        raise SignerdError(f"{out} cannot be written: there is no folder {out.parent} to write in. Give --out.")
    if not out.exists():
        return
    try:
        older = set(json.loads(out.read_bytes())["agents"])  # only a guard's names none
        renewal = renewing and (older <= set(agents) if older else guard)
    except (OSError, ValueError, KeyError, TypeError):
        renewal = False
    if not renewal:
        raise SignerdError(f"{out} exists, and this would not be a renewal of it. Choose another name with --out.")


def issue_credential(
    home: Home,
    tx: Transaction,
    actor: str,
    agents: Collection[str],
    out: Path,
    guard: bool = False,
    days: int = CREDENTIAL_DAYS,
) -> Credential:
    """The last thing to do in its transaction: the file is written at once, and is good from the commit."""
    check_destination(out, agents, guard=guard)
    authority = Authority(home.ca_certificate, home.ca_key)
    issued = authority.for_client(timedelta(days=days))
    credential = accounts.add_credential(tx, actor, issued.fingerprint, set(agents), guard, issued.expires_at)
    content = {
        "version": 1,
        "id": credential.id,
        "agents": sorted(credential.agents),
        "endpoints": home.settings().endpoints,
        "server_name": SERVER_NAME,
        "ca": authority.pem,
        "certificate": issued.certificate,
        "key": issued.key,
    }
    write_private(out, json.dumps(content, indent=2) + "\n")
    return credential
