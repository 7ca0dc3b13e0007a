"""What a page says is so: after a second tap, a change of policy, or an approval's end."""

import html
import re

import pytest

from policy.freezes import Freeze
from signerd.console.rendering import foreign, prose
from signerd.core import accounts, freezes, outside, payments
from signerd.core.gate import own_tasks
from tests.console.pages.test_records import listed, rows
from tests.support.console import record
from tests.support.desk import AGENT, AGENTS, HOUR, MINUTE, SHELL
from tests.support.signer import SHOP, STRANGER, USDC, policy_text

HELD = {"approval": '{ at = "0.50" }'}
TEAM = {"top": '[teams.lab]\nbudgets = { month = "50.00" }', "team": '"lab"'}


def words(response):
    return " ".join(html.unescape(re.sub("<[^>]+>", "", response.text)).split())


def test_a_second_tap_changes_nothing_and_is_no_error(quick):
    quick.desk.apply(**HELD)
    local, yes, no = quick.local(), quick.ask(amount=600_000), quick.ask(amount=600_000)
    for path in [f"/approvals/{yes.id}/approve", f"/approvals/{no.id}/deny"] * 2:
        assert local.send_form(path).status_code == 200
    quick.desk.freeze("writer"), quick.desk.freeze()
    for _ in range(2):
        said = words(local.send_form("/unfreeze", kind="agent", subject="writer"))
        assert "The freeze on agent writer was lifted" in said
    assert quick.freezes() == ["everything"]
    assert [len(quick.entries(kind)) for kind in ("approval.approved", "approval.denied", "unfreeze")] == [1, 1, 1]
    assert local.send_form("/unfreeze", kind="all", at="1").status_code == 400 and quick.freezes()


def test_a_second_sign_in_is_no_error_but_a_bad_one_is_and_another_persons_counts(quick):
    ana, bo = quick.operator("ana"), quick.operator("bo")
    ana.send_form("/sign-out")
    answer = ana.answer("/sign-in")
    assert [ana.send_form("/sign-in", **answer).status_code for _ in range(2)] == [200, 200]
    assert len(quick.entries("operator.signed_in")) == 1
    assert quick.stranger().send_form("/sign-in", **answer).status_code == 403
    assert ana.send_form("/sign-in", ticket="x", answer="y").status_code == 403
    ana.passkey = bo.passkey
    assert "bo (approver)" in words(ana.with_passkey("/sign-in"))


def test_a_freeze_that_matches_nothing_gives_no_comfort_and_a_mistake_keeps_the_form(quick):
    local = quick.local()
    said = words(local.send_form("/freeze", what="payee", payee="api.shop.exmaple"))
    assert "matches no pin" in said and f"shop ({SHOP})" in said and "No earlier signature" not in said
    assert "Reason given: again" in words(
        local.send_form("/freeze", what="payee", payee="api.shop.exmaple", reason="again")
    )
    page = local.send_form("/freeze", what="payee", payee="shpo", reason="why").text
    assert 'value="shpo"' in page and 'value="why"' in page
    assert 'value="soon"' in local.get("/journal?since=soon").text


def test_an_approval_says_how_it_ended_and_by_whom(quick):
    desk = quick.desk
    desk.apply(**HELD, budgets='{ "24h" = "1.00" }', purpose='"Buys reports"')
    local, refused, denied = quick.local(), quick.ask("a", 600_000), quick.ask(amount=600_000)
    frozen = quick.ask(agent="writer", amount=600_000)
    desk.paid(amount=450_000), desk.approve(refused), desk.freeze("writer")
    said = words(local.get(f"/approvals/{denied.id}"))
    assert "has 0.55 USD left" in said and "Buys reports" in said
    assert quick.ask("a", 600_000).tag == "budget.agent"
    local.send_form(f"/approvals/{denied.id}/deny")
    desk.wait(20 * MINUTE)
    said = words(local.get("/approvals"))
    assert all(
        each in said for each in ("Ended by a freeze", "refused by a rule", "Denied by someone with the printed link")
    )
    assert "never collected" not in said and "Expired" not in said
    assert "A freeze ended it. Ended by test on the command line" in words(local.get(f"/approvals/{frozen.id}"))


def test_a_credential_is_named_by_whose_it_is_and_a_worker_by_its_task(quick):
    desk, local = quick.desk, quick.local()
    by_opener, by_worker = desk.open_task(), desk.open_task()
    desk.do(own_tasks.close_task, AGENT, "researcher", by_opener.task)
    desk.do(own_tasks.close_task, by_worker, "researcher", "")
    gateway = "by the gateway for researcher, writer (credential ffffffffffff)"
    worker = f"by the worker of task {by_worker.task} (agent researcher)"
    assert gateway in words(local.get(f"/tasks/{by_opener.task}"))
    assert worker in words(local.get(f"/tasks/{by_worker.task}"))
    assert gateway in (said := words(local.get("/journal?kind=task.ended"))) and worker in said
    for letter, guard, holder in (("a", False, "agent writer"), ("b", True, "a guard")):
        made = desk.operate(accounts.add_credential, letter * 64, ["writer"], guard, desk.now + HOUR)
        freezes.freeze(desk.store, made.actor, [Freeze("all", "") if guard else Freeze("agent", "writer")])
        assert f"{holder} (credential {letter * 12})" in words(local.get("/freezes"))


