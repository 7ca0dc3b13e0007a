"""The four ways in which a purchase ends, whatever carried it."""

from enum import StrEnum


class Outcome(StrEnum):
    #: The seller answered the payment with what was asked for.
    DELIVERED = "delivered"
    #: The seller has the payment and said no. Asking again under the same request id is harmless, and unlikely to help.
    REFUSED = "refused"
    #: No signature left.
    NOT_PAID = "not_paid"
    #: The money may have moved, or still may. Ask again under the same request id, never a new one.
    UNKNOWN = "unknown"
