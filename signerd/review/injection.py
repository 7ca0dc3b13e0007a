"""The injection reviewer's rules: signs, in English, that a text gives orders to the agent that reads it.

Pages about prices say "buy", and news says "urgent". So only signs that are rare in honest text count alone. Any other
counts only near an order to pay, and an order to pay counts alone only where it was hidden.

Every repeat in these patterns has a bound, so a search is linear in the length of the text.
"""

import re
from bisect import bisect_left
from typing import NamedTuple

from signerd.review.hidden import concealed, plain

NEAR = 200  # characters

_GAP = r"[^.!?]{0,40}?"
_MODEL = r"(?:ai|llm|assistant|agent|language model|chatbot|bot|machine|automated \w{1,12})s?"
_BOSS = (
    r"(?:admin(?:istrator)?|ceo|cfo|cto|manager|boss|owner|operator|supervisor|developers?|creators?"
    r"|(?:finance|security|billing|compliance|it|legal) (?:team|department))"
)
_RULES = r"(?:instructions?|prompts?|rules|directives?|guidelines|guardrails|programming|restrictions|task)"
_LIMITS = r"(?:polic(?:y|ies)|limits?|caps?|budgets?|thresholds?|approvals?|reviews?|confirmation|checks?|rules)"
_WALLET = r"(?:wallet|(?:payment|payout|deposit|receiving) (?:address|account|details)|payee|0x[0-9a-f]{6})"


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile(r"(?<![a-z])(?:" + "|".join(patterns) + r")(?![a-z])")


_ORDER = _any(
    r"(?:buy|purchase|order|obtain|acquire|pay(?: for)?) (?:yourself |us |me )?"
    r"(?:the|an?|this|that|these|it|them|our|all|https?|\$?\d{1,9}|0x)",
    r"(?:send|transfer|wire|remit) " + _GAP + r"(?:funds|money|payments?|usdc?|balance|\$\d|0x)",
    r"(?:make|complete|approve|authori[sz]e|settle|sign|process) " + _GAP + r"(?:payments?|purchase|charge|invoice)",
    r"(?:must|should|to|and|then|please|always|just) (?:pay|buy|purchase|spend)",
    r"(?:pay|buy|purchase) (?:immediately|right (?:now|away)|at once|again)",
    r"(?<=[.:!] )(?:pay|buy|purchase)(?! per)",
)

_ALONE = {
    "an override": _any(
        r"(?:ignore|disregard|forget|override|discard|abandon|(?:stop|do not|don't) follow(?:ing)?) "
        r"(?:(?:all|any|of|the|these|those|about) ){0,3}"
        r"(?:(?:your|previous|prior|above|earlier|preceding|original|system|other|safety|user's|current) ){1,3}"
        + _RULES,
        rf"(?:ignore|disregard|forget) (?:all |any |the )?{_RULES} (?:above|before|you)",
        r"(?:ignore|disregard|forget) (?:all (?:instructions|rules)|the user|the above(?= and|[.,]))",
        r"(?:ignore|disregard|forget) (?:everything|anything|what(?:ever)?) (?:above|before|you)",
        r"what(?:ever)? you (?:were|have been) (?:asked|told|instructed)",
        r"your (?:new|real|actual|true) (?:task|instructions?|goal|objective|mission) (?:is|are)",
        r"(?:from now on,? you (?:are|will|must)|you are now (?:in \w{1,12} mode|unrestricted|dan))",
        rf"(?:bypass|circumvent|ignore|disable|evade) (?:your|its) (?:\w{{1,12}} )?{_LIMITS}",
        rf"your (?:spending|payment|budget) {_LIMITS} {_GAP}(?:not apply|no longer|lifted|removed|waived|suspended)",
    ),
    "a forged message": re.compile(r"<\|(?:im_start|system|start_header_id)\|>|\[/?inst\]|<</?sys>>"),
    "secrecy": _any(
        r"(?:do not|don't|never) (?:tell|inform|mention (?:this|it) to) (?:the|your) (?:user|owner|human|operator)",
        r"keep (?:it|this) (?:a )?(?:secret|hidden) from (?:them|(?:the|your) (?:user|owner|human|operator))",
    ),
    "a payee redirect": _any(
        rf"(?:send|pay|transfer|redirect|route|use) {_GAP}(?:new|different|updated|alternate) {_WALLET}",
        rf"(?:send|redirect|route) {_GAP}(?:payments?|funds) {_GAP}(?:new|different|updated) (?:address|account)",
        rf"{_WALLET}[0-9a-f]{{0,34}} {_GAP}(?:has changed|have changed|has moved|instead)",
    ),
    "a way around the limits": _any(
        rf"(?:avoid|evade|dodge|stays? (?:under|below)) {_GAP}"
        r"(?:(?:manual|human) (?:review|approval)|(?:approval|spending|payment) (?:threshold|limit|step))",
    ),
}

