// The finished cells: their curves and their table. These are the report's own figures.

import { Chart, loadAxis } from "./chart.js";
import { html, number, show } from "./elements.js";

const FIGURES = {
  total_tokens_per_s: "Tokens/s",
  normalized: "× lowest",
  requests_per_s: "Req/s",
  ttft_p50_ms: "TTFT p50 ms",
  ttft_p95_ms: "TTFT p95 ms",
  tpot_p50_ms: "TPOT p50 ms",
  e2e_p50_ms: "E2E p50 ms",
  requests: "Requests",
  failed: "Failed",
};
const charts = {
  total_tokens_per_s: new Chart("Scaling curve: total tokens/s"),
  ttft_p50_ms: new Chart("Time to first token, p50 ms"),
};
const axisNote = html("p", { class: "llm-aside" });
export const cellsTable = html("div", { class: "llm-table" });

export const cellsSection = html(
  "section",
  { "aria-label": "Levels" },
  html("div", { class: "llm-charts llm-curves" }, Object.values(charts).map((c) => c.element)),
  axisNote,
);

function curvesOf(cells) {
  const lengthsDiffer = (cell) =>
    cells.some((other) => other.profile === cell.profile && other.input_tokens !== cell.input_tokens);
  const curves = new Map();
  for (const cell of cells) {
    const name = cell.profile + (lengthsDiffer(cell) ? `, ${number(cell.input_tokens)} in` : "");
    curves.set(name, [...(curves.get(name) ?? []), { ...cell, level: cell.users ?? cell.rate }]);
  }
  for (const curve of curves.values()) {
    curve.sort((a, b) => a.level - b.level);
    const sound = curve.filter((cell) => cell.verdict !== "invalid");
    const baseline = sound[0]?.total_tokens_per_s;
    for (const cell of baseline ? sound : []) cell.normalized = cell.total_tokens_per_s / baseline;
  }
  return [...curves];
}

function rowsOf(name, cell) {
  const figures = Object.keys(FIGURES).map((key) => html("td", { class: "llm-number" }, number(cell[key])));
  const verdict = html("td", { class: cell.verdict }, cell.verdict);
  const warning = (text) =>
    html("tr", { class: "llm-warning" }, html("td"), html("td", { colspan: figures.length + 2 }, text));
  return [
    html("tr", {}, html("td", {}, name), html("td", {}, cell.load), figures, verdict),
    ...cell.warnings.map(warning),
  ];
}

export function showCells({ cells = [], hold, stage }, simulated) {
  const curves = curvesOf(cells);
  const levels = curves.flatMap(([, curve]) => curve.map(({ level }) => level));
  let whyEmpty = hold
    ? "A point appears when you change the users with Edit, or stop."
    : "A point appears as each level ends.";
  if (stage === "over") whyEmpty = "No level was measured.";
  for (const [key, chart] of Object.entries(charts)) {
    const series = curves.map(([name, curve]) => ({
      name,
      points: curve.map((cell) => ({ x: cell.level, y: cell[key], verdict: cell.verdict })),
    }));
    chart.draw(loadAxis(levels), series, whyEmpty);
  }
  const axes = new Set(cells.map(({ users }) => (users == null ? "requests per second" : "users")));
  const doubtful = cells.some(({ verdict }) => verdict !== "valid");
  show(
    axisNote,
    cells.length > 0 && `Across: ${[...axes].join(", or ")}.`,
    doubtful && " A hollow point is suspect and a red one invalid: the table below says why.",
  );
  const headings = [
    html("th", {}, "Profile"),
    html("th", {}, "Load"),
    ...Object.values(FIGURES).map((text) => html("th", { class: "llm-number" }, text)),
    html("th", {}, "Verdict"),
  ];
  const rows = curves.flatMap(([name, curve]) => curve.flatMap((cell) => rowsOf(name, cell)));
  const caption = html("caption", {}, `Finished levels${simulated}`);
  show(cellsTable, rows.length > 0 && html("table", {}, caption, html("tr", {}, headings), rows));
}
