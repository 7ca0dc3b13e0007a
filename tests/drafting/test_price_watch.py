"""A rise is told once, to the operator alone, and no agent can flood or blind the watch."""

import json

import pytest

from signerd.drafting import price_watch, route_prices
from tests.support.desk import HOUR, SECOND
from tests.support.signer import PAYEE, SHOP, STRANGER

URL = f"{SHOP}/v1/report"


def look(desk):
    with desk.store.read() as tx:
        return price_watch.look(tx)


def watch(desk):
    seen = look(desk)
    return [(rise.agent, rise.was, rise.now) for rise in desk.do(price_watch.keep, seen)] if seen else []


def test_a_rise_that_another_agent_meets_is_journaled_once_by_one_replica(desk):
    desk.paid(url=f"{URL}/17")
    assert watch(desk) == []
    for _ in range(5):
        desk.paid(amount=900_000, agent="writer", url=f"{URL}/18")
    first, second = look(desk), look(desk)
    assert (len(desk.do(price_watch.keep, first)), desk.do(price_watch.keep, second), look(desk)) == (1, [], None)
    (entry,) = [entry for entry in map(json.loads, desk.journal()) if entry["kind"] == "price.rose"]
    told = {"agent": "writer", "origin": SHOP, "payee": PAYEE, "path": "/v1/report/18", "was": 10_000, "now": 900_000}
    assert entry.items() >= told.items()
    desk.wait(48 * HOUR)
    desk.paid(amount=900_000, url=f"{URL}/19")
    assert watch(desk) == []


@pytest.mark.parametrize("keys", [{"max_payment": '"0.50"'}, {"approval": '{ at = "0.50" }'}])
def test_a_denied_or_held_quote_is_a_rise_too(shop, keys):
    shop.apply(**keys)
    shop.paid(url=URL)
    for _ in range(3):
        shop.pay(amount=900_000, url=URL)
    assert watch(shop) == [("researcher", 10_000, 900_000)]


def test_small_steps_add_up_and_a_fall_is_followed(shop):
    for amount in (50_000, 10_000, 11_000, 11_900, 12_500):
        shop.paid(amount=amount, url=URL)
    assert watch(shop) == [("researcher", 10_000, 12_500)]


def test_what_was_never_paid_or_goes_elsewhere_sets_no_price(shop):
    shop.pay(amount=2_000_000, url=URL)
    shop.pay(amount=9_000_000, url=URL)
    shop.paid(url=URL)
    shop.pay(amount=900_000, url=URL, payee=STRANGER)
    assert watch(shop) == []


def test_one_agents_prices_never_reach_another(shop):
    shop.apply(risk='{ price_jump = "deny" }')
    shop.paid(amount=1, url=URL)
    watch(shop)
    assert shop.paid(amount=900_000, agent="writer", url=URL).warnings == ()


def test_an_agent_that_invents_prices_neither_floods_nor_hides_a_real_rise(shop, monkeypatch):
    monkeypatch.setattr(price_watch, "ROUTES_PER_AGENT", 5)
    shop.paid(agent="writer", url=URL)
    shop.pay(amount=500_000_000, url=URL)
    told = []
    for number in range(30):
        shop.wait(SECOND)
        shop.paid(amount=1, url=f"{SHOP}/fake-{number}")
        shop.paid(amount=1000, url=f"{SHOP}/fake-{number}")
        told += watch(shop)
    assert len(told) == price_watch.RISES_PER_AGENT
    with shop.store.read() as tx:
        assert len(tx.session.execute(route_prices.route_prices.select()).all()) == 5 + 1
    shop.paid(amount=900_000, agent="writer", url=URL)
    assert watch(shop) == [("writer", 10_000, 900_000)]


def test_old_history_is_learned_in_silence(shop):
    shop.paid(url=URL)
    shop.paid(amount=50_000, url=URL)
    shop.wait(72 * HOUR)
    shop.paid(amount=50_000, url=URL)
    assert watch(shop) == []
