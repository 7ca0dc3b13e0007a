"""After an archive, the gate and the books answer as they did, or more strictly."""

import random

import pytest

from policy.assets import BUILT_IN
from policy.order import Order, SignInFields
from policy.origin import parse_target
from policy.scopes import customer_budgets
from signerd.chain.gaps import Authorized
from signerd.core import (
    approvals,
    clock,
    covers,
    customers,
    evidence,
    grants,
    holdings,
    outside,
    payments,
    permits,
    policies,
    refunds,
    tasks,
)
from signerd.core.archives import packed
from signerd.core.archives.checkpoint import Seal
from signerd.core.evidence import RoundReport
from signerd.core.gate import own_customers, sign_in, tries
from signerd.core.gate.metering import Host
from signerd.core.gate.request import Ending, Report, Signed, Try
from signerd.core.holdings import Event, Holding
from signerd.core.mandates import in_force
from signerd.core.store.transaction import Store
from signerd.errors import SignerdError
from signerd.queries import status
from signerd.queries.budget_totals import RememberedTotals
from signerd.queries.payments import paces
from tests.simulation.devices import OWNER, owners_signature
from tests.support.archiving import (
    APRIL,
    DAY,
    END_OF_JANUARY,
    MARCH,
    archive,
    audit,
    count,
    lines_of,
    statements,
)
from tests.support.desk import AGENT, AGENTS, HOUR, MINUTE, SECOND, SHELL, START
from tests.support.metered import FACILITATOR, PERMIT2, SCHEMES
from tests.support.signer import PAYEE, SHOP, STRANGER, USDC, policy_text

ACME, BETA = (AGENT._replace(customer=name) for name in ("acme", "beta"))
CUSTOMERS = '{ budgets = { "24h" = "50.00" } }'
WALLET = f"0x{1:040x}"
HOLDING = Holding(84532, USDC, WALLET, "USDC", 6, 0, START - HOUR, 0, "", 0, START - HOUR, "5000000")


def spent(desk):
    with desk.elsewhere().read() as tx:
        return {(each.budget.scope, str(each.budget.key.window)): each.spent for each in status.every_gauge(tx)}


def transfer(payment, block, at, **changes):
    where = HOLDING.place, block, 0, at // 1000, f"0x{block:064x}"
    return Event(*where, "out", payment.payee, int(payment.amount), payment.nonce)._replace(**changes)


def book(desk, *events, balance=None):
    report = RoundReport()
    with desk.store.write() as tx:
        holdings.add(tx, HOLDING)
        for event in events:
            evidence.apply_event(tx, HOLDING, event, True, report)
        if balance is not None:
            holdings.mark_checked(tx, holdings.every(tx)[0], max(each.block for each in events), tx.now, balance)
    return report


def test_an_archived_request_id_is_refused_for_its_own_agent_and_customer_alone(desk, tmp_path):
    desk.apply(customers=CUSTOMERS, approval='{ at = "0.50" }')
    desk.paid("paid", by=ACME)
    desk.resolve(desk.paid("expired", by=ACME).payment, "expired")
    held = desk.pay("held", 600_000, by=AGENT._replace(customer="new"))
    assert held.seq == desk.entries("approval.requested")[0]["seq"]
    desk.do(payments.void, desk.reserve("voided", by=ACME).payment, "The device failed.")
    desk.wait(30 * DAY)
    archive(desk, tmp_path)
    assert [count(desk, table) for table in ("purchases", "payments", "approvals")] == [0, 0, 0]
    for request_id in ("paid", "expired", "held", "voided"):
        denial = desk.pay(request_id, by=AGENT._replace(customer="new") if request_id == "held" else ACME)
        assert (denial.code.value, denial.tag) == ("PA_REPLAY_DETECTED", "request.archived")
    first = desk.paid("paid", by=BETA).payment
    assert (first.id, first.purchase) == (4, 5)
    desk.paid("paid", agent="writer", by=ACME)
    assert audit(desk) == audit(desk, tmp_path) == []


