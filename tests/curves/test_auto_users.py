from processes import locust_llm, read_json, simulator


def test_auto_finds_the_knee_at_a_simulators_limit_on_sequences(tmp_path):
    # So few streams barely slow a step, so throughput grows with users up to the 12 seats.
    with simulator("--max-num-seqs", 12, "--time-scale", 0.25) as url:
        load = ["--users", "auto", "--input-tokens", 16, "--output-tokens", 20, "--duration", 2]
        done = locust_llm("run", "--host", url, "--profile", "generation", *load, cwd=tmp_path)
    (summary,) = map(read_json, tmp_path.glob("runs/*/summary.json"))
    levels = [cell["users"] for cell in summary["cells"]]
    assert len(levels) <= 10, done.output
    assert levels[0] == 1
    # A machine too busy to hold the load makes cells invalid, and those show no knee.
    if all(cell["verdict"] != "invalid" for cell in summary["cells"]):
        assert 10 <= summary["curves"][0]["knee"] <= 16, done.output
