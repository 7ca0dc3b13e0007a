"""Reads one entry of a challenge's `accepts`. A bad entry never spoils the others."""

import re
from typing import Any

from policy.address import ZERO_ADDRESS, Address, parse_address
from policy.assets import BUILT_IN, NETWORKS, find_network, network_id
from policy.order import UPTO, Offer, Unreadable
from policy.quoting import printable, quote
from policy.verdict import Code, Denial, Note
from signerd.core.schemes import SCHEMES
from signerd.core.schemes.scheme import Scheme, UnsignedKind, Unsupported
from signerd.x402.unsigned import WHAT_IS_SIGNED, Unsigned

LONG_WINDOW = 3600  # seconds
SMALLEST_SETTLED = 1000  # base units of USDC: 0.001

_DIGITS = re.compile(r"[0-9]{1,78}")
_AMOUNT_KEYS = {1: "maxAmountRequired", 2: "amount"}


class _Refused(Exception):
    def __init__(self, code: Code, tag: str, message: str, kind: UnsignedKind | None = None) -> None:
        self.denial = Denial(code, tag, message)
        self.kind = kind


def read_offer(index: int, entry: object, version: int) -> Offer | Unreadable:
    if not isinstance(entry, dict):
        message = f"The offer is {quote(entry)}, not a JSON object."
        return Unreadable(index, Denial(Code.CHALLENGE_INVALID, "offer.malformed", message))
    try:
        return _offer(index, entry, version)
    except Unsupported as error:
        refused = _Refused(Code.SCHEME_NOT_SUPPORTED, "offer.scheme", f"{error} {WHAT_IS_SIGNED}", error.kind)
    except _Refused as error:
        refused = error
    amount_key = "amount" if "amount" in entry else "maxAmountRequired"
    shown = (_shown(entry.get(key)) for key in ("scheme", "network", "asset", "payTo", amount_key))
    scheme, network, asset, payee, amount = shown
    if refused.kind:
        return Unsigned(index, refused.denial, scheme, network, asset, payee, amount, refused.kind)
    return Unreadable(index, refused.denial, scheme, network, asset, payee, amount)


def whole_number(value: object) -> int | None:
    """A uint256 given as ASCII digits or as a JSON integer."""
    number = int(value) if isinstance(value, str) and _DIGITS.fullmatch(value) else value
    return number if type(number) is int and 0 <= number < 2**256 else None


def _offer(index: int, entry: dict[str, Any], version: int) -> Offer:
    warnings: list[Note] = []
    extra = {} if entry.get("extra") in (None, []) else entry["extra"]  # PHP writes an empty object as []
    if not isinstance(extra, dict):
        raise _Refused(
            Code.CHALLENGE_INVALID, "offer.malformed", f"The offer's extra is {quote(extra)}, not an object."
        )
    scheme = _scheme(entry.get("scheme"))
    if version == 1 and scheme.NAME == UPTO:
        raise Unsupported('The offer is "upto" in x402 v1, which has no place for a permit.', UnsignedKind.UPTO)
    scheme.check_variant(extra)
    chain_id = _network(entry.get("network"))
    _check_version(entry, version, chain_id)
    asset = _address(entry, "asset", Code.ASSET_NOT_ALLOWED, "offer.asset", warnings)
    scheme.check_contract(extra, asset)
    _check_chain(extra, chain_id)
    payee = _address(entry, "payTo", Code.CHALLENGE_INVALID, "offer.payee", warnings)
    amount = _amount(entry, version)
    timeout = _timeout(entry.get("maxTimeoutSeconds"))
    name, domain_version = (None if extra.get(key) is None else _shown(extra[key]) for key in ("name", "version"))

    if name is None or domain_version is None:
        message = "The offer lacks extra.name or extra.version. Some facilitators refuse payments for such offers."
        warnings.append(Note("offer.no_extra", message))
    if timeout is not None and timeout > LONG_WINDOW:
        message = f"The seller asks for a signature that stays spendable for {timeout} s. max_validity bounds it."
        warnings.append(Note("offer.long_window", message))
    if payee == ZERO_ADDRESS:
        warnings.append(Note("offer.zero_payee", "The payee is the zero address, which nobody owns."))
    if amount == 0:
        warnings.append(
            Note("offer.zero_amount", "The amount is zero. The signature still shows the wallet's address.")
        )
    elif amount < SMALLEST_SETTLED and (chain_id, asset) in BUILT_IN:
        message = "The price is under 0.001 USDC, which Coinbase's facilitator refuses to settle."
        warnings.append(Note("offer.tiny_amount", message))
    terms = index, chain_id, asset, payee, amount, timeout, name, domain_version, tuple(warnings)
    return Offer(*terms, scheme=scheme.NAME, facilitator=scheme.facilitator(extra))


