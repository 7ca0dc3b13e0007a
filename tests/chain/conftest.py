import time
from contextlib import ExitStack, closing

import pytest

from signerd.chain import node
from signerd.core.gate.recovery import WalletKey
from signerd.home.folder import Home
from tests.support.chain import Anvil
from tests.support.provider import Provider
from tests.support.signer import RunningSigner
from tests.support.treasury import FINAL_DEPTH, FUNDS, Treasury, policy


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(node, "PAUSES", (0, 0, 0, 0, 0))


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """One signer, which each test copies, and the keys of its agents."""
    with RunningSigner(tmp_path_factory.mktemp("original")) as signer, ExitStack() as stack:
        signer.add_agent("researcher")
        signer.add_agent("writer")
        signer.add_agent("editor", "--wallet", "writer")
        signer.apply(policy())
        with closing(signer.store()) as store, store.read() as tx:
            wallets = {name: each.wallet for name, each in tx.registry.accounts.items()}
        specs = Home(signer.home).device_specs()
        yield signer, {name: stack.enter_context(closing(WalletKey(specs[w.device], w))) for name, w in wallets.items()}


@pytest.fixture(scope="session")
def anvil():
    # A block is final two epochs later.
    with Anvil("--slots-in-an-epoch", str(FINAL_DEPTH // 2), "--accounts", "1") as running:
        yield running


@pytest.fixture
def chain(anvil):
    """The one anvil, as it was when it started but at the present time."""
    snapshot = anvil.rpc("evm_snapshot")
    anvil.rpc("evm_setTime", int(time.time()))
    yield anvil
    assert anvil.rpc("evm_revert", snapshot)


@pytest.fixture
def provider(chain):
    with Provider(chain) as running:
        yield running


@pytest.fixture
def signer(original, chain, provider, tmp_path):
    """Unless a test writes rows of its own, the books must pass their audit afterwards."""
    with Treasury(original[0], tmp_path / "signer", original[1], chain, provider) as copy:
        for wallet in set(copy.wallets.values()):
            chain.mint(wallet, FUNDS)
        yield copy
        if copy.audited:
            copy.cli("audit", "verify")


@pytest.fixture(params=["sqlite", "postgres"])
def on_each_store(request, signer):
    if request.param == "postgres":
        signer.cli("store", "move", request.getfixturevalue("postgres_server").new_database())
    return signer
