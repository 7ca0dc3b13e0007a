"""The kill switch, from a browser."""

import threading

import pytest
from sqlalchemy import update

from signerd.console import figures
from signerd.core import freezes
from signerd.core.freezes import RESTORED, RETIRED
from signerd.core.store.tables import core
from tests.support.console import Office
from tests.support.signer import PAYEE, SHOP

PAGES = (
    "/",
    "/approvals",
    "/payments",
    "/payments/1",
    "/journal",
    "/policy",
    "/tasks",
    "/search?q=shop",
    "/freezes",
    "/nowhere",
)


def test_anyone_freezes_and_only_an_admin_unfreezes(office):
    office.desk.paid(amount=250_000)
    office.desk.paid(amount=770_000, agent="writer")
    viewer, approver, admin = (office.operator(role, role) for role in ("viewer", "approver", "admin"))
    page = viewer.send_form("/freeze", what="agent", agent="researcher").text
    assert "0.25 USD" in page and PAYEE in page and "08:05:00" in page and "0.77" not in page
    assert office.desk.pay().tag == "frozen.agent"
    for browser in (viewer, approver):
        assert browser.send_form("/unfreeze", kind="agent", subject="researcher").status_code == 403
    assert office.freezes() == ["agent researcher"]
    admin.send_form("/unfreeze", kind="agent", subject="researcher")
    assert office.freezes() == [] and office.entries("unfreeze")[0]["actor"] == "operator:admin"


def test_a_mistyped_payee_does_not_pass_for_a_freeze(quick):
    local = quick.local()
    for payee in ("shpo", ""):
        assert "NOT FROZEN" in local.send_form("/freeze", what="payee", payee=payee).text
    assert quick.freezes() == []
    local.send_form("/freeze", what="payee", payee=" shop ")
    assert quick.desk.pay().tag == "frozen.payee"
    local.send_form("/unfreeze", kind="payee", subject=SHOP)
    assert quick.freezes() == []


def test_an_unreadable_policy_takes_the_kill_switch_off_no_page(quick, tmp_path):
    quick.desk.paid()
    quick.desk.do(lambda tx: tx.session.execute(update(core.policies).values(text="[broken")))
    viewer = Office(quick.desk, tmp_path).operator("vi", "viewer")
    for path in PAGES:
        page = viewer.get(path).text
        assert 'action="/freeze"' in page and "cannot be used" in page, path
    viewer.send_form("/freeze", what="payee", payee=SHOP)
    assert "0.01 USD" in viewer.send_form("/freeze", what="all").text
    assert sorted(quick.freezes()) == ["everything", f"payee {SHOP}"]


def test_adding_up_a_long_history_does_not_keep_the_kill_switch_waiting(quick, monkeypatch):
    local, done, statuses = quick.local(), threading.Event(), figures.statuses
    quick.desk.paid(amount=250_000)
    monkeypatch.setattr(figures, "statuses", lambda tx: done.wait(60) and statuses(tx))
    quick.figures.patience = 0.01
    quick.desk.wait(10_000)
    page = local.get("/").text
    assert "are being added up" in page and 'action="/freeze"' in page
    local.send_form("/freeze")
    done.set()
    quick.figures.patience = 60
    assert quick.freezes() == ["everything"] and "0.25</b> of 100.00" in local.get("/").text


def test_a_freeze_that_cannot_reach_the_store_says_so(quick):
    local = quick.local()
    quick.desk.database.path.unlink()
    response = local.send_form("/freeze")
    assert response.status_code == 503 and "NOT FROZEN" in response.text


@pytest.mark.parametrize("freeze", [RESTORED, RETIRED], ids=lambda freeze: freeze.subject)
def test_no_browser_lifts_the_freeze_of_a_restored_or_retired_store(quick, freeze):
    quick.desk.operate(freezes.put, freeze, freeze.reason)
    admin = quick.operator("ana", "admin")
    assert "/unfreeze" not in admin.get("/freezes").text
    for subject in (freeze.subject, ""):
        refusal = admin.send_form("/unfreeze", kind="all", subject=subject)
        assert refusal.status_code == 400 and "cannot lift" in refusal.text
    assert quick.freezes() == ["everything"]


def test_a_freeze_that_is_back_is_not_called_lifted_and_customers_are_in_the_banner(quick):
    local = quick.local()
    local.send_form("/freeze", what="customer", customer="writer/acme")
    assert "Frozen: 1 customer." in local.get("/").text
    quick.desk.freeze("writer")
    lifted = local.send_form("/unfreeze", kind="agent", subject="writer")
    assert "was lifted" in lifted.text
    quick.desk.freeze("writer")
    assert "was lifted" not in local.get(str(lifted.url)).text
