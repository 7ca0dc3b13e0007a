"""The guide, pasted into a shell block by block. tests/chain/test_background.py runs the incident, which needs a theft.

A `text` block holds lines that the block before it must print. `console` blocks install software, and are not run.
"""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from mcp import Client, StdioServerParameters

from signerd.demo.seller import Seller
from tests.client.scripted import Scripted, asks, delivers
from tests.support.chain import Anvil
from tests.support.official import Official
from tests.support.signer import eventually, unused_port
from tests.support.tools import ROOT, tool

BLOCK = re.compile(r"^```(sh|python|ts)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)
RUN = {"sh": ". {}", "python": "python {}", "ts": "node --input-type=module < {}"}
DONE = "-- the block has ended --\n"
PROGRAMS = Path(sys.executable).parent
COMPLETION = b'{"choices": [{"index": 0, "message": {"role": "assistant", "content": "Good morning"}}]}'


class Reader:
    """One shell. `own` maps a page's words to what this reader types in their place."""

    def __init__(self, folder):
        self.folder, self.own = folder, {}
        environment = {name: value for name, value in os.environ.items() if not re.match("(?i)SIGNERD_|.*_PROXY", name)}
        path = os.pathsep.join([str(PROGRAMS), str(Path(tool("node")).parent), os.environ["PATH"]])
        environment |= {"HOME": str(folder), "PATH": path}
        self.log = folder / "shell.log"
        with self.log.open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log, "text": True}
            self.shell = subprocess.Popen(["bash", "-e"], cwd=folder, env=environment, process_group=0, **pipes)

    def adapt(self, text):
        for theirs, mine in self.own.items():
            text = text.replace(theirs, mine)
        return text

    def run(self, code, language="sh"):
        """Returns what it printed. A command that fails ends the shell, and so the test."""
        block, start = self.folder / "block", len(self.log.read_text())
        block.write_text(code)
        print(f"{{ {RUN[language].format(block)}; }} < /dev/null; echo {DONE}", file=self.shell.stdin, flush=True)
        eventually(lambda: DONE in self.log.read_text()[start:] or self.shell.poll() is not None, 180)
        printed = self.log.read_text()[start:]
        assert DONE in printed, code + printed
        return printed.replace(DONE, "")

    def follow(self, page):
        """Runs each block of a page, and yields it with what it printed."""
        for language, code, promised in BLOCK.findall((ROOT / page).read_text()):
            printed = self.run(self.adapt(code), language)
            for line in self.adapt(promised).splitlines():
                assert re.search(".*".join(map(re.escape, line.split("…"))), printed), f"{line}\nis not in\n{printed}"
            yield code, printed

    def read(self, page):
        return "".join(printed for _, printed in self.follow(page))


@pytest.fixture
def reader(tmp_path):
    reader = Reader(tmp_path)
    with reader.shell:
        yield reader
        with suppress(ProcessLookupError):
            os.killpg(reader.shell.pid, signal.SIGKILL)


def example(language, page):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)[1]


def install_typescript_client(folder):
    client, package = ROOT / "clients/typescript", folder / "node_modules/signerd-client"
    package.mkdir(parents=True)
    (package / "package.json").write_text((client / "package.json").read_text())
    (package / "node_modules").symlink_to(client / "node_modules")
    build = [client / "node_modules/.bin/tsc", "-p", client / "tsconfig.build.json", "--outDir", package / "dist"]
    subprocess.run(build, check=True)


async def buy_as_an_mcp_host(url, folder):
    entry = json.loads(example("json", "docs/guide/paying.md"))["mcpServers"]["signerd"]
    environment = dict.fromkeys(entry["env"], str(folder / "researcher.credential")) | {"HOME": str(folder)}
    server = StdioServerParameters(command=str(PROGRAMS / entry["command"]), args=entry["args"], env=environment)
    async with Client(server) as host:
        quote = json.loads((await host.call_tool("get_price", {"url": url})).content[0].text)
        paid = await host.call_tool("pay_quote", {"quote_id": quote["quote_id"], "reason": "The guide"})
        return json.loads(paid.content[0].text)["status"]


