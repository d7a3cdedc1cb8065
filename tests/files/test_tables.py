import contextlib
import csv
import gzip
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from locust_llm_core.errors import InputError
from locust_llm_core.tables import parse_table
from locust_llm_core.text_files import read_text

CELLS = st.text("ab é,;\t|\"'\n1.", min_size=1).map(lambda text: f"x{text}x")
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def table_of(text):
    return parse_table(text, Path("t.csv"), lambda row: "users" in row)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
def test_every_encoding_and_line_ending_reads_alike(tmp_path, encoding, ending):
    (tmp_path / "t").write_bytes(f"users,café{ending}1,€{ending}".encode(encoding))
    (tmp_path / "z").write_bytes(gzip.compress((tmp_path / "t").read_bytes()))
    assert {read_text(tmp_path / name, 1000) for name in "tz"} == {"users,café\n1,€\n"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PK\3\4\0\0users", "Unpack it"),
        (gzip.compress(b"users")[:-3], "cut short"),
        (gzip.compress(b"x" * 1001), "over the limit"),
        ("é".encode() + b"\xe9", "save it as UTF-8"),
        (b"x" * 1001, "over the limit"),
    ],
)
def test_a_file_that_is_not_readable_text_says_why(tmp_path, content, message):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "t", 1000)


@given(
    rows=st.lists(st.lists(CELLS, min_size=2, max_size=2), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from([[], [["Load test, March"], []]]),
)
def test_whatever_a_spreadsheet_writes_is_read_back(rows, separator, quoting, title):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerows([*title, ["users", "note"], *rows, ["", ""]])
    table = table_of(file.getvalue())
    assert (table.header, table.rows) == (["users", "note"], rows)
    assert table.lines[0] == len(title) + 2


@given(
    cents=st.lists(st.integers(0, 10**11), min_size=1, max_size=5),
    marks=st.sampled_from([(",", "."), (".", ","), ("", ","), ("\u202f", ","), ("'", ".")]),
)
def test_numbers_read_alike_in_every_locale(cents, marks):
    locale = str.maketrans(dict(zip(",.", marks, strict=True)))
    rows = "".join(f"1;{cent / 100:,.2f}\n".translate(locale) for cent in cents)
    assert table_of(f"users;rate\n{rows}").numbers(1) == [cent / 100 for cent in cents]


@pytest.mark.parametrize(
    ("text", "whole", "expected"),
    [
        ("users;b\n1,234;0,5", False, 1.234),
        ("users;b\n1,234;0.5", False, 1234),
        ("users;b\n1.234;2", True, 1234),
        ("users,b\n1.234,2", False, 1.234),
        ("users,b\nN/A,2", False, None),
    ],
)
def test_a_mark_that_could_group_thousands_is_read_by_its_context(text, whole, expected):
    assert table_of(text).numbers(0, whole=whole) == [expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("users;b\n1,234;2", "line 2, column 'users': '1,234' is ambiguous"),
        ("users,b\n1,2\n#DIV/0!,2", "line 3, column 'users': '#DIV/0!' is not a number"),
        ("users,b\n1,2,3", "line 2: the row has 3 values"),
        ('users,b\n1,"open\n2,x', "line 2: a quote"),
        ("users,b\n", "no rows"),
        ("a,b\n1,2", "It opens with 'a,b'"),
    ],
)
def test_a_table_that_could_be_misread_names_the_place(text, message):
    with pytest.raises(InputError, match=message):
        table_of(text).numbers(0)


@given(st.text("0123456789,.;\t\"' \n-e"))
def test_any_text_gives_numbers_or_a_message(text):
    with contextlib.suppress(InputError):
        table = table_of(f"users;b\n{text}")
        assert len(table.numbers(0)) == len(table.numbers(1, whole=True)) == len(table.lines)
