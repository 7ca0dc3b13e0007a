"""`signerd backup --encrypt-to`, and `restore --identity`."""

import pyrage
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from signerd.backup import restore, save


@pytest.fixture
def key(tmp_path):
    """A recipient. Its identity is in the file `key`, as an editor on Windows would save what age-keygen wrote."""
    identity = pyrage.x25519.Identity.generate()
    (tmp_path / "key").write_text(f"\ufeff# public key: {identity.to_public()}\r\n{identity} \r\n")
    return str(identity.to_public())


def with_the_authoritys_key(fleet, folder):
    secret = (fleet.home / "ca.key").read_bytes().splitlines()[1]
    return [path for path in folder.rglob("*") if path.is_file() and secret in path.read_bytes()]


def test_each_recipient_can_restore_it(fleet, key, tmp_path):
    ssh, formats = Ed25519PrivateKey.generate(), serialization
    secret = ssh.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption())
    (tmp_path / "ssh").write_bytes(secret)
    public = ssh.public_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH)
    (tmp_path / "ssh.pub").write_bytes(b"# on call\r\n%b ada@laptop\r\n" % public)
    fleet.pay("ann")
    made = fleet.json("backup", tmp_path, "--encrypt-to", key, "--encrypt-to", tmp_path / "ssh.pub")
    assert made["file"].endswith(".backup.age")
    for name in ("key", "ssh"):
        home = "--home", tmp_path / f"from-{name}"
        fleet.cli("restore", made["file"], "--identity", tmp_path / name, *home)
        assert fleet.json("audit", "verify", "--head", made["head"], *home)["ok"]
        assert len(fleet.json("payments", *home)) == 1
        assert (home[1] / "ca.key").read_text() == (fleet.home / "ca.key").read_text()


def test_no_file_holds_plain_text_at_any_moment_when_a_kill_could_come(fleet, key, tmp_path, monkeypatch):
    looks = []

    def look_after(module, name):
        step = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *given: (step(*given), looks.append(with_the_authoritys_key(fleet, tmp_path)))
        )

    look_after(save, "encrypt")
    look_after(restore, "decrypt")
    fleet.cli("backup", tmp_path / "backup", "--encrypt-to", key)
    fleet.cli("restore", tmp_path / "backup", "--identity", tmp_path / "key")
    assert [*looks, with_the_authoritys_key(fleet, tmp_path)] == [[fleet.home / "ca.key"]] * 3


def test_a_wrong_key_or_a_damaged_file_changes_nothing(fleet, key, tmp_path):
    fleet.cli("backup", backup := tmp_path / "backup", "--encrypt-to", key)
    (tmp_path / "other").write_text(str(pyrage.x25519.Identity.generate()))
    (tmp_path / "public").write_text(key)
    (tmp_path / "short").write_bytes(backup.read_bytes()[:-100])
    before = fleet.journal()
    for arguments, said in {
        (backup,): "--identity FILE",
        (backup, "--identity", tmp_path / "other"): "cannot be decrypted",
        (backup, "--identity", tmp_path / "public"): "is not an identity",
        (tmp_path / "short", "--identity", tmp_path / "key"): "cannot be decrypted",
    }.items():
        assert said in fleet.cli("restore", *arguments, check=False).err
    assert fleet.journal() == before


def test_a_bad_recipient_never_gives_a_plain_backup_or_shows_a_secret(fleet, key, tmp_path):
    (tmp_path / "empty").touch()
    for given in ("", key[:-1], tmp_path / "empty", tmp_path / "key", pyrage.x25519.Identity.generate()):
        ran = fleet.cli("backup", tmp_path / "backup", "--encrypt-to", given, check=False)
        assert "--encrypt-to" in ran.err and "AGE-SECRET" not in ran.err
    assert not (tmp_path / "backup").exists()
