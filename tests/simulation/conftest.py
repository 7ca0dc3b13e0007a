from contextlib import closing

import pytest

from tests.simulation.searches import of_purchases, open_signer
from tests.simulation.simulation import Simulation


@pytest.fixture(scope="module")
def signer():
    with open_signer() as opened:
        yield opened


@pytest.fixture
def sim(signer):
    with closing(Simulation(signer)) as simulation:
        yield simulation


@pytest.fixture
def shop(signer):
    """A simulation of whole purchases."""
    with closing(of_purchases(signer).begin()) as simulation:
        yield simulation
