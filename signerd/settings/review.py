"""The `[review]` section."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from policy.origin import is_secure, parse_target
from policy.window import HOUR, MINUTE, SECOND, parse_duration
from signerd.settings.sections import Section

_CHAT = "/chat/completions"
_SWITCH = {True: "ask", False: "off"}


def _duration(value: object) -> int:
    if not isinstance(value, str):
        raise ValueError('write a length of time with its unit, in quotes, as in "20s" or "1h"')
    return parse_duration(value)


def _at_most_five_minutes(length: int) -> int:
    if length > 5 * MINUTE:
        raise ValueError('clients do not wait longer than "5m"')
    return length


def _action(value: object) -> object:
    if isinstance(value, bool):
        return _SWITCH[value]
    return value.strip().lower() if isinstance(value, str) else value


def _chat_url(url: str) -> str:
    target = parse_target(url.strip())
    if target.secret_hash:
        raise ValueError("the URL has a query or a user part. Remove it, and name a key with api_key_file")
    return target.origin + (target.path.rstrip("/") or "/v1").removesuffix(_CHAT) + _CHAT


Duration = Annotated[int, BeforeValidator(_duration)]  # milliseconds


class IntentSettings(Section):
    url: Annotated[str, AfterValidator(_chat_url)]
    model: str = Field(min_length=1, max_length=200)
    api_key_file: Path | None = None
    action: Annotated[Literal["ask", "deny"], BeforeValidator(_action)] = "ask"
    timeout: Annotated[Duration, AfterValidator(_at_most_five_minutes)] = 20 * SECOND
    parallel: int = Field(2, ge=1, le=64)
    calls_per_minute: int = Field(60, ge=1, le=100_000)  # for each agent

    @model_validator(mode="before")
    @classmethod
    def _key_is_in_a_file(cls, given: object) -> object:
        if isinstance(given, dict) and "api_key" in given:
            raise ValueError('a key does not go in this file. Save it in one of its own, and set api_key_file = "FILE"')
        return given

    @model_validator(mode="after")
    def _key_stays_secret(self) -> Self:
        if self.api_key_file and not is_secure(parse_target(self.url).origin):
            raise ValueError("plain http would show the API key to the network. Use https, or a loopback address")
        return self


class ReviewSettings(Section):
    injection: Annotated[Literal["off", "ask", "deny"], BeforeValidator(_action)] = "off"
    intent: IntentSettings | None = None
    remember: Duration = HOUR
