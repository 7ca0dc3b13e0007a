"""The networks and tokens that signerd knows. Every EIP-712 domain comes from here or from the policy."""

import re
from dataclasses import dataclass

from policy.address import Address
from policy.money import UNIT, Money
from policy.quoting import did_you_mean, quote


@dataclass(frozen=True, slots=True)
class Asset:
    chain_id: int
    address: Address
    symbol: str
    eip712_name: str
    eip712_version: str
    decimals: int
    currency: str

    def cost(self, amount: int) -> Money:
        """What `amount` base units count for. Rounded up, so that dust is never free."""
        scale: int = 10**self.decimals
        return -(-amount * UNIT // scale)


# Names on which the x402 SDKs disagree (story, educhain, skale-base-sepolia) are left out.
NETWORKS = {
    "abstract": 2741,
    "abstract-testnet": 11124,
    "arbitrum": 42161,
    "arbitrum-sepolia": 421614,
    "arc": 5042,
    "arc-testnet": 5042002,
    "avalanche": 43114,
    "avalanche-fuji": 43113,
    "base": 8453,
    "base-sepolia": 84532,
    "celo": 42220,
    "ethereum": 1,
    "flare": 14,
    "iotex": 4689,
    "megaeth": 4326,
    "monad": 143,
    "monad-testnet": 10143,
    "peaq": 3338,
    "polygon": 137,
    "polygon-amoy": 80002,
    "sei": 1329,
    "sei-testnet": 1328,
    "sepolia": 11155111,
    "stable": 988,
    "stable-testnet": 2201,
    "xdc": 50,
    "xdc-apothem": 51,
}

# The contracts on which the Python and TypeScript x402 SDKs and Circle's bridge kit agree.
_USDC = (
    (1, "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48", "USD Coin"),
    (50, "0xfA2958CB79b0491CC627c1557F441eF849Ca8eb1", "USDC"),
    (51, "0xb5AB69F7bBada22B28e79C8FFAECe55eF1c771D4", "USDC"),
    (137, "0x3c499c542cEF5E3811e1192ce70d8cC03d5c3359", "USD Coin"),
    (143, "0x754704Bc059F8C67012fEd69BC8A327a5aafb603", "USDC"),
    (1328, "0x4fCF1784B31630811181f670Aea7A7bEF803eaED", "USDC"),
    (1329, "0xe15fC38F6D8c56aF07bbCBe3BAf5708A2Bf42392", "USDC"),
    (5042, "0x3600000000000000000000000000000000000000", "USDC"),
    (8453, "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913", "USD Coin"),
    (10143, "0x534b2f3A21130d7a60830c2Df862319e593943A3", "USDC"),
    (42161, "0xaf88d065e77c8cC2239327C5EDb3A432268e5831", "USD Coin"),
    (42220, "0xcebA9300f2b948710d2653dD7B07f33A8B32118C", "USDC"),
    (43114, "0xB97EF9Ef8734C71904D8002F8b6Bc66Dd9c48a6E", "USD Coin"),
    (84532, "0x036CbD53842c5426634e7929541eC2318f3dCF7e", "USDC"),
    (421614, "0x75faf114eafb1BDbe2F0316DF893fd58CE46AA4d", "USD Coin"),
    (5042002, "0x3600000000000000000000000000000000000000", "USDC"),
)

BUILT_IN: dict[tuple[int, Address], Asset] = {
    (chain_id, Address(contract)): Asset(chain_id, Address(contract), "USDC", name, "2", 6, "USD")
    for chain_id, contract, name in _USDC
}

_NAMES = {chain_id: name for name, chain_id in NETWORKS.items()}
_NOT_EVM = (
    "solana",
    "svm",
    "algorand",
    "aptos",
    "bitcoin",
    "cardano",
    "hedera",
    "lightning",
    "near",
    "stellar",
    "sui",
    "tron",
    "xrpl",
)
_CAIP2 = re.compile(r"eip155:([1-9][0-9]{0,14})")


def find_network(name: str) -> int | None:
    """For a name or CAIP-2 id spelled exactly."""
    return int(found[1]) if (found := _CAIP2.fullmatch(name)) else NETWORKS.get(name)


def parse_network(text: str) -> int:
    name = text.strip().lower().replace(" ", "-").replace("_", "-")
    if chain_id := find_network(name):
        return chain_id
    if name.startswith(_NOT_EVM):
        raise ValueError(f"{quote(text)} is not supported: signerd signs only EIP-3009 payments, on EVM networks.")
    raise ValueError(
        f"{quote(text)} is an unknown network.{did_you_mean(name, NETWORKS)}"
        ' Write a name such as "base", or "eip155:" and the chain id.'
    )


def network_id(chain_id: int) -> str:
    return f"eip155:{chain_id}"


def network_name(chain_id: int) -> str:
    return _NAMES.get(chain_id) or network_id(chain_id)
