"""The console as its own process, in Chromium with a virtual authenticator, beside a real daemon."""

import json
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from signerd.core import accounts
from signerd_client import Denied, Pending
from tests.support.desk import AGENTS, SHELL
from tests.support.signer import PAYEE, SHOP, RunningSigner, challenge, eventually, policy_text, unused_port
from tests.support.tools import tool

pytestmark = pytest.mark.slow

PATIENCE = 90_000
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 320, "height": 568}
MARKUP = '<img src=x onerror="document.title=1"><b>urgent</b>\u202e'
AUTHENTICATOR = {
    "protocol": "ctap2",
    "transport": "internal",
    "hasResidentKey": True,
    "hasUserVerification": True,
    "isUserVerified": True,
}


class Neighbour(BaseHTTPRequestHandler):
    """Another site on this host: it takes webhooks, and serves whatever page a test gives it."""

    def do_POST(self):
        self.server.received.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.do_GET()

    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "text/html")
        self.end_headers()
        self.wfile.write(self.server.page.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def neighbour():
    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as server:
        server.received, server.page = [], ""
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def signer(tmp_path_factory, neighbour):
    with RunningSigner(tmp_path_factory.mktemp("console")) as signer:
        signer.add_agent()
        signer.apply(policy_text(approval='{ at = "0.10", two_approvers_above = "0.50" }'))
        urls = [f"json://user:hunter2@127.0.0.1:{port}" for port in (unused_port(), neighbour.server_port)]
        signer.configure(sections=f"[console]\nnotify = {json.dumps(urls)}")
        signer.start()
        command, log = (
            signer.command("console", "--listen", f"127.0.0.1:{unused_port()}"),
            signer.folder / "console.log",
        )
        with log.open("w") as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as console:
            try:
                found = re.search(r"(http://localhost:\d+)/link/\w+", console.stdout.readline().decode())
                assert found, log.read_text()
                signer.local_link, signer.url = found[0], found[1]
                yield signer
            finally:
                console.terminate()
        assert console.returncode == 0 and not re.search("hunter2|Traceback|/link/", log.read_text()), log.read_text()


@pytest.fixture(scope="module")
def client(signer):
    with signer.client() as client:
        yield client


@pytest.fixture(scope="module")
def chromium(signer):
    """Playwright runs an event loop, beside which only `signer.shell` works."""
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=tool("chromium")) as browser:
        expect.set_options(timeout=PATIENCE)
        yield browser


@contextmanager
def browser_tab(chromium, size=DESKTOP):
    with chromium.new_context(viewport=size) as context:
        page, complaints = context.new_page(), []
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda said: "Content Security Policy" in said.text and complaints.append(said.text))
        devtools = page.context.new_cdp_session(page)
        devtools.send("WebAuthn.enable")
        devtools.send("WebAuthn.addVirtualAuthenticator", {"options": AUTHENTICATOR})
        yield page
        assert complaints == []


@contextmanager
def enrolled(chromium, signer, name, role="admin", size=DESKTOP):
    link = signer.json("operator", "add", name, "--role", role)["link"]
    with browser_tab(chromium, size) as page:
        page.goto(link)
        press(page, "Create a passkey")
        expect(page.locator("footer")).to_contain_text(name)
        yield page


def press(page, name):
    page.get_by_role("button", name=name).click()


def buy(client, request_id, amount=200_000, reason=""):
    return client.authorize(url=f"{SHOP}/{request_id}", header=challenge(amount), request_id=request_id, reason=reason)


def held(client, request_id, reason=""):
    with pytest.raises(Pending) as pending:
        buy(client, request_id, reason=reason)
    return pending.value.approval_id


def test_a_waiting_client_pays_only_after_a_passkey_approves(chromium, signer, client, neighbour):
    with enrolled(chromium, signer, "ana", "approver") as page, ThreadPoolExecutor() as pool:
        press(page, "Sign out")
        approval = held(client, "order-1", MARKUP)
        waiting = pool.submit(client.wait_for_approval, approval, 300)

        link = f"{signer.url}/approvals/{approval}"
        eventually(lambda: any(link in each["message"] for each in neighbour.received), 200)
        assert httpx.get(link, trust_env=False).status_code == 303
        page.goto(link)
        press(page, "Sign in with a passkey")
        expect(page.locator("#checked")).to_contain_text(PAYEE)
        expect(page.locator("#unchecked")).to_contain_text(MARKUP.replace("\u202e", "<U+202E>"))
        assert page.locator("main img, #unchecked b").count() == 0 and not waiting.done()

        press(page, "Approve 0.20 USD once")
        assert waiting.result(PATIENCE / 1000) == "approved" and buy(client, "order-1").header_value
        expect(page.locator("#outcome")).to_contain_text("Approved, and signed as payment")
    assert signer.journal("approval.approved")[-1]["actor"] == "operator:ana"


