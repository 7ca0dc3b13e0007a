"""Totals that the console remembers."""

from signerd.core import payments
from signerd.core.store.totals import Totals
from signerd.queries.budget_totals import RememberedTotals
from signerd.queries.status import shared_gauges, statuses
from tests.support.desk import HOUR

ALL = 'budgets = { "24h" = "500" }'


def spent(tx):
    gauges = [*shared_gauges(tx), *(gauge for status in statuses(tx) for gauge in status.gauges)]
    return [gauge.spent for gauge in gauges]


def test_a_remembered_total_is_never_out_of_date(office):
    desk, totals = office.desk, RememberedTotals(office.desk.elsewhere())

    def look():
        with totals.read() as tx:
            return spent(tx)

    desk.apply(top=ALL)
    assert look() == [0, 0, 0]
    first = desk.paid(amount=100).payment
    assert look() == [100, 100, 0]
    desk.wait(HOUR)
    reserved = desk.reserve(amount=20, agent="writer")
    assert look() == [120, 100, 20]
    desk.do(payments.void, reserved.payment, "The device is down.")
    assert look() == [100, 100, 0]
    office.lose(first, 7)
    assert look() == [107, 107, 0]
    desk.wait(23 * HOUR + 1)
    assert look() == [7, 7, 0]
    desk.wait(-HOUR)
    assert look() == [107, 107, 0]
    desk.apply(top=ALL, budgets='{ "30d" = "100" }')
    desk.paid(amount=3)
    desk.apply(top=ALL)
    assert look() == [110, 110, 0]


def test_an_idle_agents_history_is_not_added_up_again(quick, monkeypatch):
    desk, totals, counted = quick.desk, RememberedTotals(quick.desk.store), []
    quick.lose(desk.paid(amount=100).payment, 7)
    with totals.read() as tx:
        assert spent(tx) == [107, 0]
    desk.paid(amount=5, agent="writer")
    monkeypatch.setattr(Totals, "recount", lambda *arguments: counted.append(arguments))
    with totals.read() as tx:
        assert spent(tx) == [107, 5] and counted == []
