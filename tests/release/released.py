"""What the releases left behind, for any test to use: their homes, and the last one's code. See data/README.md."""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import psycopg
import tomlkit

from hardware.hsm.softhsm import find_module
from tests.support.signer import RunningSigner, unused_port
from tests.support.tools import ROOT, tool

DATA = Path(__file__).parent / "data"
CODE = DATA / "code.tar.xz"
FORMATS = (1, 2)


class OwnedSigner(RunningSigner):
    """Once the owner's key is in its folder, `apply` signs each policy."""

    def apply(self, text):
        key, file = self.folder / "owner", self.home / "policy.toml"
        if not key.exists():
            return super().apply(text)
        serial = tomlkit.parse(self.json("policy", "show")["text"]).get("serial", 0) + 1
        text = f'signer = "{self.json("status")["signer"]}"\nserial = {serial}\n{text}'
        sign = [tool("ssh-keygen"), "-q", "-Y", "sign", "-n", "signerd-policy", "-f", key]
        Path(f"{file}.sig").write_bytes(subprocess.check_output(sign, input=text.encode()))
        return super().apply(text)


class ReleasedSigner(OwnedSigner):
    """A copy of a released home, whose store today's code has not opened yet. Today's code runs it.

    `name` is "sqlite", "postgres" or, in format 1, "half-voided". "postgres" needs `database`, the URL of an empty one.
    `said` is what the release printed about the home, by command, and `signatures` are the live ones, by request id.
    """

    def __init__(self, folder, name="sqlite", database=None, format=FORMATS[-1]):
        self.format = format
        self.folder = Path(folder)
        self.home, self.log = self.folder / "home", self.folder / "daemon.log"
        self.backup, self.export = self.folder / "signerd.backup", self.folder / "journal.jsonl"
        self.port, self.process = unused_port(), None
        with tarfile.open(DATA / f"format-{format}/{name}.tar.gz") as archive:
            archive.extractall(self.folder, filter="tar")
        self.said = json.loads((self.folder / "said.json").read_text())
        self.signatures = self.said.pop("signatures")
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


@functools.cache
def released_code():
    """The folder with the last release's source, laid out as in a clone, and its built client in `typescript/`."""
    folder = ROOT / ".tools" / f"release-{hashlib.sha256(CODE.read_bytes()).hexdigest()[:12]}"
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as draft, tarfile.open(CODE) as archive:
            archive.extractall(f"{draft}/code", filter="data")
            with suppress(OSError):  # another process was quicker
                Path(draft, "code").rename(folder)
    return folder


def python_in(source):
    """The start of a command that runs Python with the daemon and client in `source`: `released_code()` or `ROOT`.

    Other modules, such as `tests` and the libraries, are today's.
    """
    path = os.pathsep.join(map(str, [source, source / "clients/python", ROOT]))
    return ["env", "-u", "PYTHONDONTWRITEBYTECODE", f"PYTHONPATH={path}", sys.executable, "-P"]


class SignerFrom(RunningSigner):
    """A new signer that the code in `source` makes and runs. `store`, `journal` and `client` are still today's."""

    def __init__(self, source, folder, *init):
        self.source = source
        super().__init__(folder, *init)

    def command(self, *arguments):
        return [*python_in(self.source), *super().command(*arguments)[1:]]

    def cli(self, *arguments, check=True):
        return self.shell(*arguments, check=check)


def released_client(credential, program, *arguments):
    """Runs Python source that imports the release's `signerd_client`, and returns what it prints.

    `Signer.from_file()` finds `credential`, a path. A failure of the program fails the test.
    """
    check = f"import signerd_client; assert signerd_client.__file__.startswith({str(released_code())!r})\n"
    done = subprocess.run(
        [*python_in(released_code()), "-c", check + program, *map(str, arguments)],
        env={**os.environ, "SIGNERD_CREDENTIAL": str(credential)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
