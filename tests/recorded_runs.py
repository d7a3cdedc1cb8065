"""Run folders written from a formula, for tests of the post-processor that need no server."""

import random
from collections import Counter

from locust_llm_core.runfolder.histogram import count_gaps
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_core.runfolder.records import CellRecord, RunInfo, ServerRecord, write_run_info
from locust_llm_core.runfolder.writer import append_itl, append_requests


class RecordedRun:
    """A server with `seats` seats, each taking `service_s` a request. Further users queue."""

    batch = 0  # if set, its requests are for embeddings

    def __init__(self, folder, label="model", seats=16, service_s=0.5, simulated=False, **options):
        folder.mkdir(parents=True)
        self.folder, self.seats, self.service_s = folder, seats, service_s
        self.info = RunInfo(
            label=label,
            state="finished",
            started_at=1.7e9,
            options=options,
            command=["locust-llm", "run", "--host", "http://server:8000"],
            server=ServerRecord(host="http://server:8000", model=label, simulated=simulated),
        )
        self._random = random.Random(label)
        write_run_info(folder, self.info)

    def sweep(self, *levels, **cell):
        for users in levels:
            self.add(users, **cell)
        return self.folder

    def add(
        self, users, profile="chat", tokens=(400, 100), window_s=15, error="", parts=(), **rest
    ):
        """With an `error`, one request in ten fails. `rest` are fields of the cell's record."""
        number = len(self.info.cells) + 1
        begin = 1.7e9 + number * 1e4
        e2e_s = self.service_s * max(1, users / self.seats)
        decode_s = 0.8 * self.service_s
        start, end = begin + 2 * e2e_s, begin + 2 * e2e_s + window_s
        rows = []
        for user in range(users):
            now = begin + e2e_s * user / users
            while now < end + e2e_s:
                took_s = e2e_s * self._random.uniform(0.98, 1.02)
                row = Measurement(
                    request_id=f"{number}-{len(rows)}",
                    profile=parts[len(rows) % len(parts)] if parts else profile,
                    cell=number,
                    sent_at=now,
                    wait_ms=0.1,
                    open_ms=took_s * 1e3,
                    asked_input_tokens=tokens[0],
                    asked_output_tokens=tokens[1] or None,
                )
                if error and len(rows) % 10 == 0:
                    row.status, row.error = "http_error", error
                elif self.batch:
                    row.inputs, row.e2e_ms, row.mistimed = self.batch, took_s * 1e3, user == 50
                    row.input_tokens, row.output_tokens = tokens
                else:
                    row.ttft_ms, row.e2e_ms = (took_s - decode_s) * 1e3, took_s * 1e3
                    row.input_tokens, row.output_tokens = tokens
                    row.frames = tokens[1]
                rows.append(row)
                now += took_s
        gaps = Counter()
        count_gaps(gaps, [decode_s / tokens[1]] * 200 if tokens[1] else [])
        append_requests(self.folder, rows)
        append_itl(self.folder, number, 1, dict.fromkeys(parts or [profile], gaps))
        record = CellRecord(
            cell=number,
            profile=profile,
            users=users,
            input_tokens=tokens[0],
            output_tokens=tokens[1] or None,
            window_start=start,
            window_end=end,
            rows=len(rows),
            **{"state": "finished"} | rest,
        )
        self.info.cells.append(record)
        self.end(self.info.state)

    def end(self, state):
        self.info.state = state
        write_run_info(self.folder, self.info)
        return self.folder
