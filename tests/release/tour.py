"""Uses a running signer in every way that a program can, and notes the shape of each answer."""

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
from tests.support.signer import PAYEE, challenge, eventually, unused_port

PRICES = {"/report": 10_000, "/broken": 10_000, "/held": 1_300_000, "/dear": 90_000_000}


def tour(folder):
    """Returns the surface that it saw."""
    metrics = f"127.0.0.1:{unused_port()}"
    with Anvil("--accounts", "1") as chain, Story(folder, chain, "--metrics", metrics) as story, _seller() as origin:
        story.live()
        story.apply(f'{POLICY}\n[payees.local]\norigin = "{origin}"\npay_to = "{PAYEE}"\n')
        _client_commands(story, origin)
        _mcp(story, origin)
        _metrics(story, f"http://{metrics}/metrics")
        _console(story)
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

    def log_message(self, *_):
        pass


@contextmanager
def _seller():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Seller) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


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
    story.note("signerd statement --csv", story.cli("statement", "--csv").out.splitlines()[0].split(","))
    stricter = story.folder / "stricter.toml"
    stricter.write_text(POLICY.replace('max_payment = "2.00"', 'max_payment = "0.10"'))
    story.run("policy check", stricter)
    story.run("policy replay", stricter)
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


def _client_commands(story, origin):
    def run(case, *arguments, credential="researcher"):
        with redirect_stdout(io.StringIO()) as output:
            try:
                code = signerd_client.cli.main(["--credential", str(story.credential(credential)), *arguments])
            except SystemExit as usage:
                code = usage.code
        keys = json_keys(json.loads(output.getvalue())) if "--json" in arguments else ()
        story.note(f"signerd-client {arguments[0]} {case}", [f"exit {code}", *keys])

    for path in (*PRICES, "/missing"):
        run(path, "pay", origin + path, "-o", str(story.folder / "body"), *["--fail"] * (path == "/missing"))
    for path in ("/report", "/held", "/dear"):
        run(path, "inspect", origin + path, "--json")
    run("with bad usage", "pay")
    run("with no credential", "status", credential="absent")
    run("of one agent", "status", "--json")
    run("of a gateway", "status", "--json", credential="gateway")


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
        for route in ("/payments", "/payments.csv", "/journal", "/journal.csv"):
            visit("GET", route)
        visit("GET", "/payments/{id}", "1")
        visit("GET", "/approvals/{id}", approval)
        visit("POST", "/approvals/{id}/approve/challenge", approval)
        visit("POST", "/approvals/{id}/approve", approval)
        visit("POST", "/approvals/{id}/deny", other)
        visit("POST", "/freeze", what="agent", agent="editor")
        visit("POST", "/unfreeze", kind="agent", subject="editor")
        token = story.json("operator", "add", "dee", "--role", "admin")["link"].rpartition("/")[2]
        visit("GET", "/link/{token}", token)
        for route in ("/link/{token}/challenge", "/link/{token}", "/sign-in/challenge", "/sign-in", "/sign-out"):
            visit("POST", route, token)
