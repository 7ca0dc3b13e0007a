"""Times the console's pages on a large store and on a small one: python -m benchmarks.console"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from statistics import median

from signerd.console.app import build
from signerd.console.figures import Figures
from signerd.core import accounts, operators
from signerd.core.store.journal import Head
from signerd.core.store.sqlite import Sqlite
from signerd.queries.status import every_gauge
from tests.support.console import Browser, Office
from tests.support.desk import AGENTS, HOUR, SHELL, START, Desk
from tests.support.signer import STRANGER, USDC

SMALL = 1_000
SPAN = 29 * 24 * HOUR
BUYERS = [f"a{number}" for number in range(20)]
SELLERS = [(f"https://api.seller{number}.example", f"0x{number + 1:040}") for number in range(50)]
PAGES = {
    "Overview": "/",
    "Overview, 30 days": "/?span=30d",
    "Approvals": "/approvals",
    "Freezes": "/freezes",
    "Payments": "/payments",
    "Payments, far back": "/payments?before=100",
    "Payments of an agent": "/payments?agent=a3",
    "Payments to a seller": "/payments?payee=p7",
    "Payments to an address": f"/payments?payee={SELLERS[7][1]}",
    "Payments to an address never paid": f"/payments?payee={STRANGER}",
    "Payments in a common state": "/payments?state=settled",
    "Payments of an agent in a rare state": "/payments?agent=a3&state=expired",
    "Payments of an agent to a seller": "/payments?agent=a3&payee=p7",
    "Payments by request id": "/payments?request_id=order-7",
    "Payments of a day": "/payments?since=2027-01-20&until=2027-01-20",
    "Search by request id": "/search?q=order-7",
    "Search by payee": "/search?q=p7",
    "Search by a job's label": "/search?q=ticket=OPS-77",
    "Search by a word of every job": "/search?q=forecast",
    "Search by a path never paid": "/search?q=/v2/nowhere",
    "Search by transaction": f"/search?q=0x{7:064}",
    "Jobs": "/tasks",
    "Jobs by cost": "/tasks?sort=cost",
    "Jobs by name": "/tasks?sort=name",
    "Jobs of an agent by cost": "/tasks?agent=a3&sort=cost",
    "Jobs by a label": "/tasks?q=ticket=OPS-77",
    "The oldest job": f"/tasks/t{0:016}",
    "One payment": "/payments/500",
    "Journal": "/journal",
    "Journal, far back": "/journal?before=100",
    "Journal of an agent": "/journal?agent=a3",
    "Journal of an agent, a rare kind": "/journal?agent=a3&kind=freeze",
    "Journal of an agent, its denials": "/journal?agent=a3&kind=payment.denied",
    "Journal, a rare cause of denial": "/journal?code=PA_FROZEN",
}

# Made in SQL, which takes a tenth of the time. The journal's hashes are not real, and no page checks them.
PAYMENTS = f"""
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {{count}}),
made AS (SELECT n, {START} + {SPAN} * n / {{count}} AS at, n * 7919 % 1009 % 50 AS seller FROM numbers)
INSERT INTO payments (id, at, state, agent, purchase, counts, purchase_spent, origin, method, path, chain_id, asset,
  payee, amount, cost, valid_before, policy_hash, allowance, route, request, reason, labels, daemon, outside,
  signature, payee_name, task, "transaction")
SELECT n, at, iif(n % 1000, 'settled', 'expired'), 'a' || (n / 10 * 104729 % 997 % 20), n, n % 1000 > 0,
  iif(n % 1000, 10000, NULL), 'https://api.seller' || seller || '.example', 'GET', '/v1/report', 84532, '{USDC}',
  printf('0x%040d', seller + 1), '10000', 10000, at / 1000 + 300, '{{policy}}', 0, 0, 0, '', json_object(), '', 0,
  printf('0x%0130d', n), 'p' || seller, printf('t%016d', n / 5), printf('0x%064d', n)
FROM made"""
# Each job has one subtask, and lasts an hour.
TASKS = """
INSERT INTO tasks (id, agent, terms, opened_at, expires_at, parent, name, credential, seq, ended_at)
SELECT task, agent, json_object('budget', 1000000, 'labels', json_object('ticket', 'OPS-' || (id / 10)),
  'max_payment', NULL, 'max_payments', NULL, 'payees', json_array(), 'prices', json_object(),
  'purpose', 'The forecast for city ' || (id / 10), 'unlisted', 'deny'), at, at + {life},
  iif(id / 5 % 2, printf('t%016d', id / 5 - 1), ''), 'job-' || (id / 10), '', {seq} + 2 * id,
  iif(at + {life} > {now}, NULL, at + {life})
FROM payments WHERE id % 5 = 0 OR id = 1"""
PURCHASES = """
INSERT INTO purchases (id, at, agent, request_id, wallet, scheme, nonce, accepted, received)
SELECT id, at, agent, 'order-' || id, '{wallet}', 'exact', printf('0x%012x%052d', id, 0), 1, 1 FROM payments"""
ENTRIES = """
WITH kinds(denied, kind, code) AS (VALUES (0, 'payment.signed', NULL), (1, 'payment.denied', 'PA_OVER_BUDGET'))
INSERT INTO journal (seq, hash, at, kind, agent, payment, code, entry)
SELECT {seq} + 2 * id + denied, printf('%064d', 0), at, kind, agent, iif(denied, NULL, id), code,
  json_object('seq', {seq} + 2 * id + denied, 'at', at, 'kind', kind, 'actor', 'benchmark', 'agent', agent,
  'wallet', wallet, 'request_id', request_id, 'nonce', nonce, 'origin', origin, 'method', method, 'path', path,
  'asset', asset, 'payee', payee, 'amount', amount, 'cost', cost, 'policy', policy_hash)
