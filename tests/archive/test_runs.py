"""A run that is stopped, overtaken or given a bad disk loses nothing, and each state on its way is whole."""

import errno
import gzip
import json
import shutil
import sqlite3
from contextlib import closing, suppress

import pyrage
import pytest

from signerd.archive import files, run
from signerd.core import clock, refunds
from signerd.core.archives import checkpoint, choosing, removing
from signerd.core.gate.next_step import next_step, past_of
from signerd.core.store import copying
from signerd.errors import SignerdError
from signerd.notify import channels, events, notifier
from signerd.notify.channels import Position
from signerd.notify.destinations import Destination
from signerd.queries import status
from signerd.settings.sections import WebhookSettings
from tests.support.archiving import DAY, FEBRUARY, MARCH, archive, audit, count, lines_of, sql, statements
from tests.support.desk import HOUR, SHELL, request

ARCHIVED = {"journal", "purchases", "payments", "approvals", "records", "tasks", "movements"}
KEPT = {
    "what stands in for the archived": "archives archived_sums archived_outflows archived_keys",
    "the registry, and every policy": "state policies wallets agents rotations credentials freezes customers",
    "the console's people and settings": "operators passkeys console_address console_channels",
    "made by operators or alarms, with no agent's words, and read by the books": "transfers permits refunds alarms",
    "one row for each daemon, node, token or budget": "daemons safeguards nodes holdings balances covers totals",
    "bounded, and of hashes and counts alone": "route_prices price_watch denial_runs lookups",
    "one row for each address that a wallet paid before a restore": "forgotten",
    "rows go when they end": "unfinished job_links task_holders ceilings verdicts console_tokens",
}
# By how their kinds start. An entry that a decision or the audit reads belongs in `choosing.KEPT_KINDS` instead.
ENTRIES_THAT_LEAVE = {
    "approval": "requested repeated ended denied endorsed approved withdrawn granted grant_ended",
    "payment": "signed denied repeated voided reported settled expired cancelled",
    "spending": "outside explained confirmed assigned",
    "operator": "added invited removed enrolled signed_in signed_out",
    "task": "opened reopened ended",
    "customer": "added changed",
    "sign_in": "signed denied",
    "clock": "fault accepted disputed",
    "chain": "down up accepted",
    "store": "backed_up confirmed moved",
    "daemon": "started stopped lost",
    "device": "up down added pin_retried",
    "job": "up down",
    "": "freeze unfreeze denials.counted console.started wallet.low cancel.signed calls.refused price.rose "
    "review.objected",
}


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def one_row_at_a_time(monkeypatch):
    for kind, (remove, _) in run._REMOVALS.items():
        monkeypatch.setitem(run._REMOVALS, kind, (remove, 8 if kind == "entry" else 1))


def two_months(desk):
    desk.apply(approval='{ at = "0.50" }', budgets='{ "365d" = "9.00" }')
    for month in "ab":
        job = desk.open_task(name=f"job {month}")
        desk.paid(f"{month}1", by=desk.open_task(by=job))
        desk.approve(desk.pay(f"{month}2", 600_000, by=job))
        desk.resolve(desk.paid(f"{month}2", 600_000, by=job).payment, "settled")
        desk.pay(f"{month}3", 10**7)
        desk.freeze("writer")
        desk.unfreeze("writer")
        desk.wait(25 * DAY)


def after_each_transaction(monkeypatch, work):
    act = run.act

    def watched(store, actor, action, *arguments):
        result = act(store, actor, action, *arguments)
        work(action)
        return result

    monkeypatch.setattr(run, "act", watched)


def figures(desk):
    with desk.elsewhere().read() as tx:
        return statements(desk), [each.spent for each in status.every_gauge(tx)]


def test_every_table_is_archived_or_kept_for_a_reason():
    kept = {name for names in KEPT.values() for name in names.split()}
    assert {table.name for table in copying.every_table()} == ARCHIVED | kept


def test_every_kind_of_entry_is_kept_or_known_to_be_needed_by_nothing():
    known = {f"{start}.{end}".lstrip(".") for start, ends in ENTRIES_THAT_LEAVE.items() for end in ends.split()}
    assert events._every_kind() - known == choosing.KEPT_KINDS


