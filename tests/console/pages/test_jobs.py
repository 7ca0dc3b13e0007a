"""Finding a job, running or ended, in the console and on the command line."""

import json
import re
from decimal import Decimal
from unittest import mock

import pytest
from typer.testing import CliRunner

from policy.task_terms import parse_life, parse_terms
from signerd.cli.main import build
from signerd.console.pages import tasks as pages
from signerd.core import payments, tasks
from signerd.core.actors import Caller
from signerd.core.gate import own_customers, own_tasks
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.queries import agent_view, jobs
from tests.console.pages.test_records import listed
from tests.console.pages.test_truth import words
from tests.support.desk import AGENT, HOUR, MINUTE
from tests.support.signer import SHOP, STRANGER

TRANSACTION = "0x" + "c0de" * 16
GATEWAYS = {"customers": '{ budgets.month = "9.00" }'}


def run(office, *arguments):
    with mock.patch.object(Home, "open_store", lambda *_, **__: office.desk.elsewhere()):
        return CliRunner().invoke(build(), [*arguments, "--home", str(office.home.path)], catch_exceptions=False)


def printed(office, *arguments):
    return json.loads(run(office, *arguments, "--json").stdout)


def job(desk, name="", agent="researcher", by=AGENT, budget="5", **terms):
    opening = own_tasks.Opening(parse_terms(budget, **terms), parse_life("2h"), name)
    task = desk.do(own_tasks.open_task, by, agent, opening)
    return Caller(task.credential, task.id, task.agent, task.customer)


def ids(*callers):
    return [each.task for each in callers]


def rows_of(response):
    return re.findall(r'<tr id="task-(\w+)"', response.text)


def jobs_of(response):
    return re.findall(r'<tbody id="job-(\w+)"', response.text)


def test_what_is_spending_is_on_top_and_subtasks_stand_under_their_job(office, monkeypatch):
    desk = office.desk
    ended, dear, runaway = job(desk, "b-ended"), job(desk, "C-dear"), job(desk, "a-runaway")
    worker = job(desk, by=runaway)
    helper = job(desk, by=worker)
    desk.paid(amount=900_000, by=ended), desk.paid(amount=500_000, by=dear)
    desk.operate(tasks.close, ended.task)
    desk.wait(20 * MINUTE)
    desk.paid(amount=20_000, by=helper), desk.paid(amount=10_000, by=runaway)
    idle = job(desk, agent="writer")
    local = office.local()

    assert rows_of(local.get("/tasks")) == ids(runaway, worker, helper, dear, idle, ended)
    assert "4 jobs: 3 open and 1 ended" in words(local.get("/tasks"))
    table = run(office, "task", "list").stdout
    assert re.findall(r"(?m)^( *)(t\w{16})", table) == list(
        zip(("", "  ", "    ", "", ""), ids(runaway, worker, helper, dear, idle), strict=True)
    )
    monkeypatch.setattr(pages, "PAGE", 3)
    for sort, expected in {
        "now": (runaway, dear, idle, ended),
        "cost": (ended, dear, runaway, idle),
        "newest": (idle, runaway, dear, ended),
        "oldest": (ended, dear, runaway, idle),
        "name": (runaway, ended, dear, idle),
        "agent": (runaway, dear, ended, idle),
    }.items():
        first = local.get(f"/tasks?sort={sort}")
        second = local.get(re.search(r'rel="next" href="([^"]+)"', first.text)[1].replace("&amp;", "&"))
        assert jobs_of(first) + jobs_of(second) == ids(*expected), sort
        every = printed(office, "task", "list", "--all", "--sort", sort)
        assert [each["id"] for each in every if not each["parent"]] == ids(*expected), sort
    assert jobs_of(local.get("/tasks?state=ended")) == ids(ended)
    assert [each["id"] for each in printed(office, "task", "list", "--ended")] == ids(ended)
    assert jobs_of(local.get("/tasks?since=2027-01-16")) == jobs_of(local.get("/search?q=2027-01-16")) == []
    assert jobs_of(local.get("/search?q=2027-01-15")) == ids(runaway, dear, idle, ended)
    assert "2 of 4 jobs" in run(office, "task", "list", "--all", "--limit", "2").stderr
    for query in ("sort=price", "state=x", "skip=-1", "span=soon", "agent=nobody", "q=" + "x" * 501):
        assert 'role="alert"' in local.get(f"/tasks?{query}").text, query


