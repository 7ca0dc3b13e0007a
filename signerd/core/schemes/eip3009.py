"""x402's `exact`: an EIP-3009 authorization, on the token itself, to transfer one amount to one address."""

from collections.abc import Mapping
from typing import Any

from hardware.messages import Cancel, Transfer
from policy.address import Address, address_bytes
from policy.assets import Asset
from policy.order import EXACT, Authorization
from policy.quoting import quote
from signerd.core.schemes.scheme import Scheme, UnsignedKind, Unsupported, View, token_domain


class Eip3009(Scheme):
    NAME = EXACT

    def check_variant(self, extra: Mapping[str, Any]) -> None:
        if (method := extra.get("assetTransferMethod")) == "permit2":
            cause = 'The offer\'s assetTransferMethod is "permit2", and signerd uses Permit2 only for "upto".'
            raise Unsupported(cause, UnsignedKind.PERMIT2)
        if method not in (None, "eip3009"):
            raise Unsupported(f"The offer's assetTransferMethod is {quote(method)}.")
        if (flow := extra.get("paymentFlow")) not in (None, "authorization", "upfront"):
            raise Unsupported(f"The offer's paymentFlow is {quote(flow)}.")

    def check_contract(self, extra: Mapping[str, Any], asset: Address) -> None:
        named = extra.get("verifyingContract")
        if named is not None and not (isinstance(named, str) and named.lower() == asset.lower()):
            raise Unsupported(f"The offer's verifyingContract {quote(named)} is not the token, as with Circle Gateway.")

    def message(self, terms: Authorization, asset: Asset) -> Transfer:
        parties, nonce = (address_bytes(terms.payer), address_bytes(terms.payee)), bytes.fromhex(terms.nonce[2:])
        return Transfer(token_domain(asset), *parties, terms.value, terms.valid_after, terms.valid_before, nonce)

    def payload(self, terms: Authorization, asset: Asset, signature: str) -> dict[str, Any]:
        authorization = {
            "from": terms.payer,
            "to": terms.payee,
            "value": str(terms.value),
            "validAfter": str(terms.valid_after),
            "validBefore": str(terms.valid_before),
            "nonce": terms.nonce,
        }
        return {"signature": signature, "authorization": authorization}

    def cancellation(self, terms: Authorization, asset: Asset) -> Cancel:
        return Cancel(token_domain(asset), address_bytes(terms.payer), bytes.fromhex(terms.nonce[2:]))

    def accounts_for(self, terms: Authorization, payee: Address, amount: int) -> bool:
        return (terms.payee, terms.value) == (payee, amount)

    def nonce_contract(self, asset: Address) -> Address:
        return asset

    def nonce_view(self, wallet: Address, nonce: str) -> View:
        return View("authorizationState(address,bytes32)", (wallet, nonce))

    def is_spent(self, nonce: str, word: int) -> bool:
        return word != 0
