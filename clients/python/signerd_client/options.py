"""What a caller may say about a purchase."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from signerd_client.arguments import Amount
from signerd_client.errors import InvalidRequest


@dataclass(frozen=True)
class Options:
    """None stands for an option that was not given."""

    request_id: str | None = None
    reason: str | None = None
    labels: Mapping[str, str] | None = None
    max_amount: Amount | None = None
    context: str | None = None
    #: Seconds, or True for as long as the approval lasts.
    wait_for_approval: float | bool | None = None

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Options:
        """Refuses an unknown key: a misspelt `max_amount` must not mean no maximum."""
        for key in given:
            if key not in OPTIONS:
                close = difflib.get_close_matches(str(key), OPTIONS, 1)
                hint = f"Did you mean {close[0]!r}?" if close else f"The options are {', '.join(OPTIONS)}."
                raise InvalidRequest(f"{key!r} is not an option of a payment. {hint}")
        options = cls(**given)
        wait = options.wait_for_approval
        if wait is not None and not (isinstance(wait, int | float) and wait >= 0):
            raise InvalidRequest("`wait_for_approval` takes a number of seconds, or True.")
        if options.request_id is not None and not (isinstance(options.request_id, str) and options.request_id):
            raise InvalidRequest("`request_id` is empty or is not text. Give an id, or leave it out.")
        return options

    def with_defaults(self, defaults: Mapping[str, Any]) -> Options:
        return replace(self, **{key: value for key, value in defaults.items() if getattr(self, key) is None})


OPTIONS = tuple(option.name for option in fields(Options))


def split_defaults(arguments: dict[str, Any]) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """A client's defaults for payments, and its arguments for the HTTP library."""
    defaults = {key: arguments.pop(key) for key in OPTIONS if key in arguments}
    return checked_defaults(defaults), arguments


def checked_defaults(defaults: Mapping[str, Any]) -> Mapping[str, Any]:
    if "request_id" in defaults:
        raise InvalidRequest('A request id names one purchase: give it as extensions={"signerd": {"request_id": …}}.')
    Options.read(defaults)
    return defaults
