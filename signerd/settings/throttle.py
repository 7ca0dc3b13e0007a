"""The `[throttle]` section."""

from pydantic import Field

from signerd.settings.section import Section


class ThrottleSettings(Section):
    # These four are for one agent on one credential, with its tasks.
    calls_per_second: float = Field(2000, gt=0, le=10**9)
    calls_burst: int = Field(5000, ge=1, le=10**9)
    # Calls that add to the journal and spend nothing, so that no budget bounds them: denials, retries, free payments.
    unpaid_per_second: float = Field(20, gt=0, le=10**9)
    unpaid_burst: int = Field(2000, ge=1, le=10**9)
    # The part of the daemon's time that one credential gets for calls that pay nothing, while another is calling too.
    time_share: float = Field(0.25, ge=0.01, le=1)
