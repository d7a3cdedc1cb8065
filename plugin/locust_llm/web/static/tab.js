// The LLM tab. It asks for state once a second, and only while it can be seen.

import { cellsSection, cellsTable, showCells } from "./cells.js";
import { html, number, show } from "./elements.js";
import { liveChartsSection, showLiveCharts } from "./live_charts.js";

const EVERY_MS = 1000;
const BUSY_CPU_PERCENT = 90;
const LATE_MS = 100;

const heading = html("div", { class: "llm-heading" });
const status = html("p", { role: "status" });
const links = html("div", { class: "llm-links" });
const alerts = html("div");
const failures = html("div", { class: "llm-table" });
const figures = html("div", {}, failures, cellsSection, liveChartsSection, cellsTable);
export const panel = html(
  "div",
  { class: "llm llm-tab" },
  html("header", {}, html("div", {}, heading, status), links),
  alerts,
  figures,
);

let state = { test: "" };
let samples = [];
let asking = false;

export async function wake() {
  if (asking || !panel.isConnected || document.hidden) return;
  asking = true;
  let lost = false;
  try {
    const response = await fetch(`./llm/live?test=${state.test}&after=${state.sample_count ?? 0}`);
    const latest = await response.json();
    const kept = latest.test === state.test ? samples : [];
    samples = [...kept, ...(latest.samples ?? [])].slice(-latest.samples_kept);
    state = latest;
  } catch {
    lost = true;
  }
  asking = false;
  draw(lost);
}

setInterval(wake, EVERY_MS);

function draw(lost) {
  const { server } = state;
  for (const button of document.querySelectorAll("header button")) {
    // A sweep sets the users itself.
    if (button.textContent === "Edit") button.style.display = state.hold === false ? "none" : "";
  }
  panel.classList.toggle("llm-simulated", Boolean(server?.simulated));
  const faster = server?.time_scale !== 1 ? `, time runs ${server?.time_scale} times faster` : "";
  show(
    heading,
    server && html("h2", {}, state.label),
    server?.simulated && html("span", { class: "llm-badge" }, `Simulated${faster}`),
  );
  show(status, statusText());
  show(
    links,
    state.has_report && html("a", { href: "./llm/report", target: "_blank" }, "Open report"),
    state.has_report != null && html("a", { href: "./llm/run.zip", download: "" }, "Download run folder"),
  );
  const errors = [lost && "Locust does not answer, so these figures are old. Reload the page.", state.error];
  const notes = state.notes ?? [];
  show(
    alerts,
    errors.filter(Boolean).map((text) => html("p", { class: "llm-error", role: "alert" }, text)),
    [strain(), ...notes].filter(Boolean).map((text) => html("p", { class: "llm-note" }, text)),
  );
  figures.hidden = !server;
  if (server) {
    const simulated = server.simulated ? " (simulated)" : "";
    showFailures(simulated);
    showCells(state, simulated);
    showLiveCharts(samples);
  }
}

function statusText() {
  const { stage, now, cells = [], planned, folder } = state;
  if (stage === "preflight") return "Checking the server…";
  if (!folder) return state.error ? "The test did not start. Press New to try again." : "Nothing was measured.";
  const failed = state.failures.reduce((sum, { count }) => sum + count, 0);
  const counts = `${number(state.requests)} requests, ${number(failed)} failed.`;
  if (stage === "report") return "Writing the report…";
  if (stage === "over") return `${counts} Saved to ${folder}`;
  if (!now) return counts;
  const place = state.hold ? "" : `Level ${cells.length + 1}${planned ? ` of ${planned}` : ""}: `;
  const workers = now.workers > 1 ? ` on ${now.workers} workers` : "";
  let phase = now.phase;
  if (phase === "measuring") {
    phase = state.hold ? `${Math.floor(now.window_s)} s measured` : `measuring, ${Math.floor(now.progress * 100)}%`;
  }
  return `${place}${now.profile}, ${now.load}${workers}, ${phase}. ${counts}`;
}

function strain() {
  const recent = samples.slice(-3);
  const strained = ({ cpu_percent, lag_ms }) => cpu_percent > BUSY_CPU_PERCENT || lag_ms > LATE_MS;
  if (state.stage !== "load" || recent.length < 3 || !recent.every(strained)) return null;
  return "The load generator is falling behind. Start it with --processes, or on a quieter machine.";
}

function showFailures(simulated) {
  const rows = state.failures.map(({ status, count, error }) =>
    html(
      "tr",
      {},
      html("td", { class: "invalid" }, status),
      html("td", { class: "llm-number" }, number(count)),
      html("td", { class: "llm-message" }, error),
    ),
  );
  const headings = [html("th", {}, "Cause"), html("th", { class: "llm-number" }, "Count"), html("th", {}, "Latest")];
  const caption = html("caption", {}, `Failures${simulated}`);
  show(failures, rows.length > 0 && html("table", {}, caption, html("tr", {}, headings), rows));
}
