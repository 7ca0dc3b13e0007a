"""Logs on standard error: JSON lines, or plain ones on a terminal. Both escape what callers wrote."""

import logging
import os
import sys
from contextlib import suppress

import structlog


class _StandardError:
    def msg(self, line: str) -> None:
        # A full disk or a closed pipe must cost the line, not the daemon. Unbuffered, so that nothing piles up.
        with suppress(OSError):
            os.write(2, f"{line}\n".encode(errors="backslashreplace"))

    debug = info = warning = error = critical = msg


class _FromLibraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        structlog.get_logger().warning(record.getMessage(), part=record.name, exc_info=record.exc_info)


def configure_logs(verbose: bool = False) -> None:
    renderer: structlog.typing.Processor = (
        structlog.dev.ConsoleRenderer(repr_native_str=True, exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            structlog.processors.format_exc_info,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG if verbose else logging.INFO),
        logger_factory=lambda *_: _StandardError(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_FromLibraries()])
    # It only repeats, with a traceback, the failure that the store reports.
    logging.getLogger("psycopg").setLevel(logging.ERROR)
