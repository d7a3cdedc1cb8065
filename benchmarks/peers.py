"""The same work for other load generators, with their own defaults wherever it allows.

Each has a command, and a way to find the TTFT p50 and p99 that it reports, in ms. The
labels name the versions that the commands were written for.
"""

import json

from trial import SECONDS

REQUESTS_A_STREAM = 9


def _find(folder, name):
    return json.loads(next(folder.rglob(name)).read_text())


class VllmRs:
    name, label = "vllm-rs", "`vllm-rs bench serve` 0.35.0"

    def flags(self, url, streams, tokenizer, folder):
        return [
            *("bench", "serve", "--base-url", url, "--model", "metronome"),
            *("--backend", "openai", "--endpoint", "/v1/completions", "--tokenizer", tokenizer),
            *("--dataset-name", "random", "--random-input-len", 500, "--random-output-len", 100),
            *("--max-concurrency", streams, "--num-prompts", streams * REQUESTS_A_STREAM),
            *("--disable-tqdm", "--save-result", "--result-filename", "results.json"),
        ]

    def ttft_ms(self, folder):
        figures = _find(folder, "results.json")
        return [figures["median_ttft_ms"], figures["p99_ttft_ms"]]


class InferencePerf:
    name, label = "inference-perf", "inference-perf 0.7.0"

    def flags(self, url, streams, tokenizer, folder):
        requests = streams * REQUESTS_A_STREAM
        data = {"type": "random"}
        for side, tokens in (("input", 500), ("output", 100)):
            lengths = dict.fromkeys(("min", "mean", "max"), tokens)
            data[f"{side}_distribution"] = lengths | {"std_dev": 0, "total_count": requests}
        config = {
            "server": {"type": "vllm", "base_url": url, "model_name": "metronome"},
            "api": {"type": "completion", "streaming": True},
            "tokenizer": {"pretrained_model_name_or_path": tokenizer},
            "data": data,
            "load": {
                "type": "concurrent",
                "stages": [{"concurrency_level": streams, "num_requests": requests}],
                "num_workers": 1,
                "worker_max_concurrency": streams,
            },
            "storage": {"local_storage": {"path": "results"}},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        return ["--config_file", "config.yaml"]

    def ttft_ms(self, folder):
        latency = _find(folder, "summary_lifecycle_metrics.json")["successes"]["latency"]
        return [latency["time_to_first_token"][name] * 1e3 for name in ("median", "p99")]


class Aiperf:
    name, label = "aiperf", "aiperf 0.13.0"

    def flags(self, url, streams, tokenizer, folder):
        return [
            *("profile", "--url", url, "--model", "metronome", "--tokenizer", tokenizer),
            *("--isl", 500, "--osl", 100, "--concurrency", streams),
            *("--benchmark-duration", SECONDS, "--endpoint-type", "chat", "--streaming"),
            *("--use-server-token-count", "--no-server-metrics", "--no-gpu-telemetry"),
            *("--ui", "none", "--artifact-dir", "results"),
        ]

    def ttft_ms(self, folder):
        figures = _find(folder, "profile_export_aiperf.json")["time_to_first_token"]
        return [figures["p50"], figures["p99"]]


class Guidellm:
    name, label = "guidellm", "guidellm 0.8.1"

    def flags(self, url, streams, tokenizer, folder):
        kinds = {
            "backend": f"openai_http,target={url},model=metronome",
            "tokenizer": f"huggingface_auto,model={tokenizer}",
            "data": "synthetic_text,prompt_tokens=500,output_tokens=100",
            "profile": f"concurrent,streams={streams}",
            "constraint": f"max_duration,seconds={SECONDS}",
            "output": "json,path=results.json",
        }
        words = [word for flag, kind in kinds.items() for word in (f"--{flag}", f"kind={kind}")]
        return ["run", "--disable-progress", *words]

    def ttft_ms(self, folder):
        metrics = _find(folder, "results.json")["benchmarks"][0]["metrics"]
        figures = metrics["time_to_first_token_ms"]["successful"]["percentiles"]
        return [figures["p50"], figures["p99"]]


RUST_CLIENT = VllmRs()
PEERS = [RUST_CLIENT, InferencePerf(), Aiperf(), Guidellm()]
