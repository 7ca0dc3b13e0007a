"""The policy that `init` writes, and secrets as an orchestrator mounts them."""

import re
import tomllib

import pytest

from hardware.hsm.softhsm import create_token
from signerd.admin.first_run import STARTER_POLICY
from tests.support.signer import RunningSigner

pytestmark = pytest.mark.slow


def test_the_starter_policy_is_strict_and_its_examples_work_once_uncommented(tmp_path):
    signer = RunningSigner(tmp_path)
    text = (signer.home / "policy.toml").read_text()
    assert text == STARTER_POLICY
    assert tomllib.loads(text)["defaults"] == {"duplicates": "ask", "risk": {"price_jump": "ask"}}
    signer.add_agent("researcher")
    signer.apply(text := re.sub(r"(?m)^# (?=\[|\w+ = )", "", text))
    assert tomllib.loads(text)["agents"]["researcher"]["payees"] == ["shop"]


def test_a_pin_mounted_as_kubernetes_mounts_it_works_and_can_be_swapped(tmp_path, monkeypatch):
    uri, conf = create_token(tmp_path / "token")
    monkeypatch.setenv("SOFTHSM2_CONF", str(conf))
    mount = tmp_path / "secrets"

    def publish(edition):
        (mount / edition).mkdir(parents=True)
        (mount / edition / "pin").write_text((tmp_path / "token/pin").read_text().strip())
        (mount / edition / "pin").chmod(0o440)
        (mount / "..new").symlink_to(edition)
        (mount / "..new").replace(mount / "..data")

    publish("..1")
    (mount / "pin").symlink_to("..data/pin")
    signer = RunningSigner(tmp_path / "signer", "--pkcs11", uri.replace("token/pin", "secrets/pin"))
    signer.add_agent("a")
    publish("..2")
    (mount / "..1/pin").unlink()
    assert "1 key with the pinned address" in signer.cli("doctor").out
    assert sorted(path.name for path in mount.iterdir()) == ["..1", "..2", "..data", "pin"]
