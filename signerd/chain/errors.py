"""A node's errors, sorted once: temporary, too large, too old, or not allowed.

Providers share no error code. -32005 means too many requests at one and too many logs at another, and HTTP 403 may be
a wrong key or a block that is too old. So their words count first, and the status second.
"""

import re

from signerd.errors import Unavailable


class NodeError(Unavailable):
    said = ""  # the node's own words, if it gave any


class Temporary(NodeError):
    """The same request may work in a moment. Nothing may be concluded from it."""


class RateLimited(Temporary):
    retry_after = 0  # seconds


class TimedOut(Temporary):
    pass


class TooLarge(NodeError):
    """Fewer blocks or calls at a time may work."""


class TooOld(NodeError):
    """The node no longer has that block, its state or its logs."""


class NotAllowed(NodeError):
    """Until someone changes the key, the plan or the url."""


class Reverted(NotAllowed):
    """By the contract, as when it has no such function."""


class Unclear(NodeError):
    """Words that are not known here, or a block that is missing. `Node` finds out by trial whether it is too old."""


# The first that matches decides.
_BY_WORDS: tuple[tuple[type[NodeError], str], ...] = (
    (RateLimited, r"\brate\b|rate.?limit|too many requests|per second|/second|throughput"),
    (Reverted, r"revert|invalid opcode"),
    (
        TooOld,
        r"(?s)^(?!.*(temporar|busy|overload|timeout|timed out|deadline))"  # an archive's passing trouble is no loss
        r".*(missing trie node|prun|archiv|histor|too old|older than|earliest|lowest height|oldest|no longer"
        r"|no state|failed to load state|state.{0,80}(not available|unavailable|discarded))",
    ),
    (TimedOut, r"timeout|timed out|deadline"),
    (Temporary, r"header not found|unknown block|(beyond|after|greater than).{0,20}(head|latest|last)|in progress"),
    (NotAllowed, r"quota|monthly|credits|api.?key|unauthori[sz]ed|authenticat"),
    (TooLarge, r"range|too (many|large|big|wide)|more than \d|response size|batch|limited to"),
    (Temporary, r"try again|temporar|unavailable|busy|overload|internal (server )?error|syncing|upstream"),
    (NotAllowed, r"method.{0,60}(not found|not exist|not supported|not allowed|disabled)"),
)
_BY_STATUS: dict[int, type[NodeError]] = {
    401: NotAllowed,
    402: NotAllowed,
    403: NotAllowed,
    408: TimedOut,
    413: TooLarge,
    429: RateLimited,
}


def kind_of(status: int, said: str) -> type[NodeError]:
    """For a response with this HTTP status and this JSON-RPC error message, which may be empty."""
    for kind, words in _BY_WORDS:
        if re.search(words, said[:2000], re.IGNORECASE):
            return RateLimited if status == 429 and kind is not NotAllowed else kind
    return _BY_STATUS.get(status, Unclear if said and status < 500 else Temporary)
