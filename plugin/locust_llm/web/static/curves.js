// The answer so far, for each curve. Its words, charts and table are the report's own.

import { Chart, loadAxis } from "./chart.js";
import { html } from "./elements.js";

const JUDGEMENTS = ["valid", "suspect", "invalid", "met", "missed", "unknown"];

export const curvesSection = html("section", { "aria-label": "Levels" });
let drawn = {};

function figure(panel, unsafeLevels) {
  const chart = new Chart(panel.title, panel.y_label);
  const series = panel.lines.map((line) => ({
    name: line.statistic,
    colour: line.style,
    dashed: line.dashes > 0,
    points: line.x.map((x, index) => ({
      x,
      y: line.y[index],
      bounds: line.bounds[index],
      marker: { hollow: line.suspect[index], unsafe: unsafeLevels.includes(x) },
    })),
  }));
  const axis = loadAxis(panel.lines.flatMap((line) => line.x), panel.x_label);
  chart.draw(axis, series, "", { ...panel, logarithmic: panel.log_y });
  return chart.element;
}

function table({ columns, note, marked_row }, title, warnings = columns[0].values.map(() => [])) {
  const align = ({ numeric }) => (numeric ? "llm-number" : null);
  const rows = warnings.flatMap((texts, row) => [
    html(
      "tr",
      { class: row === marked_row && "llm-cap" },
      columns.map((column) => {
        const value = column.values[row];
        return html("td", { class: JUDGEMENTS.includes(value) ? value : align(column) }, value);
      }),
    ),
    ...texts.map((text) =>
      html("tr", { class: "llm-warning" }, html("td"), html("td", { colspan: columns.length - 1 }, text)),
    ),
  ]);
  const headings = columns.map((column) => html("th", { class: align(column) }, column.heading));
  const caption = html("caption", {}, title);
  return html(
    "div",
    { class: "llm-table" },
    html("table", {}, caption, html("tr", {}, headings), rows),
    html("p", { class: "llm-aside" }, note),
  );
}

function card(curve, isOpen, isOver, simulated) {
  const { subject, headline, sentences, key_figures } = curve.answer;
  const keyFigures = Object.entries(key_figures).map(([name, value]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, value)),
  );
  const charts = curve.panels.map((panel) => figure(panel, curve.unsafe_levels));
  return html(
    "details",
    { class: "llm-curve", open: isOpen, "data-subject": subject },
    html(
      "summary",
      {},
      html("span", { class: "llm-aside" }, `${isOver ? "The answer" : "The answer so far"}: ${subject}`),
      html("p", { class: "llm-headline" }, headline),
    ),
    html("dl", {}, keyFigures),
    // Until the last level is in, advice on what to run next would be premature.
    isOver && html("ul", {}, sentences.map((sentence) => html("li", {}, sentence))),
    html("div", { class: "llm-charts llm-curves" }, charts),
    charts.length > 0 &&
      html("p", { class: "llm-aside" }, "A red point is not safe to run at, and a hollow one is suspect. Bars are 95% intervals."),
    table(curve.table, `Finished levels${simulated}`, curve.warnings),
    curve.more_tables.map((each) => table(each, each.title)),
  );
}

export function showCurves({ curves = [], hold, stage }, simulated) {
  const isOver = stage === "over";
  if (curves === drawn.curves && isOver === drawn.isOver) return;
  drawn = { curves, isOver };
  if (!curves.length) {
    const when = hold ? "you change the users with Edit, or stop" : "the first level has ended";
    const text = isOver ? "No level was measured." : `The answer so far appears here when ${when}.`;
    curvesSection.replaceChildren(html("p", { class: "llm-curve llm-aside" }, text));
    return;
  }
  const before = new Map([...curvesSection.children].map((each) => [each.dataset.subject, each.open]));
  const isOpen = (curve) => before.get(curve.answer.subject) ?? (curves.length <= 3 || curve === curves.at(-1));
  curvesSection.replaceChildren(...curves.map((curve) => card(curve, isOpen(curve), isOver, simulated)));
}
