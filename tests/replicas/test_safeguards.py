"""No daemon signs under weaker owners or reviewers than another that lives, or past a misplaced `owners`."""

import itertools
import json
import time
from contextlib import ExitStack, closing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from signerd.cli.commands.status import status
from signerd.core import daemons, upkeep
from signerd.core.daemons import HEARTBEAT, PRESUMED_DEAD, Daemon, Shown, show_safeguards, withdraw_safeguards
from signerd.core.gate.gate import Gate
from signerd.core.store.sqlite import Sqlite
from signerd.doctor.store import check_daemons
from signerd.errors import Unavailable
from signerd.home.folder import Home
from signerd.home.replica import Replica
from signerd.settings.main import parse_settings
from signerd.settings.safeguards import Safeguards, binding
from tests.support.desk import Desk

ADA, BOB = (
    Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    for _ in range(2)
)
ASK, DENY = (f'[review]\ninjection = "{action}"\n' for action in ("ask", "deny"))
INTENT = '[review.intent]\nurl = "http://127.0.0.1:1"\nmodel = "one"\n'


def owners(*keys):
    return f"owners = {json.dumps(keys)}\n"


def safeguards(text):
    settings = parse_settings(text, "test")
    return Safeguards.of(settings, settings.owners)


@pytest.mark.parametrize(
    ("weaker", "stricter", "key"),
    [
        ("", owners(ADA), "owners"),
        (owners(ADA, BOB), owners(ADA), "owners"),
        ("", ASK, "review.injection"),
        (ASK, DENY, "review.injection"),
        ("", INTENT, "review.intent"),
        (INTENT, f'{INTENT}action = "deny"', "review.intent"),
        (f'{ASK}remember = "1s"', ASK, "review.remember"),
    ],
    ids=lambda _: "",  # the keys are random, and each test process must find the same names
)
def test_what_is_weaker(weaker, stricter, key):
    weaker, stricter = safeguards(weaker), safeguards(stricter)
    assert (weaker.lacks(stricter), stricter.lacks(weaker)) == ([key], [])
    assert binding([weaker, stricter]) == binding([stricter, weaker]) == stricter


def test_order_comments_and_other_settings_make_no_difference():
    other = owners(f" {BOB} bob@laptop\n", ADA, ADA) + f'listen = "127.0.0.1:1"\n{INTENT}parallel = 9'
    assert safeguards(owners(ADA, BOB) + INTENT) == safeguards(other)


def test_whatever_runs_together_one_serves_and_none_that_serves_is_weaker_than_it():
    texts = [
        "",
        owners(ADA),
        owners(BOB),
        owners(ADA, BOB),
        ASK,
        owners(ADA) + DENY,
        INTENT,
        INTENT.replace("one", "2"),
    ]
    for running in itertools.product(map(safeguards, texts), repeat=3):
        serving = {each for each in running if not each.lacks(binding(running))}
        assert len(serving) == 1
        assert not any(each.lacks(other) and not other.lacks(each) for each in serving for other in running)


