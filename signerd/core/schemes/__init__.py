"""The table of schemes. Reading offers, the gate, payloads and reconciliation all follow from it."""

from signerd.core.schemes.eip3009 import Eip3009
from signerd.core.schemes.scheme import Scheme
from signerd.core.schemes.upto import Upto

_ALL: list[Scheme] = [
    Eip3009(),
    Upto(),
]

SCHEMES = {scheme.NAME: scheme for scheme in _ALL}
