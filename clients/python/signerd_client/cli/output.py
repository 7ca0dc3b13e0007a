"""Prints for the commands. Any line may quote a seller, so every line has its hidden characters spelled out."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from signerd_client.calls import Page
from signerd_client.gen import signer_pb2 as pb
from signerd_client.text import visible

M = TypeVar("M", bound=Message)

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


def add_page_flags(parser: argparse.ArgumentParser, what: str, default: int, note: str = "") -> None:
    size = parser.add_mutually_exclusive_group().add_argument
    size("--limit", type=_count, default=default, metavar="N", help=f"how many {what} (default: {default}{note})")
    size("--all", dest="limit", action="store_const", const=None, default=default, help="list them all")
    parser.add_argument("--page-token", default="", metavar="TOKEN", help="go on where an earlier list ended")
    parser.add_argument("--json", action="store_true", help="print JSON")


def say_page(page: Page[M], what: str, line: Callable[[M], str], *, as_json: bool) -> None:
    archived = {"archived_before": page.archived_before} if page.archived_before else {}
    if archived:
        warn(f"Most {what} from before {moment(page.archived_before)} are archived, and are not listed.")
    if as_json:
        say_json({what: list(map(fields, page)), "next_page_token": page.next_page_token, **archived})
        return
    say(*map(line, page) if page else [f"No {what}."])
    if page.next_page_token:
        warn(f"There may be more: add --all, or --page-token={page.next_page_token}")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("give a whole number from 1")
    return int(text)


def state(payment: pb.Payment) -> str:
    """With the three amounts of a metered payment, as far as they are known."""
    metered = payment.metered
    figures = {"ceiling": metered.ceiling_cost, "seller said": metered.seller_cost, "proved": metered.proved_cost}
    known = ", ".join(f"{whose} {cost}" for whose, cost in figures.items() if cost)
    return payment.state + (known and f" ({known})")


def moment(seconds: int) -> str:
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
    except (OverflowError, OSError, ValueError):
        return f"Unix time {seconds}"
