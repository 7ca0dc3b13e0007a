"""A running signer whose clock and disk a test controls."""

import pytest

from tests.support.faulty import FaultySigner
from tests.support.fleet import Fleet
from tests.support.signer import policy_text


@pytest.fixture(scope="session")
def first_faulty(tmp_path_factory):
    signer = FaultySigner(tmp_path_factory.mktemp("faulty"))
    signer.add_agent()
    signer.apply(policy_text())
    return signer


@pytest.fixture
def faulty(first_faulty, tmp_path):
    with Fleet.copy(first_faulty, tmp_path / "faulty") as signer:
        yield signer.start()
