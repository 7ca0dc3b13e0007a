"""What a blocking and an asyncio task share: its name, its credential, and closing it."""

from __future__ import annotations

import json
import logging
import os
import tempfile
from pathlib import Path

from signerd_client import credential
from signerd_client.calls import Calls
from signerd_client.connection import Connection
from signerd_client.endpoint import Endpoint
from signerd_client.errors import SignerError
from signerd_client.gen import signer_pb2 as pb

_log = logging.getLogger("signerd_client")


class OpenedTask:
    def __init__(self, opener: Calls, opened: pb.OpenTaskResponse, kind: type[Endpoint]) -> None:
        #: The signer's name for it.
        self.id: str = opened.task.id
        self.expires_at: int = opened.task.expires_at
        # The signer may not know the address by which it is reached from here, as through a tunnel.
        reached = {"endpoints": opener.connection.credential.endpoints, "task": self.id}
        #: The text of a credential file that speaks for this task alone.
        self.credential = json.dumps(json.loads(opened.credential) | reached, indent=2) + "\n"
        self._opener = opener
        self._own = Calls(Connection(credential.parse(self.credential.encode(), "The task's credential"), kind))
        self._closed: pb.CloseTaskResponse | None = None

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the credential to a file that only this account can read, and returns its path."""
        target = Path(path)
        descriptor, draft = tempfile.mkstemp(dir=target.parent)
        with os.fdopen(descriptor, "w") as file:
            file.write(self.credential)
        return Path(draft).replace(target)

    async def _close(self) -> pb.CloseTaskResponse:
        try:
            if self._closed is None:
                await self._own.tries.close()
                # The opener's channel is open already, and its credential outlasts the task's.
                calls = self._own if self._opener.connection.closed else self._opener
                self._closed = await calls.close_task(self.id)
            return self._closed
        finally:
            await self._own.connection.disconnect()

    async def _leave(self, *, failing: bool) -> None:
        """An error of the block's own may carry the id to retry with, so a failure to close must not replace it."""
        try:
            await self._close()
        except SignerError as error:
            if not failing:
                raise
            _log.warning("Task %s was not closed, and can spend until it expires. %s", self.id, error)
