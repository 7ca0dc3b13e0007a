"""Every row of the table, by every way into the TypeScript client, with the real daemon."""

import sys
import unicodedata

import pytest

from policy.quoting import visible
from tests.sellers.check import check
from tests.sellers.server import Sellers
from tests.sellers.table import rows_for
from tests.support.node_process import NodeProcess
from tests.support.signer import RunningSigner

pytestmark = pytest.mark.slow

FETCH = ("redirects", "streams", "memory", "nameless")
WAYS = {"fetch": FETCH, "wrapFetch": (*FETCH, "cookies"), "task": FETCH}


@pytest.fixture(scope="module")
def sellers():
    with Sellers() as sellers:
        yield sellers


@pytest.fixture(scope="module")
def signer(sellers, tmp_path_factory):
    with RunningSigner(tmp_path_factory.mktemp("signer")) as signer:
        signer.add_agent()
        signer.apply(sellers.policy())
        yield signer.start()


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with NodeProcess(tmp_path_factory.mktemp("client")) as node:
        yield node


@pytest.mark.parametrize(("way", "row"), [(way, row) for way, has in WAYS.items() for row in rows_for(*has)])
def test_the_outcome_is_the_tables(sellers, signer, node, way, row):
    seen = []

    def buy(request):
        fields = vars(request) | {"body": request.body.decode()}
        seen.append(node.call("buy", credential=signer.credential(), way=way, **fields))
        return seen[-1]

    check(sellers.play(row), buy, lambda approval: signer.cli("approve", approval))
    # An agent may have only a few approvals waiting.
    if seen[-1].get("held"):
        signer.cli("deny", seen[-1]["approval_id"])


def test_the_client_hides_the_same_characters_of_a_sellers_words_as_the_daemon(node):
    # Node may know a later Unicode, so what Python takes for unassigned is left out.
    points = [point for point in range(sys.maxunicode) if unicodedata.category(chr(point)) != "Cn"]
    assert set(node.call("hidden", points=points)) == {point for point in points if visible(chr(point)) != chr(point)}
