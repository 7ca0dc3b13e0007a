"""`signerd operator`."""

import pytest

from signerd.core import operators
from signerd.core.operators import Passkey
from tests.support.desk import SHELL
from tests.support.signer import RunningSigner


@pytest.fixture(scope="module")
def signer(tmp_path_factory):
    return RunningSigner(tmp_path_factory.mktemp("operators"))


def works(signer, link):
    with signer.store().read() as tx:
        return operators.holder(tx, "link", link.rpartition("/")[2]) is not None


def test_one_person_cannot_be_added_under_two_spellings(signer):
    assert signer.json("operator", "add", " Ana@Example.com ", "--role", "Approver")["name"] == "ana@example.com"
    assert "an operator already" in signer.cli("operator", "add", "ANA@example.com", "--role", "admin", check=False).err
    (listed,) = [each for each in signer.json("operator", "list") if each["name"] == "ana@example.com"]
    assert (listed["role"], listed["passkeys"]) == ("approver", 0)


@pytest.mark.parametrize("name", ["", "two words", "\u0430na", "<b>", "a" * 65])
def test_a_name_that_could_pass_for_another_is_refused(signer, name):
    assert "cannot be an operator's name" in signer.cli("operator", "add", name, "--role", "admin", check=False).err


def test_a_link_is_kept_nowhere_and_dies_with_its_operator(signer):
    link = signer.json("operator", "add", "bo", "--role", "admin")["link"]
    secret = link.rpartition("/")[2].encode()
    assert works(signer, link) and not any(secret in file.read_bytes() for file in signer.home.glob("signerd.db*"))
    assert 'Did you mean "bo"' in signer.cli("operator", "remove", "bob", check=False).err
    signer.cli("operator", "remove", "Bo")
    assert not works(signer, link) and "bo" not in [each["name"] for each in signer.json("operator", "list")]
    assert signer.journal("operator.removed")[-1]["operator"] == "bo"


def test_a_new_link_ends_the_old_one_and_only_reset_ends_a_passkey(signer):
    def passkeys():
        return next(each["passkeys"] for each in signer.json("operator", "list") if each["name"] == "cy")

    first = signer.json("operator", "add", "cy", "--role", "viewer")["link"]
    with signer.store().write() as tx:
        operators.save_passkey(tx, Passkey("id", "cy", "key", 0, 0))
        operators.console_started(tx, SHELL, "http://localhost:9000", is_local=False)
    second = signer.json("operator", "link", "cy")["link"]
    assert second.startswith("http://localhost:9000/link/")
    assert (works(signer, first), works(signer, second), passkeys()) == (False, True, 1)
    assert works(signer, signer.json("operator", "link", "cy", "--reset")["link"]) and passkeys() == 0
