"""Lists, filters and exports."""

import csv
import html
import io
import re

import pytest

from signerd.cli.commands.approvals import _describe
from signerd.console.pages import exports, records
from signerd.core import payments
from signerd.core.gate import own_tasks, tries
from tests.gate.test_metering import pay, read, settle
from tests.support.channels import Inbox
from tests.support.desk import AGENT, AGENTS, HOUR
from tests.support.metered import FACILITATOR, SCHEMES
from tests.support.signer import PAYEE, STRANGER, policy_text


def listed(page):
    return [int(number) for number in re.findall(r'href="/payments/(\d+)"', page)]


def rows(response):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


def test_pages_neither_skip_nor_repeat_while_payments_arrive(office, monkeypatch):
    monkeypatch.setattr(records, "PAGE", 3)
    for number in range(8):
        office.desk.paid()
        office.desk.wait(number % 2)
    browser, path, seen = office.local(), "/payments?agent=researcher", []
    while path:
        page = browser.get(path).text
        seen += listed(page)
        office.desk.paid()
        path = (older := re.search(r'rel="next" href="([^"]+)"', page)) and html.unescape(older[1])
    assert seen == [8, 7, 6, 5, 4, 3, 2, 1]


def test_a_filter_lets_nothing_else_through(office, monkeypatch):
    monkeypatch.setattr("signerd.queries.payments._FEW", 1)
    first = office.desk.paid("order-1").payment
    office.desk.wait(24 * HOUR)
    office.desk.paid(agent="writer"), office.desk.paid(), office.desk.pay(payee=STRANGER)
    office.desk.do(payments.note_claim, first, False, None)
    office.desk.do(payments.move, first, "settled")
    browser = office.local()
    for query, expected in {
        "agent=writer": [2],
        "state=signed": [3, 2],
        "state=settled": [1],
        "state=disputed": [1],
        "state=outside": [],
        "request_id=order-1": [1],
        "payee=shop": [3, 2, 1],
        "payee=API.shop.example": [3, 2, 1],
        f"payee={PAYEE.lower()}": [3, 2, 1],
        f"payee={STRANGER}": [],
        "until=2027-01-15": [1],
        "since=2027-01-16": [3, 2],
    }.items():
        assert listed(browser.get(f"/payments?{query}").text) == expected, query
    denials = browser.get("/journal?code=PA_PAYEE_NOT_ALLOWED").text
    assert denials.count("<details") == 1 and STRANGER in denials


def test_the_journal_says_who_acted_only_if_it_was_a_person(office):
    office.lose(office.desk.paid().payment, 7_000_000)
    browser = office.local()
    for kind, named in (("operator.signed_in", True), ("payment.signed", False), ("spending.outside", False)):
        (summary,) = re.findall("<summary>.*?</summary>", browser.get(f"/journal?kind={kind}").text, re.DOTALL)
        assert kind in summary and bool(re.search(r"\bby \w", summary)) == named


def test_what_left_an_agents_wallet_is_not_missing_from_its_lists(office):
    office.lose(office.desk.paid().payment, 7_000_000)
    browser = office.local()
    page = browser.get("/payments?agent=researcher").text
    assert listed(page) == [2, 1] and "the wallet of researcher" in page
    assert listed(browser.get("/payments?agent=writer").text) == []
    assert '<b class="bad">spending.outside' in browser.get("/journal?agent=researcher").text
    assert "Not checked" not in browser.get("/payments/2").text


def test_bad_input_gets_a_reason_and_no_server_error(office):
    browser = office.local()
    queries = ("before=x", f"before={10**30}", "since=soon", "until=9999-12-31", "state=x", "payee=0x1", "agent=%00")
    for path in (*(f"/payments?{query}" for query in queries), "/payments/%00", "/payments/9", "/approvals/%00"):
        response = browser.get(path)
        assert response.status_code in (400, 404) and 'role="alert"' in response.text, path
    assert browser.get(f"/payments?before={10**17}").status_code == 200


def test_a_mistyped_payee_is_not_reported_as_never_paid(quick):
    quick.desk.paid()
    browser = quick.local()
    for path in ("/payments?payee=Shop", "/payments.csv?payee=shpo"):
        response = browser.get(path)
        assert response.status_code == 404 and "The policy has no payee" in response.text


