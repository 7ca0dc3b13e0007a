"""New keys for an agent and for the treasury, and a list of them beside the store, which a restore would forget."""

import json
import os
import shlex
from collections.abc import Callable
from contextlib import closing
from typing import Any

from signerd.admin import keys
from signerd.core import accounts, wallets
from signerd.core.actors import Actor
from signerd.core.store.registry import Account, Wallet
from signerd.core.store.transaction import Store, Transaction
from signerd.files import read_text
from signerd.home.folder import Home

_LOG = "keys.jsonl"


def rotate(
    home: Home,
    actor: Actor,
    name: str,
    tell: Callable[[str], None],
    *,
    device: str | None = None,
    adopt: str | None = None,
    allow_extractable: bool = False,
    stolen: bool = False,
) -> tuple[Account, Wallet]:
    """Returns the agent as it was, and its new wallet. That is on the device of the old one, unless one is named."""
    store = home.open_store()
    store.require_not_bypassed()
    with store.read() as tx:
        present = wallets.check_rotation(tx, name).wallet
    spec = keys.choose_device(home, device or present.device)
    with closing(keys.KeyMaker(store, spec, tell)) as maker, maker.proven(name, adopt, allow_extractable) as made:
        with store.write(uses_policy=False) as tx:
            new = accounts.add_wallet(tx, actor, made[0], spec.name, made[1])
            before = wallets.rotate(tx, actor, name, new, stolen)
        _log(home, store, name, new, tell)
    return before, new


def add_treasury(
    home: Home,
    actor: Actor,
    tell: Callable[[str], None],
    *,
    device: str | None = None,
    adopt: str | None = None,
    allow_extractable: bool = False,
    replace: bool = False,
) -> Wallet:
    store, spec = home.open_store(), keys.choose_device(home, device)
    store.require_not_bypassed()
    with store.read() as tx:
        wallets.check_new_treasury(tx, replace)
    maker = keys.KeyMaker(store, spec, tell)
    with closing(maker), maker.proven(wallets.TREASURY, adopt, allow_extractable) as made:
        with store.write(uses_policy=False) as tx:
            new = accounts.add_wallet(tx, actor, made[0], spec.name, made[1])
            wallets.make_treasury(tx, actor, new, replace)
        _log(home, store, None, new, tell)
    return new


def forgotten(home: Home, tx: Transaction) -> list[str]:
    """The commands that repeat what was done from this folder and is not in the store, oldest first."""
    commands, has_treasury = [], bool(tx.registry.treasury)
    for each in _logged(home):
        if each.get("signer") != tx.state.signer_id or each.get("wallet") in tx.registry.wallets:
            continue
        words = ["agent", "rotate", each["agent"]] if each.get("agent") else ["treasury", "add"]
        if not each.get("agent"):
            words, has_treasury = words + ["--replace"] * has_treasury, True
        commands.append(shlex.join(["signerd", *words, "--device", each["device"], "--key", each["key"]]))
    return list(dict.fromkeys(commands))


def _log(home: Home, store: Store, agent: str | None, new: Wallet, tell: Callable[[str], None]) -> None:
    with store.read() as tx:
        line = {"signer": tx.state.signer_id, "agent": agent, "wallet": new.address, "device": new.device}
    try:
        with open(home.path / _LOG, "a", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            print(json.dumps(line | {"key": new.key}), file=file, flush=True)
            os.fsync(file.fileno())
    except OSError as error:
        tell(f"{home.path / _LOG} cannot be written ({error.strerror}), so a restore could not tell of this key.")


def _logged(home: Home) -> list[dict[str, Any]]:
    found = []
    for line in read_text(path).splitlines() if (path := home.path / _LOG).exists() else ():
        try:
            found.append(json.loads(line))
        except ValueError:
            continue  # a crash cut it short
    return found
