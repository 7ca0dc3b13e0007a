"""What a node's results must look like."""

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints, TypeAdapter


def _number(text: object) -> int:
    if not isinstance(text, str) or not re.fullmatch("0x[0-9a-fA-F]{1,12}", text):
        raise ValueError("not a quantity")
    return int(text, 16)


Number = Annotated[int, BeforeValidator(_number)]
Seconds = Annotated[Number, Field(lt=2**37)]  # a time that can still be written as a date
Word = Annotated[str, StringConstraints(pattern="^0x[0-9a-fA-F]{64}$", to_lower=True)]
Hex = Annotated[str, StringConstraints(pattern="^0x[0-9a-fA-F]*$")]


class Block(BaseModel):
    number: Number
    hash: Word
    timestamp: Seconds


class Log(BaseModel):
    address: Annotated[str, StringConstraints(to_lower=True)]
    topics: list[Word]
    data: Hex
    blockNumber: Number
    logIndex: Number
    transactionHash: Word
    blockTimestamp: Seconds | None = None
    removed: bool = False


class Receipt(BaseModel):
    logs: list[Log]


BLOCK = TypeAdapter(Block)
RECEIPT: TypeAdapter[Receipt | None] = TypeAdapter(Receipt | None)
LOGS = TypeAdapter(list[Log])
CODE: TypeAdapter[str] = TypeAdapter(Hex)
RETURNED: TypeAdapter[str] = TypeAdapter(Annotated[str, StringConstraints(pattern="^0x([0-9a-fA-F]{64})?$")])