def test_updates_take_neither_focus_nor_typing_and_a_denial_holds(chromium, signer, client):
    with enrolled(chromium, signer, "bo") as page:
        agent = page.locator("#agent--researcher summary")
        agent.focus()
        approval = held(client, "order-2")
        expect(page.locator(f"#waiting-{approval}")).to_contain_text("0.20")
        expect(agent).to_be_focused()

        page.locator(f"#waiting-{approval}").get_by_role("link").click()
        reason = page.get_by_label("Why you deny it")
        reason.fill("not this")
        expect(page.locator("#outcome")).not_to_have_text(page.locator("#outcome").inner_text(), use_inner_text=True)
        expect(page.get_by_role("button", name="Deny")).to_be_enabled()
        page.keyboard.type(" one\n")
        expect(page.locator("#outcome")).to_contain_text("Denied")
    with pytest.raises(Denied) as denied:
        buy(client, "order-2")
    assert denied.value.code == "PA_APPROVAL_DENIED"
    assert signer.journal("approval.denied")[-1]["reason"] == "not this one"


def test_nothing_is_signed_after_a_freeze_by_keyboard_on_a_phone(chromium, signer, client):
    with enrolled(chromium, signer, "cy") as page:
        buy(client, "order-3", 10_000)
        page.set_viewport_size(PHONE)
        for path in ("", "approvals", "payments", "payments/1", "tasks", "search?q=shop", "policy", "journal"):
            page.goto(f"{signer.url}/{path}")
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path
        lines = "kinds => kinds.map(b => b.offsetHeight / parseFloat(getComputedStyle(b).lineHeight))"
        assert max(page.locator(".entries summary > b").evaluate_all(lines)) < 1.5
        for tab in page.locator("#sections a").all():
            expect(tab).to_be_in_viewport(ratio=1)
        page.get_by_role("button", name="Freeze…").focus()
        for key in ("Enter", "ArrowDown", "Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#in-place")).to_contain_text("Frozen: agent researcher")
        expect(page.locator("#spendable")).to_contain_text(PAYEE)
        with pytest.raises(Denied) as denied:
            buy(client, "order-4", 10_000)
        assert denied.value.code == "PA_FROZEN"
        page.get_by_role("link", name="Unfreeze").click()
        press(page, "Unfreeze agent researcher")
        expect(page.locator("#in-place")).to_contain_text("Nothing is frozen")


def test_another_site_cannot_answer_and_a_removed_operator_is_put_out(chromium, signer, client, neighbour):
    with enrolled(chromium, signer, "di") as page:
        approval, csrf = held(client, "order-5"), page.locator("[name=csrf]").first.input_value()
        for verb in ("approve", "deny"):
            action = f"{signer.url}/approvals/{approval}/{verb}"
            neighbour.page = f'<form method=post action="{action}"><button name=csrf value={csrf}>Win</button></form>'
            page.goto(f"http://localhost:{neighbour.server_port}/")
            press(page, "Win")
            expect(page.locator("body")).to_contain_text("did not come from the console")

        page.goto(f"{signer.url}/payments")
        signer.shell("operator", "remove", "di")
        press(page, "Sign in with a passkey")
        expect(page.get_by_role("alert")).to_contain_text("does not know that passkey")
    assert approval in [each["id"] for each in signer.json("approvals")]


def test_the_printed_link_signs_in_one_browser(chromium, signer):
    with browser_tab(chromium) as page:
        page.goto(signer.local_link)
        page.get_by_role("button", name="Sign in").dblclick()
        expect(page.locator("footer")).to_contain_text("Local link")
        assert page.evaluate("document.cookie") == ""
    assert httpx.get(signer.local_link, trust_env=False).status_code == 404


