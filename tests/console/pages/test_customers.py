"""Customers in the console. Their names are a gateway's text."""

import pytest

from signerd.core.gate import own_customers
from tests.support.desk import AGENT

ODD = "<b>a&b</b> "


@pytest.fixture
def browser(office):
    office.desk.apply(customers='{ budgets.month = "1.00" }', approval='{ at = "0.90" }')
    odd, acme = (AGENT._replace(customer=name) for name in (ODD, "acme"))
    office.desk.do(own_customers.set_customer, odd, "researcher", own_customers.Change(labels={"plan": "gold"}))
    office.desk.paid("odd-order", 850_000, by=office.desk.open_task(by=odd))
    office.desk.paid("acme-order", by=acme)
    office.desk.pay("held-order", 900_000, by=acme)
    return office.operator("pat", "admin")


def test_lists_name_customers_as_text_and_filter_by_them(browser):
    for path in ("/payments", "/payments/1", "/tasks", "/journal", "/customers"):
        text = browser.get(path).text
        assert "&lt;b&gt;a&amp;b" in text and ODD not in text, path
    assert "gold" in browser.get("/payments/1").text and "acme" in browser.get("/approvals").text
    for path in ("/payments?customer=acme", "/journal?customer=acme", "/search?q=acme", "/search?q=acme-order"):
        text = browser.get(path).text
        assert "acme-order" in text and "odd-order" not in text, path
    assert "acme" not in browser.get("/customers?near=yes").text


def test_a_customer_is_frozen_and_unfrozen_by_its_exact_name(office, browser):
    who, subject = AGENT._replace(customer=ODD), f"researcher/{ODD}"
    browser.send_form("/freeze", what="customer", customer=subject)
    assert office.desk.pay(by=who).tag == "frozen.customer"
    assert "Frozen: customer researcher/&lt;b&gt;" in browser.get("/freezes").text
    browser.send_form("/unfreeze", kind="customer", subject=subject)
    office.desk.paid(by=who)
