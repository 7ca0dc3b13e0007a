"""A signer with three agents and a team, which is made once and copied for each test."""

import pytest

from tests.support.fleet import Fleet


@pytest.fixture(scope="session")
def first_fleet(tmp_path_factory):
    return Fleet(tmp_path_factory.mktemp("fleet"))


@pytest.fixture
def fleet(first_fleet, tmp_path):
    return first_fleet.copy(tmp_path / "fleet")
