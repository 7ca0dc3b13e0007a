"""What an operator can have signed after a freeze: cancellations, and a sweep to the policy's recovery address.

Each signature is verified and recorded before it is returned. It is never stored or logged.
"""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import insert

from hardware.device import Device
from hardware.errors import DeviceError
from hardware.messages import Cancel, Domain, Message, Transfer
from hardware.signature import verified
from policy.address import Address, address_bytes
from policy.assets import BUILT_IN, Asset, network_id, network_name
from policy.freezes import Freeze
from signerd.admin import freezes
from signerd.admin.accounts import account
from signerd.admin.keys import choose_device
from signerd.chain.node import Node, NodeError
from signerd.chain.token import Token, calldata
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.settings.chain import ChainSettings
from signerd.store.payments import Payment
from signerd.store.registry import Account, Wallet
from signerd.store.tables.chain import sweeps
from signerd.store.transaction import Store, Transaction

SWEEP_VALIDITY = 3600  # seconds

_BATCH = 100


@dataclass(frozen=True)
class Submission:
    """A call to the token, which any account that has gas can send."""

    asset: Asset
    message: Message
    signature: bytes = field(repr=False)

    @property
    def data(self) -> str:
        return calldata(self.message, self.signature)


class Cancellation(NamedTuple):
    payment: Payment
    submission: Submission


class Keyholder:
    """Signs with one wallet's key. The device is opened for the first signature."""

    def __init__(self, home: Home, wallet: Wallet) -> None:
        self._wallet = wallet
        self._device = Device(choose_device(home, wallet.device))
        self._loop = asyncio.Runner()

    def sign(self, asset: Asset, message: Message) -> Submission:
        try:
            raw = self._loop.run(self._device.sign(self._wallet.key, message))
            return Submission(asset, message, verified(message, raw))
        except DeviceError as error:
            raise SignerdError(f"Device {self._wallet.device} did not sign: {error}") from error

    def close(self) -> None:
        self._loop.run(self._device.close())
        self._loop.close()


def still_spendable(store: Store, agent: str, nodes: Mapping[int, ChainSettings]) -> tuple[list[Payment], list[str]]:
    """One payment for each nonce that is worth cancelling, the longest-lived first, and warnings."""
    with store.read() as tx:
        if freezes.in_place(tx, freezes.RETIRED):
            raise SignerdError(freezes.RETIRED.reason)
        signed = freezes.spendable(tx, [Freeze("agent", account(tx, agent).name)])
    tokens: dict[tuple[int, Address], dict[str, Payment]] = defaultdict(dict)
    for payment in signed:
        tokens[payment.chain_id, payment.asset][payment.nonce] = payment
    found, warnings = [], []
    for (chain_id, asset), by_nonce in tokens.items():
        spent = [False] * len(by_nonce)
        if chain_id in nodes:
            try:
                with _token(chain_id, nodes[chain_id], asset) as (token, block):
                    spent = token.spent([(each.wallet, each.nonce) for each in by_nonce.values()], block)
            except NodeError as error:
                warnings.append(f"{error} Cancelling a payment that has settled already will revert, and do no harm.")
        found += [payment for payment, gone in zip(by_nonce.values(), spent, strict=True) if not gone]
    return sorted(found, key=lambda payment: -payment.valid_before), warnings


def cancel(
    store: Store, key: Keyholder, actor: str, spendable: Sequence[Payment]
) -> tuple[list[Cancellation], list[str]]:
    """Returns what was signed, and why the rest was not. A device that fails halfway loses nothing."""
    with store.read() as tx:
        # A policy that cannot be used must not stand in the way of stopping payments.
        policy = store.parsed_policy(tx)
    assets = BUILT_IN if isinstance(policy, str) else policy.assets
    signed, failures = [], []
    for payment in spendable:
        asset = assets.get((payment.chain_id, payment.asset))
        if asset is None:
            failures.append(f"The policy no longer declares the asset {payment.asset}. Declare it again.")
            continue
        message = Cancel(_domain(asset), address_bytes(payment.wallet), bytes.fromhex(payment.nonce[2:]))
        try:
            signed.append(Cancellation(payment, key.sign(asset, message)))
        except SignerdError as error:
            failures.append(str(error))
            break
    for start in range(0, len(signed), _BATCH):
        with store.write(uses_policy=False) as tx:
            for payment, submission in signed[start : start + _BATCH]:
                where = _where(payment.agent, payment.wallet, submission.asset)
                tx.record_untyped("cancel.signed", actor, **where, payment=payment.id, nonce=payment.nonce)
    return signed, list(dict.fromkeys(failures))


def recovery_address(tx: Transaction) -> Address:
    if stale := freezes.in_place(tx, freezes.RETIRED) or freezes.in_place(tx, freezes.RESTORED):
        raise SignerdError(f"The recovery address on record may be out of date. {stale.reason}")
    if tx.policy.recovery_address is None:
        raise SignerdError(
            'The policy has no recovery address, and a sweep goes nowhere else. Put recovery_address = "0x..." at the '
            "top of policy.toml, then run: signerd policy apply"
        )
    return tx.policy.recovery_address


def balance_of(wallet: Address, asset: Asset, settings: ChainSettings) -> int:
    with _token(asset.chain_id, settings, asset.address) as (token, block):
        return token.balances([wallet], block)[0]


def sweep(store: Store, key: Keyholder, actor: str, agent: Account, asset: Asset, amount: int) -> Submission:
    wallet, nonce = agent.wallet.address, secrets.token_bytes(32)
    with store.read() as tx:
        payee, valid_before = recovery_address(tx), tx.wall // 1000 + SWEEP_VALIDITY
    if payee == wallet:
        raise SignerdError(f"The recovery address is the wallet of {agent.name} itself. Pin another in the policy.")
    transfer = Transfer(_domain(asset), address_bytes(wallet), address_bytes(payee), amount, 0, valid_before, nonce)
    submission = key.sign(asset, transfer)
    with store.write() as tx:
        if recovery_address(tx) != payee:
            raise SignerdError("The recovery address changed while the device signed. Nothing was released: try again.")
        terms = {"nonce": f"0x{nonce.hex()}", "payee": payee, "amount": str(amount), "valid_before": valid_before}
        place = {"chain_id": asset.chain_id, "asset": asset.address, "wallet": wallet}
        tx.session.execute(insert(sweeps).values(**terms, **place, agent=agent.name))
        tx.record_untyped("sweep.signed", actor, **_where(agent.name, wallet, asset), **terms)
    return submission


@contextmanager
def _token(chain_id: int, settings: ChainSettings, asset: Address) -> Iterator[tuple[Token, int]]:
    """With the number of the newest block."""
    with closing(Node(chain_id, settings)) as node:
        try:
            node.check_network()
            yield Token(node, asset), node.head().number
        except NodeError as error:
            raise NodeError(f"{network_name(chain_id)}: {error}") from error


def _domain(asset: Asset) -> Domain:
    return Domain(asset.eip712_name, asset.eip712_version, asset.chain_id, address_bytes(asset.address))


def _where(agent: str, wallet: Address, asset: Asset) -> dict[str, Any]:
    return {"agent": agent, "wallet": wallet, "network": network_id(asset.chain_id), "asset": asset.address}
