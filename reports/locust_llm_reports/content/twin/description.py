"""Says in plain words what the server is made of, and how far its twin can be trusted."""

from collections.abc import Iterator

from locust_llm_core.model.scheduler import Step
from locust_llm_core.model.twin import Twin
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Column, Notes, ReportTable, Section

_PROMPT_TOKENS = 2048
_TELLING_DELAY = 0.1  # of a prompt's prefill
_ORIGINS = {
    "stated": "as stated",
    "fitted": "fitted",
    "assumed": "assumed: no cell showed it",
    "asked": "as you asked",
}


def twin_section(twin: Twin) -> Section:
    stamp = ", simulated" if twin.simulated else ""
    made_of = Notes(f"What {twin.label} is made of{stamp}", [*_made_of(twin), *twin.notes])
    return Section("The twin", [made_of, _errors(twin)], in_terminal=True)


def _made_of(twin: Twin) -> Iterator[str]:
    times, settings, measured = twin.step_times(), twin.settings, twin.measured

    def step_ms(requests: int) -> float:
        return times.step_seconds(Step(requests, [100] * requests, generated=requests)) * 1e3

    most = min(measured.step_requests, settings.max_num_batched_tokens)
    crowded = f", and {say.duration(step_ms(most))} for {most:,}" if most > 1 else ""
    yield f"A step takes {say.duration(step_ms(1))} for one short request{crowded}."
    tokens = min(_PROMPT_TOKENS, measured.step_tokens, settings.max_num_batched_tokens)
    prefill_s = times.step_seconds(Step(tokens, chunks=[(0, tokens)], generated=1))
    yield f"Prefill runs at {say.number(tokens / prefill_s)} tokens/s, in steps of {tokens:,}."
    delay_ms = twin.terms.request_ms + tokens * twin.terms.prompt_token_ms
    if delay_ms > _TELLING_DELAY * prefill_s * 1e3:
        yield f"A prompt of that length also takes {say.duration(delay_ms)} before its first step."

    def origin(name: str) -> str:
        return _ORIGINS[twin.origins.get(name, "assumed")]

    if settings.kv_cache_tokens:
        yield (
            f"The KV cache holds {settings.kv_cache_tokens:,} tokens "
            f"({origin('kv_cache_tokens')}), in blocks of {settings.block_size}."
        )
    else:
        yield f"The KV cache never filled: it holds {measured.kv_tokens:,} tokens or more."
    yield (
        f"A step holds up to {settings.max_num_seqs:,} requests ({origin('max_num_seqs')}) and "
        f"{settings.max_num_batched_tokens:,} tokens ({origin('max_num_batched_tokens')})."
    )
    if (gap := settings.padding_gap) is not None:
        yield f"Steps are padded as on a TPU, with a gap of {gap} ({origin('padding_gap')})."
    if not settings.prefix_caching:
        yield "It gains nothing from shared prefixes."


def _errors(twin: Twin) -> ReportTable:
    errors = twin.errors.values()
    columns = [
        Column("Figure", list(map(say.figure_name, twin.errors)), numeric=False),
        Column("Cells", [str(error.cells) for error in errors]),
        Column("Median error", [say.percent(error.median) for error in errors]),
        Column("p90", [say.percent(error.p90) for error in errors]),
    ]
    return ReportTable("The twin's errors on cells left out of its fit", columns)