def test_no_budget_gains_room_under_a_longer_window_or_another_grouping(desk, tmp_path):
    def policy(team_of, window):
        limits = f'{{ "{window}" = "90.00" }}'
        top = f"budgets = {limits}\n" + "".join(f"[teams.{name}]\nbudgets = {limits}\n" for name in ("red", "blue"))
        payee = f'budgets = {limits}\ncategory = "{"data" if team_of else "tools"}"'
        keys = {"budgets": limits, "payee_budgets": limits, "customers": f"{{ budgets = {limits} }}"}
        text = policy_text(AGENTS, top=top, payee=payee, **keys)
        return text.replace("[agents.writer]\n", f'[agents.writer]\nteam = "{team_of or "blue"}"\n')

    desk.apply(policy("red", "24h"))
    chance = random.Random(1)
    for number in range(40):
        asked = {"agent": chance.choice(AGENTS), "by": chance.choice((ACME, BETA))}
        desk.paid(f"r{number}", amount := chance.randint(1, 9) * 10_000, **asked)
        if number % 5 == 0:
            desk.wait(chance.choice((10 * MINUTE, DAY)))
            desk.paid(f"r{number}", amount + chance.choice((-1, 1)), requote=True, max_amount=10**6, **asked)
        desk.wait(chance.randint(1, 30) * HOUR)
    desk.now = desk.steady = START + 80 * DAY
    desk.restart()

    def under_each():
        found = []
        for team, window in ((None, "365d"), ("red", "365d"), (None, "70d"), ("red", "1500h")):
            desk.apply(policy(team, window))
            with desk.store.read() as tx:
                own = status.gauges(tx, customer_budgets(tx.policy, customers.get(tx, "writer", "acme")))
            found.append(spent(desk) | {"acme": own[0].spent})
        return found

    before, reports = under_each(), statements(desk)
    archive(desk, tmp_path, APRIL)
    after = under_each()
    assert count(desk, "payments") == 0 and statements(desk) == reports
    assert after[:2] == before[:2] and all(before[0][name] for name in ("acme", ("team red", "365d")))
    for was, now in zip(before[2:], after[2:], strict=True):
        assert all(was[name] <= now[name] <= was[name] + 200_000 for name in was)
    assert audit(desk, tmp_path) == []


def test_a_running_total_holds_an_archived_payment_until_its_day_has_left_the_window(desk, tmp_path):
    desk.apply(budgets='{ "30d" = "0.03" }', rate='"3/30d"')
    remembered = RememberedTotals(desk.elsewhere())
    desk.paid(amount=20_000)
    desk.wait(30 * DAY + HOUR)
    desk.paid()
    with remembered.read() as tx:
        assert status.every_gauge(tx)[0].spent == 10_000
    archive(desk, tmp_path)
    denial = desk.pay()
    assert (denial.tag, denial.retry_at) == ("budget.agent", START + 30 * DAY + 16 * HOUR - 1) and audit(desk) == []
    desk.wait(15 * HOUR)
    with remembered.read() as tx:
        assert status.every_gauge(tx)[0].spent == 10_000
    desk.paid(amount=20_000)
    assert desk.pay().tag == "budget.agent" and audit(desk) == []


@pytest.mark.parametrize("timezone", ["Pacific/Kiritimati", "Asia/Kathmandu", "Pacific/Pago_Pago"])
def test_statements_stay_exact_in_a_time_zone_that_a_later_policy_brings(local, tmp_path, timezone):
    local.wait(END_OF_JANUARY - 15 * HOUR - START)
    for number in range(56):
        local.paid(amount=1000 + number)
        local.wait(29 * MINUTE)
    local.wait(40 * DAY)
    local.apply(top=f'timezone = "{timezone}"')
    before = statements(local)
    local.apply()
    archive(local, tmp_path, MARCH)
    local.apply(top=f'timezone = "{timezone}"')
    assert count(local, "payments") == 0 and statements(local) == before and before[1]["lines"] and before[3]["lines"]


