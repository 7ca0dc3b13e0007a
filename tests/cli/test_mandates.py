"""Signed policies, with the real ssh-keygen."""

import base64
import json
import secrets
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signerd.admin import kill_switch
from signerd.core import policies
from signerd.core.mandates import in_force, owners
from signerd.core.store.tables import core
from signerd.errors import SignerdError, Unavailable
from signerd_client import SignerError
from tests.support.desk import SHELL
from tests.support.signer import PAYEE, SHOP, RunningSigner, challenge, eventually, policy_text


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name, kind in {"owner": "ed25519", "second": "ed25519", "stranger": "ed25519", "rsa": "rsa"}.items():
        subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-C", "a b", "-f", folder / name], check=True)
    return folder


def sign(keys, file, key="owner", namespace=owners.NAMESPACE, *options):
    Path(f"{file}.sig").unlink(missing_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-Y", "sign", "-n", namespace, "-f", keys / key, *options, file], check=True)
    return file


class Owned(RunningSigner):
    def __init__(self, folder, keys):
        super().__init__(folder)
        self.add_agent()
        self.apply(policy_text())
        self.keys, self.id, self.serial = keys, self.json("status")["signer"], 0
        self._settings = (self.home / "signerd.toml").read_text()

    def set_owners(self, *names):
        lines = [(self.keys / f"{name}.pub").read_text() for name in names]
        (self.folder / "settings").write_text(f"owners = {json.dumps(lines)}\n{self._settings}")
        (self.folder / "settings").replace(self.home / "signerd.toml")

    def draft(self, top=None, save=str.encode):
        self.serial += 1
        file = self.folder / f"policy {self.serial}.toml"
        top = f'signer = "{self.id}"\nserial = {self.serial}' if top is None else top
        file.write_bytes(save(policy_text(top=top)))
        return file

    def refusal(self, file, *options):
        before = self.journal("policy.applied")
        ran = self.cli("policy", "apply", file, "--yes", *options, check=False)
        assert ran.code == 1 and self.journal("policy.applied") == before
        return ran.err

    def loaded(self):
        with self.store().read() as tx:
            return tx.policy


@pytest.fixture(scope="module")
def shared(tmp_path_factory, keys):
    return Owned(tmp_path_factory.mktemp("mandates"), keys)


@pytest.fixture
def signer(shared, keys):
    shared.set_owners("second", "owner")
    shared.cli("policy", "apply", sign(keys, shared.draft()), "--yes")
    return shared


@pytest.mark.parametrize(
    "save", [lambda text: text.encode("utf-8-sig"), lambda text: ("# é\n" + text).replace("\n", "\r\n").encode()]
)
def test_a_file_saved_on_windows_keeps_its_signature(signer, keys, save):
    file = sign(keys, signer.draft(save=save), "owner", owners.NAMESPACE, "-O", "hashalg=sha256")
    signature = Path(f"{file}.sig").rename(signer.folder / "elsewhere")
    signature.write_bytes(save(signature.read_text()).removeprefix("# é\r\n".encode()))
    signer.cli("policy", "apply", file, "--signature", signature, "--yes")
    assert signer.loaded().serial == signer.serial
    listed = subprocess.run(["ssh-keygen", "-lf", keys / "owner.pub"], capture_output=True, text=True).stdout
    assert signer.journal("policy.applied")[-1]["owner"] == listed.split()[1]
    assert "in force already" in signer.cli("policy", "apply").out


@pytest.mark.parametrize(
    ("how", "said"),
    [
        (["stranger"], "not among the owners"),
        (["rsa"], "made with an RSA key"),
        (["owner", "git"], 'for the namespace "git"'),
    ],
)
def test_no_other_signature_will_do(signer, keys, how, said):
    assert said in signer.refusal(sign(keys, signer.draft(), *how))


@pytest.mark.parametrize(("old", "new", "said"), [(b"100.00", b"900.00", "edited"), (b"\n", b"\r\n", "line endings")])
def test_a_file_changed_after_signing_is_refused(signer, keys, old, new, said):
    file = sign(keys, signer.draft())
    file.write_bytes(file.read_bytes().replace(old, new))
    assert said in signer.refusal(file)


def test_a_policy_for_another_signer_or_an_old_one_is_refused(signer, keys):
    applied, ours = signer.serial, f'signer = "{signer.id}"\n'
    for top, said in {
        'signer = "signer-0"\nserial = 999': "not this signer",
        "serial = 999": "names no signer",
        ours: f"has no serial. Write serial = {applied + 1}",
        f"{ours}serial = {applied} # again": f"{applied} was applied",
        f"{ours}serial = 0": f"{applied} was applied",
    }.items():
        assert said in signer.refusal(sign(keys, signer.draft(top)))


def test_a_spell_without_owners_does_not_reset_the_serial(signer, keys):
    old = signer.folder / f"policy {signer.serial}.toml"
    signer.set_owners()
    assert "lists no owners" in signer.refusal(signer.draft(), "--signature", f"{old}.sig")
    signer.apply(policy_text(top="serial = 0"))
    signer.set_owners("owner")
    assert "was applied" in signer.refusal(old)


def test_no_caller_applies_an_unsigned_policy(signer):
    file = signer.draft()
    assert f"ssh-keygen -Y sign -n signerd-policy -f ~/.ssh/id_ed25519 '{file}'" in signer.refusal(file)
    assert "needs the signature" in signer.cli("policy", "check", file).out
    with pytest.raises(SignerdError, match="needs the signature"), signer.store().write() as tx:
        policies.apply(tx, SHELL, in_force.parse(file.read_text(), "draft"), "draft")


def test_neither_an_older_nor_an_edited_policy_in_the_store_is_loaded(signer, keys):
    def put_in_force(**change):
        with signer.store().write(uses_policy=False) as tx:
            row = older._replace(id=tx.state.policy_id + 1, **change)
            tx.session.execute(core.policies.insert(), row._asdict())
            tx.state.policy_id, tx.state.policy_hash = row.id, row.hash

    with signer.store().read() as tx:
        older = tx.stored_policy()
    signer.cli("policy", "apply", sign(keys, signer.draft()), "--yes")
    put_in_force(serial=10**6)
    with pytest.raises(Unavailable, match=f"{signer.serial} was applied"):
        signer.loaded()
    looser = in_force.parse(older.text.replace("100.00", "900.00").replace("serial = ", "serial = 9"), "edit")
    put_in_force(text=looser.text, hash=looser.hash)
    with pytest.raises(Unavailable, match="edited after it was signed"):
        signer.loaded()


def test_the_daemon_signs_nothing_without_a_mandate_and_can_still_be_frozen(tmp_path, keys):
    def answer():
        try:
            return client.authorize(url=SHOP, header=challenge(), request_id=secrets.token_hex()) and "signed"
        except SignerError as error:
            return str(error)

    with Owned(tmp_path, keys).start() as signer, signer.client() as client:
        assert answer() == "signed"
        signer.set_owners("owner")
        eventually(lambda: "none of them signed it" in answer())
        assert "ssh-keygen -Y sign" in signer.cli("policy", "show").err
        assert "ssh-keygen -Y sign" in signer.cli("status").err
        assert PAYEE in signer.cli("freeze", "--payee", "shop").out
        with signer.store().read() as tx:
            assert kill_switch.target(tx, payee="shop").addresses == (PAYEE,)
        signer.cli("freeze")
        signer.cli("unfreeze")
        signer.cli("unfreeze", "--payee", "shop")

        signer.cli("policy", "apply", sign(keys, signer.draft()), "--yes")
        assert answer() == "signed"
        signer.set_owners("second")
        eventually(lambda: "not among the owners" in answer())


def wire(*parts):
    return b"".join(len(part).to_bytes(4) + part for part in parts)


def armored(blob):
    return f"-----BEGIN SSH SIGNATURE-----\n{base64.b64encode(blob).decode()}\n-----END SSH SIGNATURE-----\n"


@pytest.fixture(scope="module")
def example(keys):
    (keys / "text").write_text("text")
    lines = Path(f"{sign(keys, keys / 'text')}.sig").read_text().splitlines()
    return (keys / "owner.pub").read_text(), base64.b64decode("".join(lines[1:-1]))


def test_no_unusable_owner_is_passed_over(keys, example):
    owner, blob = example
    for line, said in {
        (keys / "rsa.pub").read_text(): "entry 2 is an RSA key",
        "sk-ssh-ed25519@openssh.com AAAA": "entry 2 is a hardware",
        (keys / "owner").read_text(): "entry 2 is a private key",
        owner[:60]: "entry 2 is cut short",
        "~/.ssh/id_ed25519.pub": "entry 2 is not a public key",
    }.items():
        with pytest.raises(SignerdError, match=said):
            owners.owner_of("text", armored(blob), [owner, line], "file")


def test_a_hardware_keys_signature_is_named_as_such(example):
    key = wire(b"sk-ssh-ed25519@openssh.com", bytes(32), b"ssh:")
    blob = b"SSHSIG\0\0\0\1" + wire(key, b"signerd-policy", b"", b"sha512", b"")
    with pytest.raises(SignerdError, match="made with a hardware"):
        owners.owner_of("text", armored(blob), [example[0]], "file")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, 190), st.integers(0, 4), st.binary(max_size=4))
def test_no_mangled_signature_passes_or_crashes(example, at, cut, inserted):
    owner, blob = example
    mangled = blob[:at] + inserted + blob[at + cut :]
    if mangled == blob:
        assert owners.owner_of("text", armored(mangled), [owner], "file").startswith("SHA256:")
    else:
        with pytest.raises(SignerdError):
            owners.owner_of("text", armored(mangled), [owner], "file")
