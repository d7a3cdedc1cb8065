// A line chart. Its legend shows the last values, or those under the pointer.

import { html, number, show, svg } from "./elements.js";

const MARGIN = { left: 46, right: 16, top: 8, bottom: 22 };
const TIME_STEPS_S = [5, 10, 15, 30, 60, 120, 300, 600];
const COLOURS = 8; // as many as style.css has

function valueTicks(highest) {
  const power = 10 ** Math.floor(Math.log10(highest / 4));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * 4 >= highest);
  return Array.from({ length: Math.ceil(highest / step) + 1 }, (_, index) => index * step);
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

export function loadAxis(levels) {
  const [low, high] = [Math.min(...levels) / 1.2, Math.max(...levels) * 1.2];
  const share = (level) => Math.log(level / low) / Math.log(high / low);
  const ticks = [];
  for (const level of levels.toSorted((a, b) => a - b)) {
    if (!ticks.length || share(level) - share(ticks.at(-1)) > 0.07) ticks.push(level);
  }
  return { ticks, share, label: number };
}

export class Chart {
  #plot = html("div", { class: "llm-plot" });
  #legend = html("div", { class: "llm-legend" });
  #pointerShare = null;
  #redraw = () => {};

  constructor(title) {
    this.element = html("figure", {}, html("figcaption", {}, title), this.#legend, this.#plot);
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

  // Each series is {name, points: [{x, y, verdict}]}. A point with no y breaks the line.
  draw(axis, allSeries, whyEmpty) {
    this.#redraw = () => this.draw(axis, allSeries, whyEmpty);
    const known = allSeries.flatMap((series) => series.points.filter(({ y }) => y != null));
    if (!known.length) {
      show(this.#legend);
      show(this.#plot, html("p", {}, whyEmpty));
      return;
    }
    const { clientWidth: width, clientHeight: height } = this.#plot;
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    const ticks = valueTicks(known.reduce((highest, { y }) => Math.max(highest, y), 0) || 1);
    const across = (x) => (MARGIN.left + axis.share(x) * (right - MARGIN.left)).toFixed(1);
    const up = (y) => (bottom - (y / ticks.at(-1)) * (bottom - MARGIN.top)).toFixed(1);
    const pointed = this.#pointedAt(axis, known);

    const frame = [
      ...ticks.flatMap((y) => [
        svg("line", { x1: MARGIN.left, x2: right, y1: up(y), y2: up(y) }),
        svg("text", { x: MARGIN.left - 6, y: up(y), dy: 4, "text-anchor": "end" }, short(y)),
      ]),
      ...axis.ticks.map((x) =>
        svg("text", { x: across(x), y: height - 5, "text-anchor": "middle" }, axis.label(x)),
      ),
      pointed != null &&
        svg("line", { x1: across(pointed), x2: across(pointed), y1: MARGIN.top, y2: bottom }),
    ];
    const lines = allSeries.map(({ points }, index) =>
      svg("g", { class: colour(index), "data-round": Math.floor(index / COLOURS) % 2 }, [
        svg("path", { d: path(points, across, up) }),
        ...points
          .filter(({ y, verdict }) => y != null && verdict)
          .map(({ x, y, verdict }) => svg("circle", { cx: across(x), cy: up(y), r: 4, class: verdict })),
      ]),
    );
    this.#plot.replaceChildren(svg("svg", { width, height }, frame, lines));
    show(
      this.#legend,
      allSeries.map((series, index) => legendEntry(series, index, pointed)),
      pointed != null && html("span", {}, `at ${axis.label(pointed)}`),
    );
  }

  #pointedAt(axis, points) {
    if (this.#pointerShare == null) return null;
    const distance = ({ x }) => Math.abs(axis.share(x) - this.#pointerShare);
    return points.reduce((best, point) => (distance(point) < distance(best) ? point : best)).x;
  }
}

function colour(index) {
  return `llm-series-${index % COLOURS}`;
}

function short(value) {
  return value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });
}

function path(points, across, up) {
  const joined = points.filter(({ verdict }) => verdict !== "invalid");
  const steps = joined.map(({ x, y }, index) => {
    if (y == null) return "";
    const place = `${across(x)},${up(y)}`;
    return joined[index - 1]?.y == null ? `M${place}h0` : `L${place}`;
  });
  return steps.join("");
}

function legendEntry({ name, points }, index, pointed) {
  if (points.every(({ y }) => y == null)) return null;
  const point = pointed == null ? points.at(-1) : points.find(({ x }) => x === pointed);
  const mark = html("i", { class: colour(index) });
  return html("span", {}, mark, `${name} `, html("b", {}, number(point?.y)));
}
