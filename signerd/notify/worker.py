"""The notifier's process beside a daemon. It outlives the daemon by a moment, to say that it has ended."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import structlog

from signerd.core.store import lost_daemons
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.jobs.process import send
from signerd.notify.notifier import Notifier
from signerd.text.logs import configure_logs


def run(home: Home, daemon_id: str) -> None:
    store = home.open_store(lenient=True)
    notifier = Notifier(home, store, send)
    notifier.start()
    # The pipe closes when the daemon ends, even by SIGKILL. Only one that ends in good order writes to it first.
    if not sys.stdin.buffer.read():
        with suppress(SignerdError), store.write(uses_policy=False) as tx:
            if seen_at := lost_daemons.last_beats(tx).get(daemon_id):
                lost_daemons.give_up(tx, daemon_id, seen_at)
    notifier.stop()


def main() -> None:
    configure_logs()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a supervisor may send it to the daemon's children too
    try:
        run(Home(Path(sys.argv[1])), sys.argv[2])
    except SignerdError as error:
        structlog.get_logger().error("notifications stalled", error=str(error))
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main()
