"""Metered payments at the gate, with readings given by hand. tests/chain/test_metered.py has the chain's side."""

import asyncio
import json

import pytest
from coincurve import PrivateKey
from eth_account import Account
from sqlalchemy import update

from hardware.device import Device
from hardware.errors import Unsupported
from hardware.ledger.spec import LedgerSpec
from policy.verdict import Code
from signerd.api.answers import authorize_response
from signerd.api.catalog_answers import catalog_response
from signerd.api.reading import read_authorize, read_claim
from signerd.api.status_answers import payment_message
from signerd.audit.verify import verify_store
from signerd.core import accounts, covers, evidence, grants, holdings, payments, permits, refunds
from signerd.core.actors import Caller
from signerd.core.covers import Allowance, Reading
from signerd.core.gate import gate, metering, tries
from signerd.core.gate.metering import NO_HOST, Host
from signerd.core.gate.request import Signed
from signerd.core.holdings import Event, Holding, Place
from signerd.core.mandates import in_force
from signerd.core.permits import Standing
from signerd.core.store.session import Session
from signerd.core.store.tables import core
from signerd.drafting.replay.run import replay
from signerd.errors import SignerdError, Unavailable
from signerd.x402.challenge import read_payment
from signerd_client.gen import signer_pb2 as pb
from tests.support.archiving import DAY, archive, count, statements
from tests.support.desk import AGENT, AGENTS, HOUR, MINUTE, SECOND, START
from tests.support.metered import FACILITATOR, PERMIT2, PROXY, RELAY, SCHEMES
from tests.support.signer import PAYEE, SHOP, STRANGER, USDC, policy_text
from tests.support.treasury import ASSET

PLACE = Place(84532, USDC, f"0x{1:040x}")
KEY = PrivateKey(b"\1" * 32)
BUYER, BUYERS = Caller("a" * 64), Place(84532, USDC, Account.from_key(KEY.secret).address)


@pytest.fixture
def desk(desk):
    desk.apply(payee=SCHEMES)
    yield desk
    assert desk.do(verify_store).problems == []


