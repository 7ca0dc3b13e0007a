"""Orders of events in which a promise once broke. The model checks each step of them too."""

import pytest

from tests.simulation.world import HOUR, MINUTE, SECOND, Denied, Failed, Held, Signed


def pay(sim, *arguments, **options):
    sim.send(*arguments, **options)
    sim.finish()
    return sim.sent[-1].answer


def cancel_the_first(sim):
    sim.cancel("first")
    sim.reconcile()


@pytest.mark.parametrize(
    "rule", [{"ann.duplicates": "ask"}, {"ann.risk.structuring": ("ask", 15, "10m")}], ids=["duplicate", "structuring"]
)
@pytest.mark.parametrize(
    "lift_the_hold",
    [
        lambda sim: sim.wait(10 * MINUTE),
        lambda sim: sim.apply({"ann.duplicates": None, "ann.risk.structuring": None}),
        cancel_the_first,
    ],
    ids=["time", "edit", "chain"],
)
def test_a_no_stands_when_its_hold_has_gone(sim, rule, lift_the_hold):
    sim.apply(rule)
    pay(sim, "ann", "first")
    assert isinstance(pay(sim, "ann", "second"), Held)
    sim.deny("second")
    lift_the_hold(sim)
    assert pay(sim, "ann", "second") == Denied("approval.denied")
    sim.end()


def test_a_no_stands_after_other_terms_under_its_id(sim):
    sim.apply({"ann.approval.at": 10})
    pay(sim, "ann", "one", "news")
    sim.deny("one")
    pay(sim, "ann", "one", "maps")
    assert pay(sim, "ann", "one", "news") == Denied("approval.denied")
    sim.end()


def test_a_no_stops_a_payment_that_went_to_the_device_without_its_approval(sim):
    sim.apply({"ann.approval.at": 10})
    pay(sim, "ann", "one")
    sim.apply({"ann.approval.at": None})
    sim.send("ann", "one")
    sim.commit()
    sim.deny("one")
    sim.end()
    assert sim.sent[-1].answer == Denied("approval.denied")


@pytest.mark.parametrize("edit", [{"shop.category": "media"}, {"shop.name": None}], ids=["moved", "unpinned"])
def test_taking_a_payee_out_of_a_category_gives_no_budget_back(sim, edit):
    sim.apply({"shop.category": "data", "maps.category": "data", "ann.category_budgets": {"data": {"10m": 20}}})
    pay(sim, "ann", "one", "shop", 20)
    sim.apply(edit)
    assert pay(sim, "ann", "two", "maps") == Denied("budget.category")
    sim.end()


@pytest.mark.parametrize(
    "void_it",
    [lambda sim: sim.device("one", "timeout"), lambda sim: sim.wait(HOUR), lambda sim: sim.restart()],
    ids=["timeout", "late", "orphan"],
)
def test_a_void_is_whole_under_a_policy_that_has_lost_its_mandate(sim, void_it):
    sim.send("ann", "one")
    sim.commit()
    sim.owners(True)
    sim.beat()
    void_it(sim)
    sim.end()
    assert [payment.state for payment in sim.records.payments.values()] == ["voided"]


def test_a_lost_journal_entry_fails_nobody_else_in_its_group(sim):
    pay(sim, "bob", "one")
    pay(sim, "bob", "two")
    sim.lose_entry("one")
    sim.send("bob", "one")
    sim.send("ann", "three")
    sim.finish()
    assert [type(call.answer) for call in sim.sent[-2:]] == [Failed, Signed]
    sim.end()


@pytest.mark.parametrize(("listed", "answer"), [(False, Signed), (True, Failed)])
def test_owners_that_come_and_go_between_heartbeats_are_followed(sim, listed, answer):
    sim.owners(listed)
    sim.beat()
    sim.owners(not listed)
    sim.commit()
    sim.owners(listed)
    assert isinstance(pay(sim, "ann", "one"), answer)
    sim.end()


def test_a_policy_that_comes_back_judges_what_was_reserved_under_it(sim):
    sim.apply({"ann.budgets": {"1h": 20}})
    sim.send("ann", "slow", cents=20)
    sim.commit()
    sim.apply({"ann.budgets": {"1h": 40}})
    sim.send("ann", "quick", cents=20)
    sim.commit()
    sim.device("quick")
    sim.commit()
    sim.apply({"ann.budgets": {"1h": 20}})
    sim.end()
    assert sim.sent[0].answer == Denied("budget.agent")


