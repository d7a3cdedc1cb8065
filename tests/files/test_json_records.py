import json
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from locust_llm_core.errors import InputError
from locust_llm_core.json_records import json_records

PATH = Path("a.json")
RECORDS = st.lists(
    st.dictionaries(st.text(max_size=3), st.text() | st.lists(st.booleans()), max_size=2),
    max_size=4,
)


def in_pieces(text, size):
    return (text[at : at + size] for at in range(0, len(text), size))


@given(RECORDS, st.sampled_from([None, 1]), st.booleans(), st.integers(1, 30))
def test_records_and_their_lines_are_the_same_wherever_the_text_is_cut(
    records, indent, as_array, size
):
    text = "\n".join(json.dumps(record, indent=indent) for record in records)
    if as_array:
        text = json.dumps(records, indent=indent)
    whole = list(json_records(PATH, text))
    assert [record for _, record in whole] == records
    assert list(json_records(PATH, in_pieces(text, size))) == whole


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            '{"a": Infinity}{"a": 1},\n\n{"a": 2}',
            [(1, {"a": math.inf}), (1, {"a": 1}), (3, {"a": 2})],
        ),
        ('["a"]\n["b"]', [(1, ["a"]), (2, ["b"])]),
        ('\n[\n "a",\n ["b"],\n]\n{}', [(3, "a"), (4, ["b"]), (6, {})]),
    ],
)
def test_every_way_of_joining_records_is_read(text, expected):
    assert list(json_records(PATH, text)) == expected


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_bad_record_costs_only_itself(size):
    text, skipped = '{"a": [\n{"b": 1}\nINFO done\n{\n "c": ?\n}\n{"d": 2}\n{"e": "cut', []
    records = list(json_records(PATH, in_pieces(text, size), skipped.append))
    assert records == [(2, {"b": 1}), (7, {"d": 2})]
    assert [str(error).split(":")[0] for error in skipped] == [
        f"a.json, line {line}" for line in (1, 3, 4, 8)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [('[{"a": 1}, {"a', "never closed"), ("[{},\n", "never closed"), ("[{},\n?\n]", "line 2: not")],
)
def test_a_damaged_array_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        list(json_records(PATH, text, print))
