// The LLM tab: how far the test has got, what is in force, the answer so far and the live charts.

import { curvesSection, showCurves } from "./curves.js";
import { html, number, show } from "./elements.js";
import { liveChartsSection, showLiveCharts } from "./live_charts.js";
import { addressOf, moreLevels, savedRun } from "./runs.js";

const BUSY_CPU_PERCENT = 90;
const LATE_MS = 100;

const heading = html("div", { class: "llm-heading" });
const status = html("p", { role: "status" });
const links = html("div", { class: "llm-links" });
const inForce = html("ul", { class: "llm-settings", "aria-label": "In force" });
const notes = html("div");
const next = html("div");
const failures = html("div", { class: "llm-table" });
const figures = html("div", {}, inForce, notes, next, failures, curvesSection, liveChartsSection);
export const tabPanel = html(
  "div",
  { class: "llm llm-tab" },
  html("header", {}, html("div", {}, heading, status), links),
  figures,
);

export function drawTab(state) {
  const { server, run } = state;
  tabPanel.classList.toggle("llm-simulated", Boolean(server?.simulated));
  const faster = server?.time_scale !== 1 ? `, time runs ${server?.time_scale} times faster` : "";
  show(
    heading,
    server && html("h2", {}, state.label),
    server?.simulated && html("span", { class: "llm-badge" }, `Simulated${faster}`),
  );
  show(status, statusText(state));
  const link = (file, text, how) => html("a", { class: "llm-button", href: addressOf(run, file), ...how }, text);
  show(
    links,
    state.has_report && link("report", "Open report", { target: "_blank" }),
    state.has_report != null && link("run.zip", "Download run folder", { download: "" }),
  );
  figures.hidden = !server;
  if (!server) return;
  show(inForce, state.in_force.map(([name, value]) => html("li", {}, `${name}: `, html("b", {}, value))));
  const remarks = [state.how_far, strain(state), ...state.notes].filter(Boolean);
  show(notes, remarks.map((text) => html("p", { class: "llm-note" }, text)));
  const saved = state.stage === "over" && savedRun(run);
  show(next, saved && !saved.error && moreLevels(saved, { folded: false }));
  const simulated = server.simulated ? " (simulated)" : "";
  showFailures(state, simulated);
  showCurves(state, simulated);
  showLiveCharts(state);
}

function statusText(state) {
  const { stage, now, finished, planned, folder } = state;
  if (stage === "preflight") return "Checking the server…";
  if (!folder) return state.error ? "The test did not start. Press New to try again." : "Nothing was measured.";
  const failed = state.failures.reduce((sum, { count }) => sum + count, 0);
  const counts = `${number(state.requests)} requests, ${number(failed)} failed.`;
  if (stage === "report") return "Writing the report…";
  if (stage === "over") return `${state.how_far ? "Stopped early. " : ""}${counts} Saved to ${folder}`;
  if (!now) return counts;
  const what = `${now.profile}, ${now.load}${now.workers > 1 ? ` on ${now.workers} workers` : ""}`;
  if (state.hold) return `${what}, ${heldSoFar(now)} ${counts}`;
  const phase = now.phase === "measuring" ? `measuring, ${Math.floor(now.progress * 100)}%` : now.phase;
  const place = finished < planned ? `Level ${finished + 1} of ${planned}` : `After ${finished} levels`;
  const left = now.time_left ? ` Time left: ${now.time_left}.` : "";
  return `${planned ? place : `Level ${finished + 1}`}: ${what}, ${phase}. ${counts}${left}`;
}

function heldSoFar({ phase, window_s, has_enough }) {
  if (!window_s) {
    const doing = phase === "measuring" ? "waiting for the first requests that count" : phase;
    return `${doing}. Edit or Stop would drop this level.`;
  }
  const measured = `${Math.floor(window_s)} s measured`;
  return has_enough ? `${measured}. This level has enough.` : `${measured}, not yet enough.`;
}

function strain({ samples, stage }) {
  const recent = samples.slice(-3);
  const strained = ({ cpu_percent, lag_ms }) => cpu_percent > BUSY_CPU_PERCENT || lag_ms > LATE_MS;
  if (stage !== "load" || recent.length < 3 || !recent.every(strained)) return null;
  return "The load generator is falling behind. Start it with --processes, or on a quieter machine.";
}

function showFailures(state, simulated) {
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