def read(desk, allowance=0, nonce=0, used=(), place=PLACE, block_time=None):
    def save(tx):
        found = {place: Reading(10**9, {each.nonce for each in used}, "", Allowance(allowance, nonce))}
        covers.save(tx, covers.outstanding(tx, 84532), tx.now, block_time or tx.now // 1000, found, MINUTE)
        holdings.save_node_state(tx, holdings.NodeState(84532, tx.now, 15 * SECOND, []))

    desk.do(save)


def pay(desk, request_id=None, amount=100_000, facilitator=FACILITATOR, **more):
    """After the wait. The payment, or the denial's tag."""
    answer = desk.pay(request_id, amount, facilitator=facilitator, **{"host": Host(waits=False), **more})
    return answer.payment if isinstance(answer, Signed) else answer.tag


def settle(desk, payment, amount):
    holding = Holding(*PLACE, "USDC", 6, 0, 0, 0, "", 0, 0, None)
    where = PLACE, payment.id, 0, payment.at // 1000, f"0x{payment.id:064x}"
    event = Event(*where, "out", PAYEE, amount, payment.nonce, scheme="upto")
    desk.do(evidence.apply_event, holding, event, True, evidence.RoundReport())


def test_it_is_refused_with_the_cause(desk):
    assert pay(desk) == "scheme.no_node"
    assert pay(desk, host=Host(nodes={84532}, waits=False)) == "allowance.unread"
    read(desk, block_time=START // 1000 - 121)
    assert pay(desk) == "allowance.unread"
    read(desk)
    assert pay(desk, host=Host(lambda device: True)) == "scheme.device"
    assert pay(desk, amount=1_000_001) == "cap.agent" and pay(desk, payee=STRANGER) == "payee.changed"
    signed = pay(desk, "one")
    desk.apply(unknown_payee='"ask"')
    assert pay(desk, "one") == pay(desk, url="https://other.example/") == "offer.scheme"
    desk.apply(payee='schemes = "upto"')
    assert desk.pay().tag == "offer.scheme" and pay(desk, "one") == signed


def test_the_catalogue_lists_what_the_wallet_can_pay_in_the_payees_schemes(desk):
    def shown(host=NO_HOST, caller=AGENT):
        page = desk.do(catalog_response, pb.GetCatalogRequest(), caller, "researcher", host)
        return [([*each.schemes], each.routes[0].max_price, page.wallet_is_low) for each in page.payees]

    assert shown() == [(["exact"], "1.00", False)]
    assert shown(Host(nodes={84532})) == [(["exact", "upto"], "1.00", False)]
    desk.apply(payee='schemes = "upto"')
    assert shown() == []
    read(desk, allowance=250_000)
    assert (shown(), shown(Host(lambda device: True))) == ([(["upto"], "1.00", False)], [])
    desk.apply(payee='schemes = "upto"', customers="{ budgets.month = 5 }")
    assert shown(caller=AGENT._replace(customer="acme")) == [(["upto"], "0.25", True)]


@pytest.mark.parametrize("typed", ["[]", '["up-to"]', "true"])
def test_a_policy_with_no_known_scheme_is_refused(typed):
    with pytest.raises(SignerdError, match="schemes"):
        in_force.parse(policy_text(payee=f"schemes = {typed}"), "test")


def test_one_permit_is_under_way_until_a_block_shows_its_end(desk):
    read(desk)
    reserved = desk.reserve("first", 100_000, facilitator=FACILITATOR)
    assert pay(desk) == "allowance.busy"
    desk.do(payments.void, reserved.payment, "The device failed.")
    first = pay(desk, "second")
    desk.restart()
    desk.do(tries.note_claim, AGENT, "researcher", tries.Claim(first.id, True, amount=1))
    read(desk)
    assert (first.permit_nonce, pay(desk), pay(desk, "second").id) == ("0", "allowance.busy", first.id)
    desk.wait(5 * MINUTE)
    read(desk, block_time=first.valid_before - 1)
    assert pay(desk) == "allowance.busy"
    read(desk, block_time=first.valid_before)
    assert pay(desk).permit_nonce == "0"


@pytest.mark.parametrize(
    ("claim", "is_waived"),
    [
        ({"success": True, "amount": 0}, True),
        ({"success": False}, True),
        ({"success": True}, False),
        ({"success": False, "transaction": "0x01"}, False),
        ({"success": False, "transaction": "0x01", "pending": True}, False),
    ],
)
def test_a_seller_that_takes_nothing_gives_up_its_turn_and_no_budget(desk, claim, is_waived):
    read(desk)
    first = pay(desk, "first")
    desk.do(tries.note_claim, AGENT, "researcher", tries.Claim(first.id, **claim))
    read(desk)
    second = pay(desk)
    if not is_waived:
        assert (second, pay(desk, "first").id) == ("allowance.busy", first.id)
        return
    assert (second.permit_nonce, pay(desk, "first")) == ("0", "allowance.busy")
    read(desk, 70_000, 1, [second])
    assert desk.do(covers.get, PLACE).promised == 100_000
    again = pay(desk, "first")
    assert (again.nonce, again.permit_nonce) == (first.nonce, "1")
    read(desk, 70_000, 1, [second])
    assert pay(desk) == "allowance.busy" and sum(each.spent for each in desk.do(payments.find)) == 200_000


def test_a_retry_whose_permit_another_has_overtaken_is_signed_anew(desk):
    read(desk)
    waived = pay(desk)
    desk.do(tries.note_claim, AGENT, "researcher", tries.Claim(waived.id, True, amount=0))
    read(desk)
    overtaken = pay(desk, "one")
    desk.do(tries.note_claim, AGENT, "researcher", tries.Claim(overtaken.id, False, "0x01", "It reverted."))
    assert pay(desk, "one").id == overtaken.id
    read(desk, 0, 1, [waived])
    again = pay(desk, "one")
    assert (again.nonce, again.permit_nonce) == (overtaken.nonce, "1") and pay(desk, "one") == again


def test_no_payment_revives_a_waived_ceiling_that_an_operator_has_suspended(desk):
    read(desk)
    waived = pay(desk)
    desk.do(tries.note_claim, AGENT, "researcher", tries.Claim(waived.id, False))
    desk.operate(permits.add, PLACE, Standing(0, 0, START // 1000 + 60))
    desk.wait(2 * MINUTE)
    read(desk, 0, 1)
    assert pay(desk) == "allowance.busy"
    desk.wait(3 * MINUTE)
    read(desk, 0, 1)
    assert pay(desk).permit_nonce == "1"


def test_open_ceilings_never_overdraw_a_standing_allowance_and_no_permit_lowers_it(desk, monkeypatch):
    read(desk, 250_000, 1)
    first, second = pay(desk), pay(desk)
    assert first.permit_nonce is second.permit_nonce is None
    assert pay(desk, amount=50_001) == pay(desk, amount=300_000) == "allowance.busy"
    read(desk, 240_000, 1, [first])
    third = pay(desk, amount=140_000)
    assert third.permit_nonce is None and pay(desk, amount=1) == "allowance.busy"
    read(desk, 40_000, 1, [first, second, third])
    assert pay(desk, amount=40_001).permit_nonce == "1"
    read(desk, 10**9, 2, [first, second, third])
    monkeypatch.setattr(metering, "MAX_OPEN", 1)
    assert pay(desk, amount=1) == "allowance.busy"


def test_an_operators_permit_is_not_raced_and_the_lower_allowance_holds_meanwhile(desk):
    read(desk, 50_000)
    desk.operate(permits.add, PLACE, Standing(0, 5_000_000, START // 1000 + 600))
    assert pay(desk) == "allowance.busy" and pay(desk, amount=50_000).permit_nonce is None
    read(desk, 5_000_000, 1)
    assert pay(desk).permit_nonce is None
    desk.operate(permits.add, PLACE, Standing(1, 0, START // 1000 + 600))
    assert pay(desk, amount=1) == "allowance.busy"


def test_customers_need_a_standing_allowance_and_waiting_is_not_probing(desk):
    desk.apply(payee=SCHEMES, customers='{ budgets = { month = "5" } }', risk='{ probing = "deny" }')
    acme = AGENT._replace(customer="acme")
    read(desk, 99_999)
    assert {pay(desk, by=acme) for _ in range(6)} == {"wallet.allowance"}
    read(desk, 100_000)
    first = pay(desk, by=acme)
    assert first.permit_nonce is None and {pay(desk, by=acme) for _ in range(7)} == {"allowance.busy"}


def test_a_retry_is_one_purchase_whatever_facilitator_or_scheme_is_offered(desk):
    read(desk)
    first = pay(desk, "one")
    renewed = pay(desk, "one", facilitator=RELAY)
    assert (renewed.nonce, renewed.permit_nonce, renewed.facilitator) == (first.nonce, "0", RELAY)
    assert desk.pay("one", 100_000).tag == "request.other_terms"
    read(desk, 70_000, 1, [first])
    assert pay(desk, "two").permit_nonce == "1"
    # Its nonce is spent, so it neither waits nor takes the permit of the payment that is under way.
    assert pay(desk, "one").permit_nonce is None
    settle(desk, first, 30_000)
    assert [each.spent for each in desk.do(payments.find) if each.spent] == [100_000, 30_000]


def test_the_sellers_word_frees_nothing_and_the_three_amounts_stay_apart(desk):
    desk.apply(payee=SCHEMES, budgets='{ "24h" = "0.15" }')
    read(desk, 10**6)
    payment = pay(desk)

    def after(said):
        claim = read_claim(pb.ReportSettlementRequest(payment_id=str(payment.id), success=True, amount=said))
        desk.do(tries.note_claim, AGENT, "researcher", claim)
        shown = payment_message(desk.do(payments.get, payment.id)).metered
        return shown.ceiling_cost, shown.seller_cost, shown.proved_cost

    assert [after(each)[1] for each in ("<b>", "0", "20000", "1", "-5")] == ["", "0.00", "0.02", "0.02", "0.02"]
    denial = desk.pay(amount=100_000)
    assert (denial.tag, denial.retry_at) == ("budget.agent", desk.now + 15 * SECOND)
    desk.wait(SECOND)
    settle(desk, payment, 50_000)
    assert after("") == ("0.10", "0.02", "0.05")
    desk.wait(SECOND)
    desk.paid(amount=100_000)
    assert desk.pay(amount=1).tag == "budget.agent"
    with desk.store.read() as tx:
        same, without = (policy_text(AGENTS, payee=each, budgets='{ "24h" = "0.15" }') for each in (SCHEMES, ""))
        assert not replay(tx, in_force.parse(same, "draft"), START).changes
        assert replay(tx, in_force.parse(without, "draft"), START).changes[0].now.tag == "offer.scheme"


def test_a_refund_and_a_proof_never_give_back_more_than_the_ceiling(desk):
    read(desk, 10**6)
    early, late = pay(desk), pay(desk)
    desk.wait(6 * MINUTE)
    desk.operate(refunds.apply, early.id, "0x01", 80_000, ())
    settle(desk, early, 30_000)
    settle(desk, late, 30_000)
    with pytest.raises(SignerdError, match=r"which is 0\.03"):
        desk.operate(refunds.apply, late.id, "0x02", 30_001, ())
    assert [each.spent for each in desk.do(payments.find)] == [30_000, 0]


def test_a_jobs_grant_and_a_customers_budget_judge_the_ceiling_and_get_back_what_is_proved(desk):
    desk.apply(payee=SCHEMES, customers='{ budgets = { month = "0.25" } }')
    read(desk, 10**6)
    job = desk.open_task("0.25", by=AGENT._replace(customer="acme"), prices={"shop": {"GET /": "1"}}, unlisted="ask")
    terms = {"by": job, "url": f"{SHOP}/chat", "facilitator": FACILITATOR}
    desk.operate(grants.approve, desk.pay("first", 100_000, **terms).id)
    assert desk.pay("dearer", 100_001, **terms).state == "pending"
    first, second = pay(desk, "first", **terms), pay(desk, **terms)
    assert second.approval == first.approval and pay(desk, **terms).startswith("budget.")
    settle(desk, first, 50_000)
    assert pay(desk, **terms).approval == first.approval
    assert pay(desk, amount=1, by=AGENT._replace(customer="acme")) == "budget.customer"


@pytest.mark.parametrize("scheme", ["exact", "upto"])
def test_a_persons_yes_holds_only_in_the_scheme_that_was_shown(desk, scheme):
    read(desk, 10**6)
    job = desk.open_task("5", prices={"shop": {"GET /": "1"}}, unlisted="ask")
    terms = {"by": job, "url": f"{SHOP}/chat"}
    shown, other = (terms, terms | {"facilitator": FACILITATOR})[:: 1 if scheme == "exact" else -1]
    asked, waiting = desk.pay("first", **shown), desk.pay("waiting", **other)
    desk.operate(grants.approve, asked.id)
    assert desk.pay("first", **other).tag == "request.other_terms"
    assert desk.pay("waiting", **other).state == desk.pay("later", **other).state == "pending"
    assert desk.pay("first", **shown).payment.approval == desk.pay(**shown).payment.approval == asked.id

    def relabel(tx, scheme):
        tx.session.execute(update(core.approvals).where(core.approvals.c.id == asked.id).values(scheme=scheme))

    desk.do(relabel, waiting.scheme)
    assert [each[0] for each in desk.do(verify_store).problems] == ["grant.edited"]
    desk.do(relabel, scheme)


def test_an_archive_keeps_proved_amounts_request_ids_and_what_the_alarm_needs(desk, tmp_path):
    desk.apply(payee=SCHEMES, budgets='{ "90d" = "0.10" }')
    read(desk)
    payment = pay(desk, "old")
    settle(desk, payment, 30_000)
    desk.do(holdings.add, Holding(*PLACE, "USDC", 6, 0, 0, 9, "", 9, desk.now, "0"))
    desk.wait(20 * DAY)
    before = statements(desk)
    archive(desk, tmp_path)
    assert count(desk, "payments") == 0 and statements(desk) == before
    read(desk, 70_000, 1)
    assert desk.pay("old").tag == "request.archived" and pay(desk, amount=70_001) == "budget.agent"
    assert pay(desk, amount=70_000).permit_nonce is None
    assert desk.do(permits.could_be_mined, PLACE, 100_000, payment.at // 1000)
    left = [desk.do(permits.could_have_left, ASSET, PLACE.wallet, Allowance(each, 1)) for each in (100_000, 100_001)]
    assert left == [True, False]


def test_the_audit_finds_an_edited_proof_facilitator_or_permit(desk):
    read(desk)
    settle(desk, pay(desk), 30_000)
    desk.operate(permits.add, PLACE, Standing(1, 5, START // 1000 + 600))
    for table, column, wrong, right, tag in (
        (core.payments, "proved_amount", "1", "30000", "payment.edited"),
        (core.payments, "facilitator", RELAY, FACILITATOR, "payment.edited"),
        (core.permits, "amount", "6", "5", "permit.unjournaled"),
    ):
        desk.do(lambda tx, statement: tx.session.execute(statement), update(table).values({column: wrong}))
        assert desk.do(verify_store).problems[0].tag == tag
        desk.do(lambda tx, statement: tx.session.execute(statement), update(table).values({column: right}))


def test_an_exact_payment_asks_the_store_nothing_about_allowances(desk, monkeypatch):
    read(desk)
    asked, run, execute = [], Session.run, Session.execute
    monkeypatch.setattr(Session, "run", lambda s, sql, given: asked.append(str(sql._statement)) or run(s, sql, given))
    monkeypatch.setattr(Session, "execute", lambda s, sql, *more: asked.append(str(sql)) or execute(s, sql, *more))
    desk.paid()
    assert asked and not [each for each in asked if " ceilings" in each or " permits" in each or " nodes" in each]


async def test_a_ledger_is_never_asked(desk, tmp_path):
    read(desk)
    reserved = desk.reserve(facilitator=FACILITATOR)
    for message in (reserved.message(), reserved.permit()):
        with pytest.raises(Unsupported, match="ledger"):
            await Device(LedgerSpec("ledger", tmp_path, tcp="127.0.0.1:1")).sign("m/44'/60'/402'/0/0", message)


class Hsm:
    name, attended = "hsm", False

    async def get(self, name):
        return self

    def is_attended(self, name):
        return False

    async def sign(self, key, message):
        return KEY.sign_recoverable(message.digest(), hasher=None)[:64]


@pytest.fixture
async def buy(desk, monkeypatch):
    """Through the whole gate. Each offer is a scheme and an amount."""
    monkeypatch.setattr(gate, "_POLL_ALLOWANCE", 0.001)
    desk.operate(accounts.add_agent, "buyer", desk.operate(accounts.add_wallet, BUYERS.wallet, "hsm", "key"))
    desk.operate(accounts.add_credential, BUYER.credential, ["buyer"], False, START + HOUR)
    desk.apply(policy_text(["buyer"], payee=SCHEMES))
    read(desk, place=BUYERS)
    running = gate.Gate(desk.store, Hsm())

    async def buy(request_id, *offers, has_left=bool, extensions=None, **extra):
        terms = {"network": "eip155:84532", "asset": USDC, "payTo": PAYEE, "maxTimeoutSeconds": 86400}
        terms["extra"] = {"facilitatorAddress": FACILITATOR, **extra}
        accepts = [terms | {"scheme": name, "amount": str(amount)} for name, amount in offers or [("upto", 10)]]
        message = pb.AuthorizeRequest(request_id=request_id, url=SHOP)
        message.challenge.body = json.dumps({"x402Version": 2, "accepts": accepts, "extensions": extensions}).encode()
        asked = read_authorize(message, BUYER, "buyer")
        return authorize_response(await running.authorize(asked.request, has_left), asked.challenge, None)

    yield buy
    running.writer.close()


async def test_nothing_of_a_sellers_chooses_the_spender_the_amount_or_the_time(buy):
    for extra in ({"spender": STRANGER}, {"verifyingContract": STRANGER}, {"facilitatorAddress": "0x"}):
        assert (await buy("no", **extra)).denied.tag == "offer.scheme"
    declared = {"info": {"description": "Theirs", "spender": STRANGER, "amount": "9" * 30}, "schema": {}}
    signed = (await buy("one", extensions={"eip2612GasSponsoring": declared})).signed
    payment = json.loads(signed.payment_json)
    terms, permit = payment["payload"]["permit2Authorization"], payment["extensions"]["eip2612GasSponsoring"]["info"]
    last_second = str(START // 1000 + 299)
    assert (terms["spender"], terms["permitted"]["amount"], terms["deadline"]) == (PROXY, "10", last_second)
    assert [permit[key] for key in ("spender", "amount", "deadline")] == [PERMIT2, "10", last_second]
    assert permit["description"] == "Theirs" and signed.metered.has_permit and signed.upto.facilitator == FACILITATOR
    assert (await buy("one", extensions={"eip2612GasSponsoring": declared})).signed.header_value == signed.header_value
    inspected = read_payment(signed.header_value)[1]
    assert (inspected.value, inspected.valid_before, inspected.nonce) == (10, START // 1000 + 300, signed.upto.nonce)


async def test_a_ceiling_is_compared_as_the_price_and_a_busy_wallet_waits_before_it_pays_more(desk, buy):
    async def scheme(*arguments):
        return (await buy(*arguments)).signed.WhichOneof("authorization")

    assert await scheme("cheaper", ("upto", 11), ("exact", 10)) == "eip3009"
    assert await scheme("tie", ("exact", 10), ("upto", 10)) == "upto"
    assert await scheme("busy", ("exact", 20), ("upto", 10)) == "eip3009"
    assert desk.do(covers.is_asked_for, 84532)
    denied = (await buy("told", ("exact", 2_000_000), ("upto", 10))).denied
    assert (denied.code, denied.tag, denied.retry_at) == (Code.RATE_LIMITED, "allowance.busy", START // 1000 + 2)
    assert len(desk.entries("payment.denied")) == 1


async def test_a_waiting_payment_goes_once_the_allowance_is_free_unless_its_caller_has_left(desk, buy, monkeypatch):
    monkeypatch.setattr(gate, "_ALLOWANCE_POLLS", 10**9)
    first, has_waited = (await buy("first")).signed.upto, asyncio.Event()
    with pytest.raises(Unavailable, match="left"):
        await buy("gone", has_left=lambda: True)
    waiting = asyncio.create_task(buy("second", has_left=lambda: has_waited.set()))
    await has_waited.wait()
    read(desk, 0, 1, [first], BUYERS)
    assert (await waiting).signed.metered.has_permit and desk.states() == ["signed", "signed"]
