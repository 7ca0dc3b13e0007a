"""The result of one check."""

from typing import Literal, NamedTuple

Level = Literal["ok", "warning", "problem"]


class Diagnosis(NamedTuple):
    check: str
    level: Level  # a problem stops payments or alerts, or exposes a secret
    message: str  # unless all is well, it ends with the fix
