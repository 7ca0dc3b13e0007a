"""x402 challenges for tests: the sample responses, and a valid one to change."""

import base64
import json
from pathlib import Path

from tests.support.deciding import PAY_TO, USDC

SAMPLES = {
    path.stem: json.loads(path.read_text(encoding="utf-8"))
    for path in sorted((Path(__file__).parents[1] / "data" / "challenges").glob("*.json"))
}
ABSENT = object()


def entry(**changed):
    valid = {
        "scheme": "exact",
        "network": "eip155:84532",
        "amount": "10000",
        "asset": USDC,
        "payTo": PAY_TO,
        "maxTimeoutSeconds": 300,
        "extra": {"name": "USDC", "version": "2"},
    }
    return {key: value for key, value in (valid | changed).items() if value is not ABSENT}


def v1_entry(**changed):
    return entry(**{"network": "base-sepolia", "amount": ABSENT, "maxAmountRequired": "10000"} | changed)


def document(*entries, **more):
    return {"x402Version": 2, "accepts": list(entries) or [entry()]} | more


def encoded(value):
    return base64.b64encode(json.dumps(value).encode()).decode()
