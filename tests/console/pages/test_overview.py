"""The figures and warnings of the first page."""

import html
import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from signerd.chain.balances import Balance
from signerd.console import alerts, figures
from signerd.console.pages import overview, records
from signerd.core import payments, tasks, upkeep
from signerd.core.daemons import Daemon
from signerd.queries.overview import Activity
from tests.console.pages.test_truth import words
from tests.console.test_one_figure import command
from tests.support.console import record
from tests.support.desk import HOUR, START
from tests.support.signer import SHOP, STRANGER

COUNT = {"count": 40, "since": 1, "until": 2}


def test_the_sums_never_differ_from_a_fresh_count(office, monkeypatch):
    monkeypatch.setattr("signerd.queries.overview.BLOCK", 2)
    desk, kept = office.desk, Activity()

    def summary():
        found = desk.do(kept.summary, [START - 1, START + HOUR])
        assert found == desk.do(Activity().summary, [START - 1, START + HOUR])
        return found

    assert summary().spent == [0, 0]
    first, reserved = desk.paid(amount=100).payment, desk.reserve(amount=20)
    desk.wait(HOUR)
    for _ in range(4):
        desk.paid(amount=1)
    desk.pay(payee=STRANGER)
    assert summary() == ([100, 4], 5, {SHOP: 104}, {("", "researcher"): 104}, {"payee.changed": 1})
    desk.do(payments.move, first, "expired")
    record(desk, "payment.expired", payment=first.id)
    record(desk, "denials.counted", agent="writer", code="PA_PAYEE_NOT_ALLOWED", tag="payee.changed", count=40)
    desk.commit(reserved)  # too late, so it is voided
    desk.commit(desk.reserve(amount=3))
    desk.pay(payee=STRANGER)
    assert summary() == ([0, 7], 5, {SHOP: 7}, {("", "researcher"): 7}, {"payee.changed": 42})


def test_days_begin_at_midnight_in_the_policys_time_zone():
    now = int(datetime(2027, 3, 29, 12, tzinfo=UTC).timestamp()) * 1000
    *_, short_day, today = figures.chart_periods("7d", now, ZoneInfo("Europe/Berlin"))
    assert (short_day.label, today.start - short_day.start, now - today.start) == ("28 Mar", 23 * HOUR, 14 * HOUR)


def test_no_trouble_goes_unmentioned(office, monkeypatch):
    desk, browser = office.desk, office.local()
    payment = desk.paid(amount=250_000).payment
    troubles = ("Device hsm is down", "(0.25 USD) settled although", "(7.00 USD) left a wallet", "Clock fault")
    troubles += ("1,234.00 USDC", "researcher: far too much", "node is behind", "It hangs", "Wallet low")
    page = browser.get("/").text
    assert "0.25</b> of 100.00" in page and payment.wallet in page and not any(trouble in page for trouble in troubles)

    def go_wrong(tx):
        payments.note_claim(tx, payment, False, None)
        payments.move(tx, payment, "settled")
        upkeep.beat(tx, Daemon("host:1", "id", tx.wall, {"hsm": (False, "unplugged")}, {"books": "It hangs."}))
        tx.state.clock_fault = "The clock jumped."

    office.lose(payment, 7 * 10**6)
    desk.do(go_wrong)
    balance = Balance(payment.wallet, 84532, "USDC", 1234 * 10**6, START, "far too much", 2, ["researcher"])
    monkeypatch.setattr(overview, "balances", lambda tx: [balance])
    monkeypatch.setattr(alerts, "chain_warnings", lambda tx: ["node is behind"])
    page = browser.get("/?span=30d").text
    assert [trouble for trouble in troubles if trouble not in page] == []
    assert "Outside spending" in browser.get("/payments/2").text


def test_each_warning_names_whom_it_is_about(office):
    desk, quote = office.desk, {"origin": SHOP, "was": 1, "now": 2}
    record(desk, "price.rose", agent="long-ago", **quote)
    desk.wait(8 * 24 * HOUR)
    payment, other = desk.paid().payment, desk.paid(agent="writer").payment
    desk.do(payments.note_claim, payment, False, None), desk.do(payments.move, payment, "settled")
    office.lose(other, 10**6)
    record(desk, "spending.suspected", wallet=payment.wallet)
    for agent in ("writer", "researcher", "writer"):
        record(desk, "price.rose", agent=agent, **quote)
    page = office.local().get("/").text
    for said in (
        "researcher: In the last 7 days, 1 payment (0.01 USD) settled although",
        "writer: In the last 7 days, 1 payment (1.00 USD) left a wallet",
        "researcher: The theft alarm went off",
        "researcher, writer: A seller quoted a higher price",
    ):
        assert f">{said}" in page


def test_every_figure_leads_to_a_list_with_the_same_total(office, monkeypatch):
    monkeypatch.setattr(records, "ADDED_UP", 1)
    desk = office.desk
    for _ in range(2):
        desk.wait(8 * 24 * HOUR)
        desk.apply()
        paid, closed = desk.paid(amount=1_000).payment, desk.open_task()
        desk.operate(tasks.close, closed.task)
        desk.pay(by=closed), desk.pay(by=closed)
        desk.apply(top="[teams.lab]", team='"lab"')
        desk.paid(amount=20_000), desk.paid(amount=300_000, agent="writer")
        desk.apply(active="false")
        desk.pay(labels={"tag": "task.ended"})
        record(desk, "denials.counted", agent="writer", code="PA_POLICY_INACTIVE", tag="task.ended", **COUNT)
    office.lose(paid, 4_000_000)
    command(office, "payments record researcher 50 --id card --payee shop")
    local = office.local()
    for span, ended in (("24h", 42), ("30d", 84)):
        page = local.get(f"/?span={span}").text
        beside = re.findall(r'href="(/\w+\?span[^"]+)">(?!Its|\d).*?figure">(?:<b>)?([\d.]+)', page, re.S)
        agents = re.findall(r'<summary>.*?figure">([\d.]+).*?<a href="([^"]+)">Its payments', page, re.S)
        whole = re.search(r'amount large">([\d.]+).*?href="([^"]+)"', page).groups()
        links = beside + [(link, figure) for figure, link in (*agents, whole)]
        assert len(links) >= 10
        for link, figure in links:
            total = re.search(r'id="total"><b>([\d.]+)', local.get(html.unescape(link)).text)
            assert (total[1] if total else "0.00") == figure, link
        said = words(local.get(f"/?span={span}"))
        assert f"Task had ended{ended} Agent not active{ended // 42}" in said
    banner = re.search(r'\(([\d.]+) USD\) left a wallet.*?href="([^"]+)"', page)
    assert f"{banner[1]} USD spent in 1 payment" in words(local.get(html.unescape(banner[2])))
