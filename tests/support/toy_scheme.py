"""A whole scheme in one file: a cheque that a bank contract cashes for any amount up to its value."""

from dataclasses import dataclass

from hardware.messages import Domain, Struct, keccak256
from policy.address import address_bytes
from signerd.core.schemes.scheme import Scheme, Unsupported, View

BANK = "0x" + "11" * 20


@dataclass(frozen=True)
class Cheque(Struct):
    TYPE = "Cheque"
    FIELDS = (("address", "to"), ("uint256", "most"), ("uint256", "until"), ("bytes32", "number"))

    domain: Domain
    sender: bytes
    to: bytes
    most: int
    until: int
    number: bytes

    def values(self):
        return self.to, self.most, self.until, self.number

    def digest(self):
        return keccak256(b"\x19\x01" + self.domain.struct_hash() + self.struct_hash())


class Cheques(Scheme):
    NAME = "cheque"

    def check_variant(self, extra):
        if extra.get("postdated"):
            raise Unsupported("The cheque is postdated.")

    def check_contract(self, extra, asset):
        if extra.get("bank", BANK) != BANK:
            raise Unsupported("The cheque is for another bank.")

    def message(self, terms, asset):
        domain = Domain("Bank", "1", asset.chain_id, address_bytes(BANK))
        parties = address_bytes(terms.payer), address_bytes(terms.payee)
        return Cheque(domain, *parties, terms.value, terms.valid_before, bytes.fromhex(terms.nonce[2:]))

    def payload(self, terms, asset, signature):
        cheque = {"to": terms.payee, "most": terms.value, "until": terms.valid_before, "number": terms.nonce}
        return {"cheque": cheque, "signature": signature}

    def accounts_for(self, terms, payee, amount):
        return payee == terms.payee and amount <= terms.value

    def nonce_contract(self, asset):
        return BANK

    def nonce_view(self, wallet, nonce):
        return View("uncashed(address,bytes32)", (wallet, nonce))

    def is_spent(self, nonce, word):
        return word == 0
