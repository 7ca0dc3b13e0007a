"""The command line, the API and the console read the same store, and must give the same figures at a bounded cost."""

import csv
import io
import json
import re
from decimal import Decimal
from unittest import mock

import pytest
from typer.testing import CliRunner

from signerd.api.status_answers import closed_response, payments_response
from signerd.cli.main import build
from signerd.core import clock, tasks
from signerd.core.gate import own_tasks
from signerd.home.folder import Home
from signerd.queries import agent_view
from signerd.queries.jobs import jobs_of
from signerd.queries.payments import Query
from signerd.queries.tasks import open_ids, task_status
from tests.support.desk import AGENT, HOUR, MINUTE, START

FEBRUARY = 1_801_440_000_000


def command(office, words):
    with mock.patch.object(Home, "open_store", lambda *_, **__: office.desk.elsewhere()):
        return CliRunner().invoke(build(), words.split(), catch_exceptions=False).stdout


def added(rows, *keys):
    return sum(Decimal(row[key]) for row in rows for key in keys or ["spent"])


def test_every_list_statement_task_and_page_has_the_same_figure(office):
    desk = office.desk
    desk.wait(FEBRUARY - 4 * MINUTE - START)
    job = desk.open_task(life="2h")
    worker = desk.open_task(by=job)
    desk.paid("renewed", 750_000, by=worker)
    lapsed = desk.paid("lapsed", 200_000, by=job).payment
    desk.paid("requoted", 30_000, by=job)
    desk.paid("requoted", 40_000, by=job, requote=True, max_amount=40_000)
    desk.wait(6 * MINUTE)
    desk.paid("renewed", 750_000, by=worker)
    desk.resolve(lapsed, "expired")
    desk.resolve(desk.paid("lapsed", 200_000, by=job).payment, "settled")
    desk.paid("alone", 5_000)
    office.lose(lapsed, 7_000_000)
    command(office, "payments record researcher 2 --id card --at 2027-01-31T12:00")
    browser = office.local()

    def printed(words):
        return json.loads(command(office, f"{words} --json"))

    def exported(text):
        return list(csv.DictReader(io.StringIO(text.lstrip("\ufeff"))))

    def on_page(path, pattern=r'id="total"><b>([\d.]+)'):
        return Decimal(re.search(pattern, browser.get(path).text)[1])

    def in_lists(options, query):
        lists = printed(f"payments {options}"), exported(command(office, f"payments {options} --csv"))
        lists += (exported(browser.get(f"/payments.csv?{query}").text),)
        assert len({tuple(row["id"] for row in rows) for rows in lists}) == 1, "they differ in rows or in order"
        return {*map(added, lists), on_page(f"/payments?{query}")}

    def listed_to(caller):
        found = payments_response(desk.do(agent_view.history, caller, "researcher", Query(), "", None, 50), 50).payments
        return sum(Decimal(each.spent) for each in found)

    for month, days, spent in (("2027-01", "until=2027-01-31", "2.79"), ("2027-02", "since=2027-02-01", "7.205")):
        whole, by = printed(f"statement --month {month}"), printed(f"statement --month {month} --by task,payee")
        figures = {added(whole[f"by_{key}"], "settled", "unsettled", "recorded") for key in ("agent", "payee", "label")}
        figures |= {added(by["lines"]), added([by["total"]]), *in_lists(f"--month {month}", days)}
        assert figures == {Decimal(spent)}, month
    assert {*in_lists("", ""), on_page("/", r'amount large">([\d.]+)')} == {Decimal("9.995")}
    assert listed_to(AGENT) == Decimal("2.995")  # what left its wallet unsigned is booked to the wallet

    in_job = {*in_lists(f"--task {job.task}", f"task={job.task}"), listed_to(job)}
    in_job.add(added(each for each in printed("task list") if each["id"] == job.task))
    desk.do(own_tasks.close_task, job, "researcher", "")
    closed = desk.do(closed_response, desk.do(own_tasks.own_task, AGENT, "researcher", job.task))
    assert {*in_job, Decimal(closed.task.spent), sum(map(Decimal, closed.spent_at.values()))} == {Decimal("0.99")}


@pytest.mark.parametrize("event", ["record", "outside", "clock"])
def test_no_task_rereads_its_agents_payments_after(quick, event):
    def steps():
        """SQLite's own count of its work, which grows with each row that it reads."""
        with desk.elsewhere().read() as tx:
            driver, count = tx.session.connection.connection.driver_connection, []
            driver.set_progress_handler(lambda: count.append(1), 1)
            assert len([task_status(tx, task) for task in tasks.each_of(tx, open_ids(tx))]) == 3
            assert len(list(jobs_of(tx, open_ids(tx), 0))) == 3
            driver.set_progress_handler(None, 1)
        return len(count)

    desk = quick.desk
    paid = [desk.paid(by=desk.open_task(life="1d")).payment for _ in range(3)]
    at_first = steps()
    for _ in range(60):
        desk.paid()
    if event == "record":
        assert "2.00" in command(quick, "payments record researcher 2 --id card")
    elif event == "outside":
        quick.lose(paid[0], 7_000_000)
    else:
        desk.wait(HOUR)
        desk.operate(clock.accept_time)
    assert steps() < 1.2 * at_first
