"""Steps 1 and 4 of a sign-in, which proves a wallet to a pinned seller and pays nothing."""

from dataclasses import dataclass, field
from datetime import datetime

from hardware.messages import SignIn
from policy.address import address_bytes
from policy.assets import network_id
from policy.decide import may_sign_in
from policy.model import buyer
from policy.order import Order, SignInFields
from policy.origin import Origin
from policy.verdict import Code, Denial
from policy.window import MINUTE
from signerd.core import clock, denials, payments, purchases
from signerd.core.actors import Caller
from signerd.core.archives import archived_facts
from signerd.core.clock import require_clock
from signerd.core.gate import unfinished
from signerd.core.gate.history import route_key
from signerd.core.gate.next_step import removed
from signerd.core.gate.request import identify, keyed, moment_for
from signerd.core.purchases import RENEWABLE
from signerd.core.store.entries import SignInDenied, SignInSigned
from signerd.core.store.registry import Account, Wallet
from signerd.core.store.tables import core
from signerd.core.store.transaction import Transaction
from signerd.errors import Unavailable

# The reader gives it five minutes by this host's clock, which may be a little ahead of the store's.
_LONGEST_LIFE = 6 * MINUTE


@dataclass(frozen=True, slots=True)
class SignInRequest:
    caller: Caller
    agent: str
    origin: Origin
    fields: SignInFields | Denial  # as `x402.sign_in` read them for that origin
    statement: str | None = None  # for the journal: without what it repeats of the URL's secrets
    caller_time: int = 0
    # What is asked for, and `link_of` its URL. A customer signs in only for what it has paid for.
    order: Order | None = field(default=None, repr=False)
    link: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True)
class Allowed:
    wallet: Wallet
    fields: SignInFields
    message: SignIn


@dataclass(frozen=True, slots=True, repr=False)
class SignedIn:
    allowed: Allowed
    signature: str


def begin(tx: Transaction, request: SignInRequest) -> Allowed | Denial | Unavailable:
    """Step 1."""
    identify(tx, request.caller, request.agent)
    return clock.refusal(tx, request.caller.actor, request.agent, request.caller_time) or allow(tx, request)


def allow(tx: Transaction, request: SignInRequest) -> Allowed | Denial:
    _, account = identify(tx, request.caller, request.agent)
    require_clock(tx)
    fields = request.fields
    agent = removed(account) or may_sign_in(
        moment_for(tx, account.name, request.caller.customer, request.caller.task), account.name, request.origin
    )
    if isinstance(agent, Denial):
        return deny(tx, request, agent)
    if isinstance(fields, Denial):
        return deny(tx, request, fields)
    if request.caller.customer and not _has_paid(tx, request, request.caller.customer):
        text = "Customers share the wallet, and this one has paid for no such route or job."
        return deny(tx, request, Denial(Code.PAYEE_NOT_ALLOWED, "sign_in.not_paid", text))
    chain_id = next((each for each in fields.chain_ids if each in agent.networks), None)
    if chain_id is None:
        text = f"The seller takes no sign-in on a network that agent {agent.name} may pay on."
        return deny(tx, request, Denial(Code.NETWORK_NOT_ALLOWED, "sign_in.chain", text))
    wallet = _wallet_for(tx, account, request)
    try:
        if datetime.fromisoformat(fields.expiration_time).timestamp() * 1000 > tx.wall + _LONGEST_LIFE:
            raise ValueError("the sign-in would last too long")
        message = SignIn(
            sender=address_bytes(wallet.address),
            domain=request.origin.partition("://")[2],
            uri=fields.uri,
            chain_id=chain_id,
            nonce=fields.nonce,
            issued_at=fields.issued_at,
            expiration_time=fields.expiration_time,
            not_before=fields.not_before,
            statement=fields.statement,
            request_id=fields.request_id,
            resources=fields.resources or None,
        )
    except ValueError as error:
        return deny(tx, request, Denial(Code.CHALLENGE_INVALID, "sign_in.malformed", f"Not signed: {error}."))
    return Allowed(wallet, fields, message)


def _job_of(tx: Transaction, request: SignInRequest) -> int | None:
    """The purchase whose job it polls."""
    return unfinished.last_linked(tx, keyed(tx, "link", buyer(request.agent, request.caller.customer), request.link))


def _has_paid(tx: Transaction, request: SignInRequest, customer: str) -> bool:
    if _job_of(tx, request):
        return True
    if request.order is None:
        return False
    route = route_key(request.order)
    return payments.has_paid(tx, request.agent, customer, route) or archived_facts.has_paid(tx, customer, route)


def commit(tx: Transaction, request: SignInRequest, allowed: Allowed, signature: bytes) -> SignedIn | Denial:
    """Step 4. A signature that is not returned from here never leaves."""
    if isinstance(again := allow(tx, request), Denial):
        return again
    if again != allowed:
        text = "The agent's networks or its key changed while the device signed. Send the request again."
        return deny(tx, request, Denial(Code.NETWORK_NOT_ALLOWED, "sign_in.chain", text))
    entry = SignInSigned(
        agent=request.agent,
        customer=request.caller.customer,
        task=request.caller.task,
        wallet=allowed.wallet.address,
        origin=request.origin,
        network=network_id(allowed.message.chain_id),
        statement=request.statement,
        expires_at=allowed.fields.expires_at,
    )
    tx.record(request.caller.actor, entry)
    return SignedIn(allowed, "0x" + signature.hex())


def deny(tx: Transaction, request: SignInRequest, denial: Denial) -> Denial:
    # Clients ask whenever a seller offers it, so these are no sign of probing, and are counted apart from payments'.
    tag = denial.tag if denial.tag.startswith("sign_in.") else f"sign_in.{denial.tag}"
    entry = SignInDenied(
        agent=request.agent,
        customer=request.caller.customer,
        task=request.caller.task,
        origin=request.origin,
        tag=tag,
        message=denial.message,
    )
    denials.record(tx, request.caller.actor, entry)
    return denial


def _wallet_for(tx: Transaction, account: Account, request: SignInRequest) -> Wallet:
    """A seller knows the wallet that paid it. So the one that the agent has left signs in while that purchase lasts.

    That is the purchase of this job, or else the last of this route, or else the last at this origin.
    """
    if any(tx.now < each.at + RENEWABLE for each in account.rotations):
        column = core.payments.c
        recent = column.agent == account.name, column.at > tx.now - RENEWABLE, column.signature.is_not(None)
        own = column.customer == request.caller.customer, column.origin == request.origin
        job, route = _job_of(tx, request) or 0, route_key(request.order) if request.order else 0
        closest = [(column.purchase == job).desc(), (column.route == route).desc(), column.id.desc()]
        for last in payments.find(tx, *recent, *own, limit=1, order=closest):
            if not purchases.is_stranded(tx, purchases.get(tx, last.purchase)):
                return tx.registry.wallets[last.wallet]
    return account.wallet
