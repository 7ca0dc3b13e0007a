"""Two real daemons on one PostgreSQL. The second reaches it through a proxy."""

import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import pytest

from signerd.core import payments
from signerd_client import Denied, Pending, Signer
from signerd_client.errors import Unavailable
from tests.support.proxy import Proxy
from tests.support.replicas import Replica
from tests.support.signer import RunningSigner, eventually, policy_text, unused_port
from tests.support.traffic import PRICE, Traffic, check_books, pay, pay_at_last, wait_until_nothing_is_reserved
from tests.support.watching import is_serving

pytestmark = pytest.mark.slow

AGENTS = ("researcher", "racer")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres_server):
    folder, port = tmp_path_factory.mktemp("replicas"), unused_port()
    postgres = postgres_server
    with Proxy(postgres.port) as proxy:
        url = postgres.new_database()
        with RunningSigner(folder / "first", "--softhsm", "--store", url) as first:
            endpoints = [f"127.0.0.1:{first.port}", f"127.0.0.1:{port}"]
            first.configure(f"advertise = {json.dumps(endpoints)}")
            for name in AGENTS:
                first.add_agent(name)
            with Replica(first, folder / "second", port, proxy.url(url)) as second:
                yield SimpleNamespace(postgres=postgres, proxy=proxy, first=first, second=second, received=[])


@pytest.fixture
def pair(cluster):
    """Both daemons running, and the books checked afterwards."""
    cluster.first.apply(policy_text(AGENTS, approval='{ at = "0.90" }', budgets='{ "24h" = "1000.00" }'))
    for each in (cluster.first, cluster.second):
        if each.process is None:
            each.start()
        eventually(lambda each=each: is_serving(each))
    with Signer.from_file(only(cluster.first)) as cluster.one, Signer.from_file(only(cluster.second)) as cluster.two:
        cluster.received += [pay_at_last(cluster.one), pay_at_last(cluster.two)]
        yield cluster
    check_books(cluster.first, cluster.received)


def only(replica, agent="researcher"):
    """The agent's credential, with this replica as its one endpoint."""
    file = replica.folder / f"only-{agent}.credential"
    held = json.loads(replica.credential(agent).read_text())
    file.write_text(json.dumps({**held, "endpoints": [f"127.0.0.1:{replica.port}"]}))
    return file


def test_doctor_finds_the_keys_from_a_new_replica(pair):
    assert "2 keys with the pinned address" in pair.second.cli("doctor", check=False).out


def test_one_request_id_is_paid_once_though_both_replicas_are_asked_at_once(pair):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(pay_at_last, [pair.one, pair.two] * 4, ["one-purchase"] * 8))
    pair.received += answers
    assert len({answer.signature for answer in answers}) == 1


def test_an_approval_or_a_freeze_at_one_replica_holds_at_the_other(pair):
    with pytest.raises(Pending) as held:
        pay(pair.one, "large", 950_000)
    pair.second.cli("approve", held.value.approval_id, input="y\n")
    pair.received.append(pay(pair.two, "large", 950_000))
    pair.one.freeze()
    with pytest.raises(Denied) as denied:
        pay(pair.two, "large", 950_000)
    assert denied.value.code == "PA_FROZEN"
    pair.second.cli("unfreeze", "researcher")


