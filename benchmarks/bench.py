"""`make bench`: the tables of docs/benchmarks.md and the README. Needs Linux and two idle cores."""

import argparse
import os
import resource
import sys
import tempfile
from pathlib import Path

import footprint
import load
from trial import LOCUST_LLM, SERVER_CORE, Bench

# Each takes a Bench, and yields tables.
PARTS = {
    part.__name__: part
    for part in (
        *(load.exactness, load.cost, load.repeats, load.peers),
        *(footprint.start_up, footprint.size, footprint.web_page, footprint.master),
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--users", nargs="+", type=int, default=[64, 256, 512, 1024])
    parser.add_argument("--peers", type=Path, help="holds v-TOOL/bin/TOOL for each peer")
    parser.add_argument("--tokenizer", type=Path, help="any model's folder; the peers need one")
    parser.add_argument("--command", default=LOCUST_LLM, help="another locust-llm to measure")
    parser.add_argument("--write", action="store_true", help="put the tables into the docs")
    options = parser.parse_args()
    if bool(options.peers) != bool(options.tokenizer):
        parser.error("--peers and --tokenizer go together")
    if options.write and not options.peers and {"cost", "peers"} & set(options.only):
        parser.error("--write needs --peers and --tokenizer, or the docs would lose their figures")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    os.sched_setaffinity(0, {SERVER_CORE})
    bench, misses = Bench(Path(tempfile.mkdtemp(prefix="locust-llm-bench-")), options), 0
    for name in options.only:
        for table in PARTS[name](bench):
            print(f"{table.name}\n\n{table}\n", flush=True)
            misses += table.misses
            if options.write:
                table.write()
    print(f"Targets missed, in bold: {misses}. The runs are in {bench.folder}")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