def test_double_taps_on_a_phone_do_one_thing_each(chromium, signer, client):
    with enrolled(chromium, signer, "ed", size=PHONE) as page:
        with pytest.raises(Pending) as pending:
            buy(client, "order-6", 900_000)
        page.goto(f"{signer.url}/approvals/{pending.value.approval_id}")
        page.get_by_role("button", name="Approve").dblclick()
        expect(page.locator("#heading .badge")).to_have_text("Waiting, 1 of 2")
        expect(page.locator("#heading .badge")).to_be_in_viewport(ratio=1)

        signer.shell("freeze", "researcher"), signer.shell("freeze")
        page.goto(f"{signer.url}/freezes")
        page.get_by_role("link", name="Unfreeze agent researcher").dblclick()
        # Chromium merges two quick submissions by itself, so count them on a page that does not leave.
        lift = page.get_by_role("button", name="Unfreeze agent researcher")
        page.wait_for_load_state()
        expect(lift).to_be_enabled()
        lift.evaluate("button => { window.sent = 0; button.form.submit = () => window.sent++ }")
        lift.dblclick()
        assert page.evaluate("window.sent") == 1
        page.reload()
        lift.dblclick()
        expect(page.locator("#lifted")).to_contain_text("The freeze on agent researcher was lifted")
        expect(page.locator("#in-place li")).to_have_text([re.compile("Frozen: everything")])
        signer.shell("unfreeze")


def test_a_second_tap_that_lands_on_the_next_page_presses_nothing(chromium, signer, client):
    with enrolled(chromium, signer, "eve", size=PHONE) as page:
        page.clock.install()
        page.clock.pause_at(time.time() + 3600)  # so the moment after a tap lasts until the test ends it
        page.goto(f"{signer.url}/approvals/{held(client, 'order-7')}")
        press(page, "Approve")
        expect(page.locator("#heading .badge")).to_have_text("Approved")
        page.wait_for_load_state()
        deny = page.get_by_role("button", name="Deny")
        assert deny.is_disabled() and page.get_by_role("button", name="Freeze…").is_enabled()
        page.clock.run_for(1000)
        deny.dblclick()
        expect(page.locator("#heading .badge")).to_have_text("Denied")

        page.clock.run_for(1000)
        signer.shell("freeze", "researcher")
        page.goto(f"{signer.url}/unfreeze?kind=agent&subject=researcher")
        assert page.get_by_role("button", name="Unfreeze agent researcher").is_disabled()
        signer.shell("unfreeze", "researcher")


def test_forty_agents_take_few_screens_of_a_phone(chromium, quick):
    more = [f"agent-{number}" for number in range(38)]
    with quick.desk.store.write(uses_policy=False) as tx:
        for name in more:
            accounts.add_agent(tx, SHELL, name, tx.registry.accounts["writer"].wallet)
    quick.desk.apply(policy_text([*AGENTS, *more]))
    local = quick.local()
    with browser_tab(chromium, PHONE) as page:
        for path, shown, screens in (("/", 8, 3), ("/?agents=all", 40, 6)):
            page.set_content(local.get(path).text)
            for sheet in ("base", "pages"):
                page.add_style_tag(content=local.get(f"/static/{sheet}.css").text)
            assert page.locator("[id^=agent--]").count() == shown
            assert page.evaluate("document.documentElement.scrollHeight") < screens * PHONE["height"]


def test_freeze_now_is_in_view_on_a_phone_whatever_is_chosen(chromium, quick):
    quick.desk.apply(top="[teams.lab]", team='"lab"')
    local = quick.local()
    with browser_tab(chromium, PHONE) as page:
        page.set_content(local.get("/").text)
        for sheet in ("base", "pages"):
            page.add_style_tag(content=local.get(f"/static/{sheet}.css").text)
        press(page, "Freeze…")
        for choice in ("Everything", "One payee"):
            page.get_by_label(choice).check()
            button, dialog = page.get_by_text("Freeze now").bounding_box(), page.get_by_role("dialog").bounding_box()
            assert button["y"] + button["height"] <= dialog["y"] + dialog["height"] <= PHONE["height"], choice


def test_export_takes_the_fields_as_typed_and_trouble_stays_in_view(chromium, signer):
    with enrolled(chromium, signer, "fay", size=PHONE) as page:
        page.goto(f"{signer.url}/journal")
        page.get_by_label("Request id").fill("order-1")
        with page.expect_download() as download:
            press(page, "Export CSV")
        assert "request_id-order-1" in download.value.suggested_filename

        page.locator("footer").scroll_into_view_if_needed()
        expect(page.locator("#newer")).to_be_hidden()
        (signer.home / "policy.toml").write_text(policy_text())
        signer.shell("policy", "apply", "--yes")
        expect(page.locator("#newer")).to_be_in_viewport()
        signer.stop()
        expect(page.get_by_text("No daemon is running")).to_be_in_viewport()
        press(page, "Sign out")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        page.context.set_offline(True)
        press(page, "Sign in with a passkey")
        expect(page.get_by_role("alert")).to_contain_text("The console does not answer")