def test_what_still_matters_stays_and_a_later_run_takes_it(desk, tmp_path):
    desk.apply(approval='{ at = "0.50", expires_after = "5d" }')
    desk.do(holdings.add, HOLDING)
    undecided = desk.paid("undecided").payment
    desk.resolve(desk.paid("done").payment, "settled")
    desk.wait(END_OF_JANUARY - START - 2 * DAY)
    job = desk.open_task(life="6d", name="long")
    desk.resolve(desk.paid("in a task", by=desk.open_task(by=job, life="1h")).payment, "settled")
    held = desk.pay("held", 600_000)
    desk.wait(2 * DAY - MINUTE)
    live = desk.paid("live")
    desk.wait(2 * MINUTE)
    before = statements(desk)

    outcome = archive(desk, tmp_path, nodes=[84532])
    assert [each["request_id"] for each in lines_of(outcome.written[0].path, "purchase")] == ["done"]
    assert (outcome.stayed, count(desk, "tasks")) == (4, 2) and statements(desk) == before
    assert audit(desk, tmp_path) == [] and not archive(desk, tmp_path, nodes=[84532]).written
    again = desk.paid("live")
    assert (again.head, again.payment.signature) == (live.head, live.payment.signature)
    assert [each.id for each in desk.freeze("writer")] == [] and desk.do(approvals.lookup, held.id).is_open

    for payment in (undecided, live.payment):
        desk.resolve(payment, "expired")
    desk.operate(tasks.close, job.task)
    desk.wait(5 * DAY)
    before = statements(desk)
    assert archive(desk, tmp_path, nodes=[84532]).stayed == 0 and statements(desk) == before
    assert [count(desk, table) for table in ("purchases", "approvals", "tasks")] == [0, 0, 0]
    assert not desk.entries("payment.signed") and audit(desk, tmp_path) == []
    with pytest.raises(SignerdError, match="never opens again"):
        desk.open_task(name="long")
    desk.open_task(name="another")


def test_a_job_that_went_on_into_the_next_month_stays_whole(local, tmp_path):
    local.wait(END_OF_JANUARY - START - HOUR)
    job = local.open_task(life="3h")
    local.paid(by=job)
    local.wait(2 * HOUR)
    local.paid(by=job)
    local.wait(40 * DAY)
    assert archive(local, tmp_path).stayed == 1 and count(local, "payments") == 2
    archive(local, tmp_path, MARCH)
    assert (count(local, "payments"), count(local, "tasks"), audit(local, tmp_path)) == (0, 0, [])


def test_the_usual_price_of_a_route_is_remembered_in_its_order(local, tmp_path):
    url = f"{SHOP}/report"
    local.apply(risk='{ price_jump = { action = "deny", factor = 3, above = "0.01" } }', duplicates='"flag"')
    local.do(holdings.add, HOLDING)
    for amount in (90_000, 90_000, 90_000):  # these stay, and are older than those that leave
        local.paid(amount=amount, url=url)
    for _ in range(4):
        local.resolve(local.paid(amount=20_000, url=url).payment, "settled")
    local.wait(30 * DAY)
    archive(local, tmp_path, nodes=[84532])
    assert count(local, "payments") == 3 and local.pay(amount=60_000, url=url).tag == "risk.price_jump"
    local.paid(amount=59_000, url=url)


def test_duplicates_and_probing_see_archived_months_under_a_longer_window(local, tmp_path):
    local.paid(url=f"{SHOP}/a?q=1")
    local.paid("fetched", url=f"{SHOP}/b", by=local.open_task())
    local.do(tries.take_reports, AGENT, "researcher", [Report(Try("try", "client"), "fetched", Ending.DELIVERED)])
    for _ in range(30):
        assert local.pay(agent="writer", amount=10**7).tag == "cap.agent"
    local.wait(30 * DAY)
    archive(local, tmp_path)
    assert not local.entries("payment.denied")
    probing = '{{ probing = {{ action = "deny", denials = {}, within = "{}" }} }}'.format
    local.apply(duplicates='"deny"', duplicates_within='"60d"', risk=probing(30, "60d"))
    assert [local.pay(url=f"{SHOP}/{path}").tag for path in ("a?q=1", "b")] == ["purchase.duplicate"] * 2
    local.paid(url=f"{SHOP}/a?q=2")
    local.paid(url=f"{SHOP}/b", by=local.open_task())
    for denials, within in ((31, "60d"), (30, "29d")):
        local.apply(duplicates='"deny"', duplicates_within='"29d"', risk=probing(denials, within))
        local.paid(agent="writer")
    local.paid(url=f"{SHOP}/a?q=1")
    local.apply(risk=probing(30, "60d"))
    assert local.pay(agent="writer").tag == "risk.probing"


