"""The text of a credential file, which is the same for an agent, a guard and a task."""

import json
from collections.abc import Collection

from signerd.core.identity.certificates import SERVER_NAME, Authority, Issued


def credential_text(
    name: str, agents: Collection[str], endpoints: list[str], by: Authority, issued: Issued, is_task: bool = False
) -> str:
    content = {
        "version": 1,
        "id": name,
        **({"task": name} if is_task else {}),
        "agents": sorted(agents),
        "endpoints": endpoints,
        "server_name": SERVER_NAME,
        "ca": by.pem,
        "certificate": issued.certificate,
        "key": issued.key,
    }
    return json.dumps(content, indent=2) + "\n"
