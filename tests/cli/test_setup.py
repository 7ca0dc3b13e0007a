"""The commands of a first day, and their mistakes."""

import json
import stat
import subprocess
import sys

import pytest

from tests.support.signer import RunningSigner, policy_text


@pytest.fixture(scope="module")
def signer(tmp_path_factory):
    made = RunningSigner(tmp_path_factory.mktemp("setup"))
    made.add_agent()
    return made


def signerd(*arguments):
    return subprocess.run([sys.executable, "-m", "signerd", *map(str, arguments)], capture_output=True, text=True)


def test_nobody_but_the_owner_can_read_the_folder_or_a_credential(signer):
    files = [
        signer.home,
        signer.credential(),
        *(signer.home / name for name in ("ca.key", "signerd.db", "policy.toml")),
    ]
    assert [stat.S_IMODE(path.stat().st_mode) & 0o077 for path in files] == [0] * len(files)


def test_missing_home_is_a_sentence_and_no_traceback(tmp_path):
    done = signerd("freeze", "--home", tmp_path)
    assert done.returncode == 1 and "NOT FROZEN" in done.stderr and "signerd init" in done.stderr
    assert "Traceback" not in done.stderr


def test_init_that_fails_leaves_nothing_in_the_way(tmp_path):
    uri = f"pkcs11:token=a?module-path={tmp_path}/none.so&pin-source={tmp_path}/pin"
    assert signerd("init", "--pkcs11", uri, "--home", tmp_path).returncode == 1
    done = signerd("init", "--softhsm", "--home", tmp_path)
    assert done.returncode == 0 and "systemctl enable --now signerd" in done.stdout


def test_init_does_not_lock_others_out_of_a_shared_folder(tmp_path):
    (theirs := tmp_path / "theirs").touch()
    tmp_path.chmod(0o755)
    assert "open to other accounts" in signerd("init", "--softhsm", "--home", tmp_path).stderr
    assert "not a folder" in signerd("init", "--softhsm", "--home", theirs).stderr
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755
    assert list(tmp_path.iterdir()) == [theirs]


def test_a_broken_character_or_a_huge_number_gives_no_traceback(signer, tmp_path):
    assert signerd("init", "--softhsm", "--home", tmp_path / "caf\udce9").stderr.startswith("error: An argument")
    assert signer.cli("payments", "--limit", 10**30, check=False).code == 2


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("init --softhsm", "never overwrites"),
        ("init", "--softhsm"),
        ("agent add researcher", "credential issue"),
        ("agent add Researcher", "exists"),
        ("agent add ../up", "starts with a letter"),
        ("agent add new --device nowhere", "softhsm"),
        ("agent add new --out /no/such/folder/file", "no folder"),
        ("agent add new --key=", "is empty"),
        ("agent add new --wallet=", "is empty"),
        ("agent add new --allow-extractable", "goes with --key"),
        ("init --softhsm --advertise a.example:1 --advertise [0::0]:1", "cannot dial"),
        ("status --home ~nobody-at-all/signer", "full path"),
        ("agent remove reseacher", "Did you mean researcher"),
        ("credential revoke 123", "credential list"),
        ("freeze reseacher", "NOT FROZEN"),
        ("freeze --payee shpo", "NOT FROZEN"),
        ("unfreeze", "Nothing is frozen"),
        ("approve 123", "signerd approvals"),
        ("payments --state paid", "settled"),
    ],
)
def test_mistake_is_named_and_changes_nothing(signer, command, says):
    before = signer.journal()
    ran = signer.cli(*command.split(), check=False)
    assert ran.code == 1 and says in ran.err
    assert signer.journal() == before


def test_credential_replaces_only_its_own_older_self(signer, tmp_path):
    (notes := tmp_path / "notes").write_text("mine")
    assert signer.cli("credential", "issue", "researcher", "--out", notes, check=False).code == 1
    assert notes.read_text() == "mine"
    old = json.loads(signer.credential().read_text())["id"]
    new = signer.json("credential", "issue", "researcher", "--out", signer.credential())["id"]
    states = {each["id"]: each["state"] for each in signer.json("credential", "list")}
    assert old != new and states[old] == states[new] == "valid"


def test_an_agents_credential_does_not_replace_a_guards(signer, tmp_path):
    for _ in range(2):
        signer.cli("credential", "issue", "--guard", "--out", tmp_path / "guard")
    ran = signer.cli("credential", "issue", "researcher", "--out", tmp_path / "guard", check=False)
    assert "would not be a renewal" in ran.err


def test_mistake_in_the_settings_does_not_disarm_the_kill_switch(tmp_path):
    signer = RunningSigner(tmp_path)
    store = signer.store()
    signer.configure(sections="[throttle]\ncalls = 3")
    assert "unknown key" in signer.cli("status", check=False).err
    assert "No payee is pinned at https://shop.example" in signer.cli("freeze", "--payee", "shop.example").err
    with store.read() as tx:
        assert [each.subject for each in tx.registry.freezes] == ["https://shop.example"]
    signer.configure(top="not toml")
    assert "NOT FROZEN. Stop every" in signer.cli("freeze", check=False).err


def test_removed_agent_keeps_its_wallet_and_its_name_is_not_reused(signer):
    address = signer.add_agent("intern")
    signer.cli("agent", "remove", "intern")
    assert "intern" not in [agent["name"] for agent in signer.json("agent", "list")]
    assert address in signer.cli("agent", "list", "--all").out
    assert "never reused" in signer.cli("agent", "add", "intern", check=False).err
    assert signer.add_agent("successor", "--wallet", "intern") == address


def test_status_warns_of_a_policy_file_that_is_not_in_force(signer):
    signer.apply(policy_text())
    assert signer.json("status")["warnings"] == []
    (signer.home / "policy.toml").write_text(policy_text(max_payment='"9"'))
    assert "differs from the policy in force" in signer.cli("status").err


def test_demo_shows_each_step_in_under_a_screen():
    done = signerd("demo")
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    results = [line.split()[0] for line in lines if line.startswith("   ")]
    assert results == ["SIGNED", "DENIED", "SAME", "DENIED", "DENIED", "INTACT"]
    assert len(lines) < 24 and lines[-1].strip() == "signerd serve"
