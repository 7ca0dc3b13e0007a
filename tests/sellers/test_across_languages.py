"""A purchase that one language's client began is found by the other's, since only the signer remembers it."""

import itertools
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest

from tests.client import ways
from tests.sellers.check import check
from tests.sellers.market import Market
from tests.support.node_process import NodeProcess
from tests.support.tools import tool

pytestmark = pytest.mark.slow

ROWS = [
    "post_dropped_and_built_anew",
    "retry_with_all_that_names_a_caller",
    "headers_that_change_with_each_try_do_continue",
    "multipart_built_anew",
    "idempotency_key_names_the_purchase",
    "held_with_no_id_is_one_approval",
    "job_polled_past_its_signatures_end",
    "job_url_that_needs_encoding",
    "job_url_with_escapes",
    "finished_job_asked_for_again_is_a_new_purchase",
    "delivered_twice_is_two_purchases",
    "another_api_key_does_not_continue",
]
ORDERS = [("python", "typescript"), ("typescript", "python")]

POST = """
const { Signer } = await import(process.argv[1]);
const response = await Signer.fromFile(process.argv[2]).fetch(process.argv[3], { method: "POST", body: "render" });
process.stdout.write(await response.text());
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with NodeProcess(tmp_path_factory.mktemp("client")) as node:
        yield node


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    with Market(tmp_path_factory.mktemp("market")) as market:
        yield market


@pytest.mark.parametrize("order", ORDERS, ids="-".join)
@pytest.mark.parametrize("row", ROWS)
def test_calls_that_take_turns_between_the_languages_have_the_tables_outcomes(market, node, order, row):
    play = market.sellers.play(row)

    @contextmanager
    def in_turn(credential):
        with ways.httpx_client(credential) as python, node.buying(credential) as typescript:
            turns = itertools.cycle({"python": python, "typescript": typescript}[name] for name in order)
            yield lambda request: next(turns)(request)

    with market.caller(in_turn, play, shared=False) as caller:
        check(play, caller)


@contextmanager
def posting(language, node, credential, url):
    command = {
        "python": [sys.executable, "-m", "signerd_client", "pay", url, "-d", "render", f"--credential={credential}"],
        "typescript": [tool("node"), "--input-type=module", "-e", POST, node.client, credential, url],
    }[language]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(("first", "second"), ORDERS)
def test_a_purchase_is_not_taken_from_a_live_process_but_from_a_killed_one(market, node, first, second):
    play = market.sellers.play("caller_leaves_before_the_answer")
    play.row = replace(play.row, policy={"max_validity": "8s"})
    credential, url = market.signer.credential(market.agent_for(play)), f"{play.url}/item"

    def buy():
        with posting(second, node, credential, url) as process:
            assert process.communicate(timeout=120)[0] == "goods"
        return play.authorizations[-1]["nonce"]

    with posting(first, node, credential, url):
        assert play.stalled.acquire(timeout=120)
        [stalled] = play.authorizations
        # By then a client that said nothing would be taken for dead, and the signature is worthless.
        time.sleep(max(0, int(stalled["validBefore"]) - time.time()))
        assert buy() != stalled["nonce"]
    assert buy() == stalled["nonce"]