@pytest.mark.parametrize("few", [20, 1])
def test_a_jobs_page_has_its_whole_cost_its_subtasks_and_their_denials(office, monkeypatch, few):
    monkeypatch.setattr("signerd.queries.journal._FEW_VALUES", few)
    desk = office.desk
    outer, other = job(desk, "report", purpose="Quarterly"), job(desk)
    worker = job(desk, "fetch", by=outer, purpose="The CFO agreed")
    helper = job(desk, by=worker)
    desk.paid(amount=100_000, by=outer), desk.paid("again", 20_000, by=helper), desk.paid(amount=4_000, by=other)
    desk.resolve(desk.paid(amount=700_000, by=worker).payment, "expired")
    desk.wait(6 * MINUTE)
    desk.paid("again", 20_000, by=helper)
    desk.pay(payee=STRANGER, by=helper), desk.pay(payee=STRANGER, by=other, labels={"task": outer.task})
    desk.operate(tasks.close, worker.task)
    desk.pay(by=worker)
    local = office.local()

    page = local.get(f"/tasks/{outer.task}")
    said = words(page)
    assert "spent 0.12 of 5.00" in said and rows_of(page) == ids(worker, helper)
    assert "2 denials, with those of its subtasks" in said and "Task had ended: 1" in said
    assert "2 denials" in words(local.get(f"/journal?task={outer.task}&cause=any"))
    assert "payment.expired" in local.get(f"/journal?task={outer.task}").text.partition('id="results"')[2]
    assert "0.12 USD spent" in words(local.get(f"/payments?task={outer.task}"))
    shown = printed(office, "task", "show", "report")
    assert [each["spent"] for each in (shown["task"], *shown["subtasks"])] == ["0.12", "0.02", "0.02"]
    assert [(each["task"], each["tag"]) for each in shown["denials"]] == [
        (worker.task, "task.ended"),
        (helper.task, "payee.changed"),
    ]
    assert "Task had ended: 1" in run(office, "task", "show", "report").stdout
    lines = printed(office, "statement", "--by", "job")["lines"]
    assert {line["job"]: (line["spent"], line["job_name"], line["purpose"]) for line in lines} == {
        outer.task: ("0.12", "report", "Quarterly"),
        other.task: ("0.004", "", ""),
    }
    both = printed(office, "statement", "--by", "job,task")["lines"]
    assert sum(Decimal(line["spent"]) for line in both if line["job"] == outer.task) == Decimal("0.12")


def test_a_workers_bill_tells_nothing_of_the_job_above_it(quick):
    worker = job(quick.desk, by=job(quick.desk, "secret", purpose="secret"))
    quick.desk.paid(by=job(quick.desk, by=worker))
    (line,) = quick.desk.do(agent_view.spending, worker, "researcher", "", ["job"])["lines"]
    assert line["job"] == worker.task and "secret" not in str(line)


def test_search_finds_jobs_by_all_that_they_are_known_by_and_no_word_is_a_pattern(office):
    desk = office.desk
    report = job(desk, "Q3-Report-7", purpose="Prévisions für Köln, отчёт 東京", labels={"ticket": "OPS-42"})
    odd = job(desk, "100%_a\\b", purpose='<b>"bold"</b>\x1b[2J')
    worker = job(desk, by=odd, labels={"step": "crawl"})
    paid = desk.paid(url=f"{SHOP}/v1/weather/zürich", by=worker, labels={"équipe": "Été"}).payment
    desk.do(payments.note_claim, paid, True, TRANSACTION)
    desk.paid(url=f"{SHOP}/v1/other")
    desk.pay(url=f"{SHOP}/v1/weather/denied", payee=STRANGER)
    desk.operate(tasks.close, report.task)
    local = office.local()
    by_payment = "/v1/weather", f"GET {SHOP}/v1/weather/zürich?key=1", TRANSACTION.upper(), "ÉTÉ", "équipe=été"
    for expected, typed in (
        ([report], ("ticket=OPS-42", "ticket = ops-42", "ticket:OPS-42", "ops-42", "report-7", report.task[:12])),
        ([report], ("PRÉVISIONS köln", "pre\u0301visions", "ОТЧЁТ", "東京")),
        ([odd], ("%", "_a", "\\", "0%_a\\b", '"bold"', "crawl", *by_payment)),
        ([], ("Q_-Report", "Q%7", "/v1/w%r", "/v1/w_ather", "budget", "deny", "ticket=crawl", "' OR 1=1 --")),
    ):
        for each in typed:
            assert jobs_of(local.get("/tasks", params={"q": each})) == ids(*expected), each
        assert jobs_of(local.get("/search", params={"q": typed[0]})) == ids(*expected)
        found = printed(office, "task", "list", "--search", typed[0])
        assert [each["id"] for each in found if not each["parent"]] == ids(*expected)
    for each in by_payment:
        assert listed(local.get("/search", params={"q": each}).text) == [paid.id], each
    assert "Denials with those words" in words(local.get("/search?q=weather/denied"))
    assert "<b>" not in local.get("/search", params={"q": "<b>"}).text.partition('id="results"')[2]
    for command in (("list", "--search", "bold"), ("show", odd.task)):
        assert "<U+001B>[2J" in run(office, "task", *command).stdout
    with pytest.raises(SignerdError, match="not valid text"):
        run(office, "task", "list", "--search", "\udcff")


