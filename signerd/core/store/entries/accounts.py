"""The journal's entries about agents, credentials and the authority that issues them."""

from signerd.core.store.entries import Entry


class AgentAdded(Entry, kind="agent.added"):
    agent: str
    wallet: str
    device: str
    key: str


class AgentRemoved(Entry, kind="agent.removed"):
    agent: str


class CredentialIssued(Entry, kind="credential.issued"):
    credential: str
    agents: list[str]
    guard: bool
    expires_at: int


class CredentialRevoked(Entry, kind="credential.revoked"):
    credential: str
    agents: list[str]


class AuthorityReplaced(Entry, kind="authority.replaced"):
    fingerprint: str
