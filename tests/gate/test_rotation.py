"""An agent with a new key keeps its budgets, and each purchase keeps its wallet."""

import secrets

import pytest

from policy.address import parse_address
from policy.assets import BUILT_IN
from policy.scopes import team_budgets
from signerd.audit.verify import verify_store
from signerd.core import accounts, evidence, transfers, wallets
from signerd.core.gate import sign_in, steps, unfinished
from signerd.core.gate.request import keyed
from signerd.core.holdings import Event, Holding
from signerd.core.transfers import Move
from signerd.errors import SignerdError
from signerd.queries.status import statuses
from tests.support.desk import AGENT, AGENTS, HOUR, MINUTE, request
from tests.support.signer import SHOP, STRANGER, USDC, policy_text

OLD, OTHER, NEW, VAULT = (parse_address(f"0x{number:040x}") for number in (1, 2, 0xA, 0xB))
ASSET = BUILT_IN[84532, USDC]


def rotate(desk, agent="researcher", address=NEW, **options):
    desk.operate(wallets.rotate, agent, desk.operate(accounts.add_wallet, address, "hsm", address), **options)


def leaves(desk, wallet, amount=1_000_000, to=STRANGER, ago=0):
    holding = Holding(84532, USDC, wallet, "USDC", 6, 0, 0, 0, "", 0, 0, None)
    event = Event(holding.place, 1, 0, (desk.now - ago) // 1000, secrets.token_hex(32), "out", to, amount, None)
    desk.do(evidence.apply_event, holding, event, True, evidence.RoundReport())


def spent(desk):
    """By agent, both from the running totals and counted afresh."""
    with desk.store.write() as tx:
        found = {each.account.name: each.gauges[0].spent for each in statuses(tx) if each.gauges}
    assert problems(desk) == []
    return found


def problems(desk):
    with desk.store.read() as tx:
        return [each.tag for each in verify_store(tx).problems]


def test_new_purchases_use_the_new_key_and_the_old_budget(desk):
    desk.apply(budgets='{ "24h" = "1.00" }')
    desk.paid(amount=600_000)
    rotate(desk)
    assert desk.pay(amount=600_000).tag == "budget.agent"
    reserved = desk.reserve(amount=400_000)
    assert reserved.payment.wallet == reserved.wallet.address == NEW


def test_a_purchase_is_renewed_from_its_own_wallet_for_a_day(desk):
    first = desk.paid("order").payment
    rotate(desk)
    assert desk.paid("order").payment.id == first.id
    desk.wait(23 * HOUR)
    reserved = desk.reserve("order")
    assert (reserved.wallet.address, reserved.payment.wallet, reserved.payment.nonce) == (OLD, OLD, first.nonce)
    desk.commit(reserved)
    desk.wait(HOUR)
    assert desk.pay("order").tag == "request.rotated"


@pytest.mark.parametrize("alarm", ["before", "after", "said"])
def test_nothing_is_renewed_from_a_key_that_may_be_stolen(desk, alarm):
    desk.paid("order")
    if alarm == "before":
        leaves(desk, OLD)
        desk.unfreeze("researcher")
    rotate(desk, stolen=alarm == "said")
    if alarm == "after":
        leaves(desk, OLD)  # which does not freeze an agent that has left it
    desk.wait(10 * MINUTE)
    assert desk.pay("order").tag == "request.rotated"
    assert desk.paid().payment.wallet == NEW


def test_what_was_never_signed_goes_to_the_new_wallet(desk):
    desk.apply(approval='{ at = "0.50" }')
    held, at_the_device = desk.pay("held", 600_000), desk.reserve("slow")
    rotate(desk)
    desk.approve(held)
    assert isinstance(desk.commit(at_the_device), steps.Again)
    assert [desk.paid("held", 600_000).payment.wallet, desk.paid("slow").payment.wallet] == [NEW, NEW]
    assert problems(desk) == []


def test_a_renewal_at_the_device_is_dropped_by_a_rotation_after_a_theft(desk):
    desk.paid("order")
    desk.wait(10 * MINUTE)
    reserved = desk.reserve("order")
    rotate(desk, stolen=True)
    assert isinstance(desk.commit(reserved), steps.Again)


def test_outside_spending_follows_the_agent_until_it_leaves_a_shared_wallet(desk):
    with desk.store.read() as tx:
        shared = tx.registry.wallets[OLD]
    desk.operate(accounts.add_agent, "editor", shared)
    desk.apply(policy_text([*AGENTS, "editor"]))
    desk.wait(MINUTE)
    leaves(desk, OLD, 1)
    assert spent(desk) == {"researcher": 1, "editor": 1, "writer": 0}
    rotate(desk)
    rotate(desk, "writer", VAULT)
    desk.wait(MINUTE)
    leaves(desk, OLD, 10, ago=90_000)
    leaves(desk, OLD, 100)
    leaves(desk, OTHER, 1000)
    leaves(desk, OTHER, 10_000, to=VAULT)
    assert spent(desk) == {"researcher": 11, "editor": 111, "writer": 1000}
    desk.do(lambda tx: tx.totals.drop())
    assert spent(desk) == {"researcher": 11, "editor": 111, "writer": 1000}


def test_a_team_answers_for_a_shared_wallet_only_until_its_agent_leaves_it(desk):
    def team_spent():
        with desk.store.write() as tx:
            return tx.totals.usage(team_budgets(tx.policy.teams["red"])[0].key).spent

    desk.operate(accounts.add_agent, "editor", desk.do(accounts.wallet_of, OLD))
    desk.apply(policy_text([*AGENTS, "editor"]))
    leaves(desk, OLD, 1)  # before there is a team to record
    text = policy_text([*AGENTS, "editor"], top='[teams.red]\nbudgets = { "24h" = "5" }')
    desk.apply(text.replace("[agents.researcher]", '[agents.researcher]\nteam = "red"'))
    desk.wait(MINUTE)
    assert team_spent() == 1
    rotate(desk)
    desk.wait(MINUTE)
    leaves(desk, OLD, 10, ago=90_000)
    leaves(desk, OLD, 100)
    assert (team_spent(), problems(desk)) == (11, [])
    desk.do(lambda tx: tx.totals.drop())
    assert team_spent() == 11


def test_a_seller_is_shown_the_wallet_that_paid_for_the_job_or_the_route_or_else_last(desk):
    def signs_in_as(url, link=""):
        order = request(url=url).order
        asked = sign_in.SignInRequest(AGENT, "researcher", order.target.origin, None, order=order, link=link)
        return desk.do(lambda tx: sign_in._wallet_for(tx, tx.registry.accounts["researcher"], asked).address)

    job = desk.paid(url=f"{SHOP}/report").payment.purchase
    link = desk.do(keyed, "link", "researcher", "poll")
    desk.do(unfinished.add_link, unfinished.JobLink(link, job, desk.now, None, ""))
    rotate(desk)
    assert (signs_in_as(f"{SHOP}/any"), signs_in_as("https://other.example/")) == (OLD, NEW)
    desk.paid(url=f"{SHOP}/later")
    assert [signs_in_as(f"{SHOP}/{path}") for path in ("report", "later", "any")] == [OLD, NEW, NEW]
    assert signs_in_as(f"{SHOP}/jobs/1", "poll") == OLD


def test_no_agent_can_be_given_a_retired_wallet_or_the_treasury(desk):
    rotate(desk)
    desk.operate(wallets.make_treasury, desk.operate(accounts.add_wallet, VAULT, "hsm", "vault"))
    for address, why in ((OLD, "retired"), (VAULT, "treasury")):
        with pytest.raises(SignerdError, match=why):
            desk.operate(accounts.add_agent, "another", desk.do(accounts.wallet_of, address))
        with pytest.raises(SignerdError, match=why):
            desk.operate(accounts.add_wallet, address, "hsm", "again")


@pytest.mark.parametrize(
    ("purpose", "wallet", "payee"),
    [
        ("funding", VAULT, STRANGER),
        ("funding", VAULT, OLD),
        ("funding", VAULT, VAULT),
        ("funding", OTHER, NEW),
        ("rotation", OLD, OTHER),
        ("rotation", OLD, STRANGER),
        ("rotation", NEW, OLD),
        ("sweep", VAULT, STRANGER),
    ],
)
def test_a_transfer_goes_nowhere_else(desk, purpose, wallet, payee):
    rotate(desk)
    desk.operate(wallets.make_treasury, desk.operate(accounts.add_wallet, VAULT, "hsm", "vault"))
    desk.operate(transfers.add, Move("funding", ASSET, VAULT, NEW, 1), "0x01", 1)
    desk.operate(transfers.add, Move("rotation", ASSET, OLD, NEW, 1), "0x02", 1)
    with pytest.raises(SignerdError):
        desk.operate(transfers.add, Move(purpose, ASSET, wallet, payee, 1), "0x03", 1)


@pytest.mark.parametrize(
    ("statement", "tag"),
    [
        ("DELETE FROM rotations", "rotation.removed"),
        (f"UPDATE agents SET wallet = '{OLD}' WHERE name = 'researcher'", "agent.edited"),
        (f"UPDATE wallets SET treasury = 1 WHERE address = '{OTHER}'", "wallet.edited"),
        ("UPDATE wallets SET alarmed = false", "wallet.edited"),
        (f"UPDATE transfers SET payee = '{STRANGER}'", "transfer.edited"),
        ("UPDATE transfers SET amount = '2'", "transfer.unjournaled"),
    ],
)
def test_the_audit_finds_an_edited_rotation_or_transfer(desk, statement, tag):
    rotate(desk, stolen=True)
    desk.operate(transfers.add, Move("rotation", ASSET, OLD, NEW, 1), "0x02", 1)
    assert problems(desk) == []
    desk.do(lambda tx: tx.session.connection.exec_driver_sql(statement))
    assert tag in problems(desk)
