"""`signerd payee add` and `payee check`, with no signer."""

import json
import os
import threading

import pytest

from policy.load import load_policy
from policy.model import Probe
from signerd.drafting.payee_add import Additions, Choices, Sale
from signerd.drafting.routes import parse_request, without_ids
from signerd.drafting.unpaid_requests import Terms
from signerd.x402.challenge import read_challenge
from tests.support.signer import PAYEE, STRANGER, challenge, policy_text

START = "# Ask before editing.\n" + policy_text(payees='["shop"]  # vetted')
AGENT = '[agents.researcher]\npayees = "*"\nnetworks = "base-sepolia"\nmax_payment = 1\nbudgets.day = 5\n'


@pytest.fixture
def file(tmp_path):
    (tmp_path / "policy.toml").write_text(START)
    return tmp_path / "policy.toml"


@pytest.fixture
def add(cli, file):
    return lambda *arguments: cli("payee", "add", *arguments, "--policy", file, "--yes")


def pinned(file, seller):
    return load_policy(file.read_text()).pins[seller.origin]


def prices(file, seller):
    return {price.pattern: price.cap for price in pinned(file, seller).prices}


def test_a_seller_is_pinned_from_its_402_and_the_file_stays_as_it_was(add, cli, seller, file, tmp_path):
    real = file.rename(tmp_path / "real.toml")
    real.chmod(0o644)
    file.symlink_to(real)
    url = f"{seller.origin}/v1/items/17?key=SECRET"
    assert cli("payee", "add", url, "--policy", file, input="n\n").code == 1 and file.read_text() == START
    ran = add(url, "--name", "items", "--agent", "researcher")
    payee = pinned(file, seller)
    assert (ran.code, payee.name, payee.pay_to, payee.unlisted) == (0, "items", {PAYEE}, "deny")
    assert (prices(file, seller), payee.probes) == ({"GET /v1/items/{id}": 10_000}, (Probe("GET", "/v1/items/17"),))
    text = file.read_text()
    assert text.startswith(START.replace('["shop"]', '["shop", "items"]').rstrip())
    assert file.is_symlink() and real.stat().st_mode & 0o777 == 0o644
    assert "SECRET" not in text + ran.out + ran.err and seller.seen[0][1].endswith("?key=SECRET")
    assert not any("payment" in name.lower() for *_, headers in seller.seen for name in headers)
    assert "already" in add(url).out and file.read_text() == text
    add(url, "--keep-query")
    assert pinned(file, seller).probes[1].path.endswith("?key=SECRET")


def test_an_address_or_a_price_changes_only_when_asked(add, seller, file):
    add(url := f"{seller.origin}/a")
    before = file.read_text()
    for terms, flag in (((20_000,), "--raise-price"), ((10_000, STRANGER), "--new-address")):
        seller.sells("/a", *terms)
        ran = add(url)
        assert (ran.code, flag in ran.err, file.read_text()) == (1, True, before)
    seller.sells("/a", 20_000, STRANGER)
    assert add(url, "--new-address").code == 1 and add(url, "--new-address", "--raise-price").code == 0
    assert (pinned(file, seller).pay_to, prices(file, seller)) == ({PAYEE, STRANGER}, {"GET /a": 20_000})


def test_a_file_of_urls_pins_what_it_can_and_tells_the_rest(add, seller, file, tmp_path):
    seller.sells("/v1/x/latest", 50_000)
    seller.answers["/moved"] = 302, {"Location": f"{seller.origin}/elsewhere"}, b""
    lines = ["\ufeff# ours", "", "{}/v1/x/latest  # dear", "{}/v1/x/1", "{}/moved", 'post {}/ask {"q": "a # b"}']
    (tmp_path / "urls").write_text("\r\n".join(lines).replace("{}", seller.origin))
    ran = add("--file", tmp_path / "urls")
    assert ran.code == 1 and "/moved: It answered 302" in ran.err and "1 of 4" in ran.err
    assert prices(file, seller) == {"GET /v1/x/latest": 50_000, "GET /v1/x/1": 10_000, "POST /ask": 10_000}
    asked = Probe("POST", "/ask", '{"q": "a # b"}')
    assert pinned(file, seller).probes == (Probe("GET", "/v1/x/latest"), asked, Probe("GET", "/v1/x/1"))
    assert {path for _, path, *_ in seller.seen} == {"/v1/x/latest", "/v1/x/1", "/moved", "/ask"}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("cheap", "dear"), [("/v1/x/1", "/v1/x/premium"), ("/v1/2/x/1", "/v1/2/x/premium")])
