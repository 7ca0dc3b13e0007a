"""A replay agrees with the gate under the same policy, and tells the truth about another."""

import json
import random
from contextlib import suppress

import pytest

from policy.assets import BUILT_IN
from policy.verdict import Finding
from signerd.core import approvals, denials, outside, payments, tasks
from signerd.core.approvals import Approval
from signerd.core.gate import steps
from signerd.core.gate.request import Review, Signed
from signerd.core.mandates import in_force
from signerd.core.store.entries import PaymentExpired, PaymentSettled
from signerd.core.store.sqlite import Sqlite
from signerd.drafting.replay.events import parse_since
from signerd.drafting.replay.run import replay
from signerd.errors import SignerdError
from tests.support.desk import AGENTS, HOUR, MINUTE, SECOND, SHELL, START, Desk, request
from tests.support.signer import PAYEE, SHOP, STRANGER, USDC, policy_text

CROWDED = policy_text(
    AGENTS,
    top='budgets = { "10m" = "5.00" }',
    payee='category = "data"',
    budgets='{ "5m" = "2.00", day = "30.00" }',
    category_budgets='{ data = { "2m" = "0.40" } }',
    rate='"6/1m"',
    approval='{ at = "0.50", expires_after = "2m", budgets = { "10m" = "1.50" } }',
    unknown_payee='"ask"',
    duplicates='"deny"',
    risk='{ probing = { action = "ask", denials = 7 }, price_jump = "deny" }',
)


def replayed(desk, since=START, text=None, **keys):
    with desk.elsewhere().read() as tx:
        return replay(tx, in_force.parse(text or policy_text(AGENTS, **keys), "draft"), since, 1000)


def changed(report):
    return [(change.entry["request_id"], change.was.result, change.now.result) for change in report.changes]


def release(desk, signed):
    with desk.store.write() as tx:
        if payments.move(tx, signed.payment, "expired"):
            names = {"agent": signed.payment.agent, "payment": signed.payment.id}
            tx.record(
                SHELL,
                PaymentExpired(**names, transaction=None, disputed=None),
            )


def crowd(desk, chance):
    """Requests that overlap, fail, repeat, wait for people, run into freezes and expire unused."""
    sent, in_device, signed, asked = [], [], [], []
    for number in range(700):
        desk.wait(chance.choice([1, 1, SECOND, 10 * SECOND]))
        roll, outcome = chance.random(), None
        if roll < 0.4 or not sent:
            url = f"{chance.choice([SHOP] * 9 + ['https://new.example'])}/{chance.randrange(12)}?{chance.randrange(9)}"
            amount = chance.choice([10_000, 10_000, 150_000, 300_000, 600_000, 2_000_000])
            sent.append(
                (f"r{number}", amount, chance.choice(AGENTS), url, chance.choice([PAYEE] * 19 + [STRANGER]), 60)
            )
            outcome = desk.reserve(*sent[-1])
        elif roll < 0.52:
            outcome = desk.reserve(*chance.choice(sent[-40:]))
        elif roll < 0.8 and in_device:
            outcome = desk.commit(in_device.pop(chance.randrange(len(in_device))))
        elif roll < 0.83 and in_device:
            desk.do(steps.rejected_on_device, in_device.pop())
        elif roll < 0.92 and asked and (approval := asked.pop()).expires_at > desk.now:
            with suppress(SignerdError):  # a freeze has ended it
                desk.operate(chance.choice([approvals.approve] * 3 + [approvals.deny]), approval.id)
            desk.wait(1)
            outcome = desk.reserve(*next(each for each in sent if each[0] == approval.request_id))
        elif roll < 0.98 and signed and signed[0].payment.valid_before * 1000 < desk.now:
            release(desk, signed.pop(0))
        elif roll > 0.99:
            desk.freeze("writer")
            desk.pay(agent="writer")
            desk.unfreeze("writer")
        for kind, found in ((steps.Reserved, in_device), (Signed, signed), (Approval, asked)):
            found += [outcome] * isinstance(outcome, kind)


