// The runs in the output folder: open, download or compare them, or add levels to one.

import { html, number, show } from "./elements.js";

const UNFINISHED = { running: "Not finished", interrupted: "Stopped early", failed: "Failed" };
const SHOWN_AT_FIRST = 30;

const place = html("p", { class: "llm-aside" });
const compare = html("a", { class: "llm-button", target: "_blank" }, "Compare");
const list = html("div", { class: "llm-table" });
const more = html("button", { type: "button" }, "Show older runs");
export const runsPanel = html(
  "section",
  { class: "llm llm-runs", "aria-label": "Saved runs" },
  html("header", {}, html("div", {}, html("h3", {}, "Saved runs"), place), compare),
  list,
  more,
);

let listing = { runs: [] };
let shown = SHOWN_AT_FIRST;
const ticked = new Set();

export async function refreshRuns() {
  try {
    listing = await (await fetch("./llm/runs")).json();
  } catch {
    return; // the page's own message says that Locust does not answer
  }
  draw();
}

export function savedRun(name) {
  return name === listing.in_progress ? null : listing.runs.find((run) => run.name === name);
}

export function addressOf(name, file) {
  return `./llm/runs/${name.split("/").map(encodeURIComponent).join("/")}/${file}`;
}

function draw() {
  const { runs } = listing;
  const folder = `the folder “${listing.place}”`;
  show(place, runs.length ? `In ${folder}. Tick two or more to compare them.` : `None yet in ${folder}.`);
  const headings = ["", "Run", "Levels", "Answer", ""].map((text) => html("th", {}, text));
  show(list, runs.length > 0 && html("table", {}, html("tr", {}, headings), runs.slice(0, shown).map(row)));
  for (const box of list.querySelectorAll('[type="checkbox"]')) box.checked = ticked.has(box.value);
  more.hidden = runs.length <= shown;
  drawCompare();
}

function drawCompare() {
  // The oldest comes first, and so is the reference.
  const chosen = listing.runs.filter(({ name }) => ticked.has(name)).toReversed();
  compare.hidden = listing.runs.length < 2;
  if (chosen.length < 2) compare.removeAttribute("href");
  else compare.href = `./llm/compare?${new URLSearchParams(chosen.map(({ name }) => ["run", name]))}`;
}

function row(run) {
  const name = html("p", { class: "llm-aside" }, run.name);
  if (run.error) return html("tr", {}, html("td"), html("td", {}, name), html("td", { colspan: 3 }, run.error));
  const isLive = run.name === listing.in_progress;
  const started = new Date(run.started_at * 1e3).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const answers = run.answers.map(({ subject, headline }) =>
    html("p", {}, html("span", { class: "llm-aside" }, `${subject}: `), headline),
  );
  return html(
    "tr",
    {},
    html("td", {}, html("input", { type: "checkbox", value: run.name, "aria-label": `Compare ${run.name}` })),
    html("td", {}, html("b", {}, run.label), run.simulated && " (simulated)", html("p", {}, started), name),
    html("td", {}, number(run.levels), html("p", { class: "suspect" }, isLive ? "Running" : UNFINISHED[run.state])),
    html("td", {}, answers, !isLive && moreLevels(run, { folded: true })),
    html(
      "td",
      { class: "llm-actions" },
      html("a", { href: addressOf(run.name, "report"), target: "_blank" }, "Open"),
      !isLive && html("a", { href: addressOf(run.name, "run.zip"), download: "" }, "Download"),
    ),
  );
}

// A line for each curve, filled in with the levels that its report asks for.
export function moreLevels(run, { folded }) {
  const offer = (values, ...children) => {
    const posted = { resume_run: run.name, ...values };
    return html("div", { class: "llm-more", "data-posted": JSON.stringify(posted) }, ...children, html("p"));
  };
  const lines = run.curves.map(({ profile, input_tokens, axis, next_levels }) => {
    const sameProfile = run.curves.filter((other) => other.profile === profile && other.axis === axis);
    const which = run.curves.length < 2 ? "" : ` for ${profile}${sameProfile.length > 1 ? `, ${number(input_tokens)} in` : ""}`;
    const input = html("input", { value: next_levels.join(","), placeholder: "like 2,8,16, or auto" });
    return offer(
      { resume_axis: axis, resume_profile: profile, resume_input_tokens: input_tokens ?? "" },
      html("label", {}, `More ${axis === "users" ? "users" : "rates"}${which}`, input),
      html("button", { type: "button" }, "Add levels"),
    );
  });
  const rest = run.state !== "finished" && offer({}, html("button", { type: "button" }, "Run the missing levels"));
  if (!folded || !lines.length) return html("div", {}, rest, lines);
  const asked = run.curves.some(({ next_levels }) => next_levels.length);
  const summary = html("summary", {}, asked ? "Add the levels that the report asks for" : "Add levels");
  return html("div", {}, rest, html("details", {}, summary, lines));
}

async function addLevels(line) {
  const input = line.querySelector("input");
  const body = new URLSearchParams({
    ...JSON.parse(line.dataset.posted),
    resume_levels: input?.value ?? "",
    user_count: window.templateArgs.num_users || 1,
    spawn_rate: window.templateArgs.spawn_rate || 1,
  });
  let answer = { message: "Type the levels to add, like 2,8,16." };
  if (!input || input.value.trim()) {
    answer = await fetch("./swarm", { method: "POST", body })
      .then((response) => response.json())
      .catch(() => ({ message: "Locust does not answer." }));
  }
  if (answer.success) location.assign("./?tab=llm");
  else line.lastChild.replaceWith(html("p", { class: "llm-error", role: "alert" }, answer.message));
}

document.addEventListener("click", ({ target }) => {
  if (target.matches(".llm-more button")) addLevels(target.parentNode);
});
document.addEventListener("keydown", ({ target, key }) => {
  if (key === "Enter" && target.matches(".llm-more input")) addLevels(target.closest(".llm-more"));
});
list.addEventListener("change", ({ target }) => {
  if (target.type !== "checkbox") return;
  if (target.checked) ticked.add(target.value);
  else ticked.delete(target.value);
  drawCompare();
});
more.addEventListener("click", () => {
  shown = Infinity;
  draw();
});
