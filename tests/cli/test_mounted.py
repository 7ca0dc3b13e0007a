"""`signerd init --from` and `store_file`. tests/deploy/test_container.py runs them as a container does."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pyrage
import pytest

from signerd.core import policies
from signerd.core.mandates import in_force
from signerd.errors import SignerdError
from signerd.home import running
from signerd.home.folder import Home
from tests.support.desk import SHELL
from tests.support.fleet import fleet_policy

URL = "postgresql://signerd:hunter2@127.0.0.1:1/signerd"


@pytest.fixture
def init(fleet, tmp_path):
    """Runs it on the folder `mounted`, for the folder `new`."""
    (tmp_path / "mounted").mkdir()
    (tmp_path / "mounted/signerd.toml").write_text("")
    (tmp_path / "mounted/policy.toml").write_text('currency = "USD"\n')
    return lambda *more: fleet.cli(
        "init", "--from", tmp_path / "mounted", "--home", tmp_path / "new", *more, check=False
    )


def test_a_second_run_changes_nothing_and_a_lost_store_is_not_made_anew(init, fleet, tmp_path):
    home = tmp_path / "new"
    assert init("--apply").code == 0
    before = fleet.json("audit", "head", "--home", home), (home / "ca.key").read_text()
    assert init("--apply").code == 0
    assert (fleet.json("audit", "head", "--home", home), (home / "ca.key").read_text()) == before
    (home / "signerd.db").rename(home / "lost")
    assert "would forget what was spent" in init().err
    assert not (home / "signerd.db").exists()


def test_a_policy_whose_stored_hash_is_damaged_is_applied_again(init, tmp_path):
    init("--apply")
    with closing(sqlite3.connect(tmp_path / "new/signerd.db")) as database, database:
        database.execute("UPDATE policies SET hash = 'damaged'")
    assert "is now in force" in init("--apply").out


def test_no_authority_is_overwritten_or_taken_for_another_stores(init, fleet, tmp_path):
    init()
    fleet.cli("authority", "create", tmp_path / "mounted")
    assert "not overwritten" in fleet.cli("authority", "create", tmp_path / "mounted", check=False).err
    assert "not overwritten" in init().err
    for name in ("ca.pem", "ca.key"):
        (tmp_path / "new" / name).unlink()
    assert "is not the authority of the store" in init().err


def test_with_owners_an_unsigned_policy_is_refused_before_any_key_is_made(init, tmp_path):
    (tmp_path / "mounted/signerd.toml").write_text('owners = ["ssh-ed25519 AAAA"]')
    (tmp_path / "mounted/policy.toml").write_text(fleet_policy())
    assert init().code == 0
    assert "needs the signature" in init("--apply").err


def test_replicas_need_a_mounted_authority_and_settings_come_from_the_file(init, tmp_path, postgres_server):
    (tmp_path / "mounted/signerd.toml").write_text(f'store = "{postgres_server.new_database()}"')
    assert "signerd authority create" in init().err
    assert "its signerd.toml names the device" in init("--store", "other.db").err


def test_two_jobs_may_apply_one_policy_at_once(fleet):
    store, draft = fleet.store(), in_force.parse(fleet_policy(red=["ann"]), "policy")
    with store.read() as tx:
        seen, before = tx.state.policy_id, len(fleet.journal("policy.applied"))
    for _ in range(2):
        policies.apply_reviewed(store, SHELL, draft, "policy", None, seen)
    assert len(fleet.journal("policy.applied")) == before + 1


@pytest.mark.parametrize("saved", [URL, f"{URL}\n", f"\ufeff {URL}\r\n\r\n"])
def test_the_url_comes_from_a_file_however_that_was_saved(tmp_path, saved):
    (tmp_path / "signerd.toml").write_text('store_file = "url"')
    (tmp_path / "url").write_text(saved, newline="")
    assert Home(tmp_path).store_location() == URL


@pytest.mark.parametrize(
    ("settings", "saved"),
    [
        ('store_file = "url"', ""),
        ('store_file = "url"', f"URL={URL}"),
        ('store_file = "url"', f"{URL}\n{URL}"),
        ('store_file = "url"\nstore = "signerd.db"', URL),
        ('store_file = "absent"', URL),
        (f'store_file = "{URL}"', URL),
    ],
)
def test_a_doubtful_url_is_refused_and_not_shown(tmp_path, settings, saved):
    (tmp_path / "signerd.toml").write_text(settings)
    (tmp_path / "url").write_text(saved)
    with pytest.raises(SignerdError) as refused:
        Home(tmp_path).store_location()
    assert "hunter2" not in str(refused.value)


def test_a_restore_names_its_new_store_in_the_urls_own_file(fleet, postgres_server):
    old, new, settings = postgres_server.new_database(), postgres_server.new_database(), fleet.home / "signerd.toml"
    fleet.cli("store", "move", old)
    settings.write_text(text := settings.read_text().replace(f'store = "{old}"', 'store_file = "url"'))
    (fleet.home / "url").write_text(old)
    fleet.cli("backup", fleet.folder / "backup")
    fleet.cli("restore", fleet.folder / "backup", "--store", new)
    assert ((fleet.home / "url").read_text(), settings.read_text()) == (f"{new}\n", text)


def test_a_restore_on_a_new_host_says_what_to_do_about_the_urls_file(fleet):
    fleet.cli("backup", fleet.folder / "backup")
    with closing(sqlite3.connect(fleet.folder / "backup")) as backup, backup:
        (table,) = backup.execute("SELECT name FROM sqlite_master WHERE name LIKE '%files'").fetchone()
        column = backup.execute(f"SELECT * FROM {table}").description[1][0]
        backup.execute(f"UPDATE {table} SET {column} = 'store_file = \"url\"' WHERE name = 'signerd.toml'")
    said = fleet.cli("restore", fleet.folder / "backup", "--home", fleet.folder / "lost", check=False).err
    assert "--store URL" in said and "--files-only" in said


def test_a_secret_key_given_in_place_of_its_file_is_not_shown(fleet):
    key = pyrage.x25519.Identity.generate()
    fleet.cli("backup", fleet.folder / "backup", "--encrypt-to", key.to_public())
    said = fleet.cli("restore", fleet.folder / "backup", "--identity", key, check=False).err
    assert "Put the key in a file" in said and str(key) not in said


@pytest.mark.parametrize("url", ["postgresql://me:{}@db/one", "postgresql://me@db/one?password={}&sslmode=require"])
def test_a_new_password_is_not_taken_for_another_store(tmp_path, url):
    assert running.is_same(tmp_path, url.format("old"), url.format("new"))
    assert not running.is_same(tmp_path, url.format("old"), url.format("old").replace("/one", "/two"))


def test_with_wait_it_outlasts_an_outage_but_not_a_wrong_name(init, fleet, tmp_path, postgres_server, monkeypatch):
    fleet.cli("authority", "create", tmp_path / "mounted")
    (tmp_path / "mounted/signerd.toml").write_text('store_file = "url"')
    (url := tmp_path / "mounted/url").write_text(postgres_server.url("absent"))
    monkeypatch.setattr(
        "signerd.home.folder.time", SimpleNamespace(sleep=lambda _: url.write_text(postgres_server.new_database()))
    )
    assert "does not exist" in init("--wait").err
    url.write_text(URL)
    assert init().code == 1
    ran = init("--wait")
    assert (ran.code, "Waiting" in ran.err, "hunter2" in ran.err) == (0, True, False)
