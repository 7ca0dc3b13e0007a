"""A search that finds nothing says little, unless it finds the faults that are put there."""

import re
from contextlib import closing
from dataclasses import replace

import pytest

from policy import scopes
from signerd.core import covers, grants, purchases, refunds, transfers
from signerd.core.archives import archived_facts, sums
from signerd.core.gate import history, next_step, steps, tries, unfinished
from signerd.core.schemes import scheme
from tests.simulation.search import describe
from tests.simulation.searches import of_archives, of_customers, of_purchases, of_the_gate
from tests.simulation.simulation import Simulation
from tests.simulation.world import Broken

pytestmark = pytest.mark.slow


def first_broken(signer, promise="", search=of_the_gate):
    """The first run that breaks a promise which starts so."""
    for run in map(search(signer).run, range(420)):
        if run.broken and any(each.promise.startswith(promise) for each in (run.broken, *run.broken.others)):
            return run
    return None


def test_a_broken_gate_is_found_and_the_printed_steps_show_it(signer, monkeypatch):
    monkeypatch.setattr(steps, "objection_to", lambda *_: None)
    run = of_the_gate(signer).shrink(first_broken(signer))
    program = describe(0, run).partition("\n")[2]
    assert len(run.steps) < 12

    with closing(Simulation(signer)) as sim, pytest.raises(Broken, match=re.escape(run.broken.promise)):
        exec(f"if True:\n{program}\n    sim.end()", {"sim": sim})


def test_a_domain_with_name_and_version_swapped_is_found(signer, monkeypatch):
    domain = scheme.Domain
    monkeypatch.setattr(scheme, "Domain", lambda name, version, *rest: domain(version, name, *rest))
    assert first_broken(signer, "1 another message")


def test_a_step_4_that_ignores_changed_scopes_is_found(signer, monkeypatch):
    def lenient(*arguments, objection=steps._objection_of_new_policy):
        said = objection(*arguments)
        return None if said and "other scopes" in said else said

    monkeypatch.setattr(steps, "_objection_of_new_policy", lenient)
    assert first_broken(signer, "3 signed in a scope that it does not record")


@pytest.mark.parametrize("ignored", [("chain_id", "asset"), ("chain_id",), ("asset",)], ids=" and ".join)
def test_a_retry_that_may_change_its_network_or_token_is_found(signer, monkeypatch, ignored):
    def lenient(earlier, purchase, offer, same=next_step.same_purchase):
        return same(earlier, purchase, replace(offer, **{field: getattr(earlier, field) for field in ignored}))

    monkeypatch.setattr(next_step, "same_purchase", lenient)
    assert first_broken(signer, ("4 reserved despite request.other_terms", "8 another's", "2 reserved on no valid"))


@pytest.mark.parametrize(
    ("module", "name", "promise"),
    [
        (covers, "promise", "7 a wallet is overdrawn"),
        (refunds, "_require_ended", "7 a refund of what can still"),
        (purchases, "is_stranded", "6 reserved from a retired"),
        (transfers, "require_allowed", "1 a transfer went"),
    ],
)
def test_a_missing_check_on_a_wallets_money_is_found(signer, monkeypatch, module, name, promise):
    monkeypatch.setattr(module, name, lambda *_: None)
    assert first_broken(signer, promise)


@pytest.mark.parametrize(
    ("module", "name", "fault", "promise"),
    [
        (next_step, "buyer", lambda agent, _: agent, ("4", "8", "live")),
        (history, "buyer", lambda agent, _: agent, "live"),
        (history, "_LAST_BOUGHT_FOR_JOB", history._LAST_BOUGHT, "live"),
        (scopes, "customer_budgets", lambda *_: (), "3 reserved despite budget.customer"),
    ],
    ids=["shared ids", "shared duplicates", "jobs are a loop", "no budget"],
)
def test_customers_or_jobs_that_are_not_kept_apart_are_found(signer, monkeypatch, module, name, fault, promise):
    monkeypatch.setattr(module, name, fault)
    assert first_broken(signer, promise, of_customers)


@pytest.mark.parametrize(
    ("module", "name", "promise"),
    [
        (archived_facts, "has_purchase", "4 reserved despite request.archived"),
        (sums, "save", ("3 reserved", "4 a statement")),
    ],
    ids=["forgets ids", "forgets spending"],
)
def test_an_archive_that_forgets_is_found(signer, monkeypatch, module, name, promise):
    monkeypatch.setattr(module, name, lambda *_: None)
    assert first_broken(signer, promise, of_archives)


def at_any_price(grant, order, offer, holds, answers=grants.answers):
    return answers(grant, order, replace(offer, amount=0), holds)


def in_any_job(tx, task, order, offer, holds, answering=grants.answering):
    jobs = [job for _, job in grants.approvals.standing_grants(tx)]
    return next(filter(None, (answering(tx, job, order, offer, holds) for job in jobs)), None)


@pytest.mark.parametrize(("name", "fault"), [("answers", at_any_price), ("answering", in_any_job)])
def test_a_grant_that_reaches_too_far_is_found(signer, monkeypatch, name, fault):
    monkeypatch.setattr(grants, name, fault)
    assert first_broken(signer, ("2 reserved on no valid approval", "2 an approval has an answer"))


def by_path_alone(tx, request, this_try):
    return tries.keyed(tx, "request", request.order.agent, request.order.target.path)


@pytest.mark.parametrize(
    ("module", "name", "fault", "promise"),
    [
        (tries, "_request_key", by_path_alone, "4 another request is merged"),
        (unfinished, "heard_from", lambda *_: None, "4 parallel requests are merged"),
        (unfinished.Unfinished, "has_lapsed", lambda *_: False, "4 a lapsed purchase is continued"),
        (unfinished, "AFTER_A_TRY", 30_000, "4 a retry"),
        (unfinished, "links_for", lambda *_: [], "4 a poll is a new purchase"),
    ],
    ids=["any body", "deaf to clients", "never lapses", "lapses early", "forgets jobs"],
)
def test_a_signer_that_finds_the_wrong_purchase_is_found(signer, monkeypatch, module, name, fault, promise):
    monkeypatch.setattr(module, name, fault)
    assert first_broken(signer, promise, of_purchases)
