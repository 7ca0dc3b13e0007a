"""Checks that each notification channel can be used. It sends nothing."""

from collections.abc import Iterator
from contextlib import closing, suppress

from signerd.doctor.diagnosis import Diagnosis
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.notify import destinations
from signerd.notify.trial import mistake_in, mistyped_kinds


def check_notifications(home: Home) -> Iterator[Diagnosis]:
    listed, failing = destinations.listed(home.settings()), []
    if listed:
        # The check of the store says why it cannot be read.
        with suppress(SignerdError), closing(home.open_store(lenient=True)) as store, store.read() as tx:
            failing = destinations.failing(home.settings(), tx)
    for each in listed:
        if mistake := mistake_in(each):
            yield Diagnosis("notify", "problem", f"Nothing is sent to {each.name} of signerd.toml. {mistake}")
        elif mistyped := mistyped_kinds(each):
            yield Diagnosis("notify", "warning", mistyped)
        elif each in failing:
            yield Diagnosis("notify", "warning", f"Sending to {each.name} fails. To try it: signerd notify test")
        else:
            yield Diagnosis("notify", "ok", f"{each.name} is well formed. To try it: signerd notify test")
