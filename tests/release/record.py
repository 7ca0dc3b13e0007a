"""Writes data/ by running the release. data/README.md says how."""

import json
import subprocess

from tests.release import surface
from tests.release.surface import DATA
from tests.support.tools import ROOT


def save(name, value):
    (DATA / f"{name}.json").write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")


for part in ("commands", "client_commands", "python_client", "policy_keys"):
    save(part, getattr(surface, part)())
save("codes_and_tags", surface.codes_and_tags(ROOT))
buf = ROOT / "clients/typescript/node_modules/.bin/buf"
subprocess.run([buf, "build", ROOT / "proto", "--exclude-source-info", "-o", DATA / "proto.binpb"], check=True)