@pytest.mark.slow
def test_the_policy_in_force_changes_no_verdict(tmp_path, monkeypatch):
    (tmp_path / "store").touch()
    desk = Desk(Sqlite(tmp_path / "store"))
    monkeypatch.setattr("signerd.core.store.pages.PAGE", 50)
    desk.apply(CROWDED)
    crowd(desk, random.Random(1))
    entries = [*map(json.loads, desk.journal())]
    assert {entry.get("tag", entry["kind"]) for entry in entries} >= {
        *("budget.category", "budget.approved", "purchase.duplicate", "risk.price_jump", "frozen.agent"),
        *("approval.denied", "device.rejected", "payment.repeated", "payment.voided", "payment.expired"),
    }
    for since in range(START, desk.now, (desk.now - START) // 8):
        report = replayed(desk, since, CROWDED)
        assert report.requests and (changed(report), report.spared) == ([], 0)
        assert report.was == report.now
    assert changed(replayed(desk, START, CROWDED.replace("0.40", "0.20")))


def test_a_tighter_budget_is_not_fresh_at_the_start_of_the_replay(desk):
    for name in "abcd":
        desk.wait(HOUR)
        desk.paid(name, 400_000)
    report = replayed(desk, desk.now - 90 * MINUTE, budgets='{ "24h" = "1.30" }')
    assert changed(report) == [("d", "signed", "denied")]
    assert (report.requests, report.was["researcher"].spent, report.now["researcher"].spent) == (2, 800_000, 400_000)


def test_what_a_draft_newly_allows_is_not_free_nor_counted_twice(desk):
    desk.apply(max_payment='"0.50"')
    for name, amount in (("dear", 900_000), ("dear", 900_000), ("cheap", 200_000)):
        desk.wait(10 * MINUTE)
        desk.pay(name, amount)
    report = replayed(desk, budgets='{ "24h" = "1.00" }')
    assert changed(report) == [("dear", "denied", "signed"), ("cheap", "signed", "denied")]
    assert (report.spared, report.now["researcher"].spent) == (1, 900_000)


def test_no_answer_of_a_person_is_invented(desk):
    desk.apply(approval='{ at = "0.50" }')
    desk.paid("small", 200_000)
    desk.approve(desk.pay("large", 600_000))
    desk.wait(SECOND)
    desk.paid("large", 600_000)
    stricter = replayed(desk, approval='{ at = "0.10" }')
    assert (changed(stricter), stricter.now["researcher"].spent) == ([("small", "signed", "held")], 600_000)
    looser = replayed(desk)
    assert (changed(looser), looser.now["researcher"].spent) == ([("large", "held", "signed")], 800_000)


def test_a_release_frees_no_budget_before_its_time(desk):
    first = desk.paid("first", 600_000)
    desk.wait(MINUTE)
    desk.paid("early", 600_000)
    desk.wait(10 * MINUTE)
    release(desk, first)
    desk.paid("late", 600_000)
    for since in (START, START + 1):
        assert changed(replayed(desk, since, budgets='{ "24h" = "1.00" }')) == [("early", "signed", "denied")]


def test_outside_spending_is_not_overlooked(desk):
    desk.wait(HOUR)
    asset = BUILT_IN[84532, USDC]
    desk.operate(
        outside.record, outside.ManualPayment("card", "researcher", 600_000, asset, None, None, None, START, "", {})
    )
    desk.paid("after", 600_000)
    assert changed(replayed(desk, budgets='{ "24h" = "1.00" }')) == [("after", "signed", "denied")]
    assert changed(replayed(desk, budgets='{ "30m" = "1.00" }')) == []


def test_a_reviewers_vote_is_not_lifted_by_a_draft(desk):
    for action in ("ask", "deny"):
        asked = request()
        review = Review(asked.offers[0], [Finding(action, "review.intent", "It serves no purpose.")])
        desk.do(steps.reserve, asked, desk.daemon, True, review)
    assert replayed(desk).now["researcher"].requests == {"held": 1, "denied": 1}


def test_a_price_older_than_every_budget_is_not_forgotten(desk):
    desk.paid("old", 10_000, url=SHOP)
    desk.wait(100 * HOUR)
    desk.paid("new", 900_000, url=SHOP)
    assert changed(replayed(desk, desk.now, risk='{ price_jump = "deny" }')) == [("new", "signed", "denied")]


@pytest.mark.parametrize(
    ("typed", "hours"), [(" 7D ", 168), ("2 weeks", 336), ("2027-01-15", 17), ("2027-01-15t06:00z", 2)]
)
def test_since_is_not_misread(typed, hours):
    assert parse_since(typed, START, "Asia/Tokyo") == START - hours * HOUR


@pytest.mark.parametrize("typed", ["", "7", "-1d", "1M", "01/02/2027", "2027-02-30", "2099-01-01"])
def test_since_is_not_guessed(typed):
    with pytest.raises(SignerdError, match="--since"):
        parse_since(typed, START, "UTC")


def with_team(name, budget="1.00", members=AGENTS):
    text = policy_text(AGENTS) + f'[teams.{name}]\nbudgets = {{ "30d" = "{budget}" }}\n'
    for agent in members:
        text = text.replace(f"[agents.{agent}]", f'[agents.{agent}]\nteam = "{name}"')
    return text


def test_a_team_is_charged_what_was_recorded_for_it_before_the_replay(desk):
    desk.apply(with_team("a", "5.00"))
    desk.paid("gone", 600_000)
    desk.wait(100 * HOUR)
    desk.paid("stays", 600_000, "writer")
    report = replayed(desk, desk.now, with_team("a", members=["writer"]))
    assert [(change.entry["request_id"], change.now.tag) for change in report.changes] == [("stays", "budget.team")]


def test_a_task_keeps_its_terms_from_its_opening_to_its_end(desk):
    task = desk.open_task("1.00", life="7d")
    desk.paid("first", 600_000, by=task)
    desk.wait(100 * HOUR)
    assert desk.pay("over", 600_000, by=task).tag == "budget.task"
    desk.paid("fits", 400_000, by=task)
    desk.wait(SECOND)
    desk.operate(tasks.close, task.task)
    assert desk.pay("late", 0, by=task).tag == "task.ended"
    report = replayed(desk, desk.now - HOUR)
    assert (changed(report), report.now["researcher"].requests) == ([], {"denied": 2, "signed": 1})


def test_a_requote_counts_once_at_the_larger_amount_until_one_settles(desk):
    budget = {"budgets": '{ "24h" = "1.00" }'}
    desk.apply(**budget)
    first = desk.paid("a", 600_000)
    desk.wait(SECOND)
    desk.paid("a", 700_000, requote=True, max_amount=900_000)
    desk.wait(SECOND)
    desk.paid("b", 300_000)
    assert desk.pay("c", 100_000).tag == "budget.agent"
    desk.wait(SECOND)
    with desk.store.write() as tx:
        payments.move(tx, first.payment, "settled")
        tx.record(SHELL, PaymentSettled(agent="researcher", payment=first.payment.id, transaction="0x", disputed=None))
    desk.paid("d", 100_000)
    for since in (START, START + 1, START + 2 * SECOND):
        report = replayed(desk, since, **budget)
        assert (changed(report), report.was) == ([], report.now)
    assert replayed(desk, **budget).now["researcher"].spent == 1_100_000
    assert changed(replayed(desk, budgets='{ "24h" = "0.65" }'))[0] == ("a", "signed", "denied")


def test_a_path_is_judged_as_it_was_spelled(desk):
    desk.paid("plain", url=f"{SHOP}/a")
    desk.paid("dotted", url=f"{SHOP}/b/../a")
    assert changed(replayed(desk, payee='unlisted = "deny"\nprices."/a" = 1')) == [("dotted", "signed", "denied")]


def test_denials_that_were_only_counted_are_still_probing(desk, monkeypatch):
    monkeypatch.setattr(denials, "BURST", 2)
    for _ in range(10):
        desk.wait(1)
        desk.pay(amount=9_000_000)
    desk.wait(1)
    desk.paid("after")
    desk.wait(MINUTE)
    desk.do(denials.journal_counts)
    report = replayed(desk, risk='{ probing = { action = "deny", denials = 10 } }')
    assert (changed(report), report.requests + report.counted) == ([("after", "signed", "denied")], 11)
    assert report.counted and not changed(replayed(desk, risk='{ probing = { action = "deny", denials = 11 } }'))
