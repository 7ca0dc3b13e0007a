"""What the chain proves about metered payments, and what the alarm makes of them. Permit2 is the real one."""

import json

import pytest

from hardware.messages import Permit
from policy.address import address_bytes
from signerd.chain import settlements
from signerd.chain.events import APPROVAL, EventReader
from signerd.chain.token import calldata
from signerd.core.gate.metering import Host
from signerd.core.schemes.upto import Upto
from tests.support import metered
from tests.support.chain import USDC
from tests.support.metered import (
    FACILITATOR,
    PERMIT2,
    PROXY,
    RELAY,
    SCHEMES,
    allowance,
    call,
    relay,
    settle,
    settlement,
)
from tests.support.signer import PAYEE, STRANGER
from tests.support.treasury import ASSET, DOMAIN, FUNDS, RECOVERY, policy

pytestmark = pytest.mark.slow


@pytest.fixture
def signer(signer):
    metered.deploy(signer.chain)
    signer.apply(policy(payee=SCHEMES))
    signer.watch = signer.reconciler()
    look(signer)
    return signer


def look(signer, final=False):
    if final:
        signer.mine()
    report = signer.watch.run()
    assert not report.problems
    return report


def pay(signer, request_id=None, amount=100_000, facilitator=FACILITATOR, **more):
    return signer.pay(request_id, amount, facilitator=facilitator, **more)


def refusal(signer, request_id=None, **more):
    return signer.reserve(request_id, 100_000, facilitator=FACILITATOR, host=Host(waits=False), **more).tag


def permit(signer, amount, agent="researcher"):
    assert signer.send(signer.json("permit", agent, "--amount", amount))
    assert not look(signer).alarms


def as_wallet(signer, to, data):
    """With the stolen key, and gas."""
    signer.chain.rpc("anvil_impersonateAccount", signer.wallet)
    signer.chain.rpc("anvil_setBalance", signer.wallet, hex(10**18))
    assert signer.chain.submit(to, data, signer.wallet)["status"] == "0x1"


def figures(signer):
    return [(row.state, row.proved_amount, row.spent) for row in signer.rows()]


def test_only_a_final_block_frees_the_rest_of_a_ceiling(signer):
    payment = pay(signer)
    assert payment.permit_nonce == "0" and refusal(signer) == "allowance.busy"
    assert settle(signer.chain, payment, 30_000, suffix=b"a builder's code")
    assert not look(signer).alarms and signer.spent() == "0.10"

    covered = pay(signer, amount=70_000)
    assert covered.permit_nonce is None and settle(signer.chain, covered, 70_000)
    look(signer)
    raising = pay(signer)
    assert raising.permit_nonce == "1" and settle(signer.chain, raising, 1)
    assert not look(signer, final=True).alarms
    assert figures(signer) == [("settled", str(amount), amount) for amount in (30_000, 70_000, 1)]
    assert signer.spent() == "0.100001" and signer.line()["payments"] == "0.100001" and not signer.frozen()
    assert "up to 0.10" in (table := signer.cli("payments").out) and "settled (proved 0.03)" in table


def test_all_comes_back_only_when_the_nonce_is_unused_after_the_last_second(signer):
    permit(signer, "1")
    unused, invalidated, late = pay(signer), pay(signer), pay(signer, timeout=200)
    number = int(invalidated.nonce, 16)
    as_wallet(signer, PERMIT2, call("invalidateUnorderedNonces", ["uint256"] * 2, number >> 8, 1 << (number & 255)))
    signer.warp(late.valid_before - 1)
    assert look(signer, final=True).expired == 0
    signer.chain.rpc("evm_setNextBlockTimestamp", late.valid_before - 1)
    assert settle(signer.chain, late, 5)
    signer.chain.rpc("evm_setNextBlockTimestamp", unused.valid_before)
    assert not settle(signer.chain, unused, 5)
    signer.warp(invalidated.valid_before + 1)
    signer.mine()
    assert "no log for 1 spent nonce" in signer.watch.run().problems[0]
    assert figures(signer) == [("expired", None, 0), ("signed", None, 100_000), ("settled", "5", 5)]


