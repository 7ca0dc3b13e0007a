"""The console on a desk's store, with a browser and a passkey in software."""

import hashlib
import json
import re
import secrets
from dataclasses import replace
from types import SimpleNamespace

import cbor2
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.testclient import TestClient
from webauthn.helpers import bytes_to_base64url as encode

from policy.model import TaskTerms
from signerd.console.app import build
from signerd.console.figures import Figures
from signerd.console.site import Site
from signerd.core import approvals, operators, outside
from signerd.core.actors import Caller, Role
from signerd.core.gate import steps
from signerd.core.gate.own_tasks import Opening, open_task
from signerd.core.holdings import Holding, Place
from signerd.home.folder import Home
from tests.support.desk import FINGERPRINT, HOUR, request
from tests.support.signer import STRANGER

ORIGIN = "http://localhost:7403"
PRESENT, VERIFIED, ATTESTED = 0x01, 0x04, 0x40


def record(desk, kind, **fields):
    """Journals an entry with just these fields."""
    desk.do(lambda tx: tx.journal.append({"at": tx.now, "kind": kind, "actor": "signerd", **fields}))


class SoftPasskey:
    """Like a synced passkey, it keeps no count, so only the console can notice a replay."""

    def __init__(self, site):
        self.site = site
        self.id = secrets.token_bytes(16)
        self.key = ec.generate_private_key(ec.SECP256R1())

    def answer(self, asked, origin=None, flags=PRESENT | VERIFIED, **client):
        """The form's fields."""
        verb = "create" if "create" in asked else "get"
        client |= {"type": f"webauthn.{verb}", "challenge": json.loads(asked[verb])["challenge"]}
        client_data = json.dumps({**client, "origin": origin or self.site.origin}).encode()
        data = hashlib.sha256(self.site.host.encode()).digest()
        if verb == "create":
            point = self.key.public_key().public_numbers()
            public = cbor2.dumps({1: 2, 3: -7, -1: 1, -2: point.x.to_bytes(32), -3: point.y.to_bytes(32)})
            data += bytes([flags | ATTESTED]) + bytes(20) + len(self.id).to_bytes(2) + self.id + public
            parts = {"attestationObject": cbor2.dumps({"fmt": "none", "attStmt": {}, "authData": data})}
        else:
            data += bytes([flags]) + bytes(4)
            signature = self.key.sign(data + hashlib.sha256(client_data).digest(), ec.ECDSA(hashes.SHA256()))
            parts = {"authenticatorData": data, "signature": signature}
        response = {name: encode(value) for name, value in {**parts, "clientDataJSON": client_data}.items()}
        credential = {"id": encode(self.id), "rawId": encode(self.id), "type": "public-key", "response": response}
        return {"ticket": asked["ticket"], "answer": json.dumps(credential)}


class Browser(TestClient):
    def __init__(self, app, site):
        super().__init__(app, site.origin, headers={"origin": site.origin})
        self.passkey = SoftPasskey(site)
        self.csrf = ""

    def send_form(self, path, **fields):
        response = self.post(path, data={"csrf": self.csrf, **fields})
        if found := re.search(r'name="csrf" value="(\w+)"', response.text):
            self.csrf = found[1]
        return response

    def answer(self, path, **how):
        return self.passkey.answer(self.send_form(f"{path}/challenge").json(), **how)

    def with_passkey(self, path, **how):
        return self.send_form(path, **self.answer(path, **how))


class Office:
    def __init__(self, desk, folder, origin=ORIGIN):
        self.desk, self.site, self.home = desk, Site(origin), Home(folder)
        self.home.settings_file.write_text("")
        self.figures = Figures(desk.elsewhere(), patience=60)
        self.app = build(self.home, desk.elsewhere(), self.site, self.figures)

    def stranger(self):
        return Browser(self.app, self.site)

    def invite(self, name, role="approver"):
        return "/link/" + self.desk.operate(operators.add, name, Role(role)).link

    def operator(self, name, role="approver"):
        browser = self.stranger()
        assert browser.with_passkey(self.invite(name, role)).status_code == 200
        return browser

    def local(self):
        browser = self.stranger()
        browser.send_form("/link/" + self.desk.do(operators.issue, "link", None))
        return browser

    def remove(self, name):
        self.desk.operate(operators.remove, name)

    def ask(self, *arguments, reason="", description="", labels=None, review=None, task=None, **keywords):
        asked = replace(request(*arguments, **keywords), reason=reason, description=description, labels=labels or {})
        if task:
            asked = replace(asked, caller=Caller(FINGERPRINT, task.id, task.agent))
        outcome = self.desk.do(steps.reserve, asked, self.desk.daemon, review=review and review(asked))
        return self.desk.commit(outcome) if isinstance(outcome, steps.Reserved) else outcome

    def open_task(self, name="", budget=5_000_000, agent="researcher", **terms):
        opening = Opening(TaskTerms(budget, **terms), HOUR, name)
        return self.desk.do(open_task, Caller(FINGERPRINT), agent, opening)

    def lose(self, like, amount):
        """Books a transfer out of that payment's wallet, as reconciliation does when it finds one."""
        place = Place(like.chain_id, like.asset, like.wallet)
        holding = Holding(*place, "USDC", 6, 0, 0, 0, "", 0, 0, None)
        seen = {"time": self.desk.now // 1000, "transaction": "0x" + "ab" * 32, "position": 0, "nonce": None}
        event = SimpleNamespace(place=place, other=STRANGER, amount=amount, scheme=like.scheme, kind="out", **seen)
        self.desk.do(outside.count, holding, event)

    def state(self, approval):
        return self.desk.do(approvals.get, approval.id).state

    def freezes(self):
        with self.desk.elsewhere().read() as tx:
            return [str(freeze) for freeze in tx.registry.freezes]

    def entries(self, kind):
        return [entry for entry in map(json.loads, self.desk.journal()) if entry["kind"] == kind]
