"""Follows a paid body to a caller in this process, to learn whether that got the goods."""

from __future__ import annotations

import re
import sys
from typing import AnyStr

from signerd_client.purchase import Purchase
from signerd_client.reply import Reply

_NO_COMMENT = re.compile(rb"^[^:\r\n]", re.M)


class Handover:
    """A caller has the goods once it has read them to their end, or has read some and then closed the response.

    One that closes it unread, or because of an error, has not. Its next equal request continues the purchase.
    """

    def __init__(self, purchase: Purchase, method: str, head: Reply) -> None:
        self.purchase = purchase
        purchase.lasts_as_long_as(self)
        empty = method == "HEAD" or head.status in (204, 304) or head.header("Content-Length") == "0"
        # The head says all that a caller needs of an upgrade, a redirect or a job.
        self._has_some = empty or not 200 <= head.status < 300 or bool(purchase.paid and purchase.paid.poll_url)
        self._is_refusal = head.status >= 400
        # A retry is often made while the first try's error is being handled.
        self._handling = id(sys.exception())

    def take(self, chunk: AnyStr) -> AnyStr:
        self._has_some = self._has_some or has_goods(chunk if isinstance(chunk, bytes) else chunk.encode())
        return chunk

    async def broke(self, error: BaseException, lost: type[Exception] | tuple[()] = ()) -> None:
        """For whatever a read raises. An error of the kind `lost` is raised as a lost answer."""
        # That is how an iterator is left, and `closed` decides what it means.
        if isinstance(error, GeneratorExit):
            return
        if isinstance(error, Exception):
            await self.purchase.unanswered()
        if isinstance(error, lost):
            raise self.purchase.lost(error) from error
        self.purchase.failed(error)

    async def closed(self) -> None:
        error = sys.exception()
        failing = error is not None and id(error) != self._handling and not isinstance(error, GeneratorExit)
        if self._is_refusal or (self._has_some and not failing):
            await self.purchase.handed_over()
        elif error is None or isinstance(error, Exception):
            await self.purchase.unanswered()
        else:
            self.purchase.left()


def has_goods(chunk: bytes) -> bool:
    """Not if it holds only the blank lines and comments that keep a stream of events open."""
    return bool(_NO_COMMENT.search(chunk))