def test_every_state_between_two_transactions_is_whole(desk, tmp_path, monkeypatch):
    two_months(desk)
    before, seen, journal = figures(desk), [], desk.journal()

    def check(action):
        seen.append(action)
        assert audit(desk, tmp_path) == [] and figures(desk) == before
        with desk.elsewhere().read() as tx:
            for name in ("a1", "b2"):
                asked, past = request(name, 1), past_of(tx, "researcher", None, name)
                assert next_step(tx, tx.registry.accounts["researcher"], asked, past).denial.tag.startswith("request.")

    after_each_transaction(monkeypatch, check)
    written = archive(desk, tmp_path, MARCH).written
    assert [each.archive.month for each in written] == ["2027-01", "2027-02"]
    assert {remove for kind, (remove, _) in run._REMOVALS.items() if kind != "movement"} < set(seen)
    assert [count(desk, table) for table in ARCHIVED - {"journal"}] == [0] * 6
    assert [entry for each in written for entry in lines_of(each.path, "entry")] == list(map(json.loads, journal))
    assert not [name for name in lines_of(written[0].path, "purchase")[0]["payments"][0] if "signature" in name]


@pytest.mark.parametrize("last", [checkpoint.begin, removing.remove_purchases, removing.remove_entries])
def test_a_killed_run_is_finished_by_one_with_another_folder_and_recipient(local, tmp_path, monkeypatch, last):
    def kill(action):
        if action is last:
            raise Killed

    two_months(local)
    before, identity = figures(local), pyrage.x25519.Identity.generate()
    with monkeypatch.context() as patch, pytest.raises(Killed):
        after_each_transaction(patch, kill)
        archive(local, tmp_path / "first", MARCH)
    left = {each["request_id"] for each in local.entries("payment.signed")}
    outcome = archive(local, tmp_path / "second", MARCH, recipients=[identity.to_public()])
    assert "did not finish" in outcome.warnings[0] and figures(local) == before

    plain = [gzip.decompress(pyrage.decrypt(each.path.read_bytes(), [identity])) for each in outcome.written]
    moved = [json.loads(line).get("purchase") for text in plain for line in text.splitlines()]
    assert {each["request_id"] for each in moved if each} == left and not local.entries("payment.denied")
    (tmp_path / "key").write_text(str(identity))
    assert audit(local, tmp_path / "first", tmp_path / "second", identity=tmp_path / "key") == []
    assert audit(local, tmp_path / "second", identity=tmp_path / "key") == ["archive.missing"]
    with pytest.raises(SignerdError, match="--identity"):
        audit(local, tmp_path / "first", tmp_path / "second")


@pytest.mark.parametrize("moment", [removing.end_overdue, checkpoint.begin, removing.remove_purchases, "written"])
def test_of_two_runs_at_once_one_goes_on_and_nothing_is_counted_twice(local, tmp_path, monkeypatch, moment):
    def overtake(action):
        if action == moment and not done:
            done.append(True)
            archive(local, tmp_path, MARCH)

    two_months(local)
    before, done, read_back = figures(local), [], run._read_back
    after_each_transaction(monkeypatch, overtake)
    monkeypatch.setattr(run, "_read_back", lambda *given: overtake("written") or read_back(*given))
    monkeypatch.setattr(run.scrub, "scrub", lambda *_: None)  # it would wait for the other run's snapshot
    with suppress(checkpoint.Overtaken):
        archive(local, tmp_path, MARCH)
    assert done and figures(local) == before and audit(local, tmp_path) == [] and count(local, "payments") == 0
    assert len(list(tmp_path.glob("*.gz"))) == count(local, "archives")


