// The figures of each second: ours, the server's own, and the generator's health.

import { Chart, timeAxis } from "./chart.js";
import { html } from "./elements.js";

const NO_REPLY = "Needs a few finished requests.";
const NO_METRICS = "Nothing yet from the server's /metrics.";

function percentiles(metric) {
  return Object.fromEntries([50, 95, 99].map((p) => [`p${p}`, `${metric}_p${p}_ms`]));
}

function bothCounts(key) {
  return { measured: key, "server's count": `server_${key}` };
}

// Embeddings have no tokens out, and so no first one.
const ONLY_WITH_TOKENS = ["ttft_p50_ms", "tpot_p50_ms", "output_tokens_per_s"];

const charts = [
  ["Time to first token, ms", percentiles("ttft"), NO_REPLY],
  ["Time per output token, ms", percentiles("tpot"), "Needs a few replies of several tokens."],
  ["End to end, ms", percentiles("e2e"), NO_REPLY],
  ["Input tokens/s", bothCounts("input_tokens_per_s"), NO_REPLY],
  ["Output tokens/s", bothCounts("output_tokens_per_s"), NO_REPLY],
  [
    "Requests",
    { "in flight": "in_flight", "server running": "server_running", waiting: "server_waiting" },
    "None sent yet.",
  ],
  [
    "Server: waits, mean ms",
    { queue: "server_queue_ms", prefill: "server_prefill_ms" },
    NO_METRICS,
  ],
  [
    "Server: KV cache",
    { "% used": "server_kv_percent", "preemptions/s": "server_preemptions_per_s" },
    NO_METRICS,
  ],
  ["Load generator", { "CPU %": "cpu_percent", "worst lag, ms": "lag_ms" }, "No load yet."],
].map(([title, keys, whyEmpty]) => ({ chart: new Chart(title), keys, whyEmpty }));

export const liveChartsSection = html(
  "section",
  { class: "llm-charts", "aria-label": "Live figures" },
  charts.map(({ chart }) => chart.element),
);

export function showLiveCharts({ samples, has_tokens }) {
  const axis = timeAxis(Math.floor(samples[0]?.at_s ?? 0), samples.at(-1)?.at_s ?? 0);
  for (const { chart, keys, whyEmpty } of charts) {
    chart.element.hidden = !has_tokens && ONLY_WITH_TOKENS.includes(Object.values(keys)[0]);
    const series = Object.entries(keys).map(([name, key], colour) => ({
      name,
      colour,
      points: samples.map((sample) => ({ x: sample.at_s, y: sample[key] })),
    }));
    chart.draw(axis, series, whyEmpty);
  }
}
