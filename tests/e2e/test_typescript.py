"""The packed TypeScript client, installed in an agent's project, with the real daemon and the official seller."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from tests.support.chain import Anvil
from tests.support.official import REPORT, WEATHER, Official
from tests.support.signer import SHOP, RunningSigner, eventually, policy_text
from tests.support.tools import ROOT, free_port, tool

pytestmark = pytest.mark.slow

CLIENT = ROOT / "clients/typescript"
GUIDE = (ROOT / "docs/reference/typescript.md").read_text()
EXAMPLES = re.findall(r"```ts\n(.*?)```", GUIDE, re.S)

# Prints what one call of the paying fetch returned or threw.
BUY = """
import { Signer } from "signerd-client";
const [url, init] = process.argv.slice(2);
try {
  const response = await Signer.fromFile().fetch(url, JSON.parse(init));
  console.log(JSON.stringify({ body: await response.json(), ...response }));
} catch (error) {
  console.log(JSON.stringify({ message: error.message, ...error }));
}
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Packs a copy, since packing writes to the package's folder."""
    folder = tmp_path_factory.mktemp("agent")
    source = tmp_path_factory.mktemp("package")
    shutil.copytree(CLIENT, source, ignore=shutil.ignore_patterns("node_modules", "build", "dist"), dirs_exist_ok=True)
    (source / "node_modules").symlink_to(CLIENT / "node_modules")
    tarball = run(tool("npm"), "pack", "--silent", cwd=source).strip()
    assert tarball in GUIDE
    (folder / "package.json").write_text('{"type": "module"}')
    run(tool("npm"), "install", "--prefer-offline", "--no-audit", "--ignore-scripts", source / tarball, cwd=folder)
    (folder / "buy.js").write_text(BUY)
    return folder


@pytest.fixture(scope="module")
def market(project, tmp_path_factory):
    with Anvil() as chain, Official(chain) as shop, RunningSigner(tmp_path_factory.mktemp("signer")) as signer:
        agents = ("researcher", "writer")
        for name in agents:
            chain.mint(signer.add_agent(name), 10_000_000)
        signer.cli("credential", "issue", *agents, "--out", project / "gateway.credential")
        signer.apply(policy_text(agents, shop.url, shop.pay_to, approval='{ at = "0.50" }'))
        yield SimpleNamespace(chain=chain, shop=shop, signer=signer.start(), project=project)


@contextmanager
def paying(market, amount):
    before = market.chain.balance(market.shop.pay_to)
    yield
    assert market.chain.balance(market.shop.pay_to) - before == amount