def _scheme(name: object) -> Scheme:
    if not isinstance(name, str):
        raise _Refused(Code.CHALLENGE_INVALID, "offer.malformed", "The offer names no scheme.")
    if name in SCHEMES:
        return SCHEMES[name]
    raise Unsupported(f"The offer's scheme is {quote(name)}.")


def _network(network: object) -> int:
    if not isinstance(network, str):
        raise _Refused(Code.CHALLENGE_INVALID, "offer.malformed", "The offer names no network.")
    if chain_id := find_network(network):
        return chain_id
    if network == "solana" or network.startswith(("solana:", "solana-")):
        message = f"The offer is on Solana ({quote(network)}), which is not an EVM network. {WHAT_IS_SIGNED}"
        raise _Refused(Code.NETWORK_NOT_ALLOWED, "offer.network", message, UnsignedKind.SOLANA)
    message = f"The offer's network {quote(network)} is not an EVM network that signerd knows."
    raise _Refused(Code.NETWORK_NOT_ALLOWED, "offer.network", message, UnsignedKind.OTHER_NETWORK)


def _check_version(entry: dict[str, Any], version: int, chain_id: int) -> None:
    other = 3 - version
    mixed = []
    if entry.get(_AMOUNT_KEYS[version]) is None and entry.get(_AMOUNT_KEYS[other]) is not None:
        mixed.append(f"{_AMOUNT_KEYS[other]} in place of {_AMOUNT_KEYS[version]}")
    if version == 2 and entry["network"] in NETWORKS:
        mixed.append(f"the network name {quote(entry['network'])} in place of {network_id(chain_id)}")
    if mixed:
        message = (
            f"The challenge says x402Version {version}, but its offer is written as v{other}: {', and '.join(mixed)}."
            " The seller must use one version."
        )
        raise _Refused(Code.CHALLENGE_INVALID, "offer.mixed_versions", message)


def _address(entry: dict[str, Any], key: str, code: Code, tag: str, warnings: list[Note]) -> Address:
    value = entry.get(key)
    if not isinstance(value, str):
        raise _Refused(Code.CHALLENGE_INVALID, "offer.malformed", f"The offer's {key} is missing or is not text.")
    try:
        address = parse_address(value.lower())
    except ValueError:
        address = None
    if address is None or len(value) != len(address):
        raise _Refused(code, tag, f"The offer's {key} is {quote(value)}, not an address of 0x and 40 hex digits.")
    if value[2:] not in (address[2:], value[2:].lower(), value[2:].upper()):
        warnings.append(
            Note("offer.checksum", f"The offer's {key} has a bad checksum: the seller may have mistyped it.")
        )
    return address


def _check_chain(extra: dict[str, Any], chain_id: int) -> None:
    claimed = extra.get("chainId")
    if (
        claimed is not None
        and whole_number(claimed) != chain_id
        and claimed not in (hex(chain_id), network_id(chain_id))
    ):
        message = f"The offer's network is {network_id(chain_id)}, but its extra.chainId is {quote(claimed)}."
        raise _Refused(Code.CHALLENGE_INVALID, "offer.malformed", message)


def _amount(entry: dict[str, Any], version: int) -> int:
    given, other = entry.get(_AMOUNT_KEYS[version]), entry.get(_AMOUNT_KEYS[3 - version])
    amount = whole_number(given)
    if given is None:
        message = f"The offer has no {_AMOUNT_KEYS[version]}."
    elif amount is None:
        message = (
            f"The offer's amount {quote(given)} is not a whole number of base units, in digits, that fits 256 bits."
        )
    elif other is not None and whole_number(other) != amount:
        message = f"The offer's amount and maxAmountRequired differ: {quote(given)} and {quote(other)}."
    else:
        return amount
    raise _Refused(Code.CHALLENGE_INVALID, "offer.amount", message)


def _timeout(value: object) -> int | None:
    if value is None:
        return None
    seconds = whole_number(int(value) if isinstance(value, float) else value)
    if seconds is None:
        message = f"The offer's maxTimeoutSeconds is {quote(value)}, not a number of seconds."
        raise _Refused(Code.CHALLENGE_INVALID, "offer.malformed", message)
    return min(seconds, 2**31 - 1)


def _shown(value: object) -> str:
    if value is None:
        return ""
    return printable(value) if isinstance(value, str) else quote(value)
