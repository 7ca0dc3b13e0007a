"""Names the ways to pay that signerd recognises and does not sign."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from policy.order import UPTO, Offer, Unreadable
from policy.verdict import Code, Denial
from signerd.core.schemes.scheme import UnsignedKind

WHAT_IS_SIGNED = 'signerd signs only the x402 schemes "exact", by EIP-3009, and "upto".'

_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_PAYMENT_SCHEME = re.compile(r"payment(?:\Z|\s++(?!=))", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True, slots=True)
class Unsigned(Unreadable):
    """An offer that may well be valid, for a way to pay that signerd leaves out."""

    kind: UnsignedKind = UnsignedKind.OTHER_SCHEME


def missed_kinds(offers: Sequence[Offer | Unreadable], denial: Denial) -> frozenset[UnsignedKind]:
    """The ways to pay that a challenge asks for, if it was denied for having none that signerd could sign."""
    kinds = {offer.kind for offer in offers if isinstance(offer, Unsigned)}
    if schemes := {offer.scheme for offer in offers if isinstance(offer, Offer)}:
        is_missed = schemes == {UPTO} and denial.code is Code.SCHEME_NOT_SUPPORTED
        return frozenset({UnsignedKind.UPTO, *kinds} if is_missed else ())
    return frozenset(kinds)


def read_mpp(www_authenticate: str) -> Unsigned | None:
    """The offer in a WWW-Authenticate header, if one of its challenges has the scheme Payment."""
    if not any(_PAYMENT_SCHEME.match(part.strip()) for part in _QUOTED.sub('""', www_authenticate).split(",")):
        return None
    message = (
        f"This is for sale by MPP (WWW-Authenticate: Payment), where the seller chooses the nonce. {WHAT_IS_SIGNED}"
    )
    return Unsigned(0, Denial(Code.SCHEME_NOT_SUPPORTED, "offer.scheme", message), "mpp", kind=UnsignedKind.MPP)