def test_a_tasks_budget_and_its_end_and_a_teams_budget_hold_at_the_other_replica(pair, tmp_path):
    def at_the_second(task):
        held = {**json.loads(task.credential), "endpoints": [f"127.0.0.1:{pair.second.port}"]}
        (tmp_path / "task").write_text(json.dumps(held))
        return Signer.from_file(tmp_path / "task")

    def tag(client, amount=PRICE):
        with pytest.raises(Denied) as denied:
            pay(client, amount=amount)
        return denied.value.tag

    with pair.one.open_task(budget="0.03") as task, at_the_second(task) as there:
        pair.received += [pay(task), pay(there)]
        assert tag(there, 2 * PRICE) == "budget.task"
        task.close()
        assert tag(there) == "task.ended"
    with pair.first.store().read() as tx:
        left = sum(payment.spent for payment in payments.find(tx) if payment.agent == "researcher") + PRICE
    team = f'[teams.red]\nbudgets = {{ "24h" = "{left / 1e6:.2f}" }}'
    text = policy_text(AGENTS, top=team, budgets='{ "24h" = "1000.00" }')
    pair.first.apply(text.replace("[agents.researcher]\n", '[agents.researcher]\nteam = "red"\n'))
    pair.received.append(pay(pair.one))
    assert tag(pair.two) == "budget.team"


def test_a_customers_budget_its_terms_and_its_freeze_hold_at_the_other_replica(pair):
    def tag(client, request_id=None):
        try:
            pair.received.append(pay(client, request_id))
        except Denied as denied:
            return denied.tag
        return "signed"

    table = '{ budgets.24h = "0.03", max_budgets.24h = "1.00" }'
    pair.first.apply(policy_text(AGENTS, budgets='{ "24h" = "1000.00" }', customers=table))
    here, there = (each.for_customer("acme") for each in (pair.one, pair.two))
    assert [tag(each) for each in (here, there, here, there, here)] == ["signed"] * 3 + ["budget.customer"] * 2
    # Past the number of payments at which its total gets a row.
    pair.one.set_customer("acme", budgets={"24h": "0.25"})
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(tag, [there, here] * 13)) == ["budget.customer"] * 4 + ["signed"] * 22
    pair.two.set_customer("acme", budgets={"24h": "1.00"}, active=False)
    assert tag(here) == "customer.inactive"
    pair.one.set_customer("acme", active=True)
    assert tag(there) == "signed"
    here.freeze()
    assert (tag(there), tag(pair.two.for_customer("bolt"))) == ("frozen.customer", "signed")


def test_owners_in_one_replicas_file_stop_it_in_the_wrong_place_and_both_in_the_right_one(pair):
    file = pair.first.home / "signerd.toml"
    sound = file.read_text()
    try:
        pair.first.configure(sections=f'owners = ["ssh-ed25519 {"A" * 68}"]')
        with pytest.raises(Unavailable, match="has a mistake"):
            pay(pair.one)
        file.write_text(f'owners = ["ssh-ed25519 {"A" * 68}"]\n{sound}')
        eventually(lambda: not is_serving(pair.second))
        with pytest.raises(Unavailable, match="settings for owners"):
            pay(pair.two)
    finally:
        file.write_text(sound)
    pair.received += [pay_at_last(pair.one), pay_at_last(pair.two)]


def test_racing_replicas_do_not_overrun_a_budget_through_a_kill_and_a_database_restart(pair):
    def allow(count):
        start, _, end = policy_text(AGENTS, budgets='{ "24h" = "1000.00" }').rpartition("1000.00")
        pair.first.apply(f"{start}{count * PRICE / 1e6:.2f}{end}")

    def race_to(count, fault):
        """The fault strikes while the last of a budget is being spent."""
        before = len(racing.received)
        allow(count)
        eventually(lambda: len(racing.received) > before)
        fault()
        if pair.first.process is None:
            pair.first.start()
        eventually(lambda: len({each.signature for each in racing.received}) >= count, 120)
        denied = racing.seen["denied"]
        eventually(lambda: racing.seen["denied"] > denied + 20)
        assert len({each.signature for each in racing.received}) == count

    def both():
        pair.first.stop(signal.SIGKILL)
        pair.postgres.restart()

    allow(1)
    with Traffic([only(pair.first, "racer"), only(pair.second, "racer"), pair.first.credential("racer")] * 3) as racing:
        race_to(40, lambda: pair.first.stop(signal.SIGKILL))
        race_to(80, pair.postgres.restart)
        race_to(120, both)
    pair.received += racing.received
    wait_until_nothing_is_reserved(pair.first)


