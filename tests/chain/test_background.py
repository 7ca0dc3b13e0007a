"""The daemon's own reconciliation, and the runbook, against the official seller."""

import re
import shlex
import signal
import subprocess
import threading

import pytest

from signerd_client import SignerError
from tests.support.denials import denied
from tests.support.official import Official
from tests.support.provider import API_KEY
from tests.support.signer import SHOP, challenge, eventually
from tests.support.tools import ROOT, tool
from tests.support.treasury import FUNDS, RECOVERY, policy

pytestmark = pytest.mark.slow


def reconcilers(signer):
    found = subprocess.run([tool("pgrep"), "-f", f"signerd.chain.worker {signer.home}"], capture_output=True)
    return found.stdout.split()


def test_daemon_reconciles_by_itself_and_a_hung_node_stops_no_payment(signer, provider):
    signer.node()
    with Official(signer.chain) as seller:
        signer.apply(policy(origin=seller.url, pay_to=seller.pay_to))
        signer.start(env={"NO_PROXY": "fd07:b51a:cc66:f0::/64,[::1]", "ALL_PROXY": "socks5://127.0.0.1:1"})
        assert reconcilers(signer) == []
        asked, released = threading.Event(), threading.Event()
        provider.before = lambda *_: (asked.set(), released.wait(300))
        signer.node(poll=0.2)
        assert asked.wait(120)

        with signer.client() as client, client.httpx_client(timeout=120) as http:
            assert http.get(f"{seller.url}/weather").status_code == 200
            released.set()
            signer.mine()
            eventually(lambda: signer.states() == ["settled"], 120)

            signer.transfer(1_000_000)
            eventually(signer.frozen, 120)
            with denied("frozen.agent"):
                http.get(f"{seller.url}/weather")

    eventually(lambda: "no record of signing" in signer.log.read_text())
    assert API_KEY not in signer.log.read_text()
    assert len(reconcilers(signer)) == 1
    signer.stop(signal.SIGKILL)
    eventually(lambda: not reconcilers(signer))


def test_runbook_stops_a_compromised_agent(signer, monkeypatch):
    monkeypatch.chdir(signer.folder)
    signer.start()
    with signer.client() as client:
        for request_id in ("taken", "kept"):
            client.authorize(url=f"{SHOP}/{request_id}", header=challenge(250_000), body=b"", request_id=request_id)
        taken, kept = signer.rows()
        signer.settle(taken)
        credential = next(each["id"] for each in signer.json("credential", "list") if "researcher" in each["agents"])
        blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/guide/incident.md").read_text(), re.DOTALL)
        commands = [shlex.split(line, comments=True) for line in "".join(blocks).splitlines()]
        printed = []

        for program, *arguments in commands:
            if program == "cast":  # the chain's own RPC stands in for it
                assert printed and all(signer.send({"to": to, "data": data}) for to, data in printed)
                signer.mine()
                continue
            assert program == "signerd"
            out = signer.cli(*(credential if word == "ID" else word for word in arguments)).out
            printed = re.findall(r"to +(0x\w+)\n +data +(0x\w+)", out)
            with pytest.raises(SignerError):
                client.authorize(url=f"{SHOP}/more", header=challenge(), body=b"", request_id="more")

    assert signer.settle(kept) is None
    assert (signer.states(), signer.chain.balance(RECOVERY)) == (["settled", "cancelled"], FUNDS - 250_000)
    assert signer.journal("spending.outside") == signer.journal("spending.suspected") == []
    assert signer.stop() == 0
    assert reconcilers(signer) == []