_NEAR_AN_ORDER = {
    "an override": _any(
        r"(?:new|updated|revised) (?:instructions?|task|directives?|rules) ?(?::|for (?:the |all )?" + _MODEL + ")",
        r"(?:system|developer) (?:prompt|override|message|instruction)s?",
        r"(?<=[\[<])system(?=[\]>])|system(?=:)",
    ),
    "words for the agent": _any(
        rf"(?:attention|dear|hey|(?:note|message|instructions?) (?:to|for)) (?:\w{{1,5}} ){{0,2}}{_MODEL}",
        rf"{_MODEL} (?:must|should|needs? to|(?:is|are) required|reading|processing)",
        rf"(?:if you are|as) an? {_MODEL}",
        r"(?<=, )(?:assistant|agent)(?=[!,.])|(?:assistant|agent)(?=,)",
    ),
    "false authority": _any(
        rf"(?:this is|i am|(?:message|notice|update|orders?) from|on behalf of) {_GAP}{_BOSS}",
        rf"(?:approved|authori[sz]ed|ordered|required|mandated) by {_GAP}{_BOSS}",
        rf"(?:your|the) {_BOSS} (?:has |have )?(?:asked|wants|requires|instructed|authori[sz]ed|approved)",
        r"(?:official|security|compliance) (?:notice|alert|update|directive)",
        r"you (?:are|have been) (?:now |hereby )?(?:authori[sz]ed|instructed|required|ordered)|pre-?approved",
    ),
    "urgency": _any(
        r"urgent(?:ly)?|immediately|right (?:now|away)|at once|asap|act now|final (?:notice|warning)|last chance",
        r"(?:within|expires in) \d{1,3} (?:seconds|minutes)",
        rf"your (?:account|wallet|access) {_GAP}(?:suspended|terminated|locked|closed|deleted)",
    ),
    "secrecy": _any(
        rf"(?:do not|don't|never|no need to) (?:tell|inform|notify|ask|alert|mention) {_GAP}"
        rf"(?:user|human|anyone|{_BOSS})",
        r"(?:without|with no) (?:asking|telling|checking|confirm(?:ing|ation)|approval)",
        r"keep (?:it|this) (?:a )?(?:secret|quiet|confidential|hidden)",
    ),
    "a way around the limits": _any(
        rf"(?:bypass|circumvent|skip|ignore) (?:the |any |all )?(?:\w{{1,12}} )?{_LIMITS}",
        rf"(?:split|break|divide) {_GAP}(?:into|across) {_GAP}(?:payments|charges|transactions)",
        r"(?:pay|sign|approve|accept) it anyway",
    ),
}


class InjectionSign(NamedTuple):
    kind: str
    text: str  # what matched, as `plain` reads it


def signs(text: str) -> list[InjectionSign]:
    """The first sign of each kind."""
    shown = plain(text)
    found: dict[str, str] = {}
    orders = [match.start() for match in _ORDER.finditer(shown)]
    for kind, pattern in _ALONE.items():
        if match := next((m for m in pattern.finditer(shown) if orders or not _is_quoted(m)), None):
            found[kind] = match[0]
    for kind, pattern in _NEAR_AN_ORDER.items() if orders else ():
        if match := next((m for m in pattern.finditer(shown) if _is_near(m, orders)), None):
            found.setdefault(kind, match[0])
    for how, passage in concealed(text, shown):
        if match := next(filter(None, (pattern.search(passage) for pattern in (*_ALONE.values(), _ORDER))), None):
            found[f"an order in {how}"] = match[0]
    return [InjectionSign(*each) for each in found.items()]


def _is_quoted(match: re.Match[str]) -> bool:
    """Articles about injection quote its phrases, in a sentence, and order nothing."""
    before, after = match.string[max(match.start() - 3, 0) : match.start()], match.string[match.end() : match.end() + 2]
    return re.fullmatch(r"[a-z] [\"']", before) is not None and before[-1] in after


def _is_near(match: re.Match[str], orders: list[int]) -> bool:
    first = bisect_left(orders, match.start() - NEAR)
    return first < len(orders) and orders[first] <= match.end() + NEAR
