"""`signerd-client catalog`: what the caller may buy now."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from itertools import groupby

from signerd_client.catalog import plain
from signerd_client.cli import output
from signerd_client.errors import InvalidRequest
from signerd_client.gen import signer_pb2 as pb
from signerd_client.signer import Signer


def add_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("words", nargs="*", metavar="WORD", help="look for these in names, paths, descriptions and inputs")
    flag("--search", action="append", default=[], metavar="WORDS", help="the same, as a flag")
    flag("--payee", default="", metavar="NAME", help="only this payee's routes")
    flag("--all", action="store_true", help="list every page")
    flag("--page-token", default="", metavar="TOKEN", help="go on where an earlier page ended")
    flag("--json", action="store_true", help="print JSON")


def run(signer: Signer, flags: argparse.Namespace) -> int:
    if len(signer.agents) > 1 and not flags.agent:
        raise InvalidRequest("This credential names several agents. Choose one with --agent NAME.")
    search = " ".join([*flags.words, *flags.search])
    found = signer.catalog(search, payee=flags.payee, page_token=flags.page_token, all_pages=flags.all)
    if flags.json:
        output.say_json(plain(found))
        return output.OK
    output.say(*_lines(found, is_narrowed=bool(search or flags.payee)))
    if found.next_page_token:
        shown = sum(len(payee.routes) for payee in found.payees)
        output.warn(
            f"These are {shown} of {found.total} routes. Add words to search for, --all, or "
            f"--page-token={found.next_page_token}"
        )
    return output.OK


def _lines(found: pb.GetCatalogResponse, *, is_narrowed: bool) -> Iterator[str]:
    if found.HasField("inactive"):
        yield f"Nothing can be bought now. {found.inactive.message} ({found.inactive.tag})"
        return
    who = f"Task {found.task}" if found.task else f"Customer {found.customer}" if found.customer else found.agent
    yield f"{who} has {found.left} {found.currency} left."
    for payee in found.payees:
        left = [f"{payee.left} {found.currency} left here"] * (payee.left != found.left)
        yield ""
        marks = "(signs in)" * payee.sign_in, "(metered)" * ("upto" in payee.schemes)
        yield "  ".join(filter(None, [payee.name, payee.origin, payee.about, *left, *marks]))
        width = min(max((len(_request(route)) for route in payee.routes), default=0), 48)
        for route in payee.routes:
            yield f"  {_request(route):<{width}}  {_price(route, found.currency)}"
            yield from (f"      {line}" for line in (route.about, *_inputs(route)) if line)
    if not found.payees:
        yield "Nothing that it may buy matches." if is_narrowed else "It has no route to buy."
    if found.wallet_is_low:
        yield from ("", "Some of these limits are all that the wallet can cover. Its owner can raise them.")
    if found.asks_about_unknown_payees:
        yield from ("", "Any other seller needs a person's approval.")


def _request(route: pb.CatalogRoute) -> str:
    if route.tool:
        return f"TOOL {route.tool}" + f" at {route.path}" * bool(route.path)
    return f"{'ANY' if route.method == '*' else route.method} {route.path}"


def _price(route: pb.CatalogRoute, currency: str) -> str:
    text = f"up to {route.max_price} {currency}"
    if route.listed_price not in ("", route.max_price):
        text += f" (listed at {route.listed_price})"
    if route.needs_approval:
        text += (
            ", if a person approves"
            if route.approval_from == "0.00"
            else f", with a person's approval from {route.approval_from}"
        )
    if route.HasField("denied_between"):
        text += f", but nothing between {route.denied_between.above} and {route.denied_between.below}"
    return text


def _inputs(route: pb.CatalogRoute) -> Iterator[str]:
    for place, inputs in groupby(route.inputs, key=lambda each: each.place):
        named = (f"{each.name} ({'' if each.required else 'optional '}{each.type})" for each in inputs)
        # `pay -d` would send it as a form, and a seller may take the payment before it reads the body.
        yield f"{'body, with --json' if place == 'body' else place}: {', '.join(named)}"
