"""Prints for the commands. Any line may quote a seller, so every line has its hidden characters spelled out."""

from __future__ import annotations

import json
import os
import sys
from datetime import UTC, datetime
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from signerd_client.text import visible

OK, FAILED, DENIED, HELD, UNKNOWN, HTTP_ERROR, INTERRUPTED = 0, 1, 3, 4, 5, 22, 130


def say(*lines: str) -> None:
    for line in lines:
        print(visible(line))


def warn(*lines: str) -> None:
    for line in lines:
        print(visible(line), file=sys.stderr)


def silence() -> None:
    """For a closed pipe, which Python would try to flush into again as it exits, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def row(label: str, value: str) -> str:
    return f"{label:<12} {value}"


def fields(message: Message) -> dict[str, Any]:
    return MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)


def say_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def moment(seconds: int) -> str:
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
    except (OverflowError, OSError, ValueError):
        return f"Unix time {seconds}"
