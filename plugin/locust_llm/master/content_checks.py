"""The part of preflight that tries each curve's images and tools on the server."""

from collections.abc import Mapping, Sequence

from locust_llm.master.plan import CurveSpec
from locust_llm.server.calibration import check_parts
from locust_llm.server.content_probes import ImagesRefusedError, check_tools, measure_images
from locust_llm.server.probes import Prober
from locust_llm_core.errors import InputError
from locust_llm_core.workload.workload import Workload


def check_content(
    curves: Sequence[CurveSpec],
    workloads: Mapping[CurveSpec, Mapping[str, Workload]],
    prober: Prober,
    context_tokens: int | None,
) -> tuple[list[CurveSpec], list[str]]:
    """Return the curves whose images fit, and a note on each other. Set what the images cost."""
    problems: dict[CurveSpec, str] = {}
    with_images = []
    for curve in curves:
        for workload in workloads[curve].values():
            if any(part.images or part.tools for part in workload.parts):
                check_parts([workload], prober)
            for part in workload.parts:
                if part.tools:
                    check_tools(prober, part)
            if any(part.images for part in workload.parts):
                with_images.append(curve)
                if problem := _image_problem(workload, prober, context_tokens):
                    problems[curve] = problem
    if problems and problems.keys() >= set(with_images):
        raise InputError(next(iter(problems.values())))
    kept = [curve for curve in curves if curve not in problems]
    return kept, [f"Skipped {problem}" for problem in problems.values()]


def _image_problem(workload: Workload, prober: Prober, context_tokens: int | None) -> str:
    for part in (part for part in workload.parts if part.images):
        try:
            part.image_tokens = measure_images(prober, part)
        except ImagesRefusedError as error:
            return str(error)
        if context_tokens and part.longest_request > context_tokens:
            return (
                f"{part.name}: with its images it needs up to {part.longest_request:,} tokens, but "
                f"the server's context is {context_tokens:,}. Use fewer or smaller images, or "
                "raise the context."
            )
    return ""
