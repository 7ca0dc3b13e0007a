"""Finding a job, freezing and following figures, in Chromium on a desktop and a phone. The store is a desk's."""

import re
import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from signerd.core import accounts, operators, tasks
from tests.console.pages.test_jobs import GATEWAYS, job
from tests.console.test_approving import SIZES, SOONER
from tests.console.test_browser import DESKTOP, MARKUP, PATIENCE, PHONE, browser_tab, press
from tests.support.console import Office
from tests.support.desk import AGENT, AGENTS, HOUR, SHELL
from tests.support.signer import STRANGER, policy_text
from tests.support.tools import tool

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=tool("chromium")) as browser:
        expect.set_options(timeout=PATIENCE)
        yield browser


@contextmanager
def signed_in(chromium, office, size):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://localhost:{listener.getsockname()[1]}"
        served = Office(office.desk, office.home.path, origin)
        server = uvicorn.Server(uvicorn.Config(served.app, log_config=None, lifespan="off", ws="none"))
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            with browser_tab(chromium, size) as page:
                session = office.desk.do(operators.issue, "session", None)
                page.context.add_cookies([{"name": served.site.cookie, "value": session, "url": origin}])
                page.add_init_script(SOONER)
                page.goto(origin)
                yield page
        finally:
            server.should_exit = True
            thread.join(60)


def go(page, section):
    page.locator("#sections").get_by_role("link", name=section).click()


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def add_agents(desk, *names):
    with desk.store.write(uses_policy=False) as tx:
        for name in names:
            accounts.add_agent(tx, SHELL, name, tx.registry.accounts["writer"].wallet)


@SIZES
def test_a_runaway_job_is_found_among_71_closed_and_found_again(chromium, quick, size):
    desk = quick.desk
    runaway = job(desk, "crawl-" + "x" * 190, purpose=MARKUP, labels={"ticket": "OPS-42"})
    worker = job(desk, "fetch", by=runaway)
    for number in range(70):
        job(desk, f"report-{number}")
    with signed_in(chromium, quick, size) as page:
        go(page, "Jobs")
        first = page.locator(".jobs tbody").first
        expect(first).to_contain_text("report-69")
        desk.paid(amount=250_000, by=worker), desk.pay(payee=STRANGER, by=worker)
        expect(first).to_have_id(f"job-{runaway.task}")
        expect(first.locator(".cost").first).to_contain_text("0.25 of 5.00")
        expect(first.locator(".subtask")).to_contain_text("fetch")
        assert fits(page) and page.locator("main img").count() == 0

        first.locator(".title").first.click()
        expect(page.locator("#subtasks")).to_contain_text("1 denial")
        assert fits(page)
        press(page, "Close this job")
        expect(page.locator("#ending")).to_be_visible()

        page.get_by_role("link", name="Search", exact=True).click()
        page.locator("[name=q]").fill("ticket=ops-42")
        page.keyboard.press("Enter")
        expect(page.locator("#jobs .job")).to_contain_text(["Ended"])
        assert fits(page)
        go(page, "Jobs")
        page.get_by_label("Sort by").select_option("Cost")
        press(page, "Show")
        expect(first).to_have_id(f"job-{runaway.task}")


def test_an_open_freeze_dialog_gains_what_is_new_and_keeps_what_was_chosen(chromium, quick):
    desk = quick.desk
    with signed_in(chromium, quick, DESKTOP) as page:
        press(page, "Freeze…")
        dialog = page.get_by_role("dialog")
        dialog.get_by_label("One agent").check()
        dialog.locator("[name=agent]").select_option("writer")
        dialog.get_by_label("Reason").fill("looping")
        expect(dialog.get_by_label("One team")).to_be_hidden()
        add_agents(desk, "analyst")
        desk.apply(policy_text([*AGENTS, "analyst"], top="[teams.lab]", team='"lab"', **GATEWAYS))
        desk.paid(by=AGENT._replace(customer="acme"))
        expect(dialog.get_by_label("One customer")).to_be_visible()
        expect(dialog.locator("[name=agent] option")).to_have_text(["analyst", "researcher", "writer"])
        expect(dialog.locator("[name=agent]")).to_have_value("writer")

        desk.operate(accounts.remove_agent, "writer")
        add_agents(desk, "zoe")
        expect(dialog.locator("[name=agent] option")).to_contain_text(["zoe"])
        expect(dialog.locator("[name=agent]")).to_have_value("writer")
        dialog.get_by_label("One team").check()
        press(page, "Freeze now")
        expect(page.locator("#in-place")).to_contain_text(re.compile("Frozen: team lab.*looping", re.DOTALL))


def test_no_freeze_or_warning_is_hidden_on_a_phone_and_no_notice_outlives_its_truth(chromium, quick):
    desk, more = quick.desk, [f"agent-{number}" for number in range(6)]
    quick.lose(desk.paid().payment, 10_000)
    add_agents(desk, *more)
    desk.freeze(), desk.wait(1000)
    for name in more:
        desk.freeze(name)
    with signed_in(chromium, quick, PHONE) as page:
        banner = page.locator("#banners .alert", has_text="Frozen: everything")
        expect(banner).to_be_in_viewport(ratio=0.99)
        press(page, "Freeze…")
        page.get_by_label("One payee").check()
        page.locator("#freeze [name=payee]").fill("api.shop.exmaple")
        press(page, "Freeze now")
        expect(page.get_by_text("matches no pin")).to_be_in_viewport(ratio=0.99)

        page.get_by_role("link", name="Unfreeze everything").click()
        desk.freeze("writer")
        expect(page.locator("#others")).to_contain_text("agent writer")
        press(page, "Unfreeze everything")
        expect(page.locator("#lifted")).to_be_visible()
        desk.freeze()
        expect(banner).to_be_visible()
        expect(page.locator("#lifted")).to_have_count(0)


def test_a_list_that_is_being_read_holds_still_and_says_that_it_has_changed(chromium, quick):
    quick.desk.paid()
    with signed_in(chromium, quick, DESKTOP) as page:
        go(page, "Payments")
        page.locator(".filters [name=agent]").select_option("writer")
        expect(page.locator("#changed")).to_be_hidden()
        add_agents(quick.desk, "analyst"), quick.desk.paid()
        expect(page.locator("#changed")).to_be_visible()
        expect(page.locator("#results tbody tr")).to_have_count(1)
        expect(page.locator(".filters [name=agent]")).to_contain_text("analyst")
        expect(page.locator(".filters [name=agent]")).to_have_value("writer")
        page.locator("#changed a").click()
        expect(page.locator("#results tbody tr")).to_have_count(2)


@SIZES
def test_a_figure_opens_a_list_with_the_same_total(chromium, quick, size):
    desk = quick.desk
    desk.apply(top='[teams.lab]\nbudgets = { day = "1.00" }', team='"lab"')
    desk.paid(amount=200_000), desk.wait(25 * HOUR)
    closed = job(desk)
    desk.operate(tasks.close, closed.task)
    desk.paid(amount=10_000), desk.paid(amount=990_000, agent="writer"), desk.pay(by=closed)
    with signed_in(chromium, quick, size) as page:
        expect(page.locator("#agent-lab-researcher summary")).to_contain_text("Nothing left, as team lab")
        assert fits(page)
        page.get_by_role("link", name="Team lab").click()
        expect(page.locator("#total b")).to_have_text("1.00 USD")
        press(page, "Filter")
        expect(page.locator("#total b")).to_have_text("1.00 USD")
        go(page, "Overview")
        page.get_by_role("link", name="Task had ended").click()
        expect(page.locator("#total")).to_have_text("1 denial")
