"""The search of metered payments, and the faults that it must be able to find."""

import pytest

from signerd.chain import settlements
from signerd.core import covers, forgotten_purchases, permits
from signerd.core.schemes import upto
from tests.simulation.searches import of_metering, of_restores, run_seeds

pytestmark = pytest.mark.slow

SEEDS = range(20)
EXPECTED = {
    *(f"{what} {how} a permit" for what in ("signed", "renewed") for how in ("with", "without")),
    *(f"denial: {tag}" for tag in ("allowance.busy", "budget.agent", "request.other_terms")),
    *("settled directly", "settled through a contract", "suspended", "crash", "step: steal"),
    "took a waived turn",
}
FAULTS = {
    "allowance": (covers, "open_ceilings", lambda *_: {}),
    "alarm: a false one": (permits, "could_be_mined", lambda *_: False),
    "alarm": (settlements, "_spent_meanwhile", lambda node, signed, *_: ([], [])),
    "1 other terms": (upto, "deadline", lambda valid_before: valid_before),
}


def test_seeds_keep_every_promise_and_reach_every_outcome(signer):
    assert EXPECTED - run_seeds(of_metering(signer), SEEDS).keys() == set()


@pytest.mark.parametrize("promise", FAULTS)
def test_a_planted_fault_is_found(signer, monkeypatch, promise):
    monkeypatch.setattr(*FAULTS[promise])
    runs = map(of_metering(signer).run, SEEDS)
    assert any(run.broken and run.broken.promise.startswith(promise) for run in runs)


def test_no_purchase_that_a_restore_forgot_is_paid_again(signer):
    expected = {"paid, by a lookup", "paid, by the books", "signed after a restore", "denial: allowance.unread"}
    assert expected - run_seeds(of_restores(signer), range(8)).keys() == set()


@pytest.mark.parametrize(("promise", "left_out"), [("4 a purchase that a restore", "check"), ("live", "save")])
def test_a_planted_fault_of_restores_is_found(signer, monkeypatch, promise, left_out):
    monkeypatch.setattr(forgotten_purchases, left_out, lambda *_: None)
    runs = map(of_restores(signer).run, SEEDS)
    assert any(run.broken and run.broken.promise.startswith(promise) for run in runs)
