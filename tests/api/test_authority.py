"""Renewing a credential, and replacing the authority, by the steps of docs/reference/deployment.md."""

import shutil

import pytest

from signerd_client import Signer, Unauthenticated, Unavailable
from tests.support.signer import RunningSigner, policy_text
from tests.support.traffic import check_books, pay

pytestmark = pytest.mark.slow


@pytest.fixture
def signer(tmp_path):
    with RunningSigner(tmp_path) as signer:
        signer.add_agent()
        signer.apply(policy_text())
        yield signer.start()


def test_a_renewed_credential_needs_no_restart_of_either_side(signer):
    (old,) = signer.json("credential", "list")
    with signer.client() as client:
        received = [pay(client)]
        signer.cli("credential", "issue", "researcher", "--out", signer.credential())
        signer.cli("credential", "revoke", old["id"])
        received.append(pay(client))
    check_books(signer, received)


def test_a_replaced_authority_lets_no_old_credential_in_and_forgets_no_spending(signer, tmp_path):
    old = shutil.copy(signer.credential(), tmp_path / "old.credential")
    shutil.copytree(signer.home, tmp_path / "before", ignore=lambda _, names: [n for n in names if n[:3] != "ca."])
    with Signer.from_file(old) as client:
        assert "--yes" in signer.cli("authority", "replace", check=False).err
        received = [pay(client, "before")]
        (signer.home / "ca.key").unlink()
        assert "revoked 1 credential" in signer.cli("authority", "replace", "--yes").out
        with pytest.raises(Unauthenticated):
            pay(client)
    signer.stop()
    signer.start()
    signer.cli("credential", "issue", "researcher", "--out", signer.credential())
    with Signer.from_file(old) as client, pytest.raises((Unauthenticated, Unavailable)):
        pay(client)
    with signer.client() as client:
        received += [pay(client), pay(client, "before")]
    assert received[-1].repeated
    assert signer.json("doctor")["ok"]
    check_books(signer, received)

    signer.stop()
    shutil.copytree(tmp_path / "before", signer.home, dirs_exist_ok=True)
    assert "is not the authority of the store" in signer.shell("serve", check=False).err
