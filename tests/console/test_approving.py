"""Approving in Chromium, on a desktop and a phone. The console runs in this process, on a desk's store."""

import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from signerd.core import approvals, operators
from signerd.core.store.sqlite import Sqlite
from tests.console.pages.test_answers import ASKS, NEW, ROUTE
from tests.console.test_browser import AUTHENTICATOR, DESKTOP, PATIENCE, PHONE, press
from tests.support.console import Office
from tests.support.desk import AGENTS, Desk
from tests.support.signer import eventually, policy_text
from tests.support.tools import tool

pytestmark = pytest.mark.slow

SOONER = "{ const later = setTimeout; setTimeout = (f, wait, ...more) => later(f, wait < 2000 ? wait : 400, ...more) }"
SIZES = pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=tool("chromium")) as browser:
        expect.set_options(timeout=PATIENCE)
        yield browser


@pytest.fixture
def served(tmp_path):
    (tmp_path / "store.db").touch()
    database = Sqlite(tmp_path / "store.db")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        office = Office(Desk(database), tmp_path, f"http://localhost:{listener.getsockname()[1]}")
        apply(office, **ASKS)
        server = uvicorn.Server(uvicorn.Config(office.app, log_config=None, lifespan="off", ws="none"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield office
        server.should_exit = True
        thread.join()
    database.close()


def apply(office, **keys):
    office.desk.apply(**keys)
    office.home.policy_file.write_text(policy_text(AGENTS, **keys))


@contextmanager
def ana(chromium, office, size, path):
    with chromium.new_context(viewport=size, has_touch=size is PHONE, base_url=office.site.origin) as context:
        context.add_init_script(SOONER)
        page, complaints = context.new_page(), []
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda said: "Content Security Policy" in said.text and complaints.append(said.text))
        devtools = context.new_cdp_session(page)
        devtools.send("WebAuthn.enable")
        devtools.send("WebAuthn.addVirtualAuthenticator", {"options": AUTHENTICATOR})
        page.goto(path)
        page.goto(office.invite("ana"))
        page.get_by_role("button", name="Create a passkey").press("Enter")
        page.wait_for_url(path)
        yield page
        assert complaints == []


def stays_put(control):
    """Returns a check that it has not moved since."""
    before = control.bounding_box()
    return lambda: control.bounding_box() == pytest.approx(before, abs=1)


@SIZES
def test_one_approval_lets_a_job_finish_and_can_be_taken_back(chromium, served, size):
    desk = served.desk
    apply(served, payee='unlisted = "ask"\nprices = { "GET /old" = "0.01" }', **ASKS)
    job = desk.open_task(name="nightly-report", life="10m", labels={"ticket": "42"}, purpose="Write the report")
    first, second = (desk.pay(name, by=job, reason="Need the figures", **ROUTE) for name in "ab")
    desk.pay(**NEW)
    with ana(chromium, served, size, "/approvals") as page:
        row = page.locator(f"#waiting-{first.id}")
        expect(row).to_contain_text("Job nightly-report")
        row.get_by_role("link", name="Review").click()
        expect(page.locator("#job-terms")).to_contain_text("GET /new at api.shop.example")
        expect(page.locator("#pin")).to_contain_text('"GET /new" = "0.20"')
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        press(page, "Approve for the rest of this job")
        expect(page.locator("#heading .badge")).to_have_text("Approved for the job")
        assert served.state(second) == "approved"
        for name in "abc":
            desk.paid(name, by=job, **ROUTE)
        expect(page.locator("#outcome")).to_contain_text("signed as payment")

        page.get_by_role("link", name="the job").click()
        expect(page.locator("#grants")).to_contain_text("GET /new")
        page.get_by_role("link", name="Review or take back").click()
        press(page, "Take it back")
        expect(page.locator("#grant")).to_contain_text("It was taken back. Ended by ana")
    assert desk.pay(by=job, **ROUTE).state == "pending"


@SIZES
def test_approve_comes_and_goes_with_the_gate_and_a_new_session_returns_to_it(chromium, served, size):
    path = f"/approvals/{served.desk.pay(**NEW).id}"
    with ana(chromium, served, size, path) as page:
        apply(served, max_payment='"0.10"', **ASKS)
        expect(page.locator("#outlook")).to_contain_text("above the max_payment")
        expect(page.locator("#approve")).to_have_count(0)
        apply(served, **ASKS)
        expect(page.locator("#approve")).to_be_visible()
        served.desk.do(operators.end_all_sessions)
        press(page, "Sign in with a passkey")
        page.wait_for_url(path)

        unanswered = []  # so that the page does not learn of the other answer
        page.route(f"**{path}", lambda route: unanswered.append(route))
        eventually(lambda: page.title() and unanswered, PATIENCE / 1000)
        served.desk.operate(approvals.deny, path.rpartition("/")[2])
        press(page, "Approve 0.20 USD once")
        expect(page.locator("#late")).to_contain_text("test on the command line denied it first")
        expect(page.locator("#late")).to_be_in_viewport()


@pytest.mark.parametrize("how", ["hover", "focus"])
def test_a_row_stays_put_whatever_happens_around_it(chromium, served, how):
    desk = served.desk
    above, own, below = (desk.pay(**NEW) for _ in range(3))
    with ana(chromium, served, DESKTOP, "/approvals") as page:
        review = page.locator(f"#waiting-{own.id}").get_by_role("link", name="Review")
        getattr(review, how)()
        is_there = stays_put(review)
        desk.approve(above)
        expect(page.locator(f"#waiting-{above.id}")).to_have_count(0)
        assert is_there()
        desk.freeze("writer")
        expect(page.locator("#banners")).to_contain_text("writer")
        assert is_there()
        page.context.set_offline(True)
        expect(page.locator("#stale")).to_be_visible()
        assert is_there()
        page.context.set_offline(False)
        desk.approve(own), desk.approve(below)
        expect(page.locator("#pending")).to_contain_text("Nothing is waiting")
        assert is_there()
        review.blur()  # first, since the row goes as soon as nothing holds it
        page.mouse.move(5, 400)
        expect(review).to_have_count(0)


def test_a_colleagues_yes_puts_no_deny_under_the_mouse_and_no_button_arrives_there(chromium, served):
    desk = served.desk
    approval = desk.pay(by=desk.open_task(), **NEW)
    pointed_at = "([x, y]) => document.elementFromPoint(x, y).closest('button, .button')?.textContent"
    with ana(chromium, served, DESKTOP, f"/approvals/{approval.id}") as page:
        approve = page.locator("#approve button")
        box = approve.bounding_box()
        page.mouse.move(*(point := (box["x"] + box["width"] - 20, box["y"] + box["height"] / 2)))
        desk.approve(approval)
        expect(page.locator("#outcome")).to_contain_text("Approved by test on the command line")
        assert page.evaluate(pointed_at, list(point)) == "Approve 0.20 USD once"
        expect(page.locator("#approve")).to_have_attribute("data-gone", "")

        waiting = desk.pay(**NEW)
        page.goto("/approvals")
        box = page.get_by_role("link", name="Review").bounding_box()
        desk.approve(waiting)
        page.reload()
        page.mouse.move(*(point := (box["x"] + 10, box["y"] + 10)))
        desk.pay(**NEW)
        expect(page.get_by_role("link", name="Review")).to_be_visible()
        assert page.evaluate(pointed_at, list(point)) is None


def test_a_link_in_a_row_without_an_id_keeps_its_target(chromium, served):
    job = served.desk.open_task()
    served.desk.paid(by=job)
    with ana(chromium, served, DESKTOP, f"/tasks/{job.task}") as page:
        link = page.locator("tbody a[href='/payments/1']")
        link.hover()
        is_there = stays_put(link)
        served.desk.paid(by=job)
        expect(page.locator("tbody a[href^='/payments/']")).to_have_text([link.inner_text()] * 2)
        assert is_there() and page.locator("[data-gone]").count() == 0


def test_on_a_phone_the_first_button_stays_put_and_one_that_moved_takes_no_tap(chromium, served):
    approval = served.desk.pay(**NEW)
    with ana(chromium, served, PHONE, f"/approvals/{approval.id}") as page:
        approve = page.locator("#approve button")
        approve.evaluate("button => button.scrollIntoView({ block: 'center' })")
        is_there = stays_put(approve)
        apply(served, approval='{ at = "0.10" }', **ASKS)
        expect(page.locator("#outlook")).to_contain_text("another reason")
        assert is_there()

        # The moment after an update lasts until the test ends it.
        devtools = page.context.new_cdp_session(page)
        devtools.send("Animation.setPlaybackRate", {"playbackRate": 0})
        served.desk.approve(approval)
        expect(page.locator("#approve")).to_have_count(0)
        deny = page.get_by_role("button", name="Deny")
        box = deny.bounding_box()
        deny.evaluate("button => button.addEventListener('pointerdown', () => (window.touched = true))")
        page.touchscreen.tap(box["x"] + 10, box["y"] + 10)
        assert not page.evaluate("window.touched") and served.state(approval) == "approved"
        devtools.send("Animation.setPlaybackRate", {"playbackRate": 1})
        deny.tap()
        expect(page.locator("#heading .badge")).to_have_text("Denied")
