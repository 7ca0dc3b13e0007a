"""JSON-RPC with one url, in batches of a size that it accepts."""

import re
from collections.abc import Sequence
from typing import Any

from policy.assets import network_name
from signerd.chain.errors import NodeError, NotAllowed, RateLimited, Temporary, TimedOut, TooOld, Unclear, kind_of
from signerd.chain.web import JsonServer, Response

_MAX_BATCH = 50
_WIDEN_AFTER = 20  # full batches in a row that were answered


class Rpc:
    def __init__(self, chain_id: int, url: str, timeout: float) -> None:
        self._chain_id = chain_id
        self._server = JsonServer(url, timeout)
        self.name = f"The node at {self._server.host}"
        self.on_right_chain = False  # until it has said so
        self._batch = _MAX_BATCH
        self._answered = 0

    def close(self) -> None:
        self._server.close()

    def ask(self, method: str, questions: Sequence[list[Any]]) -> list[Any]:
        """The results of as many as it answers from the start, at least one. Otherwise raises the sorted error."""
        if not self.on_right_chain:
            self._check_chain()
        return self._ask(method, questions)

    def malformed(self, method: str) -> Temporary:
        return Temporary(f"{self.name} gave a malformed answer to {method}.")

    def _check_chain(self) -> None:
        (found,) = self._ask("eth_chainId", [[]])
        if not isinstance(found, str) or not re.fullmatch("0x[0-9a-fA-F]{1,16}", found):
            raise self.malformed("eth_chainId")
        if int(found, 16) != self._chain_id:
            raise NotAllowed(
                f"{self.name} is on the wrong chain: {network_name(int(found, 16))}, "
                f"not {network_name(self._chain_id)}. Correct its url in signerd.toml."
            )
        self.on_right_chain = True

    def _ask(self, method: str, questions: Sequence[list[Any]]) -> list[Any]:
        while True:
            batch = questions[: self._batch]
            response, replies = self._post(method, batch)
            failed = next((n for n, reply in enumerate(replies) if not _has_result(method, reply)), len(replies))
            if failed == self._batch:
                self._answered += 1
                if self._answered % _WIDEN_AFTER == 0:
                    self._batch = min(2 * self._batch, _MAX_BATCH)
            if failed:
                return [reply["result"] for reply in replies[:failed]]
            error = self._error(method, response, replies[0])
            whole = not isinstance(response.body, list) or not replies[0] or "batch" in error.said.lower()
            if len(batch) == 1 or isinstance(error, TooOld) or not (whole or isinstance(error, RateLimited)):
                raise error
            self._batch, self._answered = len(batch) // 2, 0
            if isinstance(error, RateLimited):
                raise error

    def _post(self, method: str, questions: Sequence[list[Any]]) -> tuple[Response, list[dict[str, Any]]]:
        """One reply for each question, in order. An error for the whole batch is the reply to each."""
        calls = [{"jsonrpc": "2.0", "id": n, "method": method, "params": each} for n, each in enumerate(questions)]
        try:
            response = self._server.post(calls if len(calls) > 1 else calls[0])
        except (TimeoutError, ConnectionError) as error:
            kind = TimedOut if isinstance(error, TimeoutError) else Temporary
            raise kind(f"{self.name} is down: {error}.") from error
        body = response.body
        if isinstance(body, dict):
            return response, [body if len(calls) == 1 else {"error": body.get("error")}] * len(calls)
        listed = body if isinstance(body, list) else []
        by_id = {str(reply.get("id")): reply for reply in listed if isinstance(reply, dict)}
        return response, [by_id.get(str(n), {}) for n in range(len(calls))]

    def _error(self, method: str, response: Response, reply: dict[str, Any]) -> NodeError:
        told = reply.get("error")
        if not told and "result" in reply:
            return Unclear(f"{self.name} lacks a block that it should have.")
        said = str((told.get("message") if isinstance(told, dict) else told) or "")
        kind = kind_of(response.status, said)
        if kind is RateLimited:
            text = "keeps answering that it gets too many requests. Raise `poll` in signerd.toml."
        elif said or response.status == 413:
            text = f"refused {method}: {self._server.shown(said or 'too large')}."
        elif kind is NotAllowed:
            text = f"answered HTTP {response.status}."
        else:
            text = f"is down, or is not a node: HTTP {response.status} without a result."
        error = kind(f"{self.name} {text}" + " Check the API key in its url, and its plan." * (kind is NotAllowed))
        error.said = said
        if isinstance(error, RateLimited) and re.fullmatch("[0-9]{1,6}", response.retry_after):
            error.retry_after = int(response.retry_after)
        return error


def _has_result(method: str, reply: dict[str, Any]) -> bool:
    missing_block = method == "eth_getBlockByNumber" and reply.get("result") is None
    return "result" in reply and not reply.get("error") and not missing_block
