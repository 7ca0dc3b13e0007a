"""PyPI's hostile-facilitator behind npm's official seller. It settles, and then fails in each way that it knows."""

import uuid

import pytest
from hostile_facilitator import hostile
from hostile_facilitator.adapter import HostileServer

from tests.client import ways
from tests.sellers.check import Request
from tests.support.node_process import NodeProcess
from tests.support.signer import PAYEE, RunningSigner, policy_text

pytestmark = pytest.mark.slow

# How long the seller waits for its facilitator.
PATIENCE = 1.0
ANSWERED = (hostile.CLEAN, hostile.DECLARED_SAFE, hostile.SLOW_ANSWER)


@pytest.fixture(scope="module")
def facilitator():
    with HostileServer(client_timeout_s=PATIENCE) as server:
        yield server


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with NodeProcess(tmp_path_factory.mktemp("client")) as node:
        yield node


@pytest.fixture(scope="module")
def origin(facilitator, node):
    terms = {"facilitator": f"http://127.0.0.1:{facilitator.port}", "payTo": PAYEE, "timeoutMs": int(PATIENCE * 1000)}
    return node.call("sell", **terms)["@x402/express"]


@pytest.fixture(scope="module")
def signer(origin, tmp_path_factory):
    with RunningSigner(tmp_path_factory.mktemp("signer")) as signer:
        signer.add_agent()
        signer.apply(policy_text(origin=origin))
        yield signer.start()


@pytest.mark.parametrize("mode", hostile.ALL_MODES)
@pytest.mark.parametrize("language", ["python", "typescript"])
def test_a_caller_that_asks_until_it_is_served_pays_once(facilitator, node, origin, signer, language, mode):
    """It gives no request id, and is a new client each time."""
    way = ways.httpx_client if language == "python" else node.buying
    request = Request("GET", f"{origin}/weather?city={uuid.uuid4()}", {}, b"", "", "", 0, lambda: None)
    facilitator.mode, before, outcomes = mode, facilitator.distinct_payments, []
    while "delivered" not in outcomes and len(outcomes) < 4:
        with way(signer.credential()) as buy:
            seen = buy(request)
        outcomes.append(seen["outcome"])
    assert facilitator.distinct_payments - before == 1
    assert "sunny" in (seen["text"] or ""), outcomes
    assert mode in ANSWERED or outcomes[0] == "unknown"
