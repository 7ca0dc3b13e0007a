from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy.budgets import TotalKey
from policy.window import DAY, HOUR, MAX_DURATION, format_duration, parse_duration, parse_window
from signerd.core.store.totals import name_of


def at(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


@pytest.mark.parametrize("typed", ["24h", "1d", "1 day", "24 Hours", "1440m", "86400s", "23h 60min", " 1D "])
def test_respelling_a_window_cannot_make_a_fresh_budget(typed):
    window = parse_window(typed, "Asia/Tokyo")
    assert window == parse_window("24h", "UTC")
    assert (window.length, str(window)) == (86_400_000, "24h")


def test_different_windows_never_share_a_key():
    windows = [("24h", "UTC"), ("day", "UTC"), ("day", "Asia/Tokyo"), ("month", "UTC"), ("30d", "UTC")]
    assert len({name_of(TotalKey(parse_window(*window))) for window in windows}) == len(windows)


@pytest.mark.parametrize("typed", ["", "60", "1M", "1mo", "1y", "0s", "-1h", "1.5h", "h", "3661d", "\u0661h", "1h!"])
def test_no_length_of_time_is_guessed(typed):
    with pytest.raises(ValueError, match="Write"):
        parse_duration(typed)


@pytest.mark.parametrize("zone", ["Mars/Base", "", "../etc", "localtime", "Europe", "Europe//Berlin"])
def test_an_unknown_time_zone_is_not_taken_for_utc(zone):
    with pytest.raises(ValueError, match="unknown time zone"):
        parse_window("day", zone)


def test_a_calendar_window_follows_local_midnight_across_a_clock_change():
    day, month = (parse_window(unit, "Europe/Berlin") for unit in ("day", "Month"))
    noon = at("2027-03-28T12:00+02:00")
    assert day.start(noon) == at("2027-03-28T00:00+01:00")
    assert day.leaves(noon) - day.start(noon) == 23 * HOUR
    assert (month.start(noon), month.leaves(noon)) == (at("2027-03-01T00:00+01:00"), at("2027-04-01T00:00+02:00"))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from(["1s", "24h", "30d", "day", "month"]),
    st.sampled_from(["UTC", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Asia/Kathmandu"]),
    st.integers(at("2026-01-01T00:00Z"), at("2030-01-01T00:00Z")),
)
def test_a_payment_counts_until_it_leaves_and_not_after(text, zone, paid):
    window = parse_window(text, zone)
    leaves = window.leaves(paid)
    assert window.start(paid) <= window.start(leaves - 1) <= paid < window.start(leaves)
    assert leaves - paid <= 32 * DAY


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 3660), st.sampled_from([1000, 60_000, HOUR, DAY]))
def test_formatting_a_duration_loses_nothing(count, unit):
    assert parse_duration(format_duration(count * unit)) == count * unit <= MAX_DURATION
