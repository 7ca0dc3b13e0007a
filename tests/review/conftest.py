import pytest

from tests.support.model import FakeModel


@pytest.fixture
def model():
    with FakeModel() as running:
        yield running
