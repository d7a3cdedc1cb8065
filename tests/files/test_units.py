import contextlib
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from locust_llm_core.errors import InputError
from locust_llm_core.units import parse_count, parse_positive, parse_seconds

ANYTHING = st.one_of(
    st.text("0123456789.,_ kKmsh-+einf"), st.text(), st.floats(), st.integers(), st.booleans()
)


@given(st.integers(1, 100_000_000))
def test_every_spelling_of_a_count_reads_alike(count):
    spellings = [count, f" {count} ", f"{count:,}", f"{count:_}", f"{count / 1000}K", float(count)]
    assert {parse_count(spelling, "n") for spelling in spellings} == {count}


@pytest.mark.parametrize(
    "text", ["0", "-5", "1.5", "4.000", "4,00", "1,000_000", "1e3", "k", "", "inf", True, None]
)
def test_what_is_not_plainly_a_count_is_refused_by_name(text):
    with pytest.raises(InputError, match=r"^--users: "):
        parse_count(text, "--users")


@given(st.integers(0, 99), st.integers(0, 59), st.integers(0, 59), st.integers(1, 999))
def test_a_durations_parts_add_up(hours, minutes, seconds, ms):
    total = hours * 3600 + minutes * 60 + seconds + ms / 1000
    for text in (f"{hours}h{minutes}m{seconds}s{ms}ms", f"{total:.3f}", f"{total:.3f} S", total):
        assert parse_seconds(text, "t") == pytest.approx(total)


@pytest.mark.parametrize("text", ["0", "-1", "1,5", "2m30", "5 minutes", "1:30", "s", "721h"])
def test_what_is_not_plainly_a_duration_is_refused_by_name(text):
    with pytest.raises(InputError, match=r"^--duration: "):
        parse_seconds(text, "--duration")


@pytest.mark.parametrize("parse", [parse_count, parse_positive, parse_seconds])
@given(value=ANYTHING)
def test_any_value_gives_a_finite_positive_number_or_a_message(parse, value):
    with contextlib.suppress(InputError):
        assert 0 < parse(value, "n") < math.inf
