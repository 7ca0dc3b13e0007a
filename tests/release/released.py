"""What the first release left behind, for any test to use: its homes and its Python client. See data/README.md."""

import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path
from urllib.parse import quote

import psycopg
import tomlkit

from hardware.hsm.softhsm import find_module
from tests.support.signer import RunningSigner, unused_port

DATA = Path(__file__).parent / "data"
LISTINGS = (
    "status",
    "payments",
    "approvals --all",
    "agent list --all",
    "credential list",
    "operator list",
    "policy show",
    "audit head",
)


class ReleasedSigner(RunningSigner):
    """A copy of the home "sqlite", "postgres" or "half-voided", whose store today's code has not opened yet.

    "postgres" needs `database`, the URL of an empty one. `said` is what the release printed about the home.
    """

    def __init__(self, folder, name="sqlite", database=None):
        self.folder = Path(folder)
        self.home, self.log = self.folder / "home", self.folder / "daemon.log"
        self.backup, self.export = self.folder / "signerd.backup", self.folder / "journal.jsonl"
        self.port, self.process = unused_port(), None
        with tarfile.open(DATA / f"{name}.tar.gz") as archive:
            archive.extractall(self.folder, filter="tar")
        self.said = json.loads((self.folder / "said.json").read_text())
        if database:
            with psycopg.connect(database) as connection:
                connection.execute((self.folder / "store.sql").read_text())
        self.move_in(database)

    def move_in(self, database=None):
        """Changes only what names the machine that made the home: paths, ports and the database."""
        softhsm, endpoint = self.home / "softhsm", f"127.0.0.1:{self.port}"
        conf = softhsm / "softhsm2.conf"
        conf.write_text(re.sub("tokendir = .*", f"tokendir = {softhsm / 'tokens'}", conf.read_text()))
        file = self.home / "signerd.toml"
        settings = tomlkit.parse(file.read_text())
        settings["listen"] = endpoint
        if database:
            settings["store"] = database
        (device,) = settings["devices"].values()
        paths = f"module-path={quote(str(find_module()))}&pin-source={quote(str(softhsm / 'pin'))}"
        device.update(pkcs11=f"{device['pkcs11'].partition('?')[0]}?{paths}", softhsm_conf=str(conf))
        file.write_text(tomlkit.dumps(settings))
        for credential in self.folder.glob("*.credential"):
            credential.write_text(json.dumps({**json.loads(credential.read_text()), "endpoints": [endpoint]}))


def released_client(credential, program, *arguments):
    """Runs Python source that imports the release's `signerd_client`, and returns what it prints.

    `Signer.from_file()` finds `credential`, a path. A failure of the program fails the test.
    """
    archive = str(DATA / "clients.zip")
    check = f"import signerd_client; assert signerd_client.__file__.startswith({archive!r})\n"
    done = subprocess.run(
        [sys.executable, "-c", check + program, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": archive, "SIGNERD_CREDENTIAL": str(credential)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
