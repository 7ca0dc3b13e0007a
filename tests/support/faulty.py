"""signerd in a process whose clock and disk a test controls, through files beside its home folder."""

import sys
import time
from pathlib import Path

from signerd.files import write_private
from tests.support.signer import RunningSigner


class FaultySigner(RunningSigner):
    """`start` and `shell` see the faults, and `cli` does not."""

    def command(self, *arguments):
        root = Path(__file__).parents[2]
        code = f"import sys; sys.path.append({str(root)!r}); from tests.support.faulty import main; main()"
        return [sys.executable, "-c", code, "--home", str(self.home), *map(str, arguments)]

    def set(self, fault, value):
        """`clock`: seconds ahead. `commit`: seconds that each write takes. `reconciliation`: 1 makes it raise."""
        write_private(self.folder / f"{fault}.fault", str(value))


def main():
    from signerd.cli.main import main as run
    from signerd.core.store.sqlite import Sqlite

    def fault(name):
        file = Path(sys.argv[2]).parent / f"{name}.fault"
        return float(file.read_text()) if file.exists() else 0

    true_time, true_begin, true_commit = time.time_ns, Sqlite.begin, Sqlite.commit

    def begin(self, session, write):
        session.connection.info["writes"] = write
        true_begin(self, session, write)

    def commit(self, session):
        if session.connection.info["writes"]:
            time.sleep(fault("commit"))
        true_commit(self, session)

    time.time_ns = lambda: true_time() + int(fault("clock") * 1e9)
    Sqlite.begin, Sqlite.commit = begin, commit

    if fault("reconciliation"):
        from signerd.chain import background

        true_forget = background.forget_other_nodes

        def forget(*arguments):
            if fault("reconciliation"):
                raise KeyError("a bug in reconciliation")
            true_forget(*arguments)

        background.forget_other_nodes = forget
    run()
