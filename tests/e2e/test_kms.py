"""AWS KMS as an operator and an agent meet it."""

import json
import re
from pathlib import Path

import pytest

from hardware.kms.spec import KmsSpec
from signerd_client import Unavailable
from tests.support.kms import FLAG, Kms
from tests.support.signer import SHOP, RunningSigner, challenge, policy_text

pytestmark = pytest.mark.slow


@pytest.fixture
def kms():
    with Kms() as kms:
        yield kms


@pytest.fixture
def signer(kms, tmp_path):
    with RunningSigner(tmp_path, *FLAG) as signer:
        yield signer


def test_no_fault_costs_budget_or_needs_a_restart(kms, signer):
    signer.add_agent()
    signer.apply(policy_text(budgets='{ "24h" = "0.01" }', max_payment='"0.01"'))
    assert "1 key with the pinned address" in signer.cli("doctor").out
    with signer.start().client() as client:
        for fault, cause in [
            ("ThrottlingException", "throttling"),
            ("DisabledException", "disabled"),
            ("ExpiredTokenException", "expired"),
        ]:
            kms.fail["Sign"] = 400, fault
            with pytest.raises(Unavailable, match=cause):
                client.authorize(url=f"{SHOP}/{fault}", header=challenge(), request_id=fault)
        kms.fail.clear()
        client.authorize(url=f"{SHOP}/report", header=challenge(), request_id="the-whole-budget")
    assert len(signer.journal("payment.signed")) == 1
    assert signer.json("device", "list")[0]["kind"] == "kms"


def test_imported_material_is_not_adopted_unless_the_operator_says_so(kms, signer):
    kms.imported.add(arn := kms.new_key())
    signer.cli("device", "add", "second", *FLAG)
    options = "--device", "second", "--key", arn
    assert "--allow-extractable" in signer.cli("agent", "add", "a", "--no-credential", *options, check=False).err
    signer.add_agent("a", *options, "--allow-extractable")
    assert "key of a: It has material that was imported" in signer.cli("doctor").out
    assert not kms.calls["ScheduleKeyDeletion"]


def test_a_key_that_may_not_sign_gets_no_address_and_is_deleted(kms, signer):
    kms.fail["Sign"] = 400, "AccessDeniedException"
    ran = signer.cli("agent", "add", "a", "--no-credential", check=False)
    assert "kms:Sign" in ran.err
    assert "0x" not in ran.out + ran.err
    assert kms.admin("DescribeKey", KeyId=kms.requests["Sign"]["KeyId"])["KeyMetadata"]["KeyState"] == "PendingDeletion"


LAG = "NotFoundException", "KMSInvalidStateException"


def test_a_new_key_that_is_not_there_yet_is_waited_for_at_every_call(kms, signer):
    kms.lag = {action: [*LAG] for action in ("DescribeKey", "GetPublicKey")} | {"Sign": [*LAG, *LAG]}
    signer.add_agent()
    assert not any(kms.lag.values())
    assert (kms.calls["CreateKey"], kms.calls["ScheduleKeyDeletion"]) == (1, 0)


def test_a_new_key_that_never_becomes_usable_is_deleted_once_kms_can_find_it(kms, signer, monkeypatch):
    monkeypatch.setattr(KmsSpec, "NEW_KEY_LAG", 3)
    kms.fail["Sign"], kms.lag["ScheduleKeyDeletion"] = (400, LAG[0]), [LAG[0]]
    assert "no such key" in signer.cli("agent", "add", "a", "--no-credential", check=False).err
    assert kms.admin("DescribeKey", KeyId=kms.requests["Sign"]["KeyId"])["KeyMetadata"]["KeyState"] == "PendingDeletion"


def test_the_documented_key_policy_is_on_a_key_from_its_start(kms, signer):
    policy = re.search(r"```json\n(.*?)```", (Path(__file__).parents[2] / "docs/reference/kms.md").read_text(), re.S)[1]
    assert "kms_key_policy" in signer.cli("doctor").out
    signer.configure(sections='kms_key_policy = "key-policy.json"')
    assert "key-policy.json" in signer.cli("agent", "add", "a", "--no-credential", check=False).err
    for broken in ("", policy[:-10], policy.replace(':root" }', ':role/signerd-keeper" }')):
        (signer.home / "key-policy.json").write_text(broken)
        assert "key-policy.json" in signer.cli("agent", "add", "a", "--no-credential", check=False).err
    (signer.home / "key-policy.json").write_text(policy, encoding="utf-8-sig")
    signer.add_agent("a")
    assert kms.calls["CreateKey"] == 1
    assert json.loads(kms.requests["CreateKey"]["Policy"]) == json.loads(policy)
    assert "kms_key_policy" not in signer.cli("doctor").out
