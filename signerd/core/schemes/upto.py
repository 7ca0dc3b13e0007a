"""x402's `upto`: a Permit2 signature, by which one facilitator may move any amount up to a ceiling to one address.

Permit2 needs an allowance on the token. `gate/metering.py` decides whether a payment carries a permit for that.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hardware import messages
from hardware.messages import MeteredTransfer, Permit, Permit2Domain, TokenPermissions, Witness
from policy.address import ZERO_ADDRESS, Address, address_bytes, parse_address
from policy.assets import Asset
from policy.order import UPTO, Authorization
from policy.quoting import quote
from signerd.core.schemes.scheme import Scheme, UnsignedKind, Unsupported, View, token_domain

PERMIT2, PROXY = Address(messages.PERMIT2), Address(messages.UPTO_PROXY)


class Upto(Scheme):
    NAME = UPTO

    def check_variant(self, extra: Mapping[str, Any]) -> None:
        for key, known in (("assetTransferMethod", "permit2"), ("paymentFlow", "authorization")):
            if extra.get(key) not in (None, known):
                raise Unsupported(f'The "upto" offer\'s {key} is {quote(extra[key])}.', UnsignedKind.UPTO)

    def check_contract(self, extra: Mapping[str, Any], asset: Address) -> None:
        for key, known in (("verifyingContract", (asset, PERMIT2)), ("spender", (PROXY,))):
            if extra.get(key) is not None and str(extra[key]).lower() not in map(str.lower, known):
                raise Unsupported(f'The "upto" offer names another {key}: {quote(extra[key])}.', UnsignedKind.UPTO)

    def facilitator(self, extra: Mapping[str, Any]) -> Address:
        with suppress(ValueError):
            if (named := parse_address(str(extra.get("facilitatorAddress")).lower())) != ZERO_ADDRESS:
                return named
        cause = 'The "upto" offer has no address in extra.facilitatorAddress, so nobody could settle it.'
        raise Unsupported(cause, UnsignedKind.UPTO)

    def message(self, terms: Authorization, asset: Asset) -> MeteredTransfer:
        assert terms.facilitator
        return MeteredTransfer(
            Permit2Domain(asset.chain_id),
            address_bytes(terms.payer),
            TokenPermissions(address_bytes(asset.address), terms.value),
            int(terms.nonce, 16),
            deadline(terms.valid_before),
            Witness(address_bytes(terms.payee), address_bytes(terms.facilitator), terms.valid_after),
        )

    def payload(self, terms: Authorization, asset: Asset, signature: str) -> dict[str, Any]:
        authorization = {
            "from": terms.payer,
            "permitted": {"token": asset.address, "amount": str(terms.value)},
            "spender": PROXY,
            "nonce": str(int(terms.nonce, 16)),
            "deadline": str(deadline(terms.valid_before)),
            "witness": {"to": terms.payee, "facilitator": terms.facilitator, "validAfter": str(terms.valid_after)},
        }
        return {"signature": signature, "permit2Authorization": authorization}

    def permit(self, terms: Authorization, asset: Asset) -> Permit | None:
        if terms.permit_nonce is None:
            return None
        return permit_for(asset, terms.payer, terms.value, terms.permit_nonce, terms.valid_before)

    def extra(self, terms: Authorization, asset: Asset) -> dict[str, str]:
        own = {"assetTransferMethod": "permit2", "facilitatorAddress": str(terms.facilitator)}
        return super().extra(terms, asset) | own

    def accounts_for(self, terms: Authorization, payee: Address, amount: int) -> bool:
        return payee == terms.payee and amount <= terms.value

    def nonce_contract(self, asset: Address) -> Address:
        return PERMIT2

    def nonce_view(self, wallet: Address, nonce: str) -> View:
        return View("nonceBitmap(address,uint256)", (wallet, int(nonce, 16) >> 8))

    def is_spent(self, nonce: str, word: int) -> bool:
        return bool(word >> (int(nonce, 16) & 255) & 1)


def permit_for(asset: Asset, wallet: Address, amount: int, nonce: int, valid_before: int) -> Permit:
    return Permit(token_domain(asset), address_bytes(wallet), amount, nonce, deadline(valid_before))


def deadline(valid_before: int) -> int:
    """A deadline is the last second that is good, and signerd's books go by the first that is not."""
    return valid_before - 1
