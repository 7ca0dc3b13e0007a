"""Pairs of a clean policy and the same one as people type it, as arguments of `deciding.policy_text`."""

from tests.support.deciding import PAY_TO, declared

SAME = [
    ({}, {"origin": "HTTPS://API.Shop.Example:443/"}),
    ({}, {"pay_to": f'"{PAY_TO.lower()}"'}),
    ({}, {"top": 'currency = "usd"\ntimezone = "utc"'}),
    ({"pay_to": '"any"', "payee": "budgets.day = 1"}, {"pay_to": '["Any"]', "payee": "budgets = { Day = 1 }"}),
    ({"more": declared()}, {"more": declared().replace('"1"', "1").replace("assets.DOLLAR", "assets.dollar")}),
    *[
        ({"agent": clean}, {"agent": typed})
        for clean, spellings in {
            "": [
                "max_payment = 1",
                "max_payment = 1.00",
                'max_payment = "$1"',
                'max_payment = "1 usd"',
                'assets = "usdc"',
                'networks = "Base Sepolia"',
                'networks = [84532, "eip155:84532"]',
                'payees = "shop"',
                'payees = "*"',
                'budgets = { "1d" = 5 }',
                "[agents.bot.budgets]\n24h = 5.0",
                'active = true\nmax_quote_age = "1 minute"\nmax_validity = "300s"\nunknown_payee = "Deny"',
                'duplicates = "flag"\nduplicates_within = "5m"\napproval.expires_after = "15m"',
                'risk = { structuring = "flag", price_jump = "flag", lookalike = "deny", probing = "flag" }',
                'risk.price_jump = { factor = 5, above = "0.05" }\nrisk.probing = { denials = 5, within = "5m" }',
            ],
            'rate = "600/1m"': ['rate = "600 / minute"', 'rate = "600/60s"'],
            "expires = 2099-03-31": ['expires = "2099-03-31"', "expires = 2099-04-01T00:00:00Z"],
            'risk.lookalike = "ask"': ['risk.lookalike = { action = "ASK" }'],
        }.items()
        for typed in spellings
    ],
]


def meaning(policy):
    return {key: value for key, value in vars(policy).items() if key not in ("hash", "text")}
