"""Freezing and unfreezing by name. From a shell, a freeze reaches the daemon's store whatever signerd.toml says."""

import difflib
import re
from collections.abc import Container, Sequence
from contextlib import closing

from policy.address import parse_address
from policy.freezes import Freeze
from policy.model import Policy, buyer
from policy.origin import Origin, is_secure, parse_target
from policy.quoting import listed
from signerd.core import accounts, customers, freezes
from signerd.core.actors import Actor
from signerd.core.freezes import RESTORED, RETIRED, Frozen, in_place
from signerd.core.mandates import in_force
from signerd.core.store.database import LOCK_TIMEOUT, give_up_after
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError, StoreError
from signerd.home import running
from signerd.home.folder import Home

# A payee or a team is looked up in the policy. The seconds that a large one takes to parse must not fail the freeze.
_WITH_PARSING = 20


def targets(
    tx: Transaction,
    agents: Sequence[str] = (),
    payee: str | None = None,
    team: str | None = None,
    customer: str | None = None,
) -> list[Freeze]:
    """With nothing named, everything. One name that is wrong refuses them all."""
    if bool(agents) + (payee is not None) + (team is not None) + (customer is not None) > 1:
        raise SignerdError("Give agents, a team, a payee or a customer, but only one of these.")
    if customer is not None:
        return [customer_target(tx, *customers.split_name(customer))]
    if team is not None:
        return [freezes.team_freeze(tx, team.strip())]
    if payee is not None:
        return [_payee(tx, payee.strip())]
    if not agents:
        return [Freeze("all")]
    known = accounts.agent_names(tx)
    for name in agents:
        if name not in known:
            raise NotFound(f"{accounts.no_such_agent(name, known)} For a team or a payee, give --team or --payee.")
    return [Freeze("agent", name) for name in dict.fromkeys(agents)]


def target(
    tx: Transaction,
    agent: str | None = None,
    payee: str | None = None,
    team: str | None = None,
    customer: str | None = None,
) -> Freeze:
    return targets(tx, [] if agent is None else [agent], payee, team, customer)[0]


def customer_target(tx: Transaction, agent: str, name: str) -> Freeze:
    """It need not exist yet."""
    if agent not in (known := accounts.agent_names(tx)):
        raise accounts.no_such_agent(agent, known)
    if not customers.is_name(name):
        raise SignerdError(f"A customer's name has 1 to {customers.MAX_NAME} printable characters.")
    return Freeze("customer", buyer(agent, name))


def unmatched(tx: Transaction, freeze: Freeze) -> str | None:
    """A warning if it matches no pin or no customer, as after a typing mistake."""
    if freeze.customer and not customers.get(tx, *freeze.customer).number:
        agent = freeze.customer[0]
        return f"Agent {agent} has no customer of that name yet. `signerd customers {agent}` lists those that it has."
    if freeze.kind != "payee" or freeze.name:
        return None
    policy = in_force.readable(tx)
    if policy is None:
        return f"The policy cannot be read, so only {freeze.subject} is frozen, and no address that is pinned for it."
    if any(freeze.subject in (each.origin, *(each.pay_to or ())) for each in policy.payees.values()):
        return None
    hint = _nearest_pin(policy, freeze.subject) or " `signerd policy show` lists those that are."
    return f"No payee is pinned at {freeze.subject}, so this freeze matches no pin.{hint}"


def freeze_home(
    home: Home,
    actor: Actor,
    agents: Sequence[str],
    payee: str | None,
    team: str | None,
    reason: str,
    customer: str | None = None,
) -> Frozen:
    """Freezes each running daemon's store, and the one that the next daemon will open. They are usually the same."""
    locations, warnings, failures = _locations(home)
    done: dict[str, Frozen] = {}
    for location in locations:
        try:
            with (
                freezes.or_not_frozen(),
                give_up_after(LOCK_TIMEOUT if payee is None and team is None else _WITH_PARSING),
                closing(home.open_store_to_freeze(location)) as store,
            ):
                with store.read() as tx:
                    wanted = targets(tx, agents, payee, team, customer)
                    mismatches = [warning for each in wanted if (warning := unmatched(tx, each))]
                frozen = done[store.database.name] = freezes.freeze(store, actor, wanted, reason)
                frozen.warnings.extend(mismatches)
        except SignerdError as error:
            failures.append(error)
    if failures:
        with freezes.or_not_frozen():
            raise StoreError(f"{failures[0]}\nOnly this store is frozen: {', '.join(done)}") if done else failures[0]
    if len(done) > 1:
        warnings.append(
            f"The running daemon and signerd.toml do not name the same store. Each is frozen: {', '.join(done)}. "
            "Set `store` back, or restart the daemon."
        )
    return _joined(list(done.values()), warnings)


def unfreeze(
    tx: Transaction,
    actor: Actor,
    agents: Sequence[str] = (),
    payee: str | None = None,
    team: str | None = None,
    customer: str | None = None,
) -> list[Freeze]:
    """Lifts just the freezes that are named, or none if one of them is not in place."""
    present = freezes.listed(tx)
    # A payee's or a team's is also found by the name that it had, should the policy have changed since.
    kind, typed = ("team", team) if payee is None else ("payee", payee if team is None else None)
    typed = typed.strip() if typed and not agents and customer is None else ""
    named = [each for each in present if typed and each.kind == kind and typed in (each.name, each.subject)]
    lifted = []
    for wanted in named[:1] or targets(tx, agents, payee, team, customer):
        if found := freezes.unfreeze(tx, actor, wanted):
            lifted.append(found)
        elif special := in_place(tx, RETIRED) or in_place(tx, RESTORED):
            raise SignerdError(f"Everything is frozen, and unfreezing cannot lift that. {special.reason}")
        else:
            others = f"These are frozen: {', '.join(map(str, present))}." if present else "Nothing is frozen."
            raise NotFound(
                f"There is no freeze on {wanted}, so nothing was lifted. {_by_team(present, wanted)}{others}"
            )
    return lifted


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


def _joined(results: list[Frozen], warnings: list[str]) -> Frozen:
    """One store is usually a copy of the other, so a signature that both have is listed once."""
    by_signature = {(p.id, p.signature): p for each in results for p in each.spendable or ()}
    complete = all(each.spendable is not None for each in results)
    spendable = sorted(by_signature.values(), key=lambda payment: payment.valid_before) if complete else None
    said = dict.fromkeys(warning for each in results for warning in each.warnings)
    return Frozen(results[0].freezes, spendable, [*said, *warnings])


def _locations(home: Home) -> tuple[list[str], list[str], list[SignerdError]]:
    """The daemons' first. Then warnings, and what keeps the freeze from being sure."""
    locations, warnings, failures = [], [], list[SignerdError]()
    try:
        locations = running.stores(home.path)
    except OSError as error:
        failures.append(StoreError(f"Which store the daemon uses cannot be told: {error}"))
    try:
        named = home.store_location()
    except SignerdError as error:
        if locations:
            warnings.append(f"The running daemon's store is frozen, but signerd.toml names none for the next. {error}")
        else:
            failures.insert(0, StoreError(str(error)))
    else:
        if not any(running.is_same(home.path, named, each) for each in locations):
            locations.append(named)
    return locations, warnings, failures


def _by_team(present: Sequence[Freeze], wanted: Freeze) -> str:
    agents = {wanted.subject} if wanted.kind == "agent" else wanted.agents
    for each in present:
        if held := agents & each.agents:
            return f"The freeze on {each} holds {listed(held)}: signerd unfreeze --team {each.subject}\n"
    return ""