def test_a_customer_keeps_its_terms_and_still_signs_in_for_what_it_paid_for(local, tmp_path):
    def signs_in(who):
        time = "2027-01-15T08:00:00Z"
        fields = SignInFields("api.shop.example", SHOP, "12345678", time, time, None, None, None, (), (84532,), 0)
        order = Order("researcher", parse_target(f"{SHOP}/page"))
        asked = sign_in.SignInRequest(who, "researcher", order.target.origin, fields, order=order)
        return isinstance(local.do(sign_in.allow, asked), sign_in.Allowed)

    local.apply(customers=CUSTOMERS, payee="sign_in = true")
    local.paid(url=f"{SHOP}/page", by=ACME)
    for most in ("3.00", "0.01"):
        local.do(own_customers.set_customer, ACME, "researcher", own_customers.Change({"24h": most}))
    local.wait(30 * DAY)
    archive(local, tmp_path)
    assert (signs_in(ACME), signs_in(BETA)) == (True, False) and local.pay(
        amount=20_000, by=ACME
    ).tag == "budget.customer"
    assert (len(local.entries("customer.added")), len(local.entries("customer.changed")), audit(local)) == (0, 1, [])


def test_only_the_entry_of_a_freeze_that_stands_is_kept(local, tmp_path):
    for _ in range(2):
        for agent in AGENTS:
            local.freeze(agent)
        local.unfreeze("researcher")
    local.wait(30 * DAY)
    archive(local, tmp_path)
    assert [each["subject"] for each in local.entries("freeze")] == ["writer"] and not local.entries("unfreeze")
    assert local.pay(agent="writer").tag == "frozen.agent" and audit(local, tmp_path) == []


def test_balances_stay_and_a_log_that_is_read_again_is_not_booked_twice(desk, tmp_path):
    first, second = desk.paid().payment, desk.paid(amount=30_000).payment
    events = [transfer(first, 1, desk.now + SECOND), transfer(second, 2, desk.now + SECOND)]
    desk.wait(END_OF_JANUARY - START - MINUTE)
    events.append(transfer(desk.paid(amount=500).payment, 3, END_OF_JANUARY + MINUTE))
    desk.wait(2 * DAY)
    book(desk, *events, balance=5_000_000 - 40_500)
    before, pace = statements(desk), desk.do(paces)
    archive(desk, tmp_path, nodes=[84532])
    assert (count(desk, "payments"), count(desk, "movements")) == (0, 1) and desk.do(paces) == pace != {}
    assert before[0]["wallets"][0]["closing"] == "4.96" and before[0]["wallets"][0]["unsettled"] == "0.0005"
    assert statements(desk) == before
    assert not any(desk.do(evidence.is_alarming, event) for event in events) and book(desk, *events) == RoundReport()
    desk.wait(30 * DAY)
    archive(desk, tmp_path, MARCH, nodes=[84532])
    assert book(desk, *events) == RoundReport() and count(desk, "movements") == 0
    assert statements(desk) == before and audit(desk, tmp_path) == []


def test_a_node_that_comes_later_raises_the_alarm_only_for_what_was_not_signed(local, tmp_path):
    paid = [local.paid().payment for _ in range(4)]
    at = local.now + SECOND
    local.wait(30 * DAY)
    archive(local, tmp_path)
    assert book(local, transfer(paid[0], 1, at)) == RoundReport() and count(local, "payments") == 0
    thefts = [
        transfer(paid[1], 2, at, other=STRANGER),
        transfer(paid[2], 3, at, amount=1),
        transfer(paid[3], 4, at + HOUR),
    ]
    assert all(local.do(evidence.is_alarming, each) for each in thefts) and len(book(local, *thefts).outside) == 3