class Replicas(ExitStack):
    """Daemons' stores on one file and one clock, all with the same host name and port."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self._numbers = folder, itertools.count()
        (folder / "store").touch()
        Desk(self.enter_context(closing(Sqlite(folder / "store"))))
        self.now = time.time_ns() // 10**6

    def start(self, text=""):
        home = Home(self.folder / str(next(self._numbers)))
        home.path.mkdir()
        home.settings_file.write_text(f'store = "../store"\n{text}')
        store = self.enter_context(closing(Replica(home).store))
        store.file, store.watch.fault, store.clock = home.settings_file, lambda *_: None, lambda: self.now
        self.beat(store)
        return store

    def beat(self, *stores):
        self.now += HEARTBEAT
        for store in stores:
            with store.write() as tx:
                store.mandate.beat(tx, str(id(store)))
                upkeep.beat(tx, Daemon(store.mandate.name, str(id(store)), tx.wall, {}))


@pytest.fixture
def replicas(tmp_path):
    with Replicas(tmp_path) as made:
        yield made


def refusal(store):
    with store.read() as tx:
        try:
            return tx.policy and ""
        except Unavailable as error:
            return str(error)


def test_a_weaker_replica_waits_whichever_came_first_until_the_stricter_has_gone(replicas):
    early, strict, late = replicas.start(), replicas.start(ASK), replicas.start()
    assert ["review.injection" in refusal(each) for each in (early, strict, late)] == [True, False, True]
    with strict.write() as tx:
        strict.mandate.leave(tx)
    replicas.beat(early, late)
    assert refusal(early) == refusal(late) == ""


@pytest.mark.parametrize(
    ("other", "added", "cause"), [(ASK, "", "review.injection"), ("", f"[throttle]\n{owners(ADA)}", "has a mistake")]
)
def test_status_and_doctor_name_the_daemon_that_waits_and_why(replicas, capsys, other, added, cause):
    first, waits = replicas.start(other), replicas.start()
    waits.file.write_text(waits.file.read_text() + added)
    replicas.now -= 4 * HEARTBEAT  # so that both are live by the command's own clock
    for _ in range(2):
        replicas.beat(first, waits)
    with first.read() as tx:
        problems = [each for each in check_daemons(tx) if "problem" in str(each) and cause in str(each)]
    assert len(problems) == 1 and f"{waits.mandate.name} signs nothing" in str(problems[0])
    status(as_json=True, home=first.file.parent)
    shown = {each["name"]: each["waiting"] for each in json.loads(capsys.readouterr().out)["daemons"]}
    assert cause in shown[waits.mandate.name]
    assert (bool(shown[first.mandate.name]), bool(refusal(first))) == (False, False)
    status(home=first.file.parent)
    assert f"Daemon {waits.mandate.name} is running, but SIGNS NOTHING" in capsys.readouterr().out


def test_of_two_that_differ_the_older_serves_unless_the_newer_has_a_higher_revision(replicas):
    old, other = replicas.start(INTENT), replicas.start(INTENT.replace("one", "two"))
    assert not refusal(old) and "revision = 1" in refusal(other)
    new = replicas.start("revision = 1\n" + INTENT.replace("one", "two"))
    replicas.beat(old, other, new)
    assert [bool(refusal(each)) for each in (old, other, new)] == [True, False, False]


def test_a_reviewer_is_dropped_with_no_gap_and_an_edit_alone_raises_no_revision(replicas):
    old, waiting = replicas.start(DENY), replicas.start()
    waiting.file.write_text(f"revision = 1\n{waiting.file.read_text()}")
    replicas.beat(old, waiting)
    assert refusal(waiting)
    new = replicas.start("revision = 1")
    assert refusal(old) == refusal(new) == ""


def test_owners_taken_out_of_one_file_stay_in_force_with_no_heartbeat_between(replicas):
    one, two = replicas.start(owners(ADA)), replicas.start(owners(ADA))
    assert "none of them signed" in refusal(two)
    two.file.write_text('store = "../store"')
    assert "settings for owners" in refusal(two)
    one.file.write_text('store = "../store"')
    replicas.beat(one, two, one)
    assert refusal(one) == refusal(two) == ""


def test_an_outage_of_the_store_does_not_make_the_stricter_replica_seem_dead(replicas):
    _, weak = replicas.start(ASK), replicas.start()
    replicas.now += 100 * PRESUMED_DEAD
    for _ in range(PRESUMED_DEAD // HEARTBEAT):
        replicas.beat(weak)
        assert refusal(weak)
    replicas.beat(weak)
    assert not refusal(weak)


def test_replicas_with_one_host_name_do_not_go_on_taking_each_others_place(replicas):
    twins = replicas.start(), replicas.start()
    for _ in range(2):
        replicas.beat(*twins)
        with twins[0].read() as tx:
            assert len(daemons.running(tx)) == 2


@pytest.mark.parametrize(
    "added",
    [
        f"[throttle]\n{owners(ADA)}".encode(),
        f"[chains]\n{owners(ADA)}".encode(),
        f'owner = "{ADA}"'.encode(),
        f'[owners]\nada = "{ADA}"'.encode(),
        f"owners = [{ADA}]".encode(),
        f"{owners(ADA)}typo = 1".encode(),
        f"{owners(ADA)}# caf\xe9".encode("latin-1"),
        b"typo = 1",
    ],
    ids=["in a section", "in chains", "misspelt", "as a table", "unquoted", "beside a mistake", "not UTF-8", "other"],
)
def test_a_mistake_in_the_settings_stops_that_daemon_alone_until_it_is_put_right(replicas, added):
    store, other = replicas.start(), replicas.start()
    sound = store.file.read_bytes()
    store.file.write_bytes(sound + added)
    assert "has a mistake" in refusal(store)
    replicas.beat(store, other)
    assert refusal(other) == ""
    store.file.write_bytes(sound)
    assert refusal(store) == ""


def test_the_owners_of_a_daemon_with_a_mistake_still_bind_the_others(replicas):
    store, without = replicas.start(owners(ADA)), replicas.start()
    store.file.unlink()
    replicas.beat(store, without)
    assert "has a mistake" in refusal(store)
    assert "settings for owners" in refusal(without)


@pytest.mark.parametrize(
    ("newer", "named"), [({"quorum": 2}, "quorum"), ({"cap": 0}, "cap"), ({"injection": {"level": 1}}, "format")]
)
def test_a_replica_waits_while_another_has_a_safeguard_that_it_does_not_know(replicas, newer, named):
    store = replicas.start()
    with store.write() as tx:
        show_safeguards(tx, Shown("newer", json.dumps(safeguards("").model_dump() | newer), tx.wall))
    replicas.beat(store)
    assert f"does not know ({named})" in refusal(store)
    with store.write() as tx:
        withdraw_safeguards(tx, "newer")
    replicas.beat(store)
    assert refusal(store) == ""


def test_a_store_that_is_for_looking_never_calls_a_policy_checked(replicas):
    home = Home(replicas.start(owners(ADA)).file.parent)
    for store in (home.open_store(lenient=True), home.open_store_to_freeze("../store")):
        with closing(store), store.read() as tx:
            assert tx.unchecked_policy is store.loaded_policy(tx)
            with pytest.raises(Unavailable):
                tx.policy  # noqa: B018
            with pytest.raises(ValueError, match="owners"):
                Gate(store, None)
            assert isinstance(store.checked_policy(tx), str)
