"""How long a step takes on chips that reach their published limits."""

from collections.abc import Sequence
from dataclasses import dataclass

from locust_llm_core.model import roofline
from locust_llm_core.model.buckets import padded
from locust_llm_core.model.scheduler import Step
from locust_llm_core.model.transformer import Transformer


@dataclass(frozen=True)
class Accelerator:
    model: Transformer
    hardware: roofline.Hardware
    buckets: Sequence[int]

    def step_seconds(self, step: Step) -> float:
        """The matrix products, which pay for a TPU's padding, and then attention."""
        bucket = padded(step.tokens, self.buckets) if self.hardware.is_tpu else step.tokens
        matmul_s = self.matmul_seconds(step.tokens, bucket, step.generated)
        return matmul_s + self.attention_seconds(step)

    def matmul_seconds(self, tokens: int, bucket: int, generated: int) -> float:
        flops = roofline.matmul_flops(self.model, bucket, generated)
        return roofline.seconds(self.hardware, flops, roofline.weight_bytes(self.model, tokens))

    def attention_seconds(self, step: Step) -> float:
        model, window = self.model, self.model.window
        # Decodes are summed first: this runs for every generated token.
        full = sum(step.decodes)
        sliding = sum([length if length < window else window for length in step.decodes])
        flops: float = model.full.flops * full + model.sliding.flops * sliding
        moved: float = model.full.kv_bytes * full + model.sliding.kv_bytes * sliding
        for start, end in step.chunks:
            flops += roofline.attention_flops(model, start, end)
            moved += roofline.kv_bytes(model, end)
        return roofline.seconds(self.hardware, flops, moved)