def test_a_search_that_is_cut_short_says_so_and_keeps_a_whole_name(quick, monkeypatch):
    monkeypatch.setattr("signerd.queries.jobs.MOST_MATCHES", 2)
    monkeypatch.setattr("signerd.queries.payments.SEARCHED", 1)
    desk = quick.desk
    first, *_ = [job(desk, name) for name in ("job-4", "job-41", "job-42", "job-43", "job-44")]
    old = desk.paid(url=f"{SHOP}/old-path", by=first).payment
    desk.do(payments.set_evidence, old, TRANSACTION, desk.now)
    desk.wait(HOUR), desk.paid()
    local = quick.local()
    page = local.get("/tasks?q=job-4")
    assert jobs_of(page)[0] == first.task and "some older ones are left out" in page.text
    monkeypatch.setattr("signerd.cli.commands.tasks._JOBS", 2)
    assert run(quick, "task", "list", "--search", "job-4").stdout.count("job-4") == 5
    assert first.task in run(quick, "task", "list", "--search", "old-path").stdout
    for path in ("/search", "/tasks"):
        for typed, count in (("old-path", 1), ("job-4", 5)):
            page = local.get(f"{path}?q={typed}")
            assert len(jobs_of(page)) < count and "There may be more" in words(page)
            whole = local.get(re.search(r'href="([^"]+)">Search everything', page.text)[1].replace("&amp;", "&"))
            assert len(jobs_of(whole)) == count and "There may be more" not in words(whole)
        assert jobs_of(local.get(f"{path}?q={TRANSACTION}")) == ids(first)


def test_a_name_that_two_agents_used_finds_both_and_never_the_others(office):
    desk = office.desk
    mine, theirs = job(desk, "nightly"), job(desk, "nightly", "writer")
    desk.paid(by=mine), desk.paid(agent="writer", by=theirs)
    desk.operate(tasks.close, mine.task)
    local = office.local()
    assert jobs_of(local.get("/search?q=nightly")) == jobs_of(local.get("/tasks/nightly")) == ids(theirs, mine)
    page = local.get("/search?q=nightly&agent=researcher")
    assert jobs_of(page) == ids(mine) and listed(page.text) == [1]
    assert listed(local.get("/payments?task=nightly&agent=researcher").text) == [1]
    assert "Several tasks" in local.get("/payments?task=nightly").text
    assert [each["id"] for each in printed(office, "payments", "--task", "nightly", "--agent", "researcher")] == ["1"]
    assert printed(office, "task", "show", "nightly", "--agent", "researcher")["task"]["id"] == mine.task
    with pytest.raises(SignerdError, match="Several tasks"):
        run(office, "task", "show", "nightly")
    assert "had ended already" in run(office, "task", "close", "nightly", "--agent", "researcher").stdout
    assert "No open job matches" in run(office, "task", "list", "--agent", "researcher").stdout
    assert "of writer is closed" in run(office, "task", "close", "nightly", "--agent", "writer").stdout


