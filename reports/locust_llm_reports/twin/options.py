"""The server's limits as options. This imports nothing slow, so that `--help` stays quick."""

from dataclasses import dataclass
from functools import partial

from locust_llm_core.flags import flag
from locust_llm_core.model.buckets import GAP_VARIABLE, parse_gap
from locust_llm_core.model.twin import MOST_STEP_TOKENS, Twin
from locust_llm_core.options import Options, option
from locust_llm_core.units import parse_count

_limit = partial(option, group="the server's limits", unset_means="as measured")


@dataclass(frozen=True, kw_only=True)
class LimitOptions(Options):
    max_num_seqs: int | None = _limit(parse_count, "N", "requests in a step")
    max_num_batched_tokens: int | None = _limit(
        partial(parse_count, low=16, high=MOST_STEP_TOKENS), "N", "tokens in a step"
    )
    kv_cache_tokens: int | None = _limit(parse_count, "N", "the KV cache's size")
    padding_gap: int | None = _limit(parse_gap, "N", f"a TPU's {GAP_VARIABLE}")

    @property
    def limits(self) -> dict[str, int]:
        values = {name: getattr(self, name) for name in LimitOptions.declared()}
        return {name: value for name, value in values.items() if value is not None}

    def applied_to(self, twin: Twin) -> Twin:
        if self.padding_gap is not None:
            twin.check_is_tpu(flag("padding_gap"))
        return twin.with_settings(**self.limits)
