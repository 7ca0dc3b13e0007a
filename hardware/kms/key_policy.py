"""Reads the policy for new keys, and refuses one under which a funded key could be locked for good.

KMS keeps a role or user that is named as a principal by its unique id. One that is deleted and made again under the
same name has no access, and if only such principals may change the policy, nobody can give it back. An account lasts.
"""

import json
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hardware.errors import DeviceError

_LASTING = re.compile(r"\*|[0-9]{12}|arn:[a-z-]+:iam::[0-9]{12}:root")


def read(path: Path) -> str:
    try:
        document = json.loads(text := path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise DeviceError(f"cannot read kms_key_policy {path} as JSON in UTF-8: {error}") from None
    if not any(map(_keeps_a_way_in, _listed(document, "Statement"))):
        raise DeviceError(
            f"under kms_key_policy {path}, a key would be locked with its money once its roles are deleted, even if "
            "they are made again. Allow kms:PutKeyPolicy to the account's root as the principal, and name the role "
            "in a condition on aws:PrincipalArn, as docs/reference/kms.md shows"
        )
    return text


def _keeps_a_way_in(statement: Any) -> bool:
    if _listed(statement, "Effect") != ["Allow"]:
        return False
    principals = ["*"] if statement.get("Principal") == "*" else _listed(statement.get("Principal"), "AWS")
    may_change = any(fnmatchcase("kms:putkeypolicy", str(action).lower()) for action in _listed(statement, "Action"))
    return may_change and any(_LASTING.fullmatch(str(principal)) for principal in principals)


def _listed(table: Any, key: str) -> list[Any]:
    """A policy may write a list of one as that one alone."""
    value = table.get(key, []) if isinstance(table, dict) else []
    return value if isinstance(value, list) else [value]
