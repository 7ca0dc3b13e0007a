"""What an operator can have signed: a new key's proof, cancellations, transfers, and a standing allowance.

Each signature is verified, and one that a token would take is recorded before it is returned. None is stored or logged.
"""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hardware.backend import Key
from hardware.device import Device
from hardware.errors import DeviceError
from hardware.messages import Cancel, KeyProof, Permit, Transfer, TypedMessage
from hardware.signature import verified
from hardware.specs import Spec
from policy.address import Address
from policy.assets import BUILT_IN, Asset, network_id
from policy.order import Authorization
from signerd.core import permits, transfers
from signerd.core.actors import Actor, Right
from signerd.core.freezes import RETIRED, in_place
from signerd.core.holdings import Place
from signerd.core.payments import Payment
from signerd.core.permits import Standing
from signerd.core.schemes import SCHEMES
from signerd.core.schemes.eip3009 import Eip3009
from signerd.core.schemes.upto import Upto, permit_for
from signerd.core.store.entries import CancelSigned
from signerd.core.store.registry import Wallet
from signerd.core.store.transaction import Store
from signerd.core.transfers import Move
from signerd.errors import SignerdError

TRANSFER_VALIDITY = 3600  # seconds
PERMIT_VALIDITY = 600  # shorter, since metered payments may wait for it
CARRIED = 1  # base units: the least that a carrier can be settled for, which comes off the allowance

_BATCH = 100  # entries in one transaction


@dataclass(frozen=True)
class SignedCall:
    """A call to the token, which any account that has gas can send."""

    asset: Asset
    message: Transfer | Cancel | Permit
    signature: bytes = field(repr=False)


@dataclass(frozen=True)
class Carrier:
    """A metered payment from a wallet to itself. A facilitator sends a permit only with a payment of that ceiling."""

    terms: Authorization
    signature: bytes = field(repr=False)


class SignedPermit(NamedTuple):
    call: SignedCall
    terms: Standing
    carrier: Carrier | None


class WalletKey:
    """One wallet's key in its device, which is opened for the first signature."""

    def __init__(self, spec: Spec, wallet: Wallet, on_prompt: Callable[[str], None] = lambda words: None) -> None:
        """`on_prompt` is given words to show whenever a signature will wait for a person at the device."""
        self._wallet = wallet
        self._device = Device(spec)
        self._on_prompt = on_prompt
        self._loop = asyncio.Runner()

    def sign(self, asset: Asset, message: Transfer | Cancel | Permit) -> SignedCall:
        return SignedCall(asset, message, self.signature(message))

    def signature(self, message: TypedMessage) -> bytes:
        if prompt := self._device.spec.PROMPT:
            self._on_prompt(prompt)
        try:
            return verified(message, self._loop.run(self._device.sign(self._wallet.key, message)))
        except DeviceError as error:
            raise SignerdError(f"Device {self._wallet.device} did not sign: {error}") from error

    def close(self) -> None:
        self._loop.run(self._device.close())
        self._loop.close()


async def prove(device: Device, key: Key) -> None:
    """`device` must not be the one that made the key, whose worker may know it only from its own cache."""
    proof = KeyProof(key.address, secrets.token_bytes(32))
    verified(proof, await device.sign(key.ref, proof))


def cancel(
    store: Store, key_of: Callable[[Address], WalletKey], actor: Actor, spendable: Sequence[Payment]
) -> tuple[list[tuple[Payment, SignedCall]], list[str]]:
    """Returns what was signed, and why the rest was not. A device that fails halfway loses nothing."""
    actor.require(Right.ADMINISTER)
    with store.read() as tx:
        if in_place(tx, RETIRED):
            raise SignerdError(RETIRED.reason)
        # A policy that cannot be used must not stand in the way of stopping payments.
        policy = store.checked_policy(tx)
    assets = BUILT_IN if isinstance(policy, str) else policy.assets
    signed, failures = [], []
    failed: set[Address] = set()
    for payment in (each for each in spendable if each.wallet not in failed):
        asset = assets.get((payment.chain_id, payment.asset))
        if asset is None:
            failures.append(f"The policy no longer declares the asset {payment.asset}. Declare it again.")
            continue
        if (message := SCHEMES[payment.scheme].cancellation(payment.authorization, asset)) is None:
            failures.append(f'A payment in the scheme "{payment.scheme}" cannot be cancelled, and has to run out.')
            continue
        try:
            signed.append((payment, key_of(payment.wallet).sign(asset, message)))
        except SignerdError as error:
            failures.append(str(error))
            failed.add(payment.wallet)
    for start in range(0, len(signed), _BATCH):
        with store.write(uses_policy=False) as tx:
            for each, _ in signed[start : start + _BATCH]:
                where = {"wallet": each.wallet, "network": network_id(each.chain_id), "asset": each.asset}
                tx.record(actor, CancelSigned(agent=each.agent, payment=each.id, nonce=each.nonce, **where))
    return signed, list(dict.fromkeys(failures))


def transfer(store: Store, key: WalletKey, actor: Actor, move: Move) -> SignedCall:
    """It is judged before the device signs, and again as it is recorded."""
    actor.require(Right.ADMINISTER)
    store.require_not_bypassed()
    with store.read() as tx:
        transfers.require_allowed(tx, move)
        place, until = Place(move.asset.chain_id, move.asset.address, move.wallet), tx.wall // 1000 + TRANSFER_VALIDITY
        numbered = move.turn is not None and transfers.nonce_of(tx, place, move.payee, move.turn)
    nonce = numbered or f"0x{secrets.token_hex(32)}"
    terms = Authorization(move.wallet, move.payee, move.amount, 0, until, nonce)
    call = key.sign(move.asset, Eip3009().message(terms, move.asset))
    with store.write() as tx:
        transfers.add(tx, actor, move, nonce, until)
    return call


def permit(
    store: Store,
    key: WalletKey,
    actor: Actor,
    asset: Asset,
    wallet: Address,
    amount: int,
    nonce: int,
    facilitator: Address | None = None,
) -> SignedPermit:
    """It is judged before the device signs, and again as it is recorded. `nonce` is the token's next, by a node."""
    actor.require(Right.ADMINISTER)
    store.require_not_bypassed()
    amount += CARRIED if facilitator else 0
    with store.read() as tx:
        permits.require_allowed(tx, wallet, amount)
        terms = Standing(nonce, amount, tx.wall // 1000 + PERMIT_VALIDITY)
    call, carrier = key.sign(asset, permit_for(asset, wallet, amount, nonce, terms.valid_before)), None
    if facilitator:
        own = Authorization(
            wallet, wallet, amount, 0, terms.valid_before, f"0x{secrets.token_hex(32)}", facilitator, nonce
        )
        carrier = Carrier(own, key.signature(Upto().message(own, asset)))
    with store.write(uses_policy=False) as tx:
        permits.add(tx, actor, Place(asset.chain_id, asset.address, wallet), terms, facilitator)
    return SignedPermit(call, terms, carrier)
