"""A paused token, a blacklisted address, and a wallet that has code."""

import pytest

from tests.support.provider import API_KEY, Provider
from tests.support.signer import unused_port
from tests.support.treasury import RECOVERY

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("words", ["is paused", "is blacklisted", "has code, as"])
def test_every_command_notices(signer, provider, chain, words):
    signer.pay()
    provider.paused, provider.blacklist = words == "is paused", [signer.wallet] * (words == "is blacklisted")
    if words.startswith("has code"):
        chain.rpc("anvil_setCode", signer.wallet, "0xef0100" + "11" * 20)
    signer.reconcile()

    doctor = signer.cli("doctor", check=False)
    assert doctor.code == 1 and f"{words} " in doctor.out and "no token is paused" not in doctor.out
    for command in (["status"], ["cancel", "researcher"], ["sweep", "researcher", "--amount", "1"]):
        assert signer.cli(*command).err.count(words) == 1
    with Provider(chain) as facilitator:
        facilitator.reply = 400, {"success": False, "errorReason": "transaction_failed"}
        refused = signer.cli("sweep", "researcher", "--facilitator", facilitator.url, check=False)
    assert refused.code == 1 and words in refused.err and "yourself" not in refused.err


def test_sweep_notices_a_blacklisted_recovery_address(signer, provider):
    provider.blacklist = [RECOVERY]
    assert "Pin another" in signer.json("sweep", "researcher")[0]["obstacles"][0]


def test_doctor_checks_each_url_and_a_token_without_circles_functions_is_well(signer, provider):
    signer.node(url=[f"http://127.0.0.1:{unused_port()}/{API_KEY}", provider.url])

    ran = signer.cli("doctor", check=False)

    assert "is down" in ran.out and "no token is paused" in ran.out and API_KEY not in str(ran)
