"""Starting the console."""

import socket
import ssl
import subprocess
import sys
from datetime import datetime

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.signer import RunningSigner, unused_port

pytestmark = pytest.mark.slow


@pytest.fixture
def signer(tmp_path):
    return RunningSigner(tmp_path)


def test_a_console_that_cannot_start_says_what_to_do(signer, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = signer.shell("console", "--listen", f"127.0.0.1:{taken.getsockname()[1]}", check=False)
    assert ran.code == 1 and "--listen" in ran.err and "Traceback" not in ran.err and ran.out == ""
    signer.configure(sections='[console]\npublic_url = "https://localhost"\ncertificate = "c.pem"\nkey = "c.key"')
    ran = signer.shell("console", check=False)
    assert str(signer.home / "c.pem") in ran.err and "No such file" in ran.err and "Traceback" not in ran.err
    monkeypatch.setitem(sys.modules, "webauthn", None)
    assert "uv tool install --force '.[console]'" in signer.cli("console", check=False).err


def test_at_a_public_url_it_serves_tls_and_prints_no_link(signer):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2099, 1, 1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    pem = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    (signer.home / "c.pem").write_bytes(pem)
    (signer.home / "c.key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    port = unused_port()
    url = f"https://localhost:{port}"
    section = f'listen = "127.0.0.1:{port}"\npublic_url = "{url}"\ncertificate = "c.pem"\nkey = "c.key"'
    signer.configure(sections=f"[console]\n{section}")
    with subprocess.Popen(signer.command("console"), stdout=subprocess.PIPE, text=True) as console:
        try:
            assert console.stdout.readline() == f"The console is at {url}\n"
            link = signer.json("operator", "add", "ana", "--role", "admin")["link"]
            page = httpx.get(link, verify=ssl.create_default_context(cadata=pem.decode()), trust_env=False, timeout=60)
            assert "Welcome, ana" in page.text and "strict-transport-security" in page.headers
        finally:
            console.terminate()
        assert "/link/" not in console.stdout.read()
