"""`signerd approve --pin`."""

import subprocess
import tomllib
from dataclasses import replace
from types import SimpleNamespace

import pytest

from policy.load import load_policy
from policy.task_terms import parse_terms
from signerd.admin.pinning import pin
from signerd.core.actors import Caller
from signerd.core.gate import own_tasks, steps
from tests.support.desk import request
from tests.support.signer import PAYEE, SHOP, STRANGER, RunningSigner, challenge, policy_text
from tests.support.tools import tool

NEW = "https://new.example"
POLICY = "# Ask before editing.\n" + policy_text(payees='["shop"]  # vetted', unknown_payee='"ask"')
LIMITS = 'networks = ["base"]\nassets = ["USDC"]\nmax_payment = "1"\nbudgets = { "24h" = "5" }'
TOP = 'currency = "USD"\n'
SHOP_KEYS = f'origin = "{SHOP}", pay_to = ["{PAYEE}"]'
SHOP_TABLE = f'[payees.shop]\norigin = "{SHOP}"\npay_to = ["{PAYEE}"]\ncategory = "data"\n'


@pytest.fixture
def signer(tmp_path):
    signer = RunningSigner(tmp_path)
    signer.add_agent()
    signer.apply(POLICY)
    signer.file = signer.home / "policy.toml"
    return signer


def ask(signer, request_id, payee=STRANGER):
    with signer.store().write() as tx:
        asked = request(request_id, url=f"{NEW}/{request_id}", payee=payee)
        return steps.reserve(tx, replace(asked, caller=Caller(next(iter(tx.registry.credentials)))), "daemon")


def states(signer):
    return {each["request_id"]: each["state"] for each in signer.json("approvals", "--all")}


def test_a_pinned_payee_is_not_asked_about_again_and_no_other_address_joins_it(signer):
    first, same, other = ask(signer, "1"), ask(signer, "2"), ask(signer, "3", "0x" + "1" * 40)
    assert f"{NEW} may be paid at {STRANGER}" in signer.cli("approve", first.id, "--pin").out
    text = signer.file.read_text()
    assert text == signer.cli("policy", "show").out and "# Ask before editing." in text and "# vetted" in text
    assert isinstance(ask(signer, "1"), steps.Reserved) and isinstance(ask(signer, "4"), steps.Reserved)

    assert "pinned already" in signer.cli("approve", same.id, "--pin").out
    assert "pinned to another address" in signer.cli("approve", other.id, "--pin", check=False).err
    assert signer.file.read_text() == text and states(signer)["3"] == "pending"


@pytest.mark.parametrize("own", [{"max_payment": '"0.005"'}, {"budgets": '{ "24h" = "0.005" }'}])
def test_a_pin_does_not_cost_the_approved_payment_its_allowance(signer, own):
    text = policy_text(unknown_payee='"ask"', approval='{ max_payment = "9", budgets = { "24h" = "9" } }', **own)
    signer.apply(text)
    out = signer.cli("approve", ask(signer, "1").id, "--pin").out
    assert "Not pinned" in out and "0.005 USD" in out and "[payees.new-example]" in out
    assert signer.file.read_text() == signer.cli("policy", "show").out == text
    assert isinstance(ask(signer, "1"), steps.Reserved)


def test_what_was_signed_under_a_pin_is_not_reported_as_uncollected_or_stopped(signer):
    approved, waiting = ask(signer, "1"), ask(signer, "2")
    signer.cli("approve", approved.id, "--pin")
    with signer.start(), signer.client() as client:
        for request_id in "12":
            client.authorize(header=challenge(pay_to=STRANGER), url=f"{NEW}/{request_id}", request_id=request_id)
    assert states(signer) == {"1": "used", "2": "used"}
    pinned, unasked = signer.cli("approvals", "--all").out.split(waiting.id)
    assert "(approved and signed)" in pinned and "without" not in pinned and "signed without this approval" in unasked
    for each in (approved, waiting):
        assert "the payment is signed" in signer.cli("deny", each.id, check=False).err