def test_a_dear_route_does_not_lift_the_price_of_the_ids_beside_it(add, seller, file, cheap, dear, order):
    seller.sells(dear, 500_000)
    assert add(*[seller.origin + cheap, seller.origin + dear][::order]).code == 0
    assert prices(file, seller) == {f"GET {without_ids(dear)}": 500_000, f"GET {cheap}": 10_000}


@pytest.mark.parametrize("order", [1, -1])
def test_two_ids_share_the_dearer_price(add, seller, file, order):
    seller.sells("/v1/x/2", 20_000)
    add(*[f"{seller.origin}/v1/x/1", f"{seller.origin}/v1/x/2"][::order])
    assert prices(file, seller) == {"GET /v1/x/{id}": 20_000}


@pytest.mark.parametrize("path", ["/a/*", "/a/%2A", "/a/{id}", "/a/../b", "/a%2Fb", "/a;b", "/a//b", "/:id"])
def test_a_path_that_would_list_others_is_not_even_fetched(add, seller, file, path):
    assert "cannot be listed" in add(seller.origin + path).err
    assert (seller.seen, file.read_text()) == ([], START)


@pytest.mark.parametrize(
    "terms",
    [
        {"network": "solana:\x1b[2J\n[agents.evil]"},
        {"scheme": "upto"},
        {"asset": STRANGER},
        {"pay_to": "0x" + "0" * 40},
        {"amount": 10**30},
        {"extra": {"name": "Other", "version": "2"}},
    ],
)
def test_what_cannot_be_paid_is_not_pinned_and_stays_text(add, seller, file, terms):
    seller.sells("/a", **terms)
    ran = add(f"{seller.origin}/a")
    assert (ran.code, file.read_text(), "\x1b" in ran.err, len(ran.err.splitlines())) == (1, START, False, 2)


def test_look_alikes_of_old_and_new_pins_are_refused():
    additions = Additions(load_policy(START), Choices())
    twin = PAYEE[:6].lower() + "0" * 32 + PAYEE[-4:].lower()
    for host, address in (("api.sh0p", STRANGER), ("weather", STRANGER), ("waether", STRANGER), ("other", twin)):
        wanted = parse_request(f"https://{host}.example/a", None, None, "URL")
        additions.take(Sale(wanted, Terms(read_challenge(challenge(pay_to=address), b""))))
    assert [*additions.payees] == ["https://weather.example"]
    assert ["look-alike" in refusal for refusal in additions.refusals] == [True] * 3


@pytest.mark.parametrize(
    "layout",
    [
        '[payees.s]\norigin = "{o}"\npay_to = "{a}"  # theirs\n\n# Agents\n',
        '[payees.s]\norigin = "{o}"\npay_to = [\n  "{a}",  # theirs\n]\nprobes = "/z"\nprices = {{ "get /z" = 1 }}\n',
        '[payees.s]\norigin = "{o}"\npay_to = "{a}"\n[payees.s.prices]\n"/z" = 1  # theirs\n',
        '[payees.s]\norigin = "{o}"  # theirs\nprices."/z" = 1\npay_to = "{a}"\n',
        '[payees]\ns.origin = "{o}"\ns.pay_to = "{a}"  # theirs\n',
        'payees.s.origin = "{o}"\npayees.s.pay_to = "{a}"  # theirs\n',
        'payees = {{ s = {{ origin = "{o}", pay_to = "{a}" }} }}  # theirs\n',
        '[payees.s]\r\norigin = "{o}"\r\npay_to = "{a}"  # theirs\r\n',
    ],
)
def test_a_route_is_added_however_the_payee_is_written(add, seller, file, layout):
    file.write_bytes((layout.format(o=seller.origin, a=STRANGER) + AGENT).encode())
    ran = add(f"{seller.origin}/a", "--new-address")
    assert ran.code == 0 and "still pays any route" in ran.out, ran
    assert prices(file, seller)["GET /a"] == 10_000 and "# theirs" in file.read_text()
    assert ("\n\n# Agents\n[agents" in file.read_text()) == ("# Agents" in layout)


def test_a_star_that_opens_the_seller_to_others_is_told(add, seller, file):
    file.write_text(AGENT)
    assert 'payees = "*" also lets researcher pay' in add(f"{seller.origin}/a").out


def test_an_agent_that_its_team_bars_is_told_though_the_route_is_pinned(add, seller, file):
    file.write_text(f'[teams.t]\npayees = []\n{AGENT}team = "t"\n')
    add(url := f"{seller.origin}/a")
    assert "researcher cannot pay" in add(url, "--agent", "researcher").out


