"""Expecting a denial by its tag, which is stable, and not by its sentence."""

from contextlib import contextmanager

import pytest

from signerd_client import Denied


@contextmanager
def denied(tag):
    with pytest.raises(Denied) as raised:
        yield raised
    assert raised.value.tag == tag
