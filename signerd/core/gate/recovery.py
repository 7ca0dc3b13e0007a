"""What an operator can have signed: a new key's proof, cancellations, and a sweep to the recovery address.

Each signature is verified, and one that a token would take is recorded before it is returned. None is stored or logged.
"""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from hardware.backend import Key
from hardware.device import Device
from hardware.errors import DeviceError
from hardware.messages import Cancel, KeyProof, Transfer
from hardware.signature import verified
from hardware.specs import Spec
from policy.address import Address
from policy.assets import BUILT_IN, Asset, network_id
from policy.order import Authorization
from signerd.core import sweeps
from signerd.core.actors import Actor, Right
from signerd.core.freezes import RESTORED, RETIRED, in_place
from signerd.core.payments import Payment
from signerd.core.schemes import SCHEMES
from signerd.core.schemes.eip3009 import Eip3009
from signerd.core.store.entries import CancelSigned, SweepSigned
from signerd.core.store.registry import Account, Wallet
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import SignerdError

SWEEP_VALIDITY = 3600  # seconds

_BATCH = 100  # entries in one transaction


@dataclass(frozen=True)
class SignedCall:
    """A call to the token, which any account that has gas can send."""

    asset: Asset
    message: Transfer | Cancel
    signature: bytes = field(repr=False)


class WalletKey:
    """One wallet's key in its device, which is opened for the first signature."""

    def __init__(self, spec: Spec, wallet: Wallet, on_prompt: Callable[[str], None] = lambda words: None) -> None:
        """`on_prompt` is given words to show whenever a signature will wait for a person at the device."""
        self._wallet = wallet
        self._device = Device(spec)
        self._on_prompt = on_prompt
        self._loop = asyncio.Runner()

    def sign(self, asset: Asset, message: Transfer | Cancel) -> SignedCall:
        if prompt := self._device.spec.PROMPT:
            self._on_prompt(prompt)
        try:
            raw = self._loop.run(self._device.sign(self._wallet.key, message))
            return SignedCall(asset, message, verified(message, raw))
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
    store: Store, key: WalletKey, actor: Actor, spendable: Sequence[Payment]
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
    for payment in spendable:
        asset = assets.get((payment.chain_id, payment.asset))
        if asset is None:
            failures.append(f"The policy no longer declares the asset {payment.asset}. Declare it again.")
            continue
        if (message := SCHEMES[payment.scheme].cancellation(payment.authorization, asset)) is None:
            failures.append(f'A payment in the scheme "{payment.scheme}" cannot be cancelled, and has to run out.')
            continue
        try:
            signed.append((payment, key.sign(asset, message)))
        except SignerdError as error:
            failures.append(str(error))
            break
    for start in range(0, len(signed), _BATCH):
        with store.write(uses_policy=False) as tx:
            for each, _ in signed[start : start + _BATCH]:
                where = {"wallet": each.wallet, "network": network_id(each.chain_id), "asset": each.asset}
                tx.record(actor, CancelSigned(agent=each.agent, payment=each.id, nonce=each.nonce, **where))
    return signed, list(dict.fromkeys(failures))


def recovery_address(tx: Transaction) -> Address:
    if stale := in_place(tx, RETIRED) or in_place(tx, RESTORED):
        raise SignerdError(f"The recovery address on record may be out of date. {stale.reason}")
    if tx.policy.recovery_address is None:
        raise SignerdError(
            'The policy has no recovery address, and a sweep goes nowhere else. Put recovery_address = "0x..." at the '
            "top of policy.toml, then run: signerd policy apply"
        )
    return tx.policy.recovery_address


def sweep(store: Store, key: WalletKey, actor: Actor, agent: Account, asset: Asset, amount: int) -> SignedCall:
    actor.require(Right.ADMINISTER)
    wallet, nonce = agent.wallet.address, f"0x{secrets.token_hex(32)}"
    with store.read() as tx:
        payee, until = recovery_address(tx), tx.wall // 1000 + SWEEP_VALIDITY
    if payee == wallet:
        raise SignerdError(f"The recovery address is the wallet of {agent.name} itself. Pin another in the policy.")
    call = key.sign(asset, Eip3009().message(Authorization(wallet, payee, amount, 0, until, nonce), asset))
    row = sweeps.Sweep(nonce, asset.chain_id, asset.address, wallet, agent.name, payee, str(amount), until)
    with store.write() as tx:
        if recovery_address(tx) != payee:
            raise SignerdError("The recovery address changed while the device signed. Nothing was released: try again.")
        sweeps.add(tx, row)
        where = {"agent": agent.name, "wallet": wallet, "network": network_id(asset.chain_id), "asset": asset.address}
        tx.record(actor, SweepSigned(nonce=row.nonce, payee=payee, amount=row.amount, valid_before=until, **where))
    return call
