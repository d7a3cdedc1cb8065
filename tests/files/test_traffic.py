import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from locust_llm_core.errors import InputError
from locust_llm_core.workload.files.traffic_file import read_traffic

HOUR = 3600


def read(tmp_path, text, name="traffic.csv"):
    (tmp_path / name).write_text(text, "utf-8")
    return read_traffic(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        "time,rate\n06:00,10\n18:00,30\n",
        "time,rate\n18:00,30\n06:00,10\n",
        "time,rate\n06:00,10\n18:00,30\n06:00,10\n",
        "time,rate\n00:00,20\n06:00,10\n18:00,30\n24:00,20\n",
        "time,rate\n00:00,20\n06:00,10\n18:00,30\n00:00,20\n",
        "\ufeffOur day\r\n\r\nTime;Requests/s\r\n6:00:00 AM;10,0\r\n6 pm;30,0\r\n",
        "hour,rpm\n6,600\n18,1800\n",
        "Time,Rate (req/min),note\n06:00,600,night\n18:00,1800,\n",
    ],
)
def test_clock_times_make_one_day_whose_ends_are_joined(tmp_path, text):
    traffic = read(tmp_path, text)
    assert (traffic.is_daily, traffic.seconds, traffic.peak) == (True, 24 * HOUR, 30)
    assert [traffic.rate_at(h * HOUR) for h in (0, 6, 12, 18, 21, 24)] == [20, 10, 20, 30, 25, 20]
    assert traffic.requests == 20 * 24 * HOUR


@pytest.mark.parametrize(
    "text",
    [
        "time,rate\n0,2\n60,4\n60,8\n120,8\n",
        "time,rate\n120,8\n60,8\n60,4\n0,2\n",
        "time,rate\n0,2\n1m,4\n60s,8\n2m,8\n",
        "minutes,qps\n0,2\n1,4\n1,8\n2,8\n",
        "timestamp,rps\n1750000000000,2\n1750000060000,4\n1750000060000,8\n1750000120000,8\n",
        "time,rate\n2025-03-01 23:59,2\n2025-03-02 00:00,4\n2025-03-02 00:00,8\n2025-03-02 00:01,8",
        "date,time,rate\n2025-03-01,23:59,2\n2025-03-02,0:00,4\n2025-03-02,0:00,8\n"
        "2025-03-02,0:01,8",
        json.dumps([{"time": t, "rate": r} for t, r in ((0, 2), (60, 4), (60, 8), (120, 8))]),
    ],
)
def test_other_times_count_from_the_first_and_two_rows_make_a_jump(tmp_path, text):
    traffic = read(tmp_path, text, "traffic.json" if text[0] == "[" else "traffic.csv")
    assert (traffic.is_daily, traffic.times_s) == (False, (0, 60, 60, 120))
    assert [traffic.rate_at(at) for at in (-1, 30, 60, 999)] == [2, 3, 8, 8]


@pytest.mark.parametrize("times", [("hour", "6", "18"), ("time", "6 am", "18:00")])
@pytest.mark.parametrize("days", [("2025-03-31", "2025-04-01"), ("Sunday", "mon"), ("1", "2")])
def test_a_column_of_days_beside_the_hours_gives_several_days(tmp_path, days, times):
    rows = "".join(f"{day},{time},5\n" for day in days for time in times[1:])
    traffic = read(tmp_path, f"day,{times[0]},rate\n{rows}")
    assert (traffic.is_daily, traffic.times_s) == (False, (0, 12 * HOUR, 24 * HOUR, 36 * HOUR))


def test_a_night_with_no_row_is_said(tmp_path):
    office = "time,rate\n09:00,50\n12:00,100\n17:00,50\n"
    assert "no row for 16 hours" in read(tmp_path, office).notes[0]
    assert not read(tmp_path, office + "01:00,2\n").notes


@pytest.mark.parametrize("digits", [0, 3])
def test_a_log_gives_its_rate_and_chance_does_not_make_the_peak(tmp_path, digits):
    chance, at, rows = random.Random(1), 0.0, []
    while (at := at + chance.expovariate(20 if 600 <= at < 900 else 5)) < 1500:
        rows.append(f"{1750000000 + at:.{digits}f},100\n")
    traffic = read(tmp_path, "timestamp,input_tokens\n" + "".join(rows))
    assert traffic.peak == pytest.approx(20, rel=0.1)
    assert traffic.rate_at(300) == pytest.approx(5, rel=0.2)
    assert traffic.requests == pytest.approx(len(rows), rel=0.005)
    assert "read as a log" in traffic.notes[-1]


def test_a_skipped_row_and_doubtful_seconds_are_said(tmp_path):
    rows = "".join(f"{hour},{'' if hour == 3 else 5}\n" for hour in range(24))
    skipped, unit = read(tmp_path, "time,rate\n" + rows).notes
    assert "line 5" in skipped
    assert "name it hour" in unit


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "time and rate"),
        ("when,rate\n1,2\n", "time and rate"),
        ("time,rate\n09:00,1\n25:00,2\n", "line 3.*like 09:30"),
        ("time,rate\n09:00,1\n10:00,-2\n", "line 3.*out of range"),
        ("time,rate\n09:00,1\n10:00,many\n", "line 3.*not a number"),
        ("time,rate\n09:00,1\n,2\n", "line 3.*missing"),
        ("time,rate\n09:00,0\n", "every rate is 0"),
        ("time,rate\n0.25,1\n0.5,2\n", "format them as times"),
        ("time,rate\n45730.25,1\n45737.5,2\n", "as a spreadsheet counts"),
        ("time,gemma\n09:00,1\n10:00,2\n", "no column named rate"),
        ("time,rate\n0,1\n9999999,2\n", "limit is 31"),
        ("time,rate,rps\n0,1,1\n9,2,2\n", "Keep one"),
        ("time,rate\n09:00,1\n09:00,2\n10:00,1\n10:00,2\n", "also on line 2"),
        ("time,rate\n09:00,1\n10:00,1\n09:00,2\n10:00,2\n", "also on line 2"),
        ("date,requests_per_day\n2025-03-01,9\n2025-03-02,9\n", "hides each day's peak"),
        ('{"status": "success", "data": {"result": []}}', "no record has the columns time"),
        ("time,requests\n09:00,100\n10:00,200\n", "requests_per_hour"),
        ("time,gemma\n" + "".join(f"{1750000000 + 60 * n},7\n" for n in range(99)), "named rate"),
    ],
)
def test_a_file_that_gives_no_rate_is_refused_with_the_fix(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        read(tmp_path, text)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.dictionaries(st.integers(0, 1439), st.integers(1, 999), min_size=1, max_size=6))
def test_a_day_passes_through_its_rows_in_any_order(tmp_path_factory, rates):
    rows = "".join(f"{minute // 60}:{minute % 60:02},{rate}\n" for minute, rate in rates.items())
    traffic = read(tmp_path_factory.mktemp("day"), "time,rate\n" + rows)
    assert {minute: traffic.rate_at(60 * minute) for minute in rates} == rates
    assert traffic.rates[0] == pytest.approx(traffic.rates[-1])