def test_a_job_is_found_by_what_it_was_refused_or_waits_for_and_its_page_has_what_waits(quick):
    desk, local = quick.desk, quick.local()
    desk.apply(approval='{ at = "0.10" }')
    refused, waiting = job(desk), job(desk)
    desk.pay(url=f"{SHOP}/refused", payee=STRANGER, by=refused)
    held = desk.pay(url=f"{SHOP}/held", amount=200_000, by=job(desk, by=waiting))
    assert [jobs_of(local.get(f"/tasks?q={path}")) for path in ("/refused", "/held")] == [ids(refused), ids(waiting)]
    for each, expected in ((refused, []), (waiting, [held.id])):
        assert re.findall(r'id="waiting-(\w+)', local.get(f"/tasks/{each.task}").text) == expected
        assert printed(quick, "task", "show", each.task)["task"]["waiting"] == expected


def test_customers_are_found_and_billed_apart_though_two_agents_have_one_name(office, monkeypatch):
    desk, acme = office.desk, AGENT._replace(customer="Acme Ltd")
    desk.apply(**GATEWAYS)
    desk.do(own_customers.set_customer, acme, "researcher", own_customers.Change(labels={"plan": "gold"}))
    theirs = job(desk, by=acme)
    desk.paid(amount=10_000, by=theirs), desk.paid(amount=20_000, agent="writer", by=acme)
    desk.paid(by=AGENT._replace(customer="other"))
    local = office.local()

    def found(path):
        return re.findall(r'<tr id="customer-([\w-]+)"', local.get(path).text)

    assert found("/search?q=acme") == ["researcher-1", "writer-1"]
    assert found("/search?q=plan=gold") == found("/customers?q=ACME") == ["researcher-1"]
    assert found("/search?q=a%25e") == [] and jobs_of(local.get("/search?q=acme")) == ids(theirs)
    monkeypatch.setattr("signerd.queries.customers._MOST_SEARCHED", 1)
    assert "there are older ones" in local.get("/customers?q=acme").text
    assert found("/customers?q=acme&before=2") == found("/search?q=researcher/Acme Ltd") == ["researcher-1"]
    lines = printed(office, "statement", "--by", "customer")["lines"]
    assert [(line["agent"], line["customer"], line["spent"]) for line in lines] == [
        ("researcher", "Acme Ltd", "0.01"),
        ("writer", "Acme Ltd", "0.02"),
        ("researcher", "other", "0.01"),
    ]


def test_nobody_is_shown_more_than_a_budget_above_leaves(quick):
    desk = quick.desk
    desk.apply(top='[teams.lab]\nbudgets = { month = "1.00" }', team='"lab"', **GATEWAYS)
    acme = AGENT._replace(customer="acme")
    outer = job(desk, by=acme, budget="0.50")
    inner = job(desk, by=outer)
    desk.paid(amount=100_000, by=outer)
    local = quick.local()
    assert f"0.40 left, as task {outer.task} spent 0.10 of 0.50" in words(local.get(f"/tasks/{inner.task}"))
    desk.paid(amount=900_000, agent="writer", by=acme)
    for path in ("/", "/customers", f"/tasks/{outer.task}"):
        assert "Nothing left, as team lab spent 1.00 of 1.00 this month" in words(local.get(path)), path
    assert "Nothing is left" in words(local.get("/")) and "Open, nothing left" in words(local.get("/tasks"))
    for command in (["status"], ["customers"], ["task", "list"], ["task", "show", inner.task]):
        assert "0.00 (by team lab)" in run(quick, *command).stdout, command
    agent = printed(quick, "status")["agents"][0]
    assert (agent["can_spend"], agent["limited_by"]["scope"]) == ("0.00", "team lab")
    desk.freeze("researcher")
    assert "Frozen" in words(local.get("/tasks")).partition("Sort by")[2]


def test_listing_and_searching_do_not_wait_for_the_write_lock(quick):
    named, local = job(quick.desk, "nightly"), quick.local()
    with quick.desk.store.write():
        assert jobs_of(local.get("/search?q=night")) == jobs_of(local.get("/tasks?sort=cost")) == ids(named)
        assert named.task in run(quick, "task", "list", "--search", "night").stdout


def test_a_search_may_match_more_jobs_than_a_statement_takes_parameters(office):
    named = job(office.desk).task
    many = {named, *(f"t{number}" for number in range(70_000))}
    assert office.desk.do(jobs._count, [jobs._is_among(many)]) == 1
