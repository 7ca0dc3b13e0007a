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
import zipfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import grpc

from signerd.console.site import Site
from signerd.settings.main import Settings
from signerd_client.gen.signer_pb2 import AuthorizeRequest
from signerd_client.gen.signer_pb2_grpc import SignerStub
from tests.release import surface
from tests.release.released import LISTINGS
from tests.release.story import Story
from tests.release.surface import DATA
from tests.release.tour import tour
from tests.support.chain import Anvil
from tests.support.console import SoftPasskey
from tests.support.postgres import Postgres
from tests.support.signer import SHOP, challenge, eventually
from tests.support.tools import ROOT, tool

TYPESCRIPT = ROOT / "clients/typescript"
OWNER = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g test"


def save(name, value):
    (DATA / f"{name}.json").write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")


def surfaces(folder):
    for part in ("commands", "client_commands", "python_client", "policy_keys"):
        save(part, getattr(surface, part)())
    save("codes_and_tags", surface.codes_and_tags(ROOT))
    save("tour", tour(folder / "tour"))
    _check_that_the_settings_have_every_key()
    buf, tsc = (TYPESCRIPT / "node_modules/.bin" / name for name in ("buf", "tsc"))
    subprocess.run([buf, "build", ROOT / "proto", "--exclude-source-info", "-o", DATA / "proto.binpb"], check=True)
    types = folder / "typescript"
    subprocess.run(
        [tsc, "-p", TYPESCRIPT / "tsconfig.build.json", "--emitDeclarationOnly", "--outDir", types], check=True
    )
    with zipfile.ZipFile(DATA / "clients.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for top, pattern in ((ROOT / "clients/python", "signerd_client/**/*.py"), (folder, "typescript/**/*.d.ts")):
            for file in sorted(top.glob(pattern)):
                archive.write(file, file.relative_to(top))


def _check_that_the_settings_have_every_key():
    def paths(table, path):
        for key, value in table.items():
            inner = f"{path}.{'*' if path in ('settings.devices', 'settings.chains') else key}"
            yield inner
            yield from paths(value, inner) if isinstance(value, dict) else ()

    written = set(paths(tomllib.loads((DATA / "signerd.toml").read_text()), "settings"))
    for table, keys in surface.schema_keys("settings", Settings.model_json_schema()).items():
        assert {f"{table}.{key}" for key in keys["has"] if '"' not in key} <= written, table


def homes(folder):
    assert time.gmtime().tm_year == 2025, "Run this under a clock that is set back, as data/README.md says."
    _home(folder / "sqlite")
    with Postgres() as server:
        _home(folder / "postgres", server.new_database())
    with _lived(folder / "half-voided") as story, _payment_in_a_hung_device(story, "half-voided"):
        with story.settings() as settings:
            settings["owners"] = [OWNER]
        eventually(lambda: story.json("payments")[0]["state"] == "voided")
        story.stop()
        with story.settings() as settings:
            del settings["owners"]
    assert story.cli("audit", "verify", check=False).code == 1
    _pack(story)


def _home(folder, database=None):
    with _lived(folder, *(["--store", database] if database else [])) as story:
        link = urlsplit(story.json("operator", "add", "ada", "--role", "admin")["link"]).path
        story.cli("operator", "add", "bo", "--role", "approver")
        story.cli("operator", "add", "cy", "--role", "viewer")
        story.cli("operator", "remove", "cy")
        with story.console() as browser:
            passkey = SoftPasskey(Site(browser.headers["origin"]))
            assert browser.post(link, data=passkey.answer(browser.post(f"{link}/challenge").json())).status_code == 303
        with _payment_in_a_hung_device(story, "voided"):
            eventually(lambda: story.json("payments")[0]["state"] == "voided")
        story.stop()
        story.start()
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
            device["deadline"] = 8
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
        assert authorize(AuthorizeRequest(request_id=f"before-{request_id}", **price)).HasField("signed")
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
    with tarfile.open(DATA / f"{story.folder.name}.tar.gz", "w:gz") as archive:
        for path in sorted(story.folder.iterdir()):
            if path.suffix != ".log":
                archive.add(path, path.name)


if __name__ == "__main__":
    os.umask(0o077)
    scratch = Path(tempfile.mkdtemp(prefix="signerd-"))
    {"surfaces": surfaces, "homes": homes}[sys.argv[1]](scratch)
    shutil.rmtree(scratch)