def test_a_payments_story_has_its_approval_and_never_its_signature(office):
    office.desk.apply(approval='{ at = "0.01" }')
    office.desk.approve(office.ask("order-1"))
    payment = office.ask("order-1", labels={"<b>": "</code>"}).payment
    browser = office.local()
    page = browser.get(f"/payments/{payment.id}").text
    assert re.findall(r'<b class="\w*">([\w.]+)', page) == ["approval.requested", "approval.approved", "payment.signed"]
    assert "&lt;b&gt;" in page
    for path in (f"/payments/{payment.id}", "/payments.csv", "/journal", "/journal.csv", "/freezes"):
        assert payment.signature[2:] not in browser.get(path).text


@pytest.mark.parametrize("text", ["=1+1", " +1", "-1", "@SUM(A1)", "\t=1", "\r=1", "\uff1d1", 'a",=1\n=2'])
def test_no_cell_becomes_a_formula(quick, text):
    quick.ask("=2+2", url="https://api.shop.example/a", reason=text)
    (row,) = rows(quick.local().get("/payments.csv"))
    assert row["request_id"] == "'=2+2" and row["cost"] == "0.01"
    assert row["reason"][0] in "'<a" and row["reason"].isprintable()


def test_an_export_leaves_out_no_page(office, monkeypatch):
    monkeypatch.setattr(exports, "PAGE", 2)
    for _ in range(5):
        office.desk.paid()
    browser = office.local()
    assert [row["id"] for row in rows(browser.get("/payments.csv"))] == list("54321")
    assert [row["payment"] for row in rows(browser.get("/journal.csv?kind=payment.signed"))] == list("54321")


def test_the_journals_filters_find_what_became_of_a_task_an_approval_and_a_payment(office):
    def join(team):
        text = policy_text(AGENTS, approval='{ at = "0.50" }') + "[teams.red]\n[teams.blue]\n"
        desk.apply(text.replace("[agents.researcher]\n", f'[agents.researcher]\nteam = "{team}"\n'))

    def kinds(query):
        return " ".join(row["kind"] for row in reversed(rows(browser.get(f"/journal.csv?{query}"))))

    desk, browser = office.desk, office.local()
    join("red")
    task = desk.open_task()
    desk.resolve(desk.paid(by=task).payment, "settled")
    desk.approve(desk.pay(amount=600_000, by=task))
    desk.do(own_tasks.close_task, task, "researcher", "")
    desk.approve(desk.pay(amount=600_000, agent="writer", labels={"team": "red", "task": task.task}))
    join("blue")
    desk.open_task()

    story = "payment.signed payment.settled approval.requested approval.approved"
    assert kinds("team=red") == kinds(f"task={task.task}") == f"task.opened {story} task.ended approval.ended"
    assert kinds("team=blue") == "task.opened"
    assert kinds("payee=shop") == f"{story} approval.ended approval.requested approval.approved"
    assert kinds(f"payee={STRANGER}") == ""


def test_a_ceiling_is_called_one_and_stays_apart_from_the_sellers_word_and_the_proof(quick):
    def shown(path):
        return " ".join(re.sub(r"<[^>]*>", " ", browser.get(path).text).split())

    desk, inbox, browser = quick.desk, Inbox(quick.desk), quick.local()
    desk.apply(payee=SCHEMES, approval='{ at = "0.10" }')
    read(desk)
    approval = desk.pay("one", 100_000, facilitator=FACILITATOR)
    assert "to pay up to 0.10 USD to api(.)shop(.)example (a ceiling" in inbox.news(1000)[0]
    assert "up to 0.10 USD" in shown("/approvals") and "Ceiling 0.10 USD" in shown(f"/approvals/{approval.id}")
    with desk.store.read() as tx:
        assert re.search(r"up to 0\.10 USD .*\n  Amount: +This is a ceiling", _describe(tx, approval))
    desk.approve(approval)
    payment = pay(desk, "one")
    desk.do(tries.note_claim, AGENT, "researcher", tries.Claim(payment.id, True, amount=20_000))
    assert "Ceiling Seller said 0.02" in shown("/payments")
    desk.freeze()
    assert "cannot cancel metered payments" in shown("/freezes")
    settle(desk, payment, 50_000)
    page = shown(f"/payments/{payment.id}")
    assert all(each in page for each in ("Ceiling 0.10 USD", "Proved on chain 0.05 USD", "Charged 0.02 USD")), page
