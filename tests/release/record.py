"""Writes data/ by running the release, and imports its modules. data/README.md says how to run it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import tomllib
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import grpc

from signerd.console.site import Site
from signerd.settings.main import Settings
from signerd_client.gen.signer_pb2 import AuthorizeRequest
from signerd_client.gen.signer_pb2_grpc import SignerStub
from tests.release import surface
from tests.release.released import CODE, FORMATS
from tests.release.story import Story, buy, run_out
from tests.release.surface import DATA
from tests.release.tour import tour
from tests.support.chain import Anvil
from tests.support.console import SoftPasskey
from tests.support.postgres import Postgres
from tests.support.signer import SHOP, challenge, eventually
from tests.support.tools import ROOT, tool

TYPESCRIPT = ROOT / "clients/typescript"
SOURCE = ("signerd", "policy", "hardware", "clients/python", "pyproject.toml")
LISTINGS = (
    "status",
    "payments",
    "payments --team research",
    "payments --task job",
    "statement --month 2025-01",
    "statement --month 2025-01 --by team,agent,task",
    "approvals --all",
    "agent list --all",
    "credential list",
    "operator list",
    "policy show",
    "audit head",
)


def save(name, value):
    (DATA / f"{name}.json").write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")


def surfaces(folder):
    for part in ("commands", "client_commands", "python_client", "policy_keys"):
        save(part, getattr(surface, part)())
    save("codes_and_tags", surface.codes_and_tags(ROOT))
    _check_that_the_settings_have_every_key()
    save("tour", tour(folder / "tour"))
    buf = TYPESCRIPT / "node_modules/.bin/buf"
    subprocess.run([buf, "build", ROOT / "proto", "--exclude-source-info", "-o", DATA / "proto.binpb"], check=True)


def code(folder):
    tsc = TYPESCRIPT / "node_modules/.bin/tsc"
    subprocess.run([tsc, "-p", TYPESCRIPT / "tsconfig.build.json", "--outDir", folder / "typescript"], check=True)
    shutil.copy(TYPESCRIPT / "package.json", folder / "typescript")
    files = subprocess.check_output(["git", "ls-files", *SOURCE], cwd=ROOT, text=True).splitlines()
    with tarfile.open(CODE, "w:xz") as archive:
        for file in files:
            archive.add(ROOT / file, file)
        archive.add(folder / "typescript", "typescript")


def _check_that_the_settings_have_every_key():
    def paths(table, path):
        for key, value in table.items():
            inner = f"{path}.{'*' if path in ('settings.devices', 'settings.chains') else key}"
            yield inner
            for each in value if isinstance(value, list) else [value]:
                yield from paths(each, inner) if isinstance(each, dict) else ()

    written = set(paths(tomllib.loads((DATA / "signerd.toml").read_text()), "settings"))
    written.add("settings.store_file")  # It cannot stand beside `store`, and has a test of its own.
    for table, keys in surface.schema_keys("settings", Settings.model_json_schema()).items():
        assert {f"{table}.{key}" for key in keys["has"] if '"' not in key} <= written, (table, keys)


def homes(folder):
    assert time.gmtime().tm_year == 2025, "Run this under a clock that is set back, as data/README.md says."
    _home(folder / "sqlite")
    with Postgres() as server:
        _home(folder / "postgres", server.new_database())


def _home(folder, database=None):
    with _lived(folder, *(["--store", database] if database else [])) as story:
        link = urlsplit(story.json("operator", "add", "ada", "--role", "admin")["link"]).path
        story.cli("operator", "add", "bo", "--role", "approver")
        story.cli("operator", "add", "cy", "--role", "viewer")
        story.cli("operator", "remove", "cy")
        with story.console() as browser:
            passkey = SoftPasskey(Site(browser.headers["origin"]))
            assert browser.post(link, data=passkey.answer(browser.post(f"{link}/challenge").json())).status_code == 303
        with story.client() as researcher:
            run_out(buy(researcher, "renewal-voided", 200_000, timeout=30))
        for request_id in ("voided", "voided-then-signed", "renewal-voided"):
            with _payment_in_a_hung_device(story, request_id):
                eventually(lambda: story.json("payments")[0]["state"] == "voided")
            story.stop()
            story.start()
        with story.client() as researcher:
            assert buy(researcher, "voided-then-signed", 200_000).signature
        with _payment_in_a_hung_device(story, "reserved"):
            story.stop(signal.SIGKILL)
    story.cli("audit", "export", "--out", folder / "journal.jsonl")
    story.cli("backup", folder / "signerd.backup")
    story.cli("audit", "verify")
    if database:
        dump = subprocess.check_output([tool("pg_dump"), "--inserts", "--no-owner", database], text=True)
        (folder / "store.sql").write_text(re.sub(r"(?m)^\\(un)?restrict .*", "", dump))  # those are for psql alone
    _pack(story)


@contextmanager
def _lived(folder, *init):
    with Anvil("--accounts", "1") as chain, Story(folder, chain, *init) as story:
        with story.settings() as settings:
            (device,) = settings["devices"].values()
            device["deadline"] = 5
        story.live()
        yield story
    with story.settings() as settings:
        del settings["chains"], next(iter(settings["devices"].values()))["deadline"]


@contextmanager
def _payment_in_a_hung_device(story, request_id):
    """Calls through the bare stub, since the client would retry."""
    file = json.loads(story.credential().read_text())
    tls = grpc.ssl_channel_credentials(*(file[part].encode() for part in ("ca", "key", "certificate")))
    with grpc.secure_channel(file["endpoints"][0], tls, [("grpc.ssl_target_name_override", "signerd")]) as channel:
        authorize = SignerStub(channel).Authorize
        price = {"url": f"{SHOP}/v1/{request_id}", "challenge": {"header": challenge(200_000)}}
        # After one signature, the device's process is running.
        small = {**price, "challenge": {"header": challenge(1_000)}}
        assert authorize(AuthorizeRequest(request_id=f"before-{request_id}", **small)).HasField("signed")
        workers = list(map(int, subprocess.check_output([tool("pgrep"), "-P", str(story.process.pid)]).split()))
        for worker in workers:
            os.kill(worker, signal.SIGSTOP)
        call = authorize.future(AuthorizeRequest(request_id=request_id, **price))
        eventually(lambda: story.json("payments")[0]["state"] == "reserved")
        yield
        call.cancel()
    for worker in workers:
        if Path(f"/proc/{worker}").exists():
            os.kill(worker, signal.SIGKILL)


def _pack(story):
    said = {command: story.json(*command.split()) for command in LISTINGS}
    said["signatures"] = {name: each.signature for name, each in story.signatures.items()}
    (story.folder / "said.json").write_text(json.dumps(said, indent=1))
    with tarfile.open(DATA / f"format-{FORMATS[-1]}/{story.folder.name}.tar.gz", "w:gz") as archive:
        for path in sorted(story.folder.iterdir()):
            if path.suffix != ".log":
                archive.add(path, path.name)


if __name__ == "__main__":
    os.umask(0o077)
    scratch = Path(tempfile.mkdtemp(prefix="signerd-"))
    {"surfaces": surfaces, "code": code, "homes": homes}[sys.argv[1]](scratch)
    shutil.rmtree(scratch)
