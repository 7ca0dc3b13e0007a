"""The clock steps under a real daemon."""

import pytest

from signerd_client import Denied
from signerd_client.errors import Unavailable
from tests.support.signer import eventually, policy_text
from tests.support.traffic import check_books, pay
from tests.support.watching import is_serving

pytestmark = pytest.mark.slow

DAY = 86_400


@pytest.mark.parametrize(("step", "said"), [(2 * DAY, "jumped forward"), (-2 * DAY, "jumped back")])
def test_a_step_refills_no_budget_and_stops_signing_until_the_time_is_accepted(faulty, step, said):
    faulty.apply(policy_text(budgets='{ "24h" = "0.03" }'))
    with faulty.client() as client:
        received = [pay(client), pay(client)]
        faulty.set("clock", step)
        with pytest.raises(Unavailable, match=f"{said}.*signerd clock accept"):
            pay(client)
        eventually(lambda: not is_serving(faulty))

        # Neither a restart nor the right time ends it.
        faulty.stop()
        faulty.set("clock", 0)
        faulty.start()
        with pytest.raises(Unavailable, match="signerd clock accept"):
            pay(client)

        faulty.cli("clock", "accept")
        received.append(pay(client))
        with pytest.raises(Denied) as denied:
            pay(client)
    assert denied.value.code == "PA_OVER_BUDGET"
    assert len(faulty.journal("clock.fault")) == 1
    check_books(faulty, received)


def test_a_small_step_stops_nothing_and_a_clock_set_back_while_stopped_is_noticed(faulty):
    with faulty.client() as client:
        received = [pay(client)]
        faulty.set("clock", -10)
        received.append(pay(client))
        faulty.stop()
        faulty.set("clock", -3600)
        faulty.start()
        with pytest.raises(Unavailable, match=r"jumped back by 35[89]\ds"):
            pay(client)
    times = [entry["at"] for entry in faulty.journal()]
    assert times == sorted(times)
    check_books(faulty, received)
