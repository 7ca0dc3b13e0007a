"""The alert rules and the docs name the metrics that a real daemon exports, and Prometheus fires the rules."""

import json
import re
import subprocess

import pytest

from signerd_client import Denied, Pending, PermissionDenied
from tests.support.chain import Anvil
from tests.support.signer import SHOP, STRANGER, RunningSigner, challenge, eventually, policy_text, unused_port
from tests.support.tools import ROOT, tool
from tests.support.traffic import pay
from tests.support.watching import families, is_serving, metric

RULES = ROOT / "deploy" / "alerts.yml"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The metrics of a sound daemon that has a chain node, and whose agent has paid and been refused."""
    options = "--softhsm", "--metrics", f"127.0.0.1:{unused_port()}"
    with Anvil() as chain, RunningSigner(tmp_path_factory.mktemp("alerts"), *options) as signer:
        signer.add_agent()
        signer.apply(policy_text(top="[teams.lab]", team='"lab"', approval='{ at = "0.50" }'))
        signer.configure(sections=f'[chains.base-sepolia]\nurl = "{chain.url}"\nconfirmations = 0\npoll = 0.2')
        chain.mint(signer.json("agent", "list")[0]["address"], 10_000_000)
        with signer.start().client() as client:
            client.authorize(url=SHOP, header=challenge(extra=None), request_id="warned")
            with pytest.raises(Pending):
                pay(client, amount=600_000)
            with pytest.raises(Denied):
                client.authorize(url=SHOP, header=challenge(pay_to=STRANGER), request_id="swapped")
            with pytest.raises(PermissionDenied):
                pay(client.for_agent("other"))
        eventually(lambda: is_serving(signer) and metric(signer, "signerd_reconciliation_lag_seconds") is not None, 120)
        eventually(lambda: metric(signer, "signerd_wallet_days_left") == 1000, 120)
        return families(signer)


def test_no_rule_names_a_metric_or_a_label_that_is_not_exported(exported):
    labels = {sample.name: set(sample.labels) for family in exported for sample in family.samples}
    for rule in RULES.read_text().split("- alert:")[1:]:
        names = set(re.findall(r"signerd_\w+", rule))
        assert names <= labels.keys()
        known = {"job"}.union(*(labels[name] for name in names))
        assert set(re.findall(r'\w+(?=!?=~?")|(?<=\$labels\.)\w+', rule)) <= known, rule


def test_the_docs_list_exactly_the_metrics_that_are_exported(exported):
    names = {family.name + "_total" * (family.type == "counter") for family in exported}
    listed = set(re.findall(r"`(signerd_\w+)`", (ROOT / "docs/reference/monitoring.md").read_text()))
    assert listed == {name for name in names if name.startswith("signerd_")}


# The metric (and tag) that changes after half an hour, its values from then on, and the alerts that must then fire.
CASES = [
    (None, "", []),
    ("up", "0x20", ["SignerdDown"]),
    ("signerd_store_up", "0x20", ["SignerdCannotSign"]),
    ("signerd_trouble", "1x20", ["SignerdCannotSign", "SignerdNeedsAttention"]),
    ("signerd_clock_fault", "1x20", ["SignerdClockJumped"]),
    ("signerd_device_up", "0x20", ["SignerdDeviceDown"]),
    ("signerd_job_up", "0x20", ["SignerdJobStopped"]),
    ("signerd_journal_entries", "1x20", ["SignerdJournalShrank"]),
    ("signerd_freezes", "1x20", ["SignerdFrozen"]),
    ("signerd_denials_total payee.changed", "1+1x20", ["SignerdSellerChangedAddress"]),
    ("signerd_denials_total payee.unknown", "1+1x20", ["SignerdPayeeRefused"]),
    ("signerd_denials_total payee.not_for_task", "1+1x20", ["SignerdPayeeRefused"]),
    ("signerd_denials_total budget.agent", "1+1x20", []),
    ("signerd_denials_total cap.price", "1+1x20", ["SignerdPriceRose"]),
    ("signerd_price_rises_total", "1+1x20", ["SignerdPriceRose"]),
    ("signerd_holds_total risk.price_jump", "1+1x20", ["SignerdPriceRose"]),
    ("signerd_warnings_total risk.price_jump", "1+1x20", ["SignerdPriceRose"]),
    ("signerd_calls_refused_total", "1+50x20", ["SignerdAgentThrottled"]),
    ("signerd_budget_left", "9x20", ["SignerdBudgetLow"]),
    ("signerd_wallet_days_left", "2x20", ["SignerdWalletLow"]),
    ("signerd_approvals_waiting", "1x20", ["SignerdApprovalsWaiting"]),
    ("signerd_reconciliation_lag_seconds", "4000x20", ["SignerdReconciliationLags"]),
    ("signerd_credential_expiry_timestamp_seconds", "86400x20", ["SignerdCredentialExpires"]),
    ("signerd_authority_expiry_timestamp_seconds", "86400x20", ["SignerdAuthorityExpires"]),
]


def test_prometheus_fires_each_alert_for_its_cause_and_for_no_other(exported, tmp_path):
    samples = [("up", {}, 1)] + [sample[:3] for family in exported for sample in family.samples]
    # The one agent that waits for a person is there for the metric of holds, and is not this test's subject.
    samples = [(name, labels, value * (name != "signerd_approvals_waiting")) for name, labels, value in samples]

    def case(changed, later, alerts, minute=50):
        series, (changed, _, tag) = [], (changed or "").partition(" ")
        for name, labels, value in samples:
            labels = {**labels, "job": "signerd"} | ({"status": "RESOURCE_EXHAUSTED"} if "status" in labels else {})
            labels |= {"tag": tag} if tag and name == changed else {}
            selector = ",".join(f"{key}={json.dumps(text)}" for key, text in labels.items())
            values = f"{value:f}x30 {later if name == changed else f'{value:f}x20'}"
            series.append({"series": f"{name}{{{selector}}}", "values": values})
        check = {
            "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts],
        }
        return {"name": f"{changed} {tag}", "interval": "1m", "input_series": series, "promql_expr_test": [check]}

    first_denial = case(None, "", ["SignerdSellerChangedAddress"], minute=5)
    suite = {"rule_files": [str(RULES)], "tests": [first_denial, *(case(*each) for each in CASES)]}
    (tmp_path / "suite.json").write_text(json.dumps(suite))
    done = subprocess.run([tool("promtool"), "test", "rules", tmp_path / "suite.json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {alert for *_, alerts in CASES for alert in alerts} == set(re.findall(r"alert: (\w+)", RULES.read_text()))
