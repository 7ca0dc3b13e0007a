"""What all sections of signerd.toml share."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def split_endpoint(text: str) -> tuple[str, int]:
    """The host, without the brackets of an IPv6 address, and the port."""
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})", text)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError(f"{text[:80]!a} is not HOST:PORT, such as 127.0.0.1:7402 or [::1]:7402")
    return match[1] or match[2], int(match[3])


def _endpoint(text: str) -> str:
    split_endpoint(text.strip())
    return text.strip()


Endpoint = Annotated[str, AfterValidator(_endpoint)]