def test_an_entered_payment_leaves_with_its_words_and_still_explains_one_transfer(desk, tmp_path):
    def out(block, **changes):
        return Event(HOLDING.place, block, 0, START // 1000, f"0x{block:064x}", "out", PAYEE, 7_000, None)._replace(
            **changes
        )

    book(desk)
    for name, payee, transaction in (("near", PAYEE, None), ("named", None, out(9).transaction)):
        terms = 7_000, BUILT_IN[84532, USDC], payee, None, transaction, None
        desk.operate(outside.record, outside.ManualPayment(name, "researcher", *terms, "zebra", {}))
    desk.wait(30 * DAY)
    assert archive(desk, tmp_path, nodes=[84532]).stayed == 2
    assert archive(desk, tmp_path).stayed == 0 and "zebra" not in str(desk.journal())
    assert desk.do(lambda tx: [Authorized(tx).since(HOLDING.place, at) for at in (START, desk.now)]) == [14_000, 0]
    others = out(1, amount=6_999), out(2, other=STRANGER), out(3, time=(START + 8 * DAY) // 1000)
    assert all(desk.do(evidence.is_alarming, each) for each in others)
    own = out(4, nonce="0x" + "cd" * 32), out(9, other=STRANGER, time=desk.now // 1000)
    assert not any(desk.do(evidence.is_alarming, each) for each in own) and book(desk, *own) == RoundReport()
    assert len(book(desk, out(5)).outside) == 1 and audit(desk, tmp_path) == []


def test_a_metered_payment_that_was_archived_undecided_explains_one_transfer_with_no_nonce(local, tmp_path):
    local.apply(payee=SCHEMES)
    reading = {HOLDING.place: covers.Reading(10**9, set(), "", covers.Allowance(10**9, 0))}
    local.do(lambda tx: covers.save(tx, covers.outstanding(tx, 84532), 1, tx.now // 1000, reading, MINUTE))
    local.do(holdings.save_node_state, holdings.NodeState(84532, local.now, SECOND, []))
    large, _ = (local.paid(amount=most, facilitator=FACILITATOR, host=Host(waits=False)).payment for most in (900, 50))
    local.do(holdings.forget_nodes, [84532])
    local.wait(30 * DAY)
    assert archive(local, tmp_path).stayed == 0

    def hidden(block, amount, at=START + SECOND, **changes):
        return transfer(large, block, at, nonce=None, amount=amount, **changes)

    others = hidden(1, 901), hidden(2, 5, other=STRANGER), hidden(3, 5, START + HOUR), hidden(4, 5, START + 2 * DAY)
    assert all(local.do(evidence.is_alarming, each) for each in others)
    assert book(local, hidden(5, 40), hidden(6, 800)) == RoundReport() and count(local, "payments") == 0
    assert len(book(local, hidden(7, 1)).outside) == 1


def test_corrections_stay_in_force_and_new_ones_of_archived_time_are_refused(desk, tmp_path):
    def record(name, **terms):
        given = outside.ManualPayment(name, "writer", 7_000, BUILT_IN[84532, USDC], None, None, None, None, "why", {})
        return desk.operate(outside.record, given._replace(**terms))

    desk.apply(budgets='{ "90d" = "5.00" }')
    payment = desk.paid(amount=50_000).payment
    desk.wait(HOUR)
    desk.operate(refunds.apply, payment.id, "0x" + "ab" * 32, 20_000, ())
    stolen = transfer(payment, 1, desk.now, nonce=None, other=STRANGER)
    book(desk, stolen)
    record("invoice")
    record("awaited", payee=PAYEE)
    desk.wait(30 * DAY)
    before = spent(desk), statements(desk)
    assert archive(desk, tmp_path).stayed == 0 and (spent(desk), statements(desk)) == before
    assert book(desk, stolen) == RoundReport()
    for refused in (
        lambda: desk.operate(refunds.apply, payment.id, "0x" + "cd" * 32, None, ()),
        lambda: desk.operate(outside.assign, stolen.transaction, None),
        lambda: record("invoice"),
        lambda: record("new", transaction=stolen.transaction),
        lambda: record("new", at=START),
    ):
        with pytest.raises(SignerdError, match="archived"):
            refused()
    assert (spent(desk), statements(desk)) == before and audit(desk, tmp_path) == []


def test_accepting_a_wrong_time_and_then_the_right_one_gives_no_room(desk, tmp_path):
    desk.apply(budgets='{ "60d" = "0.02" }')
    desk.paid(amount=20_000)
    desk.wait(30 * DAY)
    archive(desk, tmp_path)
    for step in (-400 * DAY, 400 * DAY):
        desk.now += step
        desk.operate(clock.accept_time)
        assert desk.pay().tag == "budget.agent" and audit(desk, tmp_path) == []
    desk.wait(31 * DAY)
    desk.paid()


def test_what_a_fast_clock_archived_leaves_the_window_in_true_time(local, tmp_path):
    keys = {"budgets": '{ "24h" = "0.02" }', "duplicates": '"deny"', "duplicates_within": '"24h"'}
    local.apply(**keys)
    local.wait(40 * DAY)
    local.paid(url=f"{SHOP}/same")
    local.wait(40 * DAY)
    archive(local, tmp_path, APRIL)
    local.now = START + HOUR
    local.operate(clock.accept_time)
    assert (local.pay(amount=20_000).tag, local.pay(url=f"{SHOP}/same").tag) == ("budget.agent", "purchase.duplicate")
    local.wait(DAY)
    assert isinstance(local.pay(amount=20_000, url=f"{SHOP}/same"), Signed) and audit(local, tmp_path) == []


def test_a_payment_that_a_slow_clock_has_redated_is_not_archived(local, tmp_path):
    local.wait(100 * DAY)
    local.paid()
    local.now = START
    local.operate(clock.accept_time)
    local.wait(30 * DAY)
    assert archive(local, tmp_path).stayed == 1


def test_the_packed_map_agrees_with_a_dictionary(local):
    chance, model = random.Random(2), {}
    with local.store.write() as tx:
        for _ in range(1500):
            key = chance.choice([chance.getrandbits(64) - 2**63, chance.randint(-40, 40), -(2**63), 2**63 - 1])
            model[key] = [chance.getrandbits(chance.choice((0, 8, 64, 256))) for _ in range(chance.randint(0, 4))]
            packed.change(tx, Seal(), key, lambda _, key=key: model[key])
        assert {key: packed.get(tx, key) for key in model} == model
        assert all(packed.get(tx, key) is None for key in range(41, 300))


def test_an_older_signed_policy_stays_refused(local, tmp_path):
    def apply(serial):
        store = Store(
            local.database, in_force.load_stored, None, lambda: local.now, mandate=in_force.Owners(lambda: [OWNER])
        )
        with store.write(uses_policy=False) as tx:
            text = policy_text(AGENTS, top=f'signer = "{tx.state.signer_id}"\nserial = {serial}')
            policies.apply(tx, SHELL, in_force.parse(text, "test"), "test", owners_signature(text))

    apply(7)
    local.apply()  # as after the owners were taken out of signerd.toml for a while
    local.wait(30 * DAY)
    archive(local, tmp_path)
    with pytest.raises(SignerdError, match="serial"):
        apply(6)
    apply(8)


def test_a_metered_payment_keeps_its_proved_amount_and_its_permit_raises_no_alarm(local, tmp_path):
    local.apply(payee=SCHEMES, budgets='{ "90d" = "5.00" }')
    reading = {HOLDING.place: covers.Reading(10**9, set(), "", covers.Allowance(0, 0))}
    local.do(lambda tx: covers.save(tx, covers.outstanding(tx, 84532), 1, tx.now // 1000, reading, MINUTE))
    local.do(holdings.save_node_state, holdings.NodeState(84532, local.now, SECOND, []))
    payment = local.paid(amount=100_000, facilitator=FACILITATOR, host=Host(waits=False)).payment
    settled = transfer(payment, 1, local.now, amount=30_000, scheme="upto")
    permit = settled._replace(kind="approval", position=1, other=PERMIT2, amount=100_000, nonce=None)
    book(local, permit, settled, balance=4_970_000)
    local.wait(30 * DAY)
    before = spent(local), statements(local)
    (written,) = archive(local, tmp_path).written
    assert (spent(local), statements(local)) == before and list(before[0].values()) == [30_000, 0]
    assert count(local, "payments") == 0 and payment.permit_signature not in str(lines_of(written.path, "purchase"))
    # Read again, its nonce may no longer be found.
    assert book(local, permit, settled._replace(nonce=None, scheme="exact")) == RoundReport()
    assert local.do(evidence.is_alarming, permit._replace(time=permit.time + 3600))
    left = [covers.Allowance(amount, 1) for amount in (70_000, 100_001)]
    assert [local.do(permits.could_have_left, BUILT_IN[84532, USDC], WALLET, each) for each in left] == [True, False]
    assert audit(local, tmp_path) == []


def test_a_grant_leaves_before_a_purchase_that_was_signed_under_it(local, tmp_path):
    job = local.open_task(prices={"shop": {"GET /old": "0.01"}}, unlisted="ask")
    local.operate(grants.approve, local.pay("first", by=job, url=f"{SHOP}/new").id)
    local.resolve(local.paid("first", by=job, url=f"{SHOP}/new").payment, "settled")
    local.wait(10 * MINUTE)
    undecided = local.paid(by=job, url=f"{SHOP}/new").payment
    local.wait(30 * DAY)
    assert archive(local, tmp_path, nodes=[84532]).stayed == 1 and undecided.approval
    assert (count(local, "approvals"), count(local, "tasks"), audit(local, tmp_path)) == (0, 1, [])
    local.resolve(undecided, "expired")
    archive(local, tmp_path, nodes=[84532])
    assert (count(local, "tasks"), audit(local, tmp_path)) == (0, [])