@pytest.mark.parametrize("state_depth", [None, 0], ids=["archive", "pruned"])
def test_a_settlement_through_a_contract_raises_no_alarm_and_keeps_its_ceiling(signer, state_depth):
    permit(signer, "1")
    signer.provider.state_depth = state_depth
    small, large, later = (pay(signer, amount=most, facilitator=RELAY) for most in (10_000, 100_000, 50_000))
    direct = pay(signer)
    # The transaction's own input looks just like the settlement's.
    relay(signer.chain, (PROXY, settlement(large, 5_000)), disguise=settlement(large, 5_000))
    assert not look(signer).alarms
    assert settle(signer.chain, direct, 7_000)
    relay(signer.chain, (PROXY, settlement(later, 45_000)), (PROXY, settlement(small, 9_000)))
    assert not look(signer).alarms and not look(signer, final=True).alarms
    kept = [("settled", None, most) for most in (10_000, 100_000, 50_000)]
    assert figures(signer) == [*kept, ("settled", "7000", 7_000)] and not signer.frozen()


@pytest.mark.parametrize("facilitator", [FACILITATOR, RELAY], ids=["direct", "hidden"])
def test_a_theft_beside_a_settlement_raises_the_alarm_even_if_it_goes_to_the_same_seller(signer, facilitator):
    permit(signer, "1")
    honest, _unspent = pay(signer, facilitator=facilitator), pay(signer, facilitator=facilitator)
    if facilitator == RELAY:
        relay(signer.chain, (PROXY, settlement(honest, 30_000)))
    else:
        assert settle(signer.chain, honest, 30_000)
    assert not look(signer).alarms
    stolen = signer.transfer(30_000, to=PAYEE)
    (alarm,) = look(signer).alarms
    assert stolen in alarm and signer.frozen() == {"researcher"}
    look(signer, final=True)
    assert signer.states() == ["settled", "signed", "settled"] and signer.rows()[-1].outside


def test_input_that_looks_like_a_settlement_proves_nothing(signer):
    payment = pay(signer)
    as_wallet(signer, USDC, call("approve", ["address", "uint256"], RELAY, 1))
    assert f"allowed {RELAY} to move 0.000001 USDC" in look(signer).alarms[0]
    moved = call("transferFrom", ["address", "address", "uint256"], signer.wallet, PAYEE, 1)
    relay(signer.chain, (USDC, moved), disguise=settlement(payment, 1))
    assert not settle(signer.chain, payment._replace(signature="0x" + "11" * 65), 1)
    assert len(look(signer, final=True).alarms) == 1
    assert figures(signer) == [("signed", None, 100_000), ("settled", None, 1)]
    assert settle(signer.chain, payment, 100_000)


def test_a_stolen_key_that_signs_other_terms_under_our_nonce_is_a_theft(signer):
    payment = pay(signer)
    forged = payment._replace(payee=STRANGER)
    message = Upto().message(forged.authorization, ASSET)
    forged = forged._replace(signature=f"0x{signer.keys['researcher'].sign(ASSET, message).signature.hex()}")
    assert settle(signer.chain, forged, 60_000)
    assert STRANGER in look(signer, final=True).alarms[0]
    assert figures(signer) == [("cancelled", None, 0), ("settled", None, 60_000)]


def test_the_same_nonce_in_the_other_scheme_frees_nothing(signer):
    payment = pay(signer)
    assert signer.forge(1, to=PAYEE, nonce=payment.nonce)
    assert look(signer, final=True).alarms
    assert figures(signer)[0] == ("signed", None, 100_000) and settle(signer.chain, payment, 100_000)


@pytest.mark.parametrize("logged", [True, False])
def test_an_allowance_that_signerd_did_not_sign_raises_the_alarm(signer, logged):
    signer.provider.drops = lambda log: not logged and log["topics"][0] == APPROVAL
    permit(signer, "0.50")
    forged = Permit(DOMAIN, address_bytes(signer.wallet), 9_000_000, 1, 2**40)
    assert signer.send({"to": USDC, "data": calldata(forged, signer.keys["researcher"].sign(ASSET, forged).signature)})
    (alarm,) = look(signer).alarms
    assert "9.00 USDC" in alarm and signer.frozen() == {"researcher"}
    signer.cli("unfreeze", "researcher")
    assert not look(signer, final=True).alarms and not signer.frozen()
    assert "theft alarm" in signer.cli("permit", "researcher", "--amount", "1", check=False).err


