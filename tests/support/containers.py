"""Runs the image's commands with no container engine: as its user, with its variables, and with its mounts imitated.

The container's paths become folders of the test's, and its ports free ones on loopback. Under root, the commands run as
another account, for which all but the data folder is read-only. Otherwise they run as the tests' own.
"""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from hardware.hsm.softhsm import find_module
from tests.support.tools import ROOT, free_port, tool

SETTINGS, DATA = "/etc/signerd", "/var/lib/signerd"
IS_ROOT = os.geteuid() == 0


def instruction(name):
    return re.search(rf"^{name} (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1]


class Engine(ExitStack):
    def __init__(self):
        super().__init__()
        # pytest's own folders are closed to other accounts.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="containers-")))
        self.folder.chmod(0o755)
        self.python = sys.executable
        if IS_ROOT and not all(path.stat().st_mode & 1 for path in Path(sys.executable).resolve().parents):
            # So is a Python under /root. The system's own, of the same version, can use the same packages.
            system = shutil.which("python{}.{}".format(*sys.version_info), path=os.defpath)
            assert system, "other accounts cannot run this Python, and the system has none of its version"
            subprocess.run([system, "-m", "venv", "--without-pip", self.folder / "venv"], check=True, umask=0o022)
            paths = [ROOT, ROOT / "clients/python", *site.getsitepackages()]
            paths += [path for path in sys.path if path.endswith("site-packages")]
            (next(self.folder.glob("venv/lib/*/site-packages")) / "tests.pth").write_text("\n".join(map(str, paths)))
            self.python = self.folder / "venv/bin/python"


class Pod:
    """Containers that share two volumes and their ports."""

    def __init__(self, engine, files, user, group, fs_group=None, mode=0o444, environment=None):
        self._engine, self._group, self._mode = engine, fs_group or 0, mode
        self.folder = Path(tempfile.mkdtemp(dir=engine.folder))
        self.folder.chmod(0o755)
        self.ports = {port: free_port() for port in (7402, 7403, 7404, 4021)}
        self.settings, self.data = self.folder / "settings", self.folder / "data"
        self.data.mkdir()
        self.data.chmod(0o1777)
        self.mount(files)
        variables = dict(each.split("=") for each in self.translate(instruction("ENV")).split())
        self._environment = {"PATH": os.defpath, "HOME": "/", **variables, **(environment or {})}
        self.home = Path(variables["SIGNERD_HOME"])
        groups = f"--groups={fs_group}" if fs_group else "--clear-groups"
        self._as_user = [tool("setpriv"), f"--reuid={user}", f"--regid={group}", groups] if IS_ROOT else []

    def translate(self, text):
        text = text.replace(SETTINGS, str(self.settings)).replace(DATA, str(self.data)).replace("0.0.0.0", "127.0.0.1")
        text = text.replace("/usr/lib/softhsm/libsofthsm2.so", str(find_module()))
        return re.sub(r"(127\.0\.0\.1|localhost):(740[234]|4021)\b", lambda m: f"{m[1]}:{self.ports[int(m[2])]}", text)

    def mount(self, files):
        """As the kubelet does: each name is a link through `..data`, which is swapped for a new version."""
        self.settings.mkdir(exist_ok=True)
        self.settings.chmod(0o755)
        version = Path(tempfile.mkdtemp(prefix="..", dir=self.settings))
        for name, text in files.items():
            (version / name).write_text(self.translate(text))
            (version / name).chmod(self._mode)
            if IS_ROOT:
                os.chown(version / name, 0, self._group)
            if not (self.settings / name).is_symlink():
                (self.settings / name).symlink_to(f"..data/{name}")
        version.chmod(0o555)
        (self.settings / "..new").symlink_to(version.name)
        (self.settings / "..new").replace(self.settings / "..data")
        self.settings.chmod(0o555)

    def start(self, arguments, entrypoint=None):
        """Its output is in the file `log`."""
        program = entrypoint or ["-m", *json.loads(instruction("ENTRYPOINT"))]
        command = [*self._as_user, self._engine.python, *program, *map(self.translate, arguments)]
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as log:
            folder = self.translate(instruction("WORKDIR"))
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=folder, env=self._environment
            )
        process.log = Path(log.name)
        self._engine.callback(lambda: (process.kill(), process.wait()))
        return process

    def run(self, arguments):
        return finished(self.start(arguments))


def finished(process):
    assert process.wait(300) == 0, process.log.read_text()
    return process.log.read_text()
