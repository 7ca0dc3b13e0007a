"""The settings that keep a signature from being made, which an agent could escape by choosing its replica."""

import hashlib
import sys
from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import ValidationError

from signerd.core.mandates import sshsig
from signerd.settings.main import Settings
from signerd.settings.sections import Section

_STRENGTH = {"off": 0, "ask": 1, "deny": 2}


class Safeguards(Section):
    # A newer signerd may show more of them, and a replica that does not know one waits. So a new safeguard needs a
    # default that means "off", which is not shown.
    model_config = Section.model_config | {"extra": "allow"}

    revision: int
    owners: tuple[str, ...]  # fingerprints, sorted
    injection: int
    intent: int
    intent_model: str  # a hash of its URL and name
    remember: int
    unread: bool = False  # its signerd.toml has a mistake, so it signs nothing, and these are what it last read

    @classmethod
    def read(cls, shown: str) -> Self:
        """What a daemon showed. A form that this signerd cannot read counts as an unknown safeguard that binds all."""
        try:
            return cls.model_validate_json(shown)
        except ValidationError:
            return cls.model_validate({**cls.of(Settings(), ()).model_dump(), "revision": sys.maxsize, "format": shown})

    @classmethod
    def of(cls, settings: Settings, owners: Iterable[str], unread: bool = False) -> Self:
        review, intent = settings.review, settings.review.intent
        return cls(
            revision=settings.revision,
            owners=_fingerprints(owners),
            injection=_STRENGTH[review.injection],
            intent=_STRENGTH[intent.action if intent else "off"],
            intent_model=_hash(f"{intent.url} {intent.model}") if intent else "",
            remember=review.remember if intent or review.injection != "off" else 0,
            unread=unread,
        )

    def lacks(self, other: Self) -> list[str]:
        """The keys under which something could be signed here that the other would stop."""
        weaker = {
            # Any one owner can sign a policy, so fewer is stricter.
            "owners": other.owners and not (self.owners and set(self.owners) <= set(other.owners)),
            "review.injection": self.injection < other.injection,
            "review.intent": other.intent and (self.intent < other.intent or self.intent_model != other.intent_model),
            "review.remember": 0 < self.remember < other.remember,
        }
        return [key for key, is_weaker in weaker.items() if is_weaker] + self.lacks_unknown(other)

    def lacks_unknown(self, other: Self) -> list[str]:
        own = self.model_extra or {}
        return [key for key, value in (other.model_extra or {}).items() if key not in own or own[key] != value]


def binding(oldest_first: Sequence[Safeguards]) -> Safeguards:
    """Those that every replica must match: of the highest revision, the strictest, and of those the oldest."""
    highest = max(each.revision for each in oldest_first)
    current = [each for each in oldest_first if each.revision == highest]
    return next(each for each in current if not any(each.lacks(other) and not other.lacks(each) for other in current))


def _fingerprints(owners: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(map(_fingerprint, owners))))


def _fingerprint(line: str) -> str:
    try:
        return sshsig.fingerprint(sshsig.parse_key(line))
    except ValueError:
        return _hash(line)  # its daemon signs nothing, and says why


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