def test_freeze_lists_ceilings_cancel_tells_the_truth_and_zero_only_suspends(signer):
    payment, exact = pay(signer), signer.pay()
    listed = signer.cli("freeze", "researcher").out
    assert "up to 0.10" in listed and "cancel researcher" in listed and "permit researcher --amount 0" in listed
    cancelled = signer.cli("cancel", "researcher", "--json", check=False)
    assert [each["payment"] for each in json.loads(cancelled.out)] == [str(exact.id)]
    assert cancelled.code == 1 and "1 metered payment, for up to 0.10 in all, cannot be cancelled" in cancelled.err
    assert "frozen" in signer.cli("permit", "researcher", "--amount", "5", check=False).err

    zero = signer.cli(*cancelled.err.rpartition("signerd ")[2].split(), "--json")
    assert "only suspended" in zero.err and signer.send(json.loads(zero.out))
    assert not settle(signer.chain, payment, 1)
    assert not look(signer, final=True).alarms and signer.states() == ["signed", "signed"]
    signer.cli("unfreeze", "researcher")
    permit(signer, "5")
    assert settle(signer.chain, payment, 1) and allowance(signer.chain, signer.wallet) == 4_999_999
    assert signer.json("permit", "researcher")["allowance"] == "4.999999"
    assert [each["amount"] for each in signer.journal("permit.signed")] == ["0", "5000000"]


def test_a_rotation_leaves_an_open_ceiling_its_money_and_a_sweep_does_not(signer):
    permit(signer, "1")
    first, second = pay(signer), pay(signer)
    assert settle(signer.chain, first, 10)
    rotated = signer.cli("agent", "rotate", "researcher", "--json")
    assert "no standing allowance" in rotated.err and signer.send(json.loads(rotated.out)["transfers"][0])
    assert signer.chain.balance(signer.wallet) == 100_000
    assert signer.send(signer.json("sweep", signer.wallet)[0]) and signer.chain.balance(RECOVERY) == 100_000
    assert not settle(signer.chain, second, 1) and not look(signer, final=True).alarms


def test_a_purchase_that_a_restore_forgot_is_not_paid_again_in_the_other_scheme(signer):
    signer.cli("backup", backup := signer.folder / "backup")
    assert settle(signer.chain, pay(signer, "forgotten"), 30_000)
    signer.cli("restore", backup)
    assert "several tokens or schemes" in signer.cli("restore", "confirm", "--yes", check=False).err
    signer.reconcile(check=False)
    signer.cli("restore", "confirm", "--yes", "--no-wait")
    signer.cli("unfreeze", "researcher")
    assert signer.reserve("forgotten", 100_000).tag == "request.settled" and signer.spent() == "0.03"


def test_nor_is_one_that_was_settled_through_a_contract(signer, postgres_server):
    permit(signer, "1")
    signer.cli("backup", backup := signer.folder / "backup")
    relay(signer.chain, (PROXY, settlement(pay(signer, "forgotten", facilitator=RELAY), 30_000)))
    signer.cli("restore", backup, "--store", postgres_server.new_database())
    signer.watch = signer.reconciler()
    assert "forgotten in the restore" in look(signer, final=True).alarms[0]
    signer.cli("restore", "confirm", "--yes", "--no-wait")
    signer.cli("unfreeze", "researcher")

    assert signer.reserve("forgotten", 100_000).for_allowance
    assert signer.reserve("new", host=Host(waits=False)).tag == "allowance.unread"
    assert signer.pay(agent="writer").signature
    look(signer)
    assert signer.reserve("forgotten", 100_000).tag == refusal(signer, "forgotten") == "request.settled"
    assert signer.pay("new").signature and signer.spent() == "0.28"

    signer.cli("audit", "verify")
    signer.audited = False
    with signer.store().write() as tx:
        tx.session.connection.exec_driver_sql("DELETE FROM forgotten")
    assert f"Forgotten spending of {signer.wallet}" in "".join(signer.cli("audit", "verify", check=False)[1:])