@contextmanager
def node(market, *arguments, credential=None):
    environment = os.environ | {"SIGNERD_CREDENTIAL": str(credential or market.signer.credential())}
    command = [tool("node"), *arguments]
    with subprocess.Popen(command, cwd=market.project, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def output(process):
    text, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    return text


def buy(market, path, credential=None, **init):
    with node(market, "buy.js", market.shop.url + path, json.dumps(init), credential=credential) as process:
        return json.loads(output(process))


def test_the_payee_is_not_left_unpaid_nor_the_signer_untold(market):
    with paying(market, 20_000):
        bought = buy(market, "/echo", method="POST", body='{"city": "Tromsø"}', signerd={"labels": {"job": "7"}})
    assert bought["body"] == {"city": "Tromsø"}
    market.signer.cli("audit", "verify", "--head", bought["payment"]["receipt"]["journalHead"])
    assert bought["settlement"]["transaction"] in json.dumps(market.signer.journal())


def test_a_task_has_a_catalogue_and_its_denial_names_the_nearest_route(market):
    script = """
    import { Signer } from "signerd-client";
    const task = await Signer.fromFile().openTask({ budget: "0.05", prices: { shop: { "GET /report": "0.02" } } });
    const { nearest } = await task.fetch(process.argv[1]).catch((denied) => denied);
    const [{ payees }, { total }] = [await task.catalog(), await task.catalog({ search: "tides" })];
    console.log(JSON.stringify([payees[0].routes, nearest, total]));
    """
    with node(market, "--input-type=module", "-e", script, market.shop.url + "/weather") as process:
        routes, nearest, found = json.loads(output(process))
    assert [(each["url"], each["maxPrice"]) for each in routes] == [(market.shop.url + "/report", "0.02")]
    assert (nearest, found) == (routes, 0)


def test_a_denial_does_not_lose_its_code(market):
    with paying(market, 0):
        denied = buy(market, "/weather", signerd={"maxAmount": "0.005"})
    assert (denied["name"], denied["code"]) == ("Denied", "PA_OVER_REQUEST_CAP")


def test_a_lost_answer_and_a_retry_do_not_move_the_money_twice(market):
    with paying(market, 10_000):
        market.shop.lose_answers = 1
        # The purchase stays unfinished, so no other test may ask for this URL.
        lost = buy(market, "/weather?lost")
        retried = buy(market, "/weather?lost", signerd={"requestId": lost["requestId"]})
        nameless = buy(market, "/weather?lost")
    assert lost["name"] == retried["name"] == nameless["name"] == "PaymentUnconfirmed"
    assert lost["payment"]["receipt"] == retried["payment"]["receipt"] == nameless["payment"]["receipt"]


def test_a_held_payment_is_not_made_before_its_approval(market):
    init = json.dumps({"signerd": {"waitForApproval": True}})
    with paying(market, 750_000), node(market, "buy.js", f"{market.shop.url}/report", init) as process:
        with paying(market, 0):
            [approval] = eventually(lambda: market.signer.json("approvals"))
        market.signer.cli("approve", approval["id"])
        assert json.loads(output(process))["body"] == REPORT


def test_replicas_that_are_down_or_stopped_do_not_stop_a_payment(market, tmp_path):
    fields = json.loads(market.signer.credential().read_text())
    with RunningSigner(tmp_path) as stopped:
        stopped.start().process.send_signal(signal.SIGSTOP)
        fields["endpoints"][:0] = [f"127.0.0.1:{free_port()}", f"127.0.0.1:{stopped.port}"]
        stopped.credential().write_text(json.dumps(fields))
        with paying(market, 10_000):
            assert buy(market, "/weather", credential=stopped.credential())["body"] == WEATHER


def test_a_gateway_pays_for_a_customer_and_reads_its_bill(market, tmp_path):
    [example] = [each for each in re.findall(r"```js\n(.*?)```", GUIDE, re.S) if "forCustomer" in each]
    example = example.replace(SHOP, market.shop.url).replace('month: "2027-01", ', "").replace("2027-", "2020-")
    (market.project / "gateway.js").write_text(
        f'import {{ Signer }} from "signerd-client";\nconst signer = Signer.fromFile();\n{example}'
        "console.log(JSON.stringify([customers, payments[0].customer, lines[0].keys, total.spent]));"
    )
    customers = '[agents.gateway.customers]\nbudgets = { month = "0" }\nmax_budgets = { month = "5.00" }\n'
    with RunningSigner(tmp_path) as signer:
        market.chain.mint(signer.add_agent("gateway"), 10_000)
        signer.apply(policy_text(["gateway"], market.shop.url, market.shop.pay_to) + customers)
        signer.start()
        with paying(market, 10_000), node(market, "gateway.js", credential=signer.credential("gateway")) as process:
            assert json.loads(output(process).splitlines()[-1]) == [[], "acme", {"customer": "acme"}, "0.01"]


def test_no_example_in_the_docs_fails_to_compile_or_to_buy(market):
    files = [market.project / f"example{number}.ts" for number in range(len(EXAMPLES))]
    for file, example in zip(files, EXAMPLES, strict=True):
        file.write_text(example.replace(SHOP, market.shop.url))
    types = ["--typeRoots", CLIENT / "node_modules/@types", "--types", "node", "--lib", "es2023"]
    run(CLIENT / "node_modules/.bin/tsc", "--strict", "--module", "nodenext", *types, *files, cwd=market.project)
    for file, amount in zip(files, (10_000, 10_000, 10_000), strict=True):
        with paying(market, amount), node(market, file.with_suffix(".js")) as process:
            assert re.search("sunny|Oslo", output(process))
