"""The signer's own small certificate authority."""

import ipaddress
import json
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from signerd.core.actors import Caller
from signerd.errors import SignerdError
from signerd.files import read_text, write_private

# Clients expect this name, whatever address they dial.
SERVER_NAME = "signerd"

_AUTHORITY_LIFE = timedelta(days=20 * 365)
# Not the time of issue: one that was made under a clock that is ahead would be refused until that time had come.
_VALID_FROM = datetime(2020, 1, 1, tzinfo=UTC)


class Issued(NamedTuple):
    certificate: str
    key: str
    fingerprint: str
    expires_at: int


class Authority:
    def __init__(self, certificate_file: Path, key_file: Path) -> None:
        self.pem = read_text(certificate_file)
        try:
            self._certificate = x509.load_pem_x509_certificate(self.pem.encode())
            key = serialization.load_pem_private_key(read_text(key_file).encode(), None)
        except ValueError as error:
            raise SignerdError(f"{certificate_file} or {key_file} is damaged. Restore both from a backup.") from error
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != self._certificate.public_key():
            raise SignerdError(f"{key_file} is not the key of {certificate_file}. Restore both from a backup.")
        self._key = key
        self.expires = self._certificate.not_valid_after_utc

    def for_server(self, hosts: Iterable[str]) -> Issued:
        """Made at each start and never written to disk, so there is none to renew."""
        names = [_alternative_name(host) for host in dict.fromkeys([SERVER_NAME, *hosts])]
        return self._issue(_name(SERVER_NAME), ExtendedKeyUsageOID.SERVER_AUTH, self.expires, names)

    def for_client(self, life: timedelta, task: Caller | None = None) -> Issued:
        """For `clientAuth` alone: without that, it could pass as the server's."""
        units = [f"{field} {value}" for field, value in task._asdict().items() if value] if task else []
        expires = min(datetime.now(UTC) + life, self.expires)
        return self._issue(_name("signerd client", units), ExtendedKeyUsageOID.CLIENT_AUTH, expires, [])

    def _issue(
        self, name: x509.Name, use: x509.ObjectIdentifier, expires: datetime, names: list[x509.GeneralName]
    ) -> Issued:
        if self.expires < datetime.now(UTC):
            raise SignerdError(f"The certificate authority expired on {self.expires:%Y-%m-%d}, or the clock is wrong.")
        key = ec.generate_private_key(ec.SECP256R1())
        builder = (
            _builder(name, self._certificate.subject, key, expires, authority=False)
            .add_extension(x509.ExtendedKeyUsage([use]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )
        if names:
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        return _issued(builder.sign(self._key, hashes.SHA256()), key)


def credential_text(
    name: str, agents: Collection[str], endpoints: list[str], by: Authority, issued: Issued, **marks: str | bool | None
) -> str:
    """`marks` tell its holder what kind it is, such as a task's. The signer goes by the certificate alone."""
    content = {
        "version": 1,
        "id": name,
        **{key: value for key, value in marks.items() if value},
        "agents": sorted(agents),
        "endpoints": endpoints,
        "server_name": SERVER_NAME,
        "ca": by.pem,
        "certificate": issued.certificate,
        "key": issued.key,
    }
    return json.dumps(content, indent=2) + "\n"


def create_authority(certificate_file: Path, key_file: Path, name: str) -> None:
    key, subject = ec.generate_private_key(ec.SECP256R1()), _name(name)
    certificate = (
        _builder(subject, subject, key, datetime.now(UTC) + _AUTHORITY_LIFE, authority=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    issued = _issued(certificate, key)
    write_private(key_file, issued.key)
    write_private(certificate_file, issued.certificate)


def fingerprint(pem: bytes) -> str:
    return x509.load_pem_x509_certificate(pem).fingerprint(hashes.SHA256()).hex()


def caller_of(der: bytes) -> Caller:
    """For a certificate that TLS has verified. A task's says whose it is, so that the store need not keep it."""
    certificate = x509.load_der_x509_certificate(der)
    if units := certificate.subject.get_attributes_for_oid(NameOID.ORGANIZATIONAL_UNIT_NAME):
        return Caller(**dict(str(unit.value).split(" ", 1) for unit in units))
    return Caller(certificate.fingerprint(hashes.SHA256()).hex())


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, expires: datetime, authority: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=not authority,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_VALID_FROM)
        .not_valid_after(expires)
        .add_extension(x509.BasicConstraints(ca=authority, path_length=0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
    )


def _name(common_name: str, units: Iterable[str] = ()) -> x509.Name:
    attributes = [x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, unit) for unit in units]
    return x509.Name([*attributes, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _issued(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> Issued:
    pem = serialization.Encoding.PEM
    return Issued(
        certificate.public_bytes(pem).decode(),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode(),
        certificate.fingerprint(hashes.SHA256()).hex(),
        int(certificate.not_valid_after_utc.timestamp()) * 1000,
    )
