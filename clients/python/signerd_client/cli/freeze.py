"""`signerd-client freeze`: the kill switch for whoever has a credential and no shell on the signer."""

from __future__ import annotations

import argparse

from signerd_client.cli import output
from signerd_client.errors import InvalidRequest
from signerd_client.signer import Signer


def add_flags(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group().add_argument
    target("name", nargs="?", metavar="AGENT", help="default: the credential's agents, or everything for a guard's")
    target("--payee", metavar="NAME|ORIGIN|ADDRESS", help="stop every payment to it; needs a guard credential")
    target("--team", metavar="NAME", help="stop whoever is in it, now or later; needs a guard credential")
    parser.add_argument("--reason", default="", metavar="TEXT", help="for the journal")
    parser.add_argument("--json", action="store_true", help="print the signer's answer as JSON")


def run(signer: Signer, flags: argparse.Namespace) -> int:
    if "" in (flags.name, flags.payee, flags.team):
        raise InvalidRequest("The name is empty. Give one, or leave it out to freeze all that this credential can.")
    frozen = signer.freeze(flags.name, payee=flags.payee, team=flags.team, reason=flags.reason)
    if flags.json:
        output.say_json(output.fields(frozen))
        return output.OK
    if task := signer.calls.connection.credential.task:
        output.say(f"Closed task {task}. A task's credential stops nothing else.")
    else:
        output.say(f"Frozen: {_target(signer, flags)}. Only an operator can lift it, with `signerd unfreeze`.")
    if frozen.spendable_count:
        output.say(
            f"Signatures that can still be spent: {frozen.spendable_count}, worth {frozen.spendable_cost}, "
            f"until {output.moment(frozen.spendable_until)}."
        )
    else:
        output.say("No earlier signature can still be spent.")
    return output.OK


def _target(signer: Signer, flags: argparse.Namespace) -> str:
    if flags.customer:
        return f"customer {flags.customer}"
    for kind, name in (("payee", flags.payee), ("team", flags.team), ("agent", flags.name or flags.agent)):
        if name:
            return f"{kind} {name}"
    return ", ".join(f"agent {name}" for name in signer.agents) or "everything"