def test_a_price_that_no_agent_may_pay_is_pointed_out(add, seller, file):
    file.write_text(AGENT + "approval = { at = 1, max_payment = 3 }\n")
    for cost, told in ((3_000_000, False), (3_000_001, True)):
        seller.sells(f"/{told}", cost)
        assert ("above every agent's max_payment" in add(f"{seller.origin}/{told}").out) == told


def test_the_file_keeps_its_owner(add, seller, file):
    owner = (4321, 4321) if os.geteuid() == 0 else (os.geteuid(), [os.getegid(), *os.getgroups()][-1])
    os.chown(file, *owner)
    assert add(f"{seller.origin}/a").code == 0 and (file.stat().st_uid, file.stat().st_gid) == owner


def test_a_redirect_to_nonsense_is_still_a_redirect(add, seller):
    seller.answers["/a"] = 302, {"Location": "/\x1b[2J"}, b""
    assert "It answered 302" in add(f"{seller.origin}/a").err


def test_check_reports_each_kind_of_change_and_asks_in_parallel(add, cli, seller, file):
    names = ["same", "cheaper", "moved", "dearer", "mpp", "gone", "down", "silent", "endless"]
    add(*(f"{seller.origin}/{name}" for name in names))
    assert cli("payee", "check", "--policy", file).code == 0
    seller.sells("/cheaper", 1)
    seller.sells("/moved", pay_to=STRANGER)
    seller.sells("/dearer", 10_001)
    both, over = threading.Barrier(2, timeout=30), threading.Event()
    seller.answers |= {
        "/mpp": (402, {"WWW-Authenticate": 'Payment id="a", method="tempo"'}, b""),
        "/gone": lambda: (both.wait(), (404, {}, b""))[1],
        "/down": lambda: (both.wait(), (503, {}, b""))[1],
        "/silent": lambda: over.wait(30),
        "/endless": (402, {}, b" " * 5_000_000),
    }
    ran = cli("payee", "check", "--policy", file, "--json", "--timeout", "2")
    over.set()
    found = json.loads(ran.out)
    assert (ran.code, found["ok"], found["no_probes"]) == (1, False, ["shop"])
    assert {each["request"][5:]: [problem["tag"] for problem in each["problems"]] for each in found["probes"]} == {
        **{"same": [], "cheaper": [], "moved": ["new_address"], "dearer": ["over_cap"], "mpp": ["cannot_pay"]},
        **{"gone": ["not_for_sale"], "down": ["no_answer"], "silent": ["no_answer"], "endless": ["cannot_pay"]},
    }


@pytest.mark.parametrize(
    "id", ["7", "2027-01-31", "0xAbC", "3f2504e0-4f89-11d3-9a0c-0305e82c3301", "cus_Nffr3FeUfNV2Hib"]
)
def test_an_id_is_generalised(id):
    assert without_ids(f"/2/items/{id}/v1") == "/2/items/{id}/v1"


@pytest.mark.parametrize("name", ["v2beta1", "x402", "oauth2", "llama-3-70b", "deadbeefcafe", "premium-archive"])
def test_a_name_is_not(name):
    assert without_ids(f"/v1/{name}") == f"/v1/{name}"


@pytest.mark.parametrize(
    ("flags", "sent"),
    [
        (["-d", "@FILE"], '{ "q": "é"}'),
        (["--data-binary", "@FILE"], '{\r\n "q": "é"\r\n}'),
        (["-d", "@-", "-d", "b=2"], "a=1&b=2"),
        (["--data-raw", "@name"], "@name"),
        (["--file", "URLS"], '{ "q": "é"}'),
    ],
)
def test_a_body_is_read_as_curl_reads_it(cli, seller, file, tmp_path, flags, sent):
    (tmp_path / "body.json").write_bytes('\ufeff{\r\n "q": "é"\r\n}\r\n'.encode())
    (tmp_path / "urls").write_text(f"POST {seller.origin}/a @body.json")
    flags = [each.replace("FILE", f"{tmp_path}/body.json").replace("URLS", f"{tmp_path}/urls") for each in flags]
    url = [] if "--file" in flags else [f"{seller.origin}/a"]
    assert cli("payee", "add", *url, *flags, "--policy", file, "--yes", input="a=1\n").code == 0
    method, _, body, headers = seller.seen[0]
    assert (method, body.decode(), "json" in headers["Content-Type"]) == ("POST", sent, sent.startswith("{"))
    assert pinned(file, seller).probes == (Probe("POST", "/a", sent),)


def test_a_body_that_cannot_be_read_is_not_sent(add, seller, tmp_path):
    ran = add(f"{seller.origin}/a", "-d", f"@{tmp_path}/missing.json")
    assert (ran.code, "missing.json cannot be read" in ran.err, seller.seen) == (1, True, [])
