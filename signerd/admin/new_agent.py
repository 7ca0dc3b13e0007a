"""Adding an agent, with its key and its first credential."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from signerd.admin import credentials, keys
from signerd.admin.writing import store_and_files
from signerd.core import accounts
from signerd.core.actors import Actor
from signerd.core.store.registry import Wallet
from signerd.home.folder import Home


def create_agent(
    home: Home,
    actor: Actor,
    name: str,
    out: Path | None,
    tell: Callable[[str], None],
    *,
    device: str | None = None,
    share: str | None = None,
    adopt: str | None = None,
    allow_extractable: bool = False,
) -> Wallet:
    """Its key is a new one, unless it is to `share` another agent's wallet or `adopt` a key that the device has."""
    store = home.open_store()
    # Whatever can be refused is refused before a key is made.
    store.require_not_bypassed()
    with store.read() as tx:
        accounts.check_new_name(tx, name)
        shared = accounts.wallet_of(tx, share) if share else None
    if out:
        credentials.require_folder(out)
        if out.exists():
            raise credentials.not_a_renewal(out)
    unplaced = f"Agent {name} was added all the same. For a credential: signerd credential issue {name} --out FILE"
    with ExitStack() as stack:
        if shared is None:
            spec = keys.choose_device(home, device)
            maker = stack.enter_context(closing(keys.KeyMaker(store, spec, tell)))
            address, reference = stack.enter_context(maker.proven(name, adopt, allow_extractable))
        with store_and_files(store, *([out] if out else []), if_unplaced=unplaced) as (tx, drafts):
            wallet = shared or accounts.add_wallet(tx, actor, address, spec.name, reference)
            accounts.add_agent(tx, actor, name, wallet)
            for draft in drafts:
                credentials.write_credential(home, tx, actor, [name], draft)
    return wallet