def test_deny_warns_of_a_signature_that_has_left(quick):
    quick.desk.paid("a", 600_000)
    quick.desk.apply(**HELD)
    quick.desk.wait(HOUR)
    approval = quick.ask("a", 600_000)
    assert "Payment 1 is already signed" in words(quick.local().send_form(f"/approvals/{approval.id}/deny"))


def test_the_overview_and_the_export_add_up(office):
    desk = office.desk
    desk.apply(**TEAM, max_payment='"20"', payee='budgets = { day = "14" }')
    desk.paid(amount=13_050_000)
    lapsed = desk.paid(amount=700_000, agent="writer").payment
    desk.do(payments.move, lapsed, "expired")
    desk.apply(**TEAM, budgets='{ "24h" = "5.00" }', payee='budgets = { day = "14" }')
    local = office.local()
    said = words(local.get("/"))
    assert "Spent in the last 24h 13.05" in said and "Team lab 13.05" in said and "shop 13.05 of 14.00 today" in said
    assert "researcher 13.05 13.05 of 5.00 in the last 24h, 8.05 over" in said
    assert "13.05 USD spent in 2 payments" in words(local.get("/payments?team=lab"))
    export = local.get("/payments.csv?team=lab&since=2027-01-15")
    assert [row["spent"] for row in rows(export)] == ["0.00", "13.05"]
    assert "payments_team-lab_since-2027-01-15" in export.headers["content-disposition"]
    desk.wait(24 * HOUR - 1)
    local = office.local()
    assert "Spent in the last 24h 13.05" in words(local.get("/"))
    desk.wait(1)
    assert "Spent in the last 24h 0.00" in words(local.get("/"))


def test_the_past_is_not_judged_by_todays_policy(quick):
    quick.desk.paid()
    quick.desk.apply(policy_text(AGENTS, "https://moved.example", STRANGER))
    local = quick.local()
    assert "Pinned as shop at the time" in local.get("/payments/1").text
    assert listed(local.get("/payments?payee=shop").text) == [1]


def test_one_search_finds_payments_denials_and_approvals(office):
    desk = office.desk
    desk.apply(**HELD)
    desk.pay("order", payee=STRANGER)
    desk.approve(approval := office.ask("order", 600_000))
    office.ask("order", 600_000)
    desk.wait(48 * HOUR)
    office.ask("other", url="https://else.example/", agent="writer", labels={"origin": SHOP})
    local = office.local()
    for typed in ("order", "shop", "api.shop.example", "2027-01-15", "researcher", approval.id, "#1"):
        page = local.get("/search", params={"q": typed}).text
        assert re.findall(r"<h2>(\w+) by", page) == ["Payments", "Denials", "Approvals"], typed
        assert "else.example" not in page.partition("with those words")[0], typed  # a label is not a payee
    assert "No payment, denial or approval matches" in local.get("/search?q=nothing").text


def test_counted_denials_and_pending_settlements_show_as_what_they_are(quick):
    quick.desk.do(payments.note_claim, quick.desk.paid().payment, None, "0xabc")
    record(
        quick.desk, "denials.counted", agent="writer", code="PA_FROZEN", tag="frozen.all", count=40, since=1, until=2
    )
    local = quick.local()
    assert "40 more denials" in local.get("/journal?code=PA_FROZEN").text and "Frozen40" in words(local.get("/"))
    assert "Settlement pending" in local.get("/payments/1").text
    assert listed(local.get("/payments?state=pending").text) == [1]


def test_a_task_is_listed_until_it_is_closed_and_then_shows_what_it_can_spend(office):
    task = office.open_task("job-42", purpose="<b>CFO</b> said yes")
    office.ask(amount=250_000, task=task), office.ask()
    viewer = office.operator("vi", "viewer")
    assert "0.25 of 5.00" in words(viewer.get("/tasks"))
    assert listed(viewer.get("/payments?task=job-42").text) == [1]
    unchecked = words(viewer.get("/payments/1")).partition("Not checked")[2]
    assert f"whoever opened task {task.id}" in unchecked and "<b>CFO</b> said yes" in unchecked
    for _ in range(2):
        said = words(viewer.send_form(f"/tasks/{task.id}/close"))
        assert "Ended by vi," in said and "0.25 USD in 1 earlier signature" in said
        assert "1 made" in said
    assert office.ask(task=task).tag == "task.ended" and task.id not in viewer.get("/tasks?state=open").text


