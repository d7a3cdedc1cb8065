"""The warnings about replies that cannot show their true figures."""

from collections.abc import Iterator

import numpy as np

from locust_llm_reports.cells.rows import Rows
from locust_llm_reports.cells.warnings import CellWarning

_SOME_REPLIES = 0.01


def check_replies(succeeded: Rows) -> Iterator[CellWarning]:
    if (share := succeeded["estimated"].mean()) > _SOME_REPLIES:
        evidence = f"{share:.0%} of replies had no usage, so their token counts are estimates."
        yield CellWarning("estimated_counts", evidence)
    if (share := succeeded["miscounted"].mean()) > _SOME_REPLIES:
        yield CellWarning(
            "usage_disagrees",
            f"In {share:.0%} of replies, usage counts fewer tokens than there were frames, or more "
            "than the text can hold, so output throughput and TPOT may be wrong.",
        )
    unseen = succeeded["unseen_tokens"]
    if (share := (unseen > 0).mean()) > _SOME_REPLIES:
        yield CellWarning(
            "hidden_reasoning",
            f"In {share:.0%} of replies, TTFT includes reasoning that was not streamed: "
            f"{unseen[unseen > 0].mean():,.0f} tokens on average.",
        )
    if (share := (succeeded["finish_reason"] == "content_filter").mean()) > _SOME_REPLIES:
        evidence = f"A content filter ended {share:.0%} of replies, which makes them look faster."
        yield CellWarning("content_filter", evidence)
    in_one_piece = (succeeded["output_tokens"] - unseen > 1) & np.isnan(succeeded.tpot_ms)
    if (share := (in_one_piece & ~succeeded["mistimed"]).mean()) > _SOME_REPLIES:
        evidence = f"{share:.0%} of replies came in one piece, so their TTFT is really E2E."
        yield CellWarning("buffering", evidence)