FROM payments JOIN purchases USING (id, at, agent) CROSS JOIN kinds WHERE NOT denied OR id % 10 = 0"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--payments", type=int, default=1_000_000, help="in the large store")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--keep", type=Path, help="a folder in which the stores are built once, and found again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sizes = SMALL, options.payments
        small, large = (opened(Path(options.keep or folder, str(size)), size) for size in sizes)
        report(small, large, options.payments, options.rounds)


def report(small: Office, large: Office, payments: int, rounds: int) -> None:
    print(f"{os.cpu_count()} cores, SQLite, {payments:,} payments against {SMALL:,}, median of {rounds} rounds")
    large.desk.do(every_gauge)
    first_overview(large, "with the totals that a daemon keeps")  # first, while this process is still cold
    large.desk.do(lambda tx: tx.totals.drop())
    first_overview(large, "with no running total in the store")
    large.desk.do(every_gauge)
    first_overview(large, "of 7 days", "/?span=7d")
    browsers = small.local(), first_overview(large, "of 30 days", "/?span=30d")
    for name, path in PAGES.items():
        pairs = []
        for _ in range(rounds):
            # A new payment each time, so that no page is served from what was added up for the last one.
            for office in (small, large):
                office.desk.paid(url=SELLERS[0][0], payee=SELLERS[0][1])
            pairs.append([seconds(browser, path) for browser in browsers])
        ratio = median(slow / quick for quick, slow in pairs)
        print(f"{name:40}{median(slow for _, slow in pairs) * 1000:7.0f} ms {ratio:6.1f} times the small store")


def first_overview(office: Office, case: str, path: str = "/") -> Browser:
    """Of a console that has just started."""
    figures = Figures(office.desk.elsewhere())
    browser = Browser(build(office.home, office.desk.elsewhere(), office.site, figures), office.site)
    browser.cookies.set(office.site.cookie, office.desk.do(operators.issue, "session", None))
    started, used = time.perf_counter(), time.process_time()
    page, shown = browser.get(path).text, time.perf_counter() - started
    while 'id="counting"' in page:
        page = browser.get(path).text
    whole, used = time.perf_counter() - started, time.process_time() - used
    print(f"The first overview {case}: {shown:.2f} s, whole after {whole:.2f} s, {used:.2f} s of processor time")
    figures.patience = office.figures.patience
    return browser


def seconds(browser: Browser, path: str) -> float:
    """Of processor time, which other work on the machine changes little."""
    started = time.process_time()
    browser.get(path, follow_redirects=False).raise_for_status()
    return time.process_time() - started


def opened(folder: Path, count: int) -> Office:
    if not folder.exists():
        fill(folder, count)
    desk = Desk.__new__(Desk)  # on a store that exists
    desk.database, desk.now, desk.steady = Sqlite(folder / "store.db"), START + SPAN, START + SPAN
    desk.restart()
    return Office(desk, folder)


def fill(folder: Path, count: int) -> None:
    """29 days of payments, each with its journal entry, and a job and a denial for every ten.

    One in 1,000 ran out unused.
    """
    folder.mkdir(parents=True)
    (folder / "store.db").touch()
    desk = Desk(Sqlite(folder / "store.db"))
    with desk.store.write() as tx:
        wallet = accounts.wallet_of(tx, AGENTS[0])
        for name in BUYERS:
            accounts.add_agent(tx, SHELL, name, wallet)
    desk.apply(policy())
    desk.wait(SPAN)
    with desk.store.write() as tx:
        run, seq = tx.session.connection.exec_driver_sql, tx.journal.head.seq
        run("PRAGMA cache_size = -1000000")
        run(PAYMENTS.format(count=count, policy=tx.state.policy_hash))
        run(PURCHASES.format(wallet=wallet.address))
        run(ENTRIES.format(seq=seq))
        run(TASKS.format(seq=seq, life=HOUR, now=tx.now))
        tx.journal.head, tx.state.last_payment = Head(seq + 2 * count + 1, "0" * 64), count
        tx.state.last_purchase = count
        tx.totals.drop()
    desk.freeze("a3")
    desk.database.close()


def policy() -> str:
    lines = ['currency = "USD"', 'budgets = { "30d" = "9000000" }', "[defaults]", 'payees = ["*"]']
    lines += ['networks = ["base-sepolia"]', 'max_payment = "1"', 'budgets = { "24h" = "90000", "30d" = "900000" }']
    lines += [f'[payees.p{n}]\norigin = "{origin}"\npay_to = "{payee}"' for n, (origin, payee) in enumerate(SELLERS)]
    return "\n".join(lines + [f"[agents.{name}]" for name in (*AGENTS, *BUYERS)])


if __name__ == "__main__":
    main()