def test_a_purchase_that_changes_after_it_was_written_stays_for_the_next_run(local, tmp_path):
    payment = local.paid(amount=50_000).payment
    local.wait(30 * DAY)

    def refund(_):
        local.operate(refunds.apply, payment.id, "0x" + "ab" * 32, 20_000, ())

    run.archive(run.Job(local.elsewhere(), SHELL, FEBRUARY, tmp_path, tmp_path), refund)
    assert count(local, "payments") == 1 and audit(local, tmp_path) == []
    archive(local, tmp_path)
    assert count(local, "payments") == 0 and audit(local, tmp_path) == []
    assert statements(local)[1]["total"]["spent"] == "0.03"


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.parametrize("fault", ["full", "flips a byte"])
def test_nothing_leaves_the_store_if_the_disk_fails(local, tmp_path, monkeypatch, fault, encrypted):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def flipped(path):
        data = bytearray(path.read_bytes())
        data[len(data) * 3 // 4] ^= 1
        path.write_bytes(data)

    two_months(local)
    write, encrypt = files.write, files.encryption.encrypt
    if fault == "full":
        monkeypatch.setattr("os.fsync", full)
    elif encrypted:
        monkeypatch.setattr(files.encryption, "encrypt", lambda *given: encrypt(*given) or flipped(given[1]))
    else:
        monkeypatch.setattr(files, "write", lambda *given: (write(*given), flipped(given[1]))[0])
    recipients = [pyrage.x25519.Identity.generate().to_public()] * encrypted
    with pytest.raises(SignerdError, match=r"No space|read back|decrypted"):
        archive(local, tmp_path / "out", recipients=recipients)
    assert (count(local, "archives"), count(local, "payments")) == (0, 4) and not list((tmp_path / "out").iterdir())


def test_a_store_that_fails_its_audit_is_not_archived(local, tmp_path):
    two_months(local)
    sql(local, "UPDATE payments SET cost = 1 WHERE id = 1")
    with pytest.raises(SignerdError, match="fails its audit"):
        archive(local, tmp_path)


def test_a_damaged_file_is_not_archived(local, tmp_path):
    two_months(local)
    local.database.close()
    with closing(sqlite3.connect(local.database.path)) as plain:
        plain.executescript("PRAGMA writable_schema = ON; DELETE FROM sqlite_master WHERE name = 'payments_origin'")
    with pytest.raises(SignerdError, match="is damaged"):
        archive(local, tmp_path)


def test_a_time_that_an_agent_has_disputed_must_be_accepted_first(local, tmp_path):
    local.paid()
    local.wait(30 * DAY)
    assert local.operate(clock.refusal, "researcher", local.now - 30 * DAY)
    with pytest.raises(SignerdError, match="clock accept"):
        archive(local, tmp_path)
    local.operate(clock.accept_time)
    assert archive(local, tmp_path).written


def test_the_draft_of_a_run_that_was_killed_is_removed(local, tmp_path, monkeypatch):
    def die(*_):
        for draft in (tmp_path / "out").iterdir():
            shutil.copytree(draft, f"{draft}left")
        raise Killed

    two_months(local)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(run, "_read_back", die)
        archive(local, tmp_path / "out")
    assert len(list((tmp_path / "out").iterdir())) == 1
    assert [each.path for each in archive(local, tmp_path / "out").written] == list((tmp_path / "out").iterdir())


def webhook(*kinds, name="hook"):
    settings = WebhookSettings(url="http://127.0.0.1:1", secret="whsec_" + "a" * 44, kinds=list(kinds))
    return Destination("webhook 1", name, settings)


def test_a_channel_of_another_replica_is_waited_for_until_nobody_has_listed_it_for_a_month(desk, tmp_path):
    theirs = [webhook("payment.signed"), webhook("approval.*", name="idle")]
    notifier.register(desk.store, theirs)
    desk.paid()
    desk.wait(40 * DAY)
    notifier.register(desk.store, theirs)
    assert "another host" in archive(desk, tmp_path).warnings[0] and count(desk, "payments") == 1
    archive(desk, tmp_path, channels=[webhook("approval.*")])
    assert count(desk, "payments") == 1
    sql(desk, "UPDATE console_channels SET low_budgets = '[\"acme\"]'")
    desk.wait(31 * DAY)
    notifier.register(desk.store, theirs[1:])
    archive(desk, tmp_path)
    assert (count(desk, "payments"), audit(desk, tmp_path)) == (0, [])
    with desk.store.read() as tx:
        assert [channels.get(tx, each.id).low_budgets for each in theirs] == ["[]", '["acme"]']


def test_what_a_channel_has_yet_to_get_stays_but_an_idle_one_holds_up_nothing(local, tmp_path):
    local.paid("sent")
    with local.store.read() as tx:
        seq = tx.journal.head.seq
    for name in ("hook", "chat", "no longer listed"):
        channels.add(local.store, Position(name, seq))
    local.wait(HOUR)
    local.paid("unsent")
    local.freeze("writer")
    local.unfreeze("writer")
    local.wait(30 * DAY)
    with local.store.read() as tx:
        due = events.after(tx, seq)[0]

    outcome = archive(local, tmp_path, channels=[webhook("payment.*")])
    with local.store.read() as tx:
        assert events.after(tx, seq)[0][: len(due)] == due
    assert f"Webhook 1 of signerd.toml has yet to get entry {seq + 1}" in outcome.warnings[0]
    assert count(local, "payments") == 1 and audit(local, tmp_path) == []
    archive(local, tmp_path, channels=[webhook("approval.*"), Destination("channel 1", "chat", "json://127.0.0.1:1")])
    assert count(local, "payments") == 0 and local.entries("freeze") and audit(local, tmp_path) == []
