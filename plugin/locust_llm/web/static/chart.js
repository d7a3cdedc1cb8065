// A line chart, in the report's colours. Its legend shows the last values, or those pointed at.

import { html, number, show, svg } from "./elements.js";

const MARGIN = { left: 46, right: 16, top: 8, bottom: 22 };
const TIME_STEPS_S = [5, 10, 15, 30, 60, 120, 300, 600];
const COLOURS = window.templateArgs.llm_colours;

function linearScale(highest) {
  const power = 10 ** Math.floor(Math.log10(highest / 4));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * 4 >= highest);
  const ticks = Array.from({ length: Math.ceil(highest / step) + 1 }, (_, index) => index * step);
  return { ticks, share: (y) => y / ticks.at(-1) };
}

function logScale(lowest, highest) {
  const [low, high] = [Math.floor(Math.log10(lowest)), Math.ceil(Math.log10(highest))];
  const ticks = Array.from({ length: high - low + 1 }, (_, index) => 10 ** (low + index));
  return { ticks, share: (y) => (Math.log10(Math.max(y, ticks[0])) - low) / (high - low) };
}

function valueScale(values, logarithmic) {
  const highest = values.reduce((most, y) => Math.max(most, y), 0) || 1;
  const lowest = values.reduce((least, y) => (y > 0 ? Math.min(least, y) : least), highest);
  return logarithmic && highest > 8 * lowest ? logScale(lowest, highest) : linearScale(highest);
}

