"""What one round of reconciliation changed, and what kept it from changing more."""

from dataclasses import dataclass, field

from signerd.core.store.payments import Payment


@dataclass
class RoundReport:
    settled: int = 0
    expired: int = 0
    cancelled: int = 0
    disputed: list[Payment] = field(default_factory=list)  # settled, although the seller said that they failed
    outside: list[Payment] = field(default_factory=list)
    alarms: list[str] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    lasting: list[str] = field(default_factory=list)  # the problems that are on record
    final_block: int | None = None
