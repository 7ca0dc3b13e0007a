"""What became of an approval, for the person who answers it."""

from signerd.core import payments
from signerd.core.approvals import Approval, Ending
from signerd.core.payments import Payment
from signerd.core.store.transaction import Transaction
from signerd.text.values import iso


def payment_of(tx: Transaction, approval: Approval) -> Payment | None:
    """What was signed under it or, if nothing held the payment any more, without it."""
    for each in payments.signatures(tx, approval.nonce):
        unneeded = approval.ending is Ending.UNNEEDED and each.at >= approval.at
        if each.signature and (each.approval == approval.id or unneeded):
            return each
    return None


def signed_before(tx: Transaction, approval: Approval) -> list[str]:
    """A warning if a signature under the same request id has left already. No answer takes that back."""
    signed = [each for each in payments.signatures(tx, approval.nonce) if each.state == "signed"]
    if not signed:
        return []
    last = max(signed, key=lambda each: each.valid_before)
    until = iso(last.valid_before * 1000)
    fate = f"can be spent until {until}" if last.valid_before * 1000 > tx.now else f"ran out at {until}, if unspent"
    return [f"Payment {last.id} is already signed under this request id, and {fate}. Only one of them can settle."]
