"""A fixed set of seeds for whole purchases. `python -m benchmarks.simulation --purchases` runs many more."""

import json
import subprocess

import pytest

from tests.release.released import python_in, released_code
from tests.simulation.searches import of_purchases, open_signer, run_seeds
from tests.simulation.world import DAY, HOUR, MINUTE, SECOND

# What the seeds must come across, so that no part of the generator or the model goes dead unnoticed.
EXPECTED = {
    "step:": "ask poll leave kill collect mishap cut restart decide reconcile",
    "continued after:": "429 503 504 PaymentUnconfirmed died held left",
    "denial:": "budget.agent request.other_terms",
    "ending:": "200 202 400 Unavailable",
}
ALSO_EXPECTED = {
    "continued by another process",
    "continued past its signature",
    "new after a finished purchase",
    "new after a lapse",
    "new beside a working try",
    "new in another task",
    "polled after reconciliation",
    "polled by another process",
    "polled past its signature",
    "sent again",
}
FAULTS_OF_THE_RELEASE = [
    # A seller settles and answers 504 when the signature has ended. The retry is paid again.
    "4 a retry after its signature has ended is a new purchase",
    # A job is polled past its signature's end.
    "4 a job is counted twice",
    "live: a job's result is lost to budget.agent",
    # A job settles at its 202, and the books are reconciled before a poll.
    "live: a job's result is lost to request.settled",
]


def test_a_few_seeds_keep_every_promise(signer):
    assert run_seeds(of_purchases(signer), range(10))["ending: 200"]


@pytest.mark.slow
def test_many_seeds_keep_every_promise_and_reach_every_outcome(signer):
    expected = ALSO_EXPECTED | {f"{kind} {name}" for kind, names in EXPECTED.items() for name in names.split()}
    assert expected - run_seeds(of_purchases(signer), range(10, 200)).keys() == set()


@pytest.mark.slow
def test_seeds_keep_every_promise_on_postgres(postgres_server):
    with open_signer(postgres_server.new_database()) as signer:
        assert run_seeds(of_purchases(signer), range(200, 210))["ending: 200"]


def test_a_seed_gives_the_same_run_whatever_ran_before(signer):
    runs = [of_purchases(signer).run(seed) for seed in (1, 2, 3, 3, 1, 2)]
    assert runs[:3] == [runs[4], runs[5], runs[3]]
    assert runs[0] != runs[1]


@pytest.mark.slow
def test_the_search_finds_what_the_last_release_paid_twice_counted_twice_and_lost():
    command = [*python_in(released_code()), "-m", "tests.simulation.purchases.released", "400"]
    said = json.loads(subprocess.check_output([*command, *FAULTS_OF_THE_RELEASE]))
    assert said["code"].startswith(str(released_code()))
    assert set(FAULTS_OF_THE_RELEASE) - said["found"].keys() == set()


def test_a_seller_that_never_answers_blocks_a_url_for_an_hour_at_most(shop):
    """No seed is long enough for this."""
    for number in range(17):
        shop.ask(f"try {number}", (503,))
        shop.wait(4 * MINUTE + SECOND)
    shop.end()
    ids = [each.request_id for each in shop.tries.values()]
    assert ids == [ids[0]] * 15 + [ids[15]] * 2 and ids[0] != ids[15]


@pytest.mark.parametrize("settles", [True, False], ids=["at its 202", "with its result"])
def test_an_approved_job_that_takes_the_whole_budget_can_be_polled_for_most_of_a_day(shop, settles):
    shop.policy(budget=20, approval_at=20)
    shop.ask("held")
    shop.wait(SECOND)
    shop.decide("held")
    shop.ask("job", ("job", settles))
    shop.wait(SECOND)
    shop.kill("one")
    shop.wait(DAY - HOUR)
    shop.reconcile()
    shop.poll("poll", "job")
    shop.end()
    assert shop.tries["poll"].status == 200
    assert [event.cents for event in shop.chain.events] == [20]
