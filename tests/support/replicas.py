"""A second daemon on a signer's database, added by the steps of docs/reference/replicas.md."""

import shutil

import tomlkit

from tests.support.signer import RunningSigner


class Replica(RunningSigner):
    """Its device is the first signer's own token, as a network HSM would be."""

    def __init__(self, first, folder, port, store=None):
        self.first, self.folder, self.port, self.process = first, folder, port, None
        self.home, self.log = folder / "home", folder / "daemon.log"
        self.home.mkdir(0o700, parents=True)
        for name in ("signerd.toml", "policy.toml", "ca.pem", "ca.key"):
            shutil.copy2(first.home / name, self.home)
        settings = tomlkit.parse((self.home / "signerd.toml").read_text())
        settings["listen"] = f"127.0.0.1:{port}"
        settings["store"] = store or settings["store"]
        settings["devices"]["softhsm"]["softhsm_conf"] = str(first.home / "softhsm" / "softhsm2.conf")
        (self.home / "signerd.toml").write_text(tomlkit.dumps(settings))

    def credential(self, name="researcher"):
        return self.first.credential(name)
