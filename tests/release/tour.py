"""Uses a running signer in every way that a program can, and notes the shape of each answer."""

import functools
import io
import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager, redirect_stdout
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from prometheus_client.parser import text_string_to_metric_families

import signerd_client.cli
from signerd_client import Unauthenticated
from tests.release.story import POLICY, Story, buy
from tests.release.surface import json_keys, schema_keys, subject
from tests.support.chain import Anvil
from tests.support.signer import PAYEE, challenge, eventually, policy_text, unused_port

PRICES = {"/report": 10_000, "/broken": 10_000, "/held": 1_300_000, "/dear": 90_000_000}


def tour(folder):
    """Returns the surface that it saw."""
    metrics = f"127.0.0.1:{unused_port()}"
    with Anvil("--accounts", "1") as chain, Story(folder, chain, "--metrics", metrics) as story, _seller() as origin:
        story.live()
        story.apply(f'{POLICY}\n[payees.local]\norigin = "{origin}"\npay_to = "{PAYEE}"\n')
        _client_commands(story, origin)
        _proxy(story)
        _mcp(story, origin)
        _metrics(story, f"http://{metrics}/metrics")
        _console(story)
        _drafts(story, origin)
        _tasks_and_teams(story)
        _notices(story, origin)
        _commands(story)
        return story.seen


class _Seller(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path not in PRICES:
            self.send_response(404)
        elif "PAYMENT-SIGNATURE" in self.headers:
            self.send_response(500 if self.path == "/broken" else 200)
        else:
            self.send_response(402)
            self.send_header("PAYMENT-REQUIRED", challenge(PRICES[self.path]))
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def _seller():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Seller) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def _drafts(story, origin):
    stricter = story.folder / "stricter.toml"
    stricter.write_text(POLICY.replace('max_payment = "2.00"', 'max_payment = "0.10"'))
    story.run("policy check", stricter)
    story.run("policy replay", stricter)
    story.run("policy diff", story.home / "policy.toml", stricter)
    story.run("policy diff", stricter, story.home / "policy.toml")
    # The other payees are left out, since their origins are not on loopback.
    probed = story.folder / "probed.toml"
    probed.write_text(policy_text(origin=origin, payee='probes = ["GET /report", "GET /dear", "GET /missing"]'))
    story.run("payee check", "--policy", probed, code=1)


def _tasks_and_teams(story):
    terms = {"prices": {"shop": {"GET /v1/*": "0.02"}}, "max_payment": "0.05", "max_payments": 3, "purpose": "A test"}
    with story.client() as client, client.open_task(budget="0.10", task_id="tour", **terms) as task:
        assert buy(task, "toured", 10_000).signature
        # A client's quote may be under a millisecond old, and the journal then leaves its age out.
        for amount in (10_000, 1_100_000, 90_000_000):
            buy(client, f"aged-{amount}", amount, age=1, max_amount="99", reason="A test")
        task.save(story.credential("task"))
        _client_command(story, "of a task", "status", "--json", credential="task")
        story.run("task list")
        story.run("status", case="with a task")
        story.run("task close", "tour")
    story.run("payments --task", "job")
    story.run("payments --team", "research")
    story.run("statement --by team,agent,payee,task,label")
    story.run("unfreeze", "--team", "interns", case="of a team")
    _client_command(story, "of a team", "freeze", "--team", "interns", "--json", credential="guard")


def _notices(story, origin):
    eventually(lambda: story.cli("events", "--kind", "price.rose").out)  # which is written on a timer
    for event in map(json.loads, story.cli("events").out.splitlines()):
        story.note("signerd events", json_keys({**event, "entry": {}}))
    with story.settings() as settings:
        settings["notify"] = {"webhooks": [{"url": f"{origin}/events", "secret": f"whsec_{'A' * 32}"}]}
    story.run("notify test")


def _commands(story):
    story.run("operator add", "ada", "--role", "admin")
    story.run("operator add", "bo", "--role", "approver")
    story.run("operator add", "cy", "--role", "viewer")
    story.run("operator link", "ada")
    for command in (
        "status",
        "agent list --all",
        "approvals --all",
        "payments",
        "credential list",
        "device list",
        "operator list",
        "policy show",
        "audit head",
        "audit verify",
        "statement",
        "doctor",
    ):
        story.run(command)
    for command in ("statement --csv", "statement --by team,agent,payee,task,label --csv", "payments --csv"):
        story.note(f"signerd {command}", story.cli(*command.split()).out.splitlines()[0].split(","))
    story.run("sweep", "researcher")
    story.run("backup", story.folder / "signerd.backup")
    story.run("freeze", "--payee", "shop")
    export = story.folder / "journal.jsonl"
    story.cli("audit", "export", "--out", export)
    story.run("audit verify", "--file", export, case="of an export")
    lines = export.read_text().splitlines(keepends=True)
    for line in map(json.loads, lines):
        if (kind := line["entry"]["kind"]) != "calls.refused":  # which is written on a timer
            story.note(f"journal entry {kind}", [*line, *line["entry"]])
    export.write_text("".join(lines[:3] + lines[4:]))
    story.run("audit verify", "--file", export, case="of an export with a gap", code=1)
    for case, arguments in {"that fails": ["approve", "nothing"], "with bad usage": ["status", "--nothing"]}.items():
        story.note(f"a signerd command {case}", [f"exit {story.shell(*arguments, check=False).code}"])


def _client_command(story, case, *arguments, credential="researcher"):
    with redirect_stdout(io.StringIO()) as output:
        try:
            code = signerd_client.cli.main(["--credential", str(story.credential(credential)), *arguments])
        except SystemExit as usage:
            code = usage.code
    keys = json_keys(json.loads(output.getvalue())) if "--json" in arguments else ()
    story.note(f"signerd-client {arguments[0]} {case}", [f"exit {code}", *keys])


