"""Which kinds of event there are, so that a mistyped pattern is not met with silence."""

import pkgutil
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module

from policy.quoting import did_you_mean, quote
from signerd.core.store import entries, lost_daemons


def unmatched(patterns: Iterable[str]) -> str | None:
    """A warning of the first that can match no event."""
    for pattern in patterns:
        if not any(fnmatchcase(kind, pattern) for kind in _every()):
            families = (f"{kind.partition('.')[0]}.*" for kind in _every() if "." in kind)
            return f"No kind of event matches {quote(pattern)}.{did_you_mean(pattern, [*_every(), *families])}"
    return None


@cache
def _every() -> frozenset[str]:
    for module in pkgutil.iter_modules(entries.__path__):
        import_module(f"{entries.__name__}.{module.name}")
    return frozenset({lost_daemons.DaemonLost.KIND, *_below(entries.Entry)} - {""})


def _below(entry: type[entries.Entry]) -> Iterator[str]:
    for each in entry.__subclasses__():
        yield each.KIND
        yield from _below(each)