def test_a_renewal_that_a_pruned_node_shows_spent_is_no_missing_log(signer):
    first = pay(signer, "one", timeout=30)
    signer.ahead = 28
    renewed = pay(signer, "one")
    signer.warp(first.valid_before + 1)
    signer.mine()
    signer.provider.state_depth = 0
    assert settle(signer.chain, renewed, 5)
    look(signer)
    look(signer, final=True)
    assert figures(signer) == [("expired", None, 0), ("settled", "5", 5)]


@pytest.mark.parametrize("is_usdc", [False, True])
def test_only_another_token_than_usdc_may_log_what_is_left_of_an_allowance(signer, monkeypatch, is_usdc):
    def with_remainders(reader, logs):
        found = events(reader, logs)
        left = {"kind": "approval", "other": PERMIT2, "amount": 123, "position": 9}
        return found + [each._replace(**left) for each in found if each.kind == "out"]

    events = EventReader.events
    monkeypatch.setattr(EventReader, "events", with_remainders)
    if not is_usdc:
        monkeypatch.setattr(settlements, "BUILT_IN", {})
    permit(signer, "1")
    assert settle(signer.chain, pay(signer), 7)
    relay(signer.chain, (PROXY, settlement(pay(signer, facilitator=RELAY), 9)))
    assert len(look(signer).alarms + look(signer, final=True).alarms) == is_usdc


def test_a_slip_or_a_facilitator_that_cannot_help_signs_no_permit(signer):
    def refused(*options):
        return signer.cli("permit", "researcher", *options, check=False).err

    assert "1825.00 that the wallet's budgets allow in a year" in refused("--amount", "50000000")
    assert "above 0" in refused("--amount", "0", "--facilitator", signer.provider.url)
    assert "The facilitator at" in refused("--amount", "1", "--facilitator", signer.provider.url)
    assert not signer.journal("permit.signed")
    assert "in 30 days" in refused("--amount", "151") and signer.journal("permit.signed")


def test_a_transfer_to_the_wallet_itself_is_excused_only_by_an_operators_permit(signer):
    permit(signer, "1")
    signer.transfer(1, to=signer.wallet)
    assert not look(signer).alarms
    signer.transfer(1_000_001, to=signer.wallet)
    assert len(look(signer, final=True).alarms) == 1


def test_what_is_missing_is_named(signer):
    assert refusal(signer, agent="writer") == "wallet.allowance"
    assert "signerd permit editor" in "".join(signer.cli("status")[1:])
    permit(signer, "1", "writer")
    assert "signerd permit" not in "".join(signer.cli("status")[1:])
    assert pay(signer, agent="editor").permit_nonce is None
    assert signer.reserve(None, FUNDS // 10, facilitator=FACILITATOR, agent="writer").for_allowance

    signer.chain.rpc("anvil_setCode", PROXY, "0x")
    signer.mine(1)
    signer.reconciler().run()
    assert refusal(signer) == "scheme.contracts"
    assert "one is missing" in signer.cli("permit", "researcher", "--amount", "1", check=False).err
    for typed in ("-1", "unlimited", "1e99", "0.0000001"):
        assert "--amount" in signer.cli("permit", "researcher", "--amount", typed, check=False).err
    signer.node()
    assert "needs a node" in signer.cli("permit", "researcher", "--amount", "1", check=False).err


def test_a_signer_that_does_not_use_it_asks_its_node_nothing_more(signer):
    signer.apply(policy())
    asked = []
    signer.provider.before = lambda method, params: asked.append(json.dumps([method, params]).lower())
    signer.settle(signer.pay())
    signer.transfer(1)
    signer.mine()
    assert signer.reconciler().run().alarms
    assert not [each for each in asked if PERMIT2[2:].lower() in each or "byhash" in each]
