"""Asking for a passkey, and checking the answer.

A passkey signs the SHA-256 of a statement: canonical JSON that says what is agreed to, and holds a ticket. The
ticket is signed by this process and comes back with the answer, so nothing is kept for those who never answer.
"""

import hashlib
import hmac
import secrets
from collections.abc import Mapping
from typing import Any

import webauthn
from webauthn.helpers import (
    base64url_to_bytes,
    bytes_to_base64url,
    parse_authentication_credential_json,
    parse_client_data_json,
)
from webauthn.helpers.exceptions import WebAuthnException
from webauthn.helpers.structs import (
    AuthenticatorSelectionCriteria,
    PublicKeyCredentialDescriptor,
    ResidentKeyRequirement,
    UserVerificationRequirement,
)

from policy.window import MINUTE
from signerd.console.site import Site
from signerd.core import operators
from signerd.core.operators import Assertion, Operator, Passkey
from signerd.core.store.journal import canonical
from signerd.core.store.transaction import Transaction
from signerd.errors import Forbidden

TICKET_LIFETIME = 5 * MINUTE

Terms = Mapping[str, str]

# What the library raises for an answer that is not shaped like one.
_MALFORMED = (WebAuthnException, ValueError, TypeError, LookupError, RecursionError)
_NOT_ACCEPTED = "The passkey's answer is not for this request on this site, so nothing was done. Try again."


class AnswerSpent(Forbidden):
    """The passkey has been used since the ticket was issued."""


class PasskeyCheck:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._secret = secrets.token_bytes(32)

    def ask_to_enrol(self, tx: Transaction, operator: Operator) -> dict[str, str]:
        ticket = self._ticket(tx)
        options = webauthn.generate_registration_options(
            rp_id=self._site.host,
            rp_name="signerd",
            user_name=f"{operator.name} ({tx.state.signer_id})",
            # The same each time, so that a device replaces a passkey which was reset.
            user_id=_digest(f"{tx.state.signer_id} {operator.name}"),
            challenge=_digest(_statement(tx, _enrolment(operator), ticket)),
            exclude_credentials=_descriptors(tx, operator),
            authenticator_selection=AuthenticatorSelectionCriteria(
                resident_key=ResidentKeyRequirement.REQUIRED, user_verification=UserVerificationRequirement.REQUIRED
            ),
        )
        return {"ticket": ticket, "create": webauthn.options_to_json(options)}

    def enrolled(self, tx: Transaction, operator: Operator, ticket: str, answer: str) -> Passkey:
        self._issued_at(tx, ticket)
        try:
            made = webauthn.verify_registration_response(
                credential=answer,
                expected_challenge=_digest(_statement(tx, _enrolment(operator), ticket)),
                expected_rp_id=self._site.host,
                expected_origin=self._site.origin,
                require_user_verification=True,
            )
        except _MALFORMED as error:
            raise Forbidden(_NOT_ACCEPTED) from error
        passkey_id, public_key = bytes_to_base64url(made.credential_id), bytes_to_base64url(made.credential_public_key)
        if operators.passkey(tx, passkey_id):
            raise Forbidden("That passkey is enrolled already. Make a new one.")
        return Passkey(passkey_id, operator.name, public_key, made.sign_count, tx.journal.head.seq + 1)

    def ask(self, tx: Transaction, terms: Terms, operator: Operator | None = None) -> dict[str, str]:
        """With no operator, the browser offers whichever passkeys it has for this host."""
        ticket = self._ticket(tx)
        options = webauthn.generate_authentication_options(
            rp_id=self._site.host,
            challenge=_digest(_statement(tx, terms, ticket)),
            allow_credentials=_descriptors(tx, operator) if operator else None,
            user_verification=UserVerificationRequirement.REQUIRED,
        )
        return {"ticket": ticket, "get": webauthn.options_to_json(options)}

    def asserted(self, tx: Transaction, terms: Terms, ticket: str, answer: str) -> Assertion:
        """The caller saves the passkey and adds to the journal. That spends every ticket issued until then."""
        seq, statement = self._issued_at(tx, ticket), _statement(tx, terms, ticket)
        try:
            credential = parse_authentication_credential_json(answer)
            response = credential.response
            passkey = operators.passkey(tx, bytes_to_base64url(credential.raw_id))
            if passkey is None:
                raise Forbidden("This signer does not know that passkey. Ask for a new link: signerd operator link")
            # Synced passkeys keep no count of their own, so this is what stops a replay.
            if seq < passkey.used_seq:
                raise AnswerSpent("That answer has been used or overtaken, so nothing was done. Try again.")
            checked = webauthn.verify_authentication_response(
                credential=credential,
                expected_challenge=_digest(statement),
                expected_rp_id=self._site.host,
                expected_origin=self._site.origin,
                credential_public_key=base64url_to_bytes(passkey.public_key),
                credential_current_sign_count=passkey.sign_count,
                require_user_verification=True,
            )
            if parse_client_data_json(response.client_data_json).cross_origin:
                raise Forbidden(_NOT_ACCEPTED)
        except _MALFORMED as error:
            raise Forbidden(_NOT_ACCEPTED) from error
        proof = {
            "passkey": passkey.id,
            "statement": statement,
            "client_data": bytes_to_base64url(response.client_data_json),
            "authenticator_data": bytes_to_base64url(response.authenticator_data),
            "signature": bytes_to_base64url(response.signature),
        }
        used = passkey._replace(sign_count=checked.new_sign_count, used_seq=tx.journal.head.seq + 1)
        return Assertion(used, proof)

    def _ticket(self, tx: Transaction) -> str:
        return self._sealed(f"{tx.journal.head.seq}.{tx.wall}.{secrets.token_hex(16)}")

    def _sealed(self, text: str) -> str:
        return f"{text}.{hmac.new(self._secret, text.encode(), 'sha256').hexdigest()}"

    def _issued_at(self, tx: Transaction, ticket: str) -> int:
        """The length of the journal at the time."""
        if hmac.compare_digest(self._sealed(ticket.rpartition(".")[0]).encode(), ticket.encode()):
            seq, at, *_ = ticket.split(".")
            if abs(tx.wall - int(at)) < TICKET_LIFETIME:
                return int(seq)
        raise Forbidden("This needs a fresh answer from your passkey, so nothing was done. Try again.")


def _enrolment(operator: Operator) -> Terms:
    return {"action": "enrol", "operator": operator.name}


def _statement(tx: Transaction, terms: Terms, ticket: str) -> str:
    whole: dict[str, Any] = {**terms, "signer": tx.state.signer_id, "ticket": ticket}
    return canonical(whole)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _descriptors(tx: Transaction, operator: Operator) -> list[PublicKeyCredentialDescriptor]:
    return [PublicKeyCredentialDescriptor(base64url_to_bytes(key.id)) for key in operators.passkeys(tx, operator.name)]
