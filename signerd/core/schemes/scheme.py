"""What a way to pay has to provide. A scheme does no I/O, and has no say in who is paid or how much."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple

from hardware.messages import Cancel, Domain, Permit, TypedMessage
from policy.address import Address, address_bytes
from policy.assets import Asset
from policy.order import Authorization


class UnsignedKind(StrEnum):
    """A way to pay that signerd leaves out. It is a metric's label, so no seller's text may become one."""

    UPTO = "upto"
    PERMIT2 = "permit2"
    MPP = "mpp"
    SOLANA = "solana"
    OTHER_SCHEME = "other_scheme"
    OTHER_NETWORK = "other_network"


class Unsupported(Exception):
    """An offer names the scheme, and asks for a variant of it that signerd does not sign."""

    def __init__(self, cause: str, kind: UnsignedKind = UnsignedKind.OTHER_SCHEME) -> None:
        super().__init__(cause)
        self.kind = kind


class View(NamedTuple):
    """A call that reads one word from a contract."""

    function: str  # as in "balanceOf(address)"
    arguments: tuple[str | int, ...]


class Scheme(ABC):
    """All of a purchase's signatures have one nonce, and the chain must let only one of them be spent."""

    NAME: ClassVar[str]  # as offers, purchases and the journal have it

    # Reading its offer. `x402/offer.py` reads what all offers have, and calls these with the seller's `extra`.

    @abstractmethod
    def check_variant(self, extra: Mapping[str, Any]) -> None:
        """Raises Unsupported."""

    @abstractmethod
    def check_contract(self, extra: Mapping[str, Any], asset: Address) -> None:
        """Raises Unsupported if the seller expects a signature for another contract than `message` names."""

    def facilitator(self, extra: Mapping[str, Any]) -> Address | None:
        """The account that the signature must name as the one that settles. Raises Unsupported."""
        return None

    # Building its message, and writing its payload.

    @abstractmethod
    def message(self, terms: Authorization, asset: Asset) -> TypedMessage:
        """`terms` are the reserved row's and `asset` is the policy's, so nothing here is the caller's or seller's."""

    @abstractmethod
    def payload(self, terms: Authorization, asset: Asset, signature: str) -> dict[str, Any]:
        """The `payload` of the x402 payment. The same input must give the same bytes."""

    def permit(self, terms: Authorization, asset: Asset) -> Permit | None:
        """A second message, without which the first could not be spent."""
        return None

    def extra(self, terms: Authorization, asset: Asset) -> dict[str, str]:
        """Of an offer for these terms, where there is no seller's to echo."""
        return {"name": asset.eip712_name, "version": asset.eip712_version}

    def cancellation(self, terms: Authorization, asset: Asset) -> Cancel | None:
        """None if no signature can take the payment back."""
        return None

    # Reading its evidence.

    @abstractmethod
    def accounts_for(self, terms: Authorization, payee: Address, amount: int) -> bool:
        """Whether a transfer under its nonce is one that it allows. A stolen key can sign other terms."""

    @abstractmethod
    def nonce_contract(self, asset: Address) -> Address:
        """The contract that knows which nonces are spent."""

    @abstractmethod
    def nonce_view(self, wallet: Address, nonce: str) -> View:
        """What to ask that contract."""

    @abstractmethod
    def is_spent(self, nonce: str, word: int) -> bool:
        """From its answer. In a final block past the signature's end, False gives the budget back."""


def token_domain(asset: Asset) -> Domain:
    return Domain(asset.eip712_name, asset.eip712_version, asset.chain_id, address_bytes(asset.address))
