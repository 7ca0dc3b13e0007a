"""What a token's state means for a wallet, and what can still be done."""

from policy.address import Address
from signerd.core.store.balances import Obstacle

_ADVICE: dict[Obstacle, str] = {
    "paused": (
        "{symbol} is paused by its issuer, so no payment, cancellation or sweep can be mined. Freezing still works, "
        "and signatures still run out. Cancel or sweep again once the pause ends."
    ),
    "blacklisted": (
        "Wallet {wallet} is blacklisted by the issuer of {symbol}, so no payment or sweep from it can be mined, and "
        "only the issuer can change that. Cancelling still works. Give its agents' work to an agent with a new key."
    ),
    "code": (
        "Wallet {wallet} has code, as after an EIP-7702 delegation, which signerd never signs. That code now judges "
        "the wallet's signatures, so payments, cancellations and sweeps may revert. Unless you put it there, the key "
        "is out: freeze its agents, send it no more money, and try a sweep."
    ),
}


def advice(obstacle: Obstacle, wallet: Address, symbol: str) -> str:
    return _ADVICE[obstacle].format(wallet=wallet, symbol=symbol)