@pytest.mark.slow
def test_the_tutorial_and_the_pages_that_use_its_signer_print_what_they_say(reader):
    # The default ports may be a real signer's.
    seller, folder = f"127.0.0.1:{unused_port()}", reader.folder / "signerd-tutorial"
    reader.own = {
        "127.0.0.1:4021": seller,
        "signerd demo seller": f"signerd demo seller --listen {seller}",
        "signerd init": f"signerd init --listen 127.0.0.1:{unused_port()}",
    }
    reader.read("docs/guide/tutorial.md")
    assert "'sold': '/report'" in reader.run(reader.adapt(example("python", "README.md")), "python")

    install_typescript_client(reader.folder)
    with Scripted() as llm:
        route = llm.route(asks(), paid=[delivers(COMPLETION, **{"Content-Type": "application/json"})])
        reader.own["https://llm.example"] = route.url
        assert "Good morning" in reader.read("docs/guide/paying.md")
        assert len(route.payments) == 1
    assert asyncio.run(buy_as_an_mcp_host(f"http://{seller}/report?week=20", folder)) == "paid"

    for code, _ in reader.follow("docs/guide/policy.md"):
        if "signerd approvals" in code:
            reader.own["APPROVAL"] = json.loads(reader.run("signerd approvals --json"))[0]["id"]
    assert reader.adapt(example("toml", "docs/guide/policy.md")) in (folder / "signer/policy.toml").read_text()

    reader.read("docs/guide/gateway.md")
    reader.read("docs/guide/troubleshooting.md")
    reader.run("kill $(jobs -p); wait")
    assert (folder / "seller.log").read_text().count("Took a valid signature") == 17


@pytest.mark.slow
def test_the_production_checklist_ends_in_a_checked_setup_that_the_next_page_funds(reader):
    home, spool, listen = reader.folder / "lib", reader.folder / "spool", f"127.0.0.1:{unused_port()}"
    spool.mkdir()
    with Anvil("--slots-in-an-epoch", "1") as chain, Official(chain) as shop, Scripted() as chat:
        channel = chat.route((200, {}, b"{}"))
        reader.own = {
            "/var/lib/signerd": str(home),
            "/var/spool/signerd": str(spool),
            "--pkcs11 'pkcs11:token=LABEL?module-path=/path/to/module.so&pin-source=credential:pin'": "--softhsm",
            "0.0.0.0:7402": listen,
            "signer.example:7402": listen,
            "127.0.0.1:7404": f"127.0.0.1:{unused_port()}",
            "0xYOUR_RECOVERY_ADDRESS": "0x" + "12" * 20,
            '"base"': '"base-sepolia"',
            "chains.base": "chains.base-sepolia",
            "https://api.shop.example": shop.url,
            "https://node.example/v2/API-KEY": chain.url,
            "ntfys://ntfy.example/TOPIC": channel.url.replace("http:", "json:"),
            "signerd payee add": "signerd payee add --yes",
            "signerd policy apply": "signerd policy apply --yes",
            "systemctl enable --now signerd signerd-console": (
                "signerd serve 2> ../signerd.log >&2 &\nuntil signerd-client status 2> /dev/null; do sleep 1; done"
            ),
        }
        reader.run(f"export SIGNERD_HOME={home} SIGNERD_CREDENTIAL={spool}/researcher.credential")
        reader.run(f"ssh-keygen -t ed25519 -N '' -f {spool}/backup-key")
        for code, printed in reader.follow("docs/guide/production.md"):
            if "signerd agent list" in code:
                chain.mint(re.search(r"0x\w{40}", printed)[0], 10_000_000)
            if "signerd status" in code:
                assert "10.00" in printed
            chain.rpc("anvil_mine", 3)

        assert chain.balance(shop.pay_to) == 10_000
        assert "settled" in reader.run("signerd reconcile > /dev/null; signerd payments")
        reader.own |= {"https://facilitator.example": shop.facilitator_url, "fund --send": "fund --send --yes"}
        for code, printed in reader.follow("docs/guide/funding.md"):
            if "treasury add" in code:
                chain.mint(re.search(r"0x\w{40}", printed)[0], 100_000_000)
        assert "Paid 0.01" in reader.run(f"signerd-client pay {shop.url}/weather?again --max-amount 0.05")
        assert chain.balance(json.loads(reader.run("signerd agent list --json"))[0]["address"]) == 34_990_000
        assert not json.loads(reader.run("signerd reconcile --json"))[0]["alarms"]
        eventually(lambda: any(b"froze" in visit.body.lower() for visit in channel.visits))
        reader.run("kill $(jobs -p); wait")


@pytest.mark.parametrize("header", ["x", "e30=", "eyJwYXlsb2FkIjogeyJhdXRob3JpemF0aW9uIjogN319"])
def test_the_demo_seller_answers_a_malformed_payment_with_its_price(header):
    with Seller() as seller:
        answer = httpx.get(f"{seller.origin}/report", headers={"PAYMENT-SIGNATURE": header}, trust_env=False)
        seller.shutdown()
    assert (answer.status_code, seller.paid) == (402, {})