def test_a_payment_that_needs_only_part_of_its_approval_gets_an_answer(sim):
    sim.apply({"ann.duplicates": "ask", "ann.duplicates_within": "30s"})
    pay(sim, "ann", "first", cents=20)
    sim.apply({"shop.prices": {"/other": 30}, "shop.unlisted": "ask"})
    pay(sim, "ann", "second", cents=20)
    sim.approve("second")
    sim.wait(MINUTE)
    sim.apply({"ann.approval.max_payment": 10})
    assert isinstance(pay(sim, "ann", "second", cents=20), Signed)
    sim.end()


def test_two_calls_that_fail_in_one_group_each_tell_of_their_own_fault(sim):
    sim.send("cy", "watched")
    sim.commit()
    for _ in range(2):
        sim.send("cy", "denied", seller="maps", pay_to="shop")
    sim.fail("disk", "commit")
    sim.commit()
    sim.fail("refusal", 8)
    sim.commit()
    watched, _, retry = (call.answer for call in sim.sent)
    assert "The store" in watched.message and "The store" not in retry.message
    sim.end()


def purchases_of(shop):
    return {sale.nonce for sale in shop.seller.sales}


@pytest.mark.parametrize("earlier_tries", [0, 1])
def test_a_call_that_runs_after_its_try_has_ended_does_not_make_the_retry_a_new_purchase(shop, earlier_tries):
    for number in range(earlier_tries):
        shop.ask(f"earlier {number}", (503,))
        shop.wait(SECOND)
    shop.mishap("Authorize", "late and lost")
    shop.ask("first", ("hang up",))
    shop.wait(4 * MINUTE)
    shop.ask("retry")
    shop.end()
    assert len(purchases_of(shop)) == 1


@pytest.mark.parametrize(
    ("give_up", "pause"),
    [(lambda shop: shop.kill("one"), 0), (lambda shop: shop.leave("second"), 2 * MINUTE)],
    ids=["killed", "left"],
)
def test_a_request_that_gives_up_while_it_waits_for_a_dead_client_takes_no_purchase(shop, give_up, pause):
    shop.ask("first", (504, True, 12 * SECOND))
    shop.wait(SECOND)
    shop.kill("one")
    shop.ask("second")
    shop.wait(40)
    give_up(shop)
    shop.wait(pause)
    shop.ask("third")
    shop.end()
    assert len(purchases_of(shop)) == 1


def test_a_caller_that_leaves_a_waiting_batch_takes_no_purchase_from_its_retry(shop):
    shop.ask("first", (504, True, 12 * SECOND))
    shop.wait(500)
    shop.kill("one")
    shop.ask("second")
    shop.ask("in the same batch", path="/b")
    shop.wait(200)
    shop.leave("second")
    shop.wait(1)
    shop.ask("third")
    shop.end()
    assert len(purchases_of(shop)) == 2


def test_a_call_that_runs_after_its_report_does_not_make_a_much_later_retry_a_new_purchase(shop):
    shop.ask("first", (504,))
    shop.wait(SECOND)
    for _ in range(4):
        shop.mishap("Authorize", "late and lost")
    shop.ask("second", (504,), patience=80)
    shop.wait(2 * MINUTE)
    shop.ask("third")
    shop.end()
    assert len(purchases_of(shop)) == 1


def test_a_late_copy_of_the_first_call_does_not_take_the_purchase_back_from_a_later_try(shop):
    shop.mishap("Authorize", "late and lost")
    shop.ask("first", (504,))
    shop.wait(200)
    shop.ask("second", (429,), by="two")
    shop.wait(35 * SECOND)
    shop.ask("third")
    shop.end()
    assert len(purchases_of(shop)) == 1


def test_a_late_copy_of_a_retrys_call_does_not_take_the_purchase_from_later_ones(shop):
    shop.ask("first", (429,))
    shop.wait(SECOND)
    shop.mishap("Authorize", "late and lost")
    shop.ask("second", (504,))
    shop.wait(200)
    shop.ask("third", (429,), by="two")
    shop.wait(35 * SECOND)
    shop.ask("fourth")
    shop.end()
    assert len(purchases_of(shop)) == 1