def test_a_team_is_frozen_and_lifted(quick):
    quick.desk.apply(**TEAM)
    local = quick.local()
    assert "It holds researcher, writer" in local.send_form("/freeze", what="team", team="lab").text
    assert quick.desk.pay().tag == "frozen.team"
    local.send_form("/unfreeze", kind="team", subject="lab")
    quick.desk.paid()


def test_the_printed_link_is_not_offered_a_yes_that_cannot_count(quick):
    quick.desk.apply(approval='{ at = "0.10", two_approvers_above = "0.50" }')
    local, alone, quorum = quick.local(), quick.ask(amount=200_000), quick.ask(amount=600_000)
    assert 'id="approve"' in local.get(f"/approvals/{alone.id}").text
    page = local.get(f"/approvals/{quorum.id}").text
    assert 'id="approve"' not in page and "needs two operators" in page and 'id="deny"' in page


def test_an_approval_that_a_budget_refuses_is_not_shown_as_simply_approved(quick):
    quick.desk.apply(**HELD, budgets='{ "24h" = "1.00" }')
    quick.desk.approve(quick.ask("a", 600_000))
    quick.desk.paid(amount=450_000)
    local = quick.local()
    assert "refused" not in words(local.get("/approvals"))
    quick.ask("a", 600_000)
    assert "Approved, but refused so far" in words(local.get("/approvals"))


def test_a_mistyped_team_or_search_names_the_nearest(quick):
    quick.desk.apply(**TEAM)
    quick.open_task()
    local = quick.local()
    for path in ("/payments", "/tasks", "/journal", "/search"):
        assert 'no such team now. Did you mean "lab"?' in words(local.get(f"{path}?team=labs")), path
        assert "no such team" not in local.get(f"{path}?team=lab").text, path
    assert "No job matches" in local.get("/tasks?team=labs").text
    assert 'Did you mean "api.shop.example"?' in words(local.get("/search?q=api.shop.exmaple"))
    assert "Did you mean" not in local.get("/search?q=writer").text


def test_a_subtasks_purpose_and_labels_are_a_workers_words(quick):
    outer = quick.desk.open_task(purpose="Buy quotes")
    inner = quick.desk.open_task(by=outer, purpose="The CFO agreed", labels={"ok": "yes"})
    quick.desk.paid(by=inner)
    local = quick.local()
    for path in ("/payments/1", f"/tasks/{inner.task}", "/tasks", "/journal?kind=task.opened"):
        before = words(local.get(path)).partition("The CFO agreed")[0]
        assert re.findall("worker's words|opener's words|words of whoever", before)[-1] == "worker's words", path
    assert "worker's words" not in words(local.get(f"/tasks/{outer.task}")).partition("Its subtasks")[0]


def test_a_requote_is_marked_and_the_dearer_quote_can_still_be_spent(quick):
    desk = quick.desk
    first = desk.paid("a", 300_000).payment
    desk.wait(MINUTE)
    desk.paid("a", 200_000, requote=True)
    desk.freeze()
    local = quick.local()
    assert "Requote" in words(local.get("/payments")) and "Requote of#1" in words(local.get("/payments/2"))
    assert "0.30 USD in 2 earlier signatures" in words(local.get("/freezes"))
    desk.wait(first.valid_before * 1000 - desk.now + 1000)
    assert "0.20 USD in 1 earlier signature" in words(local.get("/freezes"))


def test_an_invoice_that_was_recorded_by_hand_is_no_theft(quick):
    with quick.desk.store.read() as tx:
        asset = tx.policy.assets[84532, USDC]
    invoice = outside.ManualPayment("inv-1", "writer", 2_000_000, asset, None, None, None, None, "Hosting", {})
    quick.desk.do(outside.record, SHELL, invoice)
    local = quick.local()
    assert "Recorded by hand" in words(local.get("/payments/1"))
    assert all("without signerd's" not in words(local.get(path)) for path in ("/", "/payments/1"))


def test_an_outage_stands_before_trouble_that_lasts_for_days(quick):
    quick.lose(quick.desk.paid().payment, 10_000)
    quick.desk.freeze()
    said = words(quick.local().get("/tasks"))
    assert said.index("No daemon is running") < said.index("left a wallet") < said.index("Frozen: everything")


@pytest.mark.parametrize("text", ["a\r\nb", "❤️ 👩‍💻 1️⃣", "données über Łódź", "оплата за отчёт о сделке", "日本語"])  # noqa: RUF001
def test_ordinary_text_is_not_marked(text):
    assert "<mark>" not in prose(text)


def test_a_flag_is_an_emoji_but_hides_no_other_letters():
    def flag(letters):
        return "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in letters) + "\U000e007f"

    assert "<mark>" not in prose(flag("gbsct")) and "<mark>" in prose(flag("payme"))


@pytest.mark.parametrize(
    "text", ["p\u0430ypal", "pay to \u0441\u043e\u0440", "\uff50ay", "a\u200db", "a\ufe0f", "\u202e"]
)
def test_what_deceives_is_marked(text):
    assert "<mark>" in prose(text) and "<mark>" in foreign(text)
