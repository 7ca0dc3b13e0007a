"""What an operator's words for agents, a team or a payee mean as freezes."""

import difflib
import re
from collections.abc import Container, Sequence

from policy.address import parse_address
from policy.freezes import Freeze
from policy.model import Policy
from policy.origin import Origin, is_secure, parse_target
from policy.quoting import did_you_mean, quote
from signerd.core.mandates import in_force
from signerd.core.store import accounts
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError


def targets(
    tx: Transaction, agents: Sequence[str] = (), payee: str | None = None, team: str | None = None
) -> list[Freeze]:
    """With nothing named, everything. One name that is wrong refuses them all."""
    if bool(agents) + (payee is not None) + (team is not None) > 1:
        raise SignerdError("Give agents, a team or a payee, but only one of the three.")
    if team is not None:
        return [team_freeze(tx, team.strip())]
    if payee is not None:
        return [_payee(tx, payee.strip())]
    if not agents:
        return [Freeze("all")]
    known = accounts.agent_names(tx)
    for name in agents:
        if name not in known:
            raise NotFound(f"{accounts.no_such_agent(name, known)} For a team or a payee, give --team or --payee.")
    return [Freeze("agent", name) for name in dict.fromkeys(agents)]


def target(tx: Transaction, agent: str | None = None, payee: str | None = None, team: str | None = None) -> Freeze:
    return targets(tx, [] if agent is None else [agent], payee, team)[0]


def team_freeze(tx: Transaction, name: str) -> Freeze:
    """Of those who are in it now."""
    policy = in_force.readable(tx)
    if policy is None:
        raise SignerdError("The policy cannot be read, so nor can who is in a team. Freeze its agents, or everything.")
    if name not in policy.teams:
        raise NotFound(f"The policy has no team {quote(name)}.{did_you_mean(name, policy.teams)}")
    return Freeze("team", name, agents=policy.teams[name].agents)


def unmatched(tx: Transaction, freeze: Freeze) -> str | None:
    """A warning if it is a payee's and matches no pin, as after a typing mistake."""
    if freeze.kind != "payee" or freeze.name:
        return None
    policy = in_force.readable(tx)
    if policy is None:
        return f"The policy cannot be read, so only {freeze.subject} is frozen, and no address that is pinned for it."
    if any(freeze.subject in (each.origin, *(each.pay_to or ())) for each in policy.payees.values()):
        return None
    hint = _nearest_pin(policy, freeze.subject) or " `signerd policy show` lists those that are."
    return f"No payee is pinned at {freeze.subject}, so this freeze matches no pin.{hint}"


def _nearest_pin(policy: Policy, text: str) -> str:
    """A sentence to append, or nothing."""
    spellings = {
        spelling.lower(): payee
        for payee in policy.payees.values()
        for spelling in (payee.name, payee.origin.partition("://")[2], *(payee.pay_to or ()))
    }
    # Any two addresses have much in common, so one must be close to be worth naming.
    cutoff = 0.8 if text.startswith("0x") else 0
    close = difflib.get_close_matches(text.rpartition("://")[2][:256].lower(), spellings, n=1, cutoff=cutoff)
    if not close:
        return ""
    payee = spellings[close[0]]
    return f" The nearest is {payee.name} ({payee.origin}). To freeze that: signerd freeze --payee {payee.name}"


def _payee(tx: Transaction, text: str) -> Freeze:
    try:
        if text.lower().startswith("0x") and len(text) == 42:
            return Freeze("payee", parse_address(text))
        policy = in_force.readable(tx)
        pinned = policy.payees.get(text) if policy else None
        if pinned is None and not re.search(r"\.|:[0-9/]", text):
            if policy is None:
                raise NotFound("The policy in force cannot be read, so no name is known. Give an origin or an address.")
            hint = _nearest_pin(policy, text)
            raise NotFound(
                f"The policy has no payee {text[:64]!a}. Give a payee's name, an origin or an address.{hint}"
            )
        origin = pinned.origin if pinned else _origin(text, policy.pins if policy else ())
    except ValueError as error:
        raise SignerdError(f"That is not a payee's name, an origin or an address: {error}") from error
    if policy and (pinned := policy.pins.get(origin)):
        return Freeze("payee", origin, pinned.name, tuple(sorted(pinned.pay_to or ())))
    return Freeze("payee", origin)


def _origin(text: str, pins: Container[Origin]) -> Origin:
    """A missing or wrong scheme must not freeze an origin that nobody pays, and leave the pinned one open."""
    if "://" in text:
        if is_secure(typed := parse_target(text).origin):
            return typed
        text = text.partition("://")[2]
    secure, plain = (parse_target(f"{scheme}://{text}").origin for scheme in ("https", "http"))
    return plain if plain in pins and secure not in pins else secure
