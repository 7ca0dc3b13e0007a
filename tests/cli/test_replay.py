"""`signerd policy replay`, on what a real daemon decided."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from signerd_client import Denied, Pending
from tests.support.signer import SHOP, RunningSigner, challenge, policy_text

pytestmark = pytest.mark.slow

LIMITS = {"budgets": '{ "24h" = "2.00" }', "approval": '{ at = "0.50" }'}


@pytest.fixture(scope="module")
def signer(tmp_path_factory):
    def pay(request_id, amount=40_000, **entry):
        with suppress(Denied):
            client.authorize(url=f"{SHOP}/{request_id}?key=1", header=challenge(amount, **entry), request_id=request_id)

    with RunningSigner(tmp_path_factory.mktemp("replay")) as made:
        made.add_agent()
        made.apply(policy_text(**LIMITS))
        with made.start().client() as client:
            with pytest.raises(Pending) as held:
                pay("large", 600_000)
            made.cli("approve", held.value.approval_id)
            pay("large", 600_000)
            pay("large", 600_000)
            pay("odd", scheme="upto")
            pay("domain", extra={"name": "Other", "version": "2"})
            made.cli("freeze")
            pay("frozen")
            made.cli("unfreeze")
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(pay, map(str, range(50))))
        made.stop()
    return made


def draft(signer, **keys):
    (signer.folder / "draft.toml").write_text(policy_text(**{**LIMITS, **keys}))
    return signer.folder / "draft.toml"


def test_the_policy_in_force_changes_no_verdict_of_a_race(signer):
    report = signer.json("policy", "replay")
    (agent,) = report["agents"]
    assert (report["changed"], report["kept"]) == (0, 3)
    assert agent["was"] == agent["now"] == {"signed": 36, "held": 1, "denied": 18, "spent": "2.00"}
    assert "no verdict would change" in signer.cli("policy", "replay").out


def test_a_draft_is_tried_and_nothing_is_written(signer):
    def dump():
        with signer.store().read() as tx:
            return list(tx.session.connection.connection.driver_connection.iterdump())

    before, file = dump(), draft(signer, budgets='{ "7d" = "1.00" }')
    report = signer.json("policy", "replay", file, "--since", "1h", "--limit", "2")
    assert report["causes"] == [
        {"agent": "researcher", "was": "signed", "now": "denied", "tag": "budget.agent", "requests": 25, "cost": "1.00"}
    ]
    assert len(report["changes"]) == 2
    shown = signer.cli("policy", "replay", file).out
    assert "2.00 -> 1.00" in shown and "5 more changes" in shown
    assert dump() == before