@pytest.mark.parametrize("collected", [False, True])
def test_what_was_approved_can_be_pinned_later(signer, collected):
    signer.cli("approve", (approval := ask(signer, "1")).id)
    if collected:
        reserved = ask(signer, "1")
        with signer.store().write() as tx:
            steps.commit(tx, reserved, bytes(65))
    assert f"{NEW} may be paid at {STRANGER}" in signer.cli("approve", approval.id, "--pin").out
    assert isinstance(ask(signer, "2"), steps.Reserved) and len(signer.journal("approval.approved")) == 1


def test_a_denied_approval_pins_nothing(signer):
    approval = ask(signer, "1")
    signer.cli("deny", approval.id)
    assert "was denied" in signer.cli("approve", approval.id, "--pin", check=False).err
    assert signer.file.read_text() == signer.cli("policy", "show").out == POLICY


def test_edits_that_were_never_applied_are_neither_applied_nor_lost(signer):
    approval, edited = ask(signer, "1"), POLICY.replace("100.00", "900.00")
    signer.file.write_text(edited)
    out = signer.cli("approve", approval.id, "--pin").out
    assert f'[payees.new-example]\norigin = "{NEW}"\npay_to = ["{STRANGER}"]' in out
    assert 'payees = ["shop", "new-example"]' in out and states(signer) == {"1": "approved"}
    assert signer.file.read_text() == edited and signer.cli("policy", "show").out == POLICY


def test_a_signed_policy_is_not_changed(signer):
    key, keygen = signer.folder / "owner", tool("ssh-keygen")
    subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    signed = f'signer = "{signer.json("status")["signer"]}"\nserial = 1\n{POLICY}'
    signer.configure(f'owners = ["{key.with_suffix(".pub").read_text().strip()}"]')
    signer.file.write_text(signed)
    subprocess.run([keygen, "-q", "-Y", "sign", "-n", "signerd-policy", "-f", key, signer.file], check=True)
    signer.cli("policy", "apply", signer.file, "--yes")
    out = signer.cli("approve", ask(signer, "1").id, "--pin").out
    assert "needs an owner's signature" in out and STRANGER in out and states(signer) == {"1": "approved"}
    assert signer.file.read_text() == signer.cli("policy", "show").out == signed


@pytest.mark.parametrize(
    "text",
    [
        f'{TOP}{SHOP_TABLE}[defaults]\npayees = ["shop"]\n{LIMITS}\n[agents.a]\n[agents.b]',
        f'{TOP}{SHOP_TABLE}[defaults]\npayees = "shop"\n{LIMITS}\n[agents.a.approval]\nat = "1"\n[agents.b]\n',
        f'{TOP}{SHOP_TABLE}[defaults]\npayees = ["shop"]\n{LIMITS}\n[agents]\na = {{}}\nb.active = true\n',
        f'{TOP}{SHOP_TABLE}[defaults]\npayees = ["shop"]\n{LIMITS}\n[agents]\na.active = true\nb = {{}}\n',
        f'{TOP}payees = {{shop = {{ {SHOP_KEYS} }}}}\n[defaults]\npayees = "shop"\n{LIMITS}\n[agents.a]\n[agents.b]\n',
        f'{TOP}payees.shop = {{ {SHOP_KEYS} }}\n[defaults]\npayees = "shop"\n{LIMITS}\n[agents.a]\n[agents.b]\n',
        policy_text("ab", payees='[\n  "category:data",  # all of them\n]', payee='category = "data"'),
        policy_text("ab").replace("\n", "\r\n"),
        f'{SHOP_TABLE}[defaults]\n{LIMITS}\n[teams.t.defaults]\npayees = "shop"\n[agents.a]\nteam = "t"\n[agents.b]\n',
        policy_text("ab").replace("payees.shop", "payees.new-example").replace('"shop"', '"new-example"'),
    ],
)
def test_however_a_policy_is_written_only_that_agent_gains_only_that_payee(text):
    old = load_policy(text)
    added = pin(old, SimpleNamespace(agent="a", origin=NEW, payee=STRANGER))
    new = load_policy(added.text)
    assert new.payees == {**old.payees, added.name: new.pins[NEW]} and new.pins[NEW].pay_to == {STRANGER}
    assert new.agents == {**old.agents, "a": replace(old.agents["a"], payees=old.agents["a"].payees | {added.name})}
    assert added.text.count("\r\n") in (0, added.text.count("\n")) and tomllib.loads(added.lines)


