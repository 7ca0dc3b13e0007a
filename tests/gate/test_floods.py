"""Promise 12 in the gate: what a looping agent can cost the store."""

from dataclasses import replace

from signerd.audit.verify import verify_store
from signerd.core import denials, payments
from signerd.core.gate import steps
from signerd.core.gate.outages import Outages
from signerd.errors import Unavailable
from tests.support.desk import MINUTE, SECOND, request

TOO_MUCH = 2_000_000


def deny_many(desk, count, **changed):
    with desk.store.write() as tx:
        return {steps.reserve(tx, request(**{"amount": TOO_MUCH} | changed), desk.daemon).tag for _ in range(count)}


def test_past_a_burst_denials_are_counted_and_none_is_lost(desk):
    assert deny_many(desk, denials.BURST + 50) == {"cap.agent"}
    desk.restart()
    desk.do(denials.journal_counts)
    assert (len(desk.entries("payment.denied")), desk.entries("denials.counted")) == (denials.BURST, [])
    desk.wait(MINUTE)
    desk.do(denials.journal_counts)
    (counted,) = desk.entries("denials.counted")
    assert (counted["agent"], counted["tag"], counted["count"]) == ("researcher", "cap.agent", 50)
    deny_many(desk, 3)
    deny_many(desk, 1, agent="writer")
    deny_many(desk, 1, url="https://other.example/")
    assert len(desk.entries("payment.denied")) == denials.BURST + 3
    assert desk.do(verify_store).problems == []


def test_long_text_uses_the_burst_up_sooner(desk):
    deny_many(desk, denials.BURST, reason="x" * 2000)
    assert len(desk.entries("payment.denied")) <= denials.BURST // 3 + 1


def test_probing_still_counts_each_denial(desk):
    desk.apply(risk='{ probing = { action = "deny", denials = 150, within = "5m" } }')
    deny_many(desk, 149)
    desk.paid()
    deny_many(desk, 1)
    assert desk.pay().tag == "risk.probing"
    desk.wait(4 * MINUTE)
    desk.do(denials.journal_counts)
    assert desk.pay().tag == "risk.probing"
    desk.wait(MINUTE + SECOND)
    desk.paid()


def test_a_challenge_with_many_offers_asks_the_store_no_more_than_one_with_one(desk):
    desk.apply(budgets='{ "24h" = "0.10" }', payee_budgets='{ "1h" = "0.10" }')
    for _ in range(10):
        desk.paid()

    def statements(offers):
        asked = request("a")
        asked = replace(asked, offers=[replace(asked.offers[0], index=n, amount=60_000 + n) for n in range(offers)])
        with desk.store.write() as tx:
            seen, run = [], tx.session.run
            tx.session.run = lambda *arguments: (seen.append(arguments), run(*arguments))[1]
            assert steps.reserve(tx, asked, desk.daemon).code == "PA_OVER_BUDGET"
            return len(seen)

    assert statements(256) <= statements(1)


def test_retries_in_an_outage_add_few_rows_and_it_heals(desk):
    outages, refused = Outages(), 0
    for _ in range(300):
        desk.wait(10)
        outcome = desk.do(steps.reserve, request("a"), desk.daemon, outage=outages.refusal)
        if isinstance(outcome, Unavailable):
            refused += 1
            assert str(outcome) == "Unplugged."
        else:
            outages.failed(outcome.wallet, desk.now, "Unplugged.")
            desk.do(payments.void, outcome.payment, "Unplugged.")
    assert len(desk.states()) == 300 - refused < 25
    assert desk.do(steps.reserve, request(agent="writer"), desk.daemon, outage=outages.refusal).payment
    assert desk.do(steps.reserve, request(amount=TOO_MUCH), desk.daemon, outage=outages.refusal).tag == "cap.agent"
    desk.wait(5 * SECOND)
    reserved = desk.do(steps.reserve, request("a"), desk.daemon, outage=outages.refusal)
    assert desk.do(payments.attempts, reserved.payment.purchase) == [reserved.payment]
    outages.worked(reserved.wallet)
    assert outages.refusal(reserved.wallet, desk.now) is None
