"""A fixed set of seeds. `python -m benchmarks.simulation` runs many more."""

import ast
import re
from pathlib import Path

import pytest

from tests.simulation.searches import of_archives, of_customers, of_the_gate, open_signer, run_seeds

# What the seeds must come across, so that no part of the generator or the model goes dead unnoticed.
EXPECTED = {
    "step:": "send hang_up commit device beat restart wait open_task close_task apply owners freeze unfreeze approve "
    "deny revoke remove back_up restore confirm node settle cancel steal reconcile lose_entry read refund assign "
    "rotate transfer clear_alarm",
    "transfer:": "funding rotation",
    "assigned to": "agent nobody",
    "fault:": "disk bug refusal crash",
    "retry_at:": "never window expiry",
    "signed in": "usdc far-usdc buck far-buck",
    "payment": "voided settled expired cancelled",
    "hold:": "approval.threshold approval.two_people purchase.duplicate risk.probing risk.structuring route.unlisted",
    "denial:": "agent.expired agent.inactive agent.not_in_policy agent.removed approval.denied approval.expired "
    "approval.too_many budget.agent budget.agent_payee budget.all budget.category budget.payee budget.task "
    "budget.team cap.agent cap.caller cap.payee cap.price cap.task cap.team device.rejected frozen.agent frozen.all "
    "frozen.payee frozen.team payee.changed payee.not_for_agent payee.not_for_task payee.unknown purchase.duplicate "
    "asset.not_allowed network.not_allowed "
    "quote.expired rate.exceeded request.other_task request.other_terms request.rotated request.settled risk.probing "
    "risk.structuring route.unlisted sign_in.not_allowed task.ended request.refunded wallet.empty wallet.blocked",
}
ALSO_EXPECTED = {
    "answer: signed again",
    "answer: signed in",
    "denials journaled as counts",
    "payment found on the chain",
    "chose the best of several offers",
    "covered by a wallet",
    "refunded",
    "grant taken back",
    "signed under a grant",
    "signed under a grant for another route",
    "renewed under a standing approval",
    "renewed from a retired wallet",
    "signed from a new wallet",
    "transfer refused",
    "settled as the earliest of several",
    "signed as a renewal",
    "signed as a requote",
    "signed for another address",
    "signed on an approval of more",
    "signed under a newer policy",
    "signed 2 tasks deep",
    "task opened again",
}


def test_a_few_seeds_keep_every_promise(signer):
    assert run_seeds(of_the_gate(signer), range(20))["answer: signed"]


@pytest.mark.slow
def test_many_seeds_keep_every_promise_and_reach_every_outcome(signer):
    expected = ALSO_EXPECTED | {f"{kind} {name}" for kind, names in EXPECTED.items() for name in names.split()}
    assert expected - run_seeds(of_the_gate(signer), range(20, 420)).keys() == set()


@pytest.mark.slow
def test_seeds_with_customers_keep_every_promise_and_reach_every_outcome(signer):
    tags = "budget.customer customer.inactive customer.missing customer.not_allowed frozen.customer sign_in.not_paid"
    expected = {f"denial: {tag}" for tag in tags.split()} | {"step: set_customer", "step: deliver"}
    expected |= {"signed under a customer's newer limits", "answer: a customer signed in"}
    assert expected - run_seeds(of_customers(signer), range(100)).keys() == set()


@pytest.mark.slow
def test_seeds_keep_every_promise_on_postgres(postgres_server):
    with open_signer(postgres_server.new_database()) as signer:
        assert run_seeds(of_the_gate(signer), range(420, 450))["answer: signed"]
        assert run_seeds(of_customers(signer), range(100, 108))["answer: signed"]


@pytest.mark.slow
def test_seeds_with_archives_keep_every_promise_and_reach_every_outcome(signer):
    expected = {f"archived: {what}" for what in ("signed", "settled", "expired", "voided", "approval", "task")}
    expected |= {"denial: request.archived", "archive stopped half way", "an archived payment is found on the chain"}
    assert expected - run_seeds(of_archives(signer), range(30)).keys() == set()


def test_a_seed_gives_the_same_run_whatever_ran_before(signer):
    runs = [of_the_gate(signer).run(seed) for seed in (1, 2, 3, 3, 1, 2)]
    assert runs[:3] == [runs[4], runs[5], runs[3]]
    assert runs[0] != runs[1]


def test_only_the_adapter_knows_the_daemon():
    importers = {
        path.name
        for path in Path(__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        if re.match(r"(from|import) (signerd|policy|hardware)\b", ast.unparse(node))
    }
    assert importers == {"adapter.py", "released.py", "test_clock_jumps.py", "test_metered.py", "test_planted.py"}