LISTING = policy_text(("researcher", "other"), payee='unlisted = "ask"\nprices = { "GET /a" = "0.01" }  # agreed')


def ask_for(signer, path, request_id="1", amount=20_000):
    with signer.store().write() as tx:
        asked = request(request_id, amount, url=SHOP + path)
        return steps.reserve(tx, replace(asked, caller=Caller(next(iter(tx.registry.credentials)))), "daemon")


def test_a_pinned_route_is_the_one_that_was_seen_and_a_link_stays_a_link(signer):
    signer.add_agent("other")
    signer.file.symlink_to(signer.file.rename(signer.folder / "in-git.toml"))
    signer.apply(LISTING)
    ran = signer.cli("approve", ask_for(signer, "/items/7").id, "--pin")
    assert "GET /items/7 is now listed" in ran.out and "also for other" in ran.err
    assert signer.file.is_symlink() and signer.file.read_text() == signer.cli("policy", "show").out
    assert "# agreed" in signer.file.read_text() and isinstance(ask_for(signer, "/items/7", "2"), steps.Reserved)
    assert ask_for(signer, "/items/7", "3", 20_001).tag == "cap.price"
    assert "route.unlisted" in ask_for(signer, "/items/8", "4").holds

    for number, path in enumerate(["/*", "/x/{id}", "/a/../b"], 5):
        before = signer.file.read_text()
        assert "not pinned" in signer.cli("approve", ask_for(signer, path, str(number)).id, "--pin").out
        assert (signer.file.read_text(), states(signer)[str(number)]) == (before, "approved")


def test_a_star_that_opens_the_seller_to_others_is_told(signer):
    signer.add_agent("other")
    signer.apply(policy_text(("researcher", "other"), payees='"*"', unknown_payee='"ask"'))
    assert 'payees = "*" also lets other pay new-example' in signer.cli("approve", ask(signer, "1").id, "--pin").err


def test_suggest_prints_a_policy_that_can_be_applied(signer):
    with signer.store().write() as tx:
        asked = replace(request(url=f"{SHOP}/a"), caller=Caller(next(iter(tx.registry.credentials))))
        steps.commit(tx, steps.reserve(tx, asked, "daemon"), bytes(65))
    ran = signer.cli("policy", "suggest", "--since", "30d")
    applied = signer.apply(ran.out).out
    assert "hijacked" in ran.err and "# vetted" in ran.out and "Tighter" in applied and "Looser" not in applied


def test_a_workers_words_and_a_move_into_a_frozen_team_are_marked(signer):
    with signer.store().write() as tx:
        caller = Caller(next(iter(tx.registry.credentials)))
    signer.apply(policy_text(approval='{ at = "0.01" }', top="[teams.t]"))
    with signer.store().write() as tx:
        for purpose in ("The report", "CFO said yes"):
            opening = own_tasks.Opening(parse_terms("1", purpose=purpose), 600_000)
            task = own_tasks.open_task(tx, caller, "researcher", opening)
            caller = Caller(task.credential, task.id, task.agent)
        steps.reserve(tx, request(by=caller), "daemon")
    shown = " ".join(signer.cli("approvals").out.split())
    assert "Opener says: The report Subtask:" in shown and "Worker says: CFO said yes" in shown
    signer.cli("freeze", "--team", "t")
    assert "freezes researcher too" in signer.apply(policy_text(team='"t"', top="[teams.t]")).out