def test_a_client_goes_on_to_the_next_replica_when_one_hangs_and_the_purchase_is_paid_once(pair):
    with pair.first.client() as client:
        pair.received.append(pay(client))
        pair.first.process.send_signal(signal.SIGSTOP)
        try:
            pair.received.append(pay(client, "while-hung"))
        finally:
            pair.first.process.send_signal(signal.SIGCONT)
    pair.received.append(pay_at_last(pair.one, "while-hung"))
    assert pair.received[-1].repeated


def test_a_replica_cut_off_while_it_records_a_signature_stalls_neither_freeze_nor_the_other(pair):
    pair.proxy.cut_at(b"payment.signed", lambda data: data[:-5])
    with ThreadPoolExecutor() as pool:
        doomed = pool.submit(pay, pair.two, "cut-off")
        assert pair.proxy.tripped.wait(60)
        pair.first.cli("freeze", "racer")
        pair.received += [pay(pair.one), pay(pair.one, "cut-off")]
        with pytest.raises(Unavailable):
            doomed.result()
    assert not pair.received[-1].repeated
    pair.proxy.mend()
    pair.first.cli("unfreeze", "racer")
    pair.received.append(pay_at_last(pair.two, "cut-off"))


def test_a_commit_whose_answer_is_lost_releases_nothing_and_is_not_paid_again(pair):
    pair.proxy.lose_commit_after(b"payment.signed")
    with (
        mock.patch("signerd_client.connection._AFTER_UNREADY", ()),
        pytest.raises(Unavailable, match="may or may not be recorded"),
    ):
        pay(pair.two, "in-doubt")
    pair.received.append(pay_at_last(pair.two, "in-doubt"))
    assert pair.received[-1].repeated


def test_the_client_asks_again_by_itself_for_a_commit_whose_answer_is_lost(pair):
    pair.proxy.lose_commit_after(b"payment.signed")
    pair.received.append(pay(pair.two, "asked-again"))
    assert pair.proxy.tripped.is_set() and pair.received[-1].repeated


def test_with_the_database_frozen_nothing_is_signed_or_hangs_and_signing_resumes_by_itself(pair):
    pair.postgres.pause()
    try:
        started = time.monotonic()
        ran = pair.first.cli("freeze", check=False)
        assert time.monotonic() - started < 5  # the product's own promise
        assert ran.code == 1
        assert "NOT FROZEN" in ran.err
        for call in (lambda: pay(pair.one, "while-frozen"), pair.one.status):
            with pytest.raises(Unavailable, match="The store failed"):
                call()
        eventually(lambda: not is_serving(pair.first))
        assert pair.second.stop() == 0
    finally:
        pair.postgres.resume()
    pair.received.append(pay_at_last(pair.one, "while-frozen"))
    eventually(lambda: is_serving(pair.first))


def test_freeze_does_not_hang_on_a_database_that_goes_silent_half_way_through_it(pair):
    pair.proxy.cut_at(b"INSERT INTO freezes", lambda data: data)
    try:
        done = subprocess.run(pair.second.command("freeze"), capture_output=True, text=True, timeout=60)
    finally:
        pair.proxy.mend()
    assert pair.proxy.tripped.is_set()
    assert done.returncode == 1
    assert "NOT FROZEN" in done.stderr
    pair.received.append(pay_at_last(pair.one))


def test_a_replica_under_another_signers_authority_does_not_start(pair, tmp_path):
    third = Replica(pair.first, tmp_path / "third", unused_port())
    pair.first.cli("authority", "create", tmp_path)
    for name in ("ca.pem", "ca.key"):
        (tmp_path / name).replace(third.home / name)
    ran = third.shell("serve", check=False)
    assert ran.code == 1
    assert "is not the authority of the store" in ran.err
