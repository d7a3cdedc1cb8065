from processes import locust_llm, read_json, simulator
from virtual import VirtualRun, slots


def test_auto_finds_the_knee_of_a_server_with_twelve_slots(tmp_path):
    result = VirtualRun(tmp_path, slots(12), users="auto").result()
    levels = [cell.level for cell in result.curve.cells]
    assert (levels[0], len(levels) <= 10) == (1, True)
    assert 11 <= result.shape.knee <= 13


def test_auto_chooses_its_levels_in_a_real_run_too(tmp_path):
    # With two seats the search is short, and requests are slow enough for a busy machine.
    with simulator("--max-num-seqs", 2, "--time-scale", 0.1) as url:
        load = ["--users", "auto", "--input-tokens", 16, "--output-tokens", 10, "--duration", 1]
        done = locust_llm("run", "--host", url, "--profile", "generation", *load, cwd=tmp_path)
    (summary,) = map(read_json, tmp_path.glob("runs/*/summary.json"))
    levels = [cell["users"] for cell in summary["cells"]]
    assert levels[:2] == [1, 2], done.output
    assert 8 in levels
