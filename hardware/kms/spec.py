"""How to reach AWS KMS. Credentials and the endpoint are boto3's own business."""

import re
from dataclasses import dataclass
from pathlib import Path

from hardware.errors import DeviceError
from hardware.specs import Option, Spec


@dataclass(frozen=True, kw_only=True)
class KmsSpec(Spec):
    KIND = FIRST_NAME = "kms"
    OPTIONS = (
        Option("kms", "aws:REGION", "AWS KMS in that region, with boto3's usual credentials."),
        Option("kms_key_policy", "PATH"),
    )
    BACKEND = "hardware.kms.backend:Kms"
    SIGNS_IN = True
    THREADS = 64
    NEW_KEY_LAG = 300  # KMS is eventually consistent
    # AWS bills every request.
    CHECK_WHEN_WELL = 300
    CHECK_WHEN_DOWN = 30

    kms: str
    kms_key_policy: Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.kms.strip().lower().startswith("aws:") or not re.fullmatch(r"[a-z]+(-[a-z]+)+-[0-9]+", self.region):
            raise DeviceError("a KMS is written aws:REGION, such as aws:eu-west-1. No other provider is supported")

    @property
    def region(self) -> str:
        return self.kms.partition(":")[2].strip().lower()