function clock(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

export function timeAxis(from, to) {
  const span = Math.max(20, to - from);
  const step = TIME_STEPS_S.find((seconds) => seconds * 5 >= span) ?? TIME_STEPS_S.at(-1);
  const ticks = [];
  for (let at = Math.ceil(from / step) * step; at <= from + span; at += step) ticks.push(at);
  return { ticks, share: (at) => (at - from) / span, label: clock };
}

export function loadAxis(levels, title) {
  const [low, high] = [Math.min(...levels) / 1.2, Math.max(...levels) * 1.2];
  const share = (level) => Math.log(level / low) / Math.log(high / low);
  const ticks = [];
  for (const level of levels.toSorted((a, b) => a - b)) {
    if (!ticks.length || share(level) - share(ticks.at(-1)) > 0.07) ticks.push(level);
  }
  return { ticks, share, label: number, title };
}

export class Chart {
  #plot = html("div", { class: "llm-plot" });
  #legend = html("div", { class: "llm-legend" });
  #pointerShare = null;
  #redraw = () => {};

  constructor(title, unit) {
    const caption = html("figcaption", {}, title, unit && html("span", {}, ` ${unit}`));
    this.element = html("figure", {}, caption, this.#legend, this.#plot);
    const point = (event) => {
      const { left, width } = this.#plot.getBoundingClientRect();
      const share = (event.clientX - left - MARGIN.left) / (width - MARGIN.left - MARGIN.right);
      this.#pointerShare = event.type === "pointerleave" ? null : share;
      this.#redraw();
    };
    this.#plot.addEventListener("pointermove", point);
    this.#plot.addEventListener("pointerleave", point);
    new ResizeObserver(() => requestAnimationFrame(() => this.#redraw())).observe(this.#plot);
  }

  // Each series is {name, colour, dashed, points: [{x, y, bounds, marker}]}. A point with no y
  // breaks the line. `notes` are a report panel's limits, marks and ranges.
  draw(axis, allSeries, whyEmpty, notes = {}) {
    this.#redraw = () => this.draw(axis, allSeries, whyEmpty, notes);
    const known = allSeries.flatMap((series) => series.points.filter(({ y }) => y != null));
    const { clientWidth: width, clientHeight: height } = this.#plot;
    if (!known.length || !width) {
      show(this.#legend);
      this.#plot.replaceChildren(html("p", {}, whyEmpty));
      return;
    }
    const heights = known.flatMap(({ y, bounds }) => [y, bounds?.[1] ?? y]);
    const scale = valueScale([...heights, ...Object.values(notes.limits ?? {})], notes.logarithmic);
    const box = { ...MARGIN, right: width - MARGIN.right, bottom: height - MARGIN.bottom };
    box.across = (x) => Math.round(10 * (box.left + axis.share(x) * (box.right - box.left))) / 10;
    box.up = (y) => Math.round(10 * (box.bottom - scale.share(y) * (box.bottom - box.top))) / 10;
    const pointed = this.#pointedAt(axis, known);
    const frame = [
      ...scale.ticks.flatMap((y) => [
        horizontal(box, y),
        svg("text", { x: box.left - 6, y: box.up(y), dy: 4, "text-anchor": "end" }, short(y)),
      ]),
      ...axis.ticks.map((x) =>
        svg("text", { x: box.across(x), y: height - 5, "text-anchor": "middle" }, axis.label(x)),
      ),
      pointed != null && vertical(box, pointed),
    ];
    const lines = allSeries.map((series) => line(box, series));
    this.#plot.replaceChildren(svg("svg", { width, height }, frame, annotations(box, notes), lines));
    const at = pointed ?? (axis.title && Math.max(...known.map(({ x }) => x)));
    show(
      this.#legend,
      allSeries.map((series) => legendEntry(series, at)),
      at != null && html("span", {}, `at ${axis.label(at)} ${axis.title?.toLowerCase() ?? ""}`),
    );
  }

  #pointedAt(axis, points) {
    if (this.#pointerShare == null) return null;
    const distance = ({ x }) => Math.abs(axis.share(x) - this.#pointerShare);
    return points.reduce((best, point) => (distance(point) < distance(best) ? point : best)).x;
  }
}

function painted({ colour }) {
  return `color: ${readable(COLOURS.lines[colour % COLOURS.lines.length])}`;
}

function readable(colour) {
  return `color-mix(in oklab, ${colour}, white var(--lighten))`;
}

function short(value) {
  return value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });
}

function horizontal({ left, right, up }, y) {
  return svg("line", { x1: left, x2: right, y1: up(y), y2: up(y) });
}

function vertical({ top, bottom, across }, x) {
  return svg("line", { x1: across(x), x2: across(x), y1: top, y2: bottom });
}

function annotations(box, { ranges = {}, marks = {}, limits = {} }) {
  const { left, right, top, bottom, across, up } = box;
  const shaded = Object.entries(ranges).map(([name, [low, high]], row) => {
    const [x, end] = [across(low) - 6, across(high) + 6];
    const start = end - x < 30 ? end + 2 : x + 3; // beside a range of one level, and not on its point
    return svg("g", { class: "llm-range", style: `color: ${readable(COLOURS.ranges[name])}` }, [
      svg("rect", { x, y: top, width: end - x, height: bottom - top }),
      svg("text", { x: Math.min(start, right - 30), y: top + 11 * (1 + (row % 2)) }, name),
    ]);
  });
  const marked = Object.entries(marks).map(([name, x], row) => {
    const anchor = across(x) > (left + right) / 2 ? { "text-anchor": "end", dx: -4 } : { dx: 4 };
    const label = svg("text", { x: across(x), y: bottom - 5 - 13 * row, ...anchor }, name);
    return svg("g", { class: "llm-mark" }, vertical(box, x), label);
  });
  const limited = Object.entries(limits).map(([name, y]) => {
    const label = svg("text", { x: left + 4, y: up(y), dy: up(y) < top + 36 ? 13 : -4 }, name);
    return svg("g", { class: "llm-limit" }, horizontal(box, y), label);
  });
  return [...shaded, ...marked, ...limited];
}

function line({ across, up }, series) {
  const { points, dashed } = series;
  const steps = points.map(({ x, y }, index) => {
    if (y == null) return "";
    const place = `${across(x)},${up(y)}`;
    return points[index - 1]?.y == null ? `M${place}h0` : `L${place}`;
  });
  const bars = points
    .filter(({ bounds }) => bounds?.[0] != null && bounds[1] != null)
    .map(({ x, bounds }) => `M${across(x)},${up(bounds[0])}V${up(bounds[1])}`);
  const markers = points
    .filter(({ marker }) => marker)
    .map(({ x, y, marker }) => {
      const kinds = Object.keys(marker).filter((kind) => marker[kind]);
      return svg("circle", { cx: across(x), cy: up(y), r: dashed ? 2.5 : 4, class: kinds.join(" ") });
    });
  return svg("g", { style: painted(series) }, [
    svg("path", { d: steps.join(""), class: dashed && "dashed" }),
    bars.length > 0 && svg("path", { d: bars.join(""), class: "bars" }),
    ...markers,
  ]);
}

function legendEntry(series, at) {
  const { name, points, dashed } = series;
  if (points.every(({ y }) => y == null)) return null;
  const point = at == null ? points.at(-1) : points.find(({ x }) => x === at);
  const mark = html("i", { style: painted(series), class: dashed && "dashed" });
  return html("span", {}, mark, name && `${name} `, html("b", {}, number(point?.y)));
}
