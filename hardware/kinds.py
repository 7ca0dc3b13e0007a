"""The table of device kinds. Settings, flags, workers and `doctor` all follow from it."""

from hardware.hsm.spec import HsmSpec
from hardware.kms.spec import KmsSpec
from hardware.ledger.spec import LedgerSpec
from hardware.specs import Spec

KINDS: list[type[Spec]] = [
    HsmSpec,
    LedgerSpec,
    KmsSpec,
]
