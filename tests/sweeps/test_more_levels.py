"""Levels that a resume adds, and those that a run chooses for itself."""

import argparse

import pytest
from virtual import VirtualRun, slots

from locust_llm.master.options import RunCommandOptions
from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.records import write_run_info


def finished(run):
    return [(r.profile[:3], r.key.curve.axis, r.key.level) for r in run.info.finished_cells]


def resume(folder, **flags):
    return VirtualRun(folder, slots(8), resume=True, **flags)


def test_a_resume_adds_users_or_rates_and_measures_nothing_twice(tmp_path):
    VirtualRun(tmp_path, slots(8), users="2,16", duration=5)
    resume(tmp_path, users="16,8")
    run = resume(tmp_path, rate="4")
    levels = [("users", 2), ("users", 16), ("users", 8), ("rate", 4)]
    assert [cell[1:] for cell in finished(run)] == levels
    assert run.info.added_loads == [{"users": "16,8"}, {"rate": "4"}]
    assert resume(tmp_path, users="2").info.cells == run.info.cells


def test_a_resume_that_was_stopped_remembers_the_levels_that_it_added(tmp_path):
    VirtualRun(tmp_path, slots(8), users="2", duration=5)
    info = resume(tmp_path, users="4,6").info
    info.state, info.cells = "interrupted", info.cells[:2]
    write_run_info(tmp_path, info)
    assert [level for *_, level in finished(resume(tmp_path))] == [2, 4, 6]


def test_a_profile_and_a_length_say_which_curve_gets_the_levels(tmp_path):
    flags = {"profile": "generation,classification", "input_tokens": "100,2000"}
    VirtualRun(tmp_path, slots(8), users="2", duration=2, **flags)
    run = resume(tmp_path, users="4", profile="classification", input_tokens="100")
    (added,) = (record for record in run.info.finished_cells if record.users == 4)
    assert (added.profile, added.input_tokens) == ("classification", 100)
    with pytest.raises(InputError, match=r"rag conflicts .* has generation, classification"):
        resume(tmp_path, users="4", profile="rag")
    with pytest.raises(InputError, match="300 conflicts with the run, which has 100, 2000"):
        resume(tmp_path, users="4", input_tokens="300")
    with pytest.raises(InputError, match="two kinds of load"):
        resume(tmp_path, users="4", rate="4")


def test_a_resume_replaces_an_invalid_cell_even_with_a_shorter_one(tmp_path):
    info = VirtualRun(tmp_path, slots(8), users="2,4", duration=10).info
    info.cells[0].users_alive = 0.5
    info.cells[0].window_start -= 0.5
    write_run_info(tmp_path, info)
    run = resume(tmp_path)
    own = [(record.attempt, record.state) for record in run.info.cells if record.cell == 1]
    assert own == [(1, "repeated"), (2, "finished")]
    assert [cell.verdict for cell in run.source().cells] == ["valid", "valid"]


def test_with_no_load_a_run_adds_up_to_four_levels_and_says_so(tmp_path):
    run = VirtualRun(tmp_path, slots(20, seconds=5), duration=15)
    levels = [level for *_, level in finished(run)]
    assert levels[:8] == [1, 2, 4, 8, 16, 32, 64, 128]
    assert 0 < len(levels[8:]) <= 4 and all(16 < level < 32 for level in levels[8:])
    assert "up to 4 more" in run.said[0]
    assert sum("was added" in note for note in run.info.notes) == len(levels[8:])
    assert finished(resume(tmp_path, users="3"))[len(levels) :] == [("gen", "users", 3)]


def test_a_repeated_flag_keeps_its_last_value_and_shows_how_to_give_several(capsys):
    parser = argparse.ArgumentParser()
    RunCommandOptions.add_flags(parser)
    words = "--users 3 --users 5 -H http://u:hush@a -H http://b --profile a --profile b"
    given = RunCommandOptions.given(parser.parse_args(words.split()))
    assert given == {"users": "5", "host": "http://b", "profile": "a,b"}
    users, host = capsys.readouterr().err.splitlines()
    assert users.endswith("only the last counts. For several, join them with commas: --users 3,5")
    assert "--hosts URL,URL" in host and "hush" not in host
