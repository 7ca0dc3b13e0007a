"""A running signer whose clock and disk a test controls."""

import pytest

from tests.support.faulty import FaultySigner
from tests.support.signer import policy_text


@pytest.fixture
def faulty(tmp_path):
    with FaultySigner(tmp_path) as signer:
        signer.add_agent()
        signer.apply(policy_text())
        yield signer.start()
