"""What import-linter cannot see of the trusted core."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def trusted_files():
    return {*ROOT.glob("policy/**/*.py"), ROOT / "hardware/messages.py", *ROOT.glob("signerd/core/**/*.py")}


def users_of(attribute):
    return {
        str(file.relative_to(ROOT))
        for file in ROOT.glob("signerd/**/*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and node.attr == attribute
    }


def test_only_the_gate_asks_a_device_to_sign():
    # The authority signs certificates with a key that holds no money. The daemon's devices pass the gate's call on.
    outside = {file for file in users_of("sign") if not file.startswith("signerd/core/gate/")}
    assert outside == {"signerd/core/identity/certificates.py", "signerd/daemon/devices.py"}


def test_the_docs_state_the_cores_size_to_within_a_fiftieth():
    lines = sum(len(file.read_text().splitlines()) for file in trusted_files())
    page = (ROOT / "docs/design/architecture.md").read_text()
    stated = re.search(r"The trusted core is about ([0-9,]+) lines", page)[1]
    assert abs(int(stated.replace(",", "")) - lines) <= lines / 50, lines
