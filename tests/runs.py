"""Short runs against a scripted server, and what they leave behind."""

from processes import locust_llm, read_csv, read_json

SMALL = ("--profile", "generation", "--input-tokens", "60", "--output-tokens", "6")


def sweep(url, out, *flags, **options):
    small = SMALL[:2] + SMALL[4:] if "--input-tokens" in flags else SMALL  # or it warns of a repeat
    return locust_llm("run", "--host", url, "--out", out, *small, *flags, **options)


def rows(out):
    return read_csv(out / "requests.csv")


def cells(out):
    return read_csv(out / "summary.csv")


def records(out):
    """Each attempt's users and state, or nothing while the run has not begun."""
    if not (out / "run.json").exists():
        return []
    return [(cell["users"], cell["state"]) for cell in read_json(out / "run.json")["cells"]]


def assert_rows_match_the_servers_log(out, server):
    """A request that we cancelled may have been stopped before the server had read it."""
    ours, theirs = [row["request_id"] for row in rows(out)], [call.id for call in server.calls]
    assert len(set(ours)) == len(ours) > 0
    assert len(set(theirs)) == len(theirs)
    sent = {row["request_id"] for row in rows(out) if row["status"] != "cancelled"}
    assert sent <= set(theirs) <= set(ours)
