import itertools
import time

import pytest

from hardware.hsm.softhsm import create_token
from hardware.hsm.spec import HsmSpec
from hardware.messages import Domain, Transfer
from tests.support.p11kit import RemoteHsm


@pytest.fixture
def payment():
    """Makes a different transfer from a key each time."""
    domain = Domain("USD Coin", "2", 8453, bytes.fromhex("833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"))
    values = itertools.count(1)

    def make(key, seconds=3600):
        value = next(values)
        return Transfer(domain, key.address, b"\x22" * 20, value, 0, int(time.time()) + seconds, value.to_bytes(32))

    return make


@pytest.fixture
def softhsm(tmp_path):
    uri, conf = create_token(tmp_path / "softhsm")
    return HsmSpec("main", tmp_path / "state", pkcs11=uri, softhsm_conf=conf, deadline=60)


@pytest.fixture
def hsm(tmp_path, monkeypatch):
    with RemoteHsm(tmp_path / "remote") as hsm:
        for name, value in hsm.environment.items():
            monkeypatch.setenv(name, value)
        yield hsm


@pytest.fixture
def remote(hsm, tmp_path):
    return HsmSpec("remote", tmp_path / "state", pkcs11=hsm.uri, deadline=60)
