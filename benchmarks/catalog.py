"""What a catalogue and a denial's nearest routes cost the daemon, beside a status: `python -m benchmarks.catalog`."""

import tempfile
from contextlib import suppress
from functools import partial

from signerd_client import InvalidRequest
from tests.support.signer import SHOP, RunningSigner, challenge, policy_text
from tests.support.watching import processor_seconds

_ROUTES = "".join(f'"GET /v1/{{id}}/item{n}" = "0.01"\n' for n in range(1000))
_ENDLESS = {"/" + "*v*1" * n + "*/*/*/*": "1" for n in range(1, 101)}


def _cost(daemon, call, times):
    """The daemon's processor time for one call, after the first."""
    before = 0.0
    for number in range(times + 1):
        with suppress(InvalidRequest):
            call()
        before = before if number else processor_seconds(daemon.process.pid)
    return (processor_seconds(daemon.process.pid) - before) / times


def main():
    with tempfile.TemporaryDirectory() as folder, RunningSigner(folder) as daemon:
        daemon.add_agent()
        daemon.apply(policy_text(payee=f'unlisted = "deny"\n[payees.shop.prices]\n{_ROUTES}'))
        with daemon.start().client() as signer:
            task = signer.open_task("1", prices={"shop": {"GET /v1/*": "1"}})
            hostile = signer.open_task("1", prices={"shop": _ENDLESS})
            inspect = partial(signer.inspect, header=challenge())
            status = _cost(daemon, signer.status, 200)
            print(f"A status takes {status * 1000:.1f} ms.")
            for name, call, times in (
                ("A page", signer.catalog, 100),
                ("A search", partial(signer.catalog, "item777"), 100),
                ("A page for a task", task.catalog, 30),
                ("A denial with its nearest routes", partial(inspect, url=f"{SHOP}/v1/item"), 100),
                ("The same for a path of 8,000 characters", partial(inspect, url=SHOP + "/item" * 1600), 100),
                ("Refusing a task's endless patterns", hostile.catalog, 10),
            ):
                print(f"{name}: {_cost(daemon, call, times) / status:.1f} times a status")


if __name__ == "__main__":
    main()
