"""The reconciler's process: a thread for each network, so that one slow node holds up no other."""

import os
import sys
import threading
import time
from pathlib import Path

import structlog

from policy.assets import network_name
from signerd.chain.background import alarm_job, books_job
from signerd.chain.reconcile import Reconciler
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.jobs.process import send
from signerd.jobs.supervisor import Pulse, cause
from signerd.settings.chain import ChainSettings, by_chain_id
from signerd.text.logs import configure_logs

log = structlog.get_logger()

PATIENCE = 2  # rounds in a row whose problems may yet pass


def watch(home: Home, chain_id: int, settings: ChainSettings) -> None:
    network, alarm, books = network_name(chain_id), alarm_job(chain_id), books_job(chain_id)
    reconciler = None
    reported: list[str] = []
    while True:
        try:
            # It signs nothing, and the theft alarm must outlast a policy that has lost its owner's signature.
            reconciler = reconciler or Reconciler(home.open_store(lenient=True), chain_id, settings, PATIENCE)
            reconciler.on_alarm = lambda message: log.error(message, network=network)
            reconciler.on_look = lambda errors: send(Pulse(alarm, " ".join(map(str, errors)) or None))
            reconciler.books.on_progress = lambda *_: send(Pulse(books, busy=True))
            found = reconciler.run()
            send(Pulse(books, " ".join(found.problems) if found.final_block is None else None))
            problems = found.lasting
            for payment in found.outside:
                log.error(payment.reason, network=network)
        except Exception as error:
            problems = [cause(error)]
            if not isinstance(error, SignerdError) and problems != reported:
                log.exception("Reconciliation failed.", network=network)
            for job in (alarm, books):
                send(Pulse(job, cause(error)))
        for problem in problems:
            if problem not in reported:
                log.warning(problem, network=network)
        if reported and not problems:
            log.info("in order again", network=network)
        reported = problems
        (reconciler.rest if reconciler else time.sleep)(settings.poll)


def main() -> None:
    configure_logs()
    home = Home(Path(sys.argv[1]))
    for chain_id, settings in by_chain_id(home.settings().chains).items():
        threading.Thread(target=watch, args=(home, chain_id, settings), daemon=True).start()
    # The pipe closes when the daemon ends, even by SIGKILL.
    sys.stdin.buffer.read()
    os._exit(0)


if __name__ == "__main__":
    main()