def _client_commands(story, origin):
    run = functools.partial(_client_command, story)
    for path in (*PRICES, "/missing"):
        run(path, "pay", origin + path, "-o", str(story.folder / "body"), *["--fail"] * (path == "/missing"))
    for path in ("/report", "/held", "/dear"):
        run(path, "inspect", origin + path, "--json")
    run("with bad usage", "pay")
    run("with no credential", "status", credential="absent")
    run("of one agent", "status", "--json")
    run("of a gateway", "status", "--json", credential="gateway")


def _proxy(story):
    client = [sys.executable, "-m", "signerd_client", "--credential", story.credential()]
    # The command prints what `run` gave it, and keeps the proxy up until its input ends.
    command = ["sh", "-c", 'echo "$SIGNERD_PROXY"; env | grep -o "^SIGNERD_[A-Z_]*" | xargs; cat; exit 7']
    with subprocess.Popen(
        [*client, "run", "--budget", "5", "--", *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as run:
        base, variables = run.stdout.readline().strip(), run.stdout.readline().split()
        for path in (*(f"/local{path}" for path in PRICES), "/unknown/report"):
            answer = httpx.get(base + path, headers={"signerd-request-id": path}, trust_env=False, timeout=60)
            has = [name for name in answer.headers if name.startswith(("signerd-", "x-should-retry"))]
            has += [f"status {answer.status_code}", f"outcome {answer.headers['signerd-outcome']}"]
            story.note(f"proxy {path}", [*has, *json_keys(answer.json())])
    given = {"SIGNERD_PROXY", "SIGNERD_CREDENTIAL"}.intersection(variables)
    story.note("signerd-client run", [f"exit {run.returncode}", *given])


def _mcp(story, origin):
    command = [sys.executable, "-m", "signerd_client", "mcp", "--credential", story.credential()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        def ask(method, **params):
            send(id=1, method=method, params=params)
            return next(message for message in map(json.loads, server.stdout) if "id" in message)["result"]

        def call(case, tool, **arguments):
            result = ask("tools/call", name=tool, arguments=arguments)["structuredContent"]
            story.note(f"MCP {tool} {case}", [f"status {result['status']}", *json_keys(result)])
            return result

        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "tour", "version": "1"})
        send(method="notifications/initialized")
        for tool in ask("tools/list")["tools"]:
            story.seen |= schema_keys(f"MCP {tool['name']}", tool["inputSchema"])
        for path in ("/report", "/held"):
            call(path, "pay_quote", quote_id=call(path, "get_quote", url=origin + path)["quote_id"], reason="A test")
        call("/dear", "get_quote", url=f"{origin}/dear")
        call("/report", "get_price", url=f"{origin}/report")
        call("of no quote", "pay_quote", quote_id="nothing")
        call("of an agent", "get_status")


def _metrics(story, url):
    with story.client("revoked") as client:
        try:
            buy(client, "refused", 10_000)
        except Unauthenticated:
            story.note("a revoked credential", ["is Unauthenticated"])

    def scrape():
        text = httpx.get(url, trust_env=False, timeout=60).text
        return "signerd_calls_refused_total{" in text and text

    for family in text_string_to_metric_families(eventually(scrape)):
        if family.name.startswith("signerd_"):
            has = [f"type {family.type}"]
            for sample in family.samples:
                has += [sample.name, *(f"label {label}" for label in sample.labels)]
                has += [f"{key}={sample.labels[key]}" for key in ("result", "kind", "scope") if key in sample.labels]
            story.seen[f"metric {family.name}"] = subject(has)


def _console(story):
    approval, other, *_ = [each["id"] for each in story.json("approvals") if each["state"] == "pending"]
    with story.console() as browser:
        csrf = re.search(r'name="csrf" value="(\w+)"', browser.get("/").text)[1]

        def visit(method, route, value="", **fields):
            data = {"csrf": csrf, **fields} if method == "POST" else None
            answer = browser.request(method, re.sub("{.*}", value, route), data=data)
            kind = answer.headers.get("content-type", "nothing").partition(";")[0]
            columns = answer.text.lstrip("\ufeff").splitlines()[0].split(",") if kind == "text/csv" else []
            story.note(f"console {method} {route}", [f"status {answer.status_code}", kind, *columns])

        for route in ("/", "/banners", "/sign-in", "/approvals", "/freezes", "/policy"):
            visit("GET", route)
        for route in ("/payments", "/payments.csv", "/journal", "/journal.csv", "/tasks", "/search"):
            visit("GET", route)
        task = next(each["task"] for each in story.json("payments") if each["task"])
        visit("GET", "/tasks/{id}", task)
        visit("POST", "/tasks/{id}/close", task)
        visit("GET", "/payments/{id}", "1")
        visit("GET", "/approvals/{id}", approval)
        visit("POST", "/approvals/{id}/approve/challenge", approval)
        visit("POST", "/approvals/{id}/approve", approval)
        visit("POST", "/approvals/{id}/deny", other)
        visit("POST", "/freeze", what="agent", agent="editor")
        visit("GET", "/unfreeze?kind=agent&subject=editor")
        visit("POST", "/unfreeze", kind="agent", subject="editor")
        token = story.json("operator", "add", "dee", "--role", "admin")["link"].rpartition("/")[2]
        visit("GET", "/link/{token}", token)
        for route in ("/link/{token}/challenge", "/link/{token}", "/sign-in/challenge", "/sign-in", "/sign-out"):
            visit("POST", route, token)
