"""Every row of the table, by every way into the TypeScript client, with the real daemon."""

import sys
import unicodedata
from functools import partial

import pytest

from policy.quoting import visible
from tests.sellers.check import check
from tests.sellers.market import Market
from tests.sellers.table import rows_for
from tests.support.node_process import NodeProcess

pytestmark = pytest.mark.slow

FETCH = ("redirects", "streams", "memory", "nameless", "leaving", "whole_402")
WAYS = {"fetch": (*FETCH, "large_headers"), "wrapFetch": (*FETCH, "cookies"), "task": FETCH}


@pytest.fixture(scope="module")
def market(node, tmp_path_factory):
    """It closes the last way in, for which Node must still run."""
    with Market(tmp_path_factory.mktemp("market")) as market:
        yield market


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with NodeProcess(tmp_path_factory.mktemp("client")) as node:
        yield node


@pytest.fixture(scope="module")
def ways(node):
    return {name: partial(node.buying, way=name) for name in WAYS}


@pytest.mark.parametrize(("way", "row"), [(way, row) for way, has in WAYS.items() for row in rows_for(*has)])
def test_the_outcome_is_the_tables(market, ways, way, row):
    play = market.sellers.play(row)
    with market.caller(ways[way], play) as caller:
        check(play, caller)


def test_the_client_hides_the_same_characters_of_a_sellers_words_as_the_daemon(node):
    # Node may know a later Unicode, so what Python takes for unassigned is left out.
    points = [point for point in range(sys.maxunicode) if unicodedata.category(chr(point)) != "Cn"]
    assert set(node.call("hidden", points=points)) == {point for point in points if visible(chr(point)) != chr(point)}
