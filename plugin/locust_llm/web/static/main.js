// Keeps our fields, tabs and messages in place while Locust draws and redraws its page.

import { html, show } from "./elements.js";
import { addFields } from "./form.js";
import { follow, locustStore, onEditRefused } from "./locust.js";
import { refreshRuns, runsPanel } from "./runs.js";
import { drawTab, tabPanel } from "./tab.js";

const EVERY_MS = 1000;
const LOST = "Locust does not answer, so what this page shows is old.";

const messages = html("div", { class: "llm llm-messages" });
let state = { test: "", samples: [] };
let [refusal, lost, asking] = ["", false, false];

const address = new URL(location);
if (!address.searchParams.has("tab")) {
  address.searchParams.set("tab", "llm");
  history.replaceState(null, "", address);
}

// Asks once a second, and only while the page can be seen.
async function ask() {
  if (asking || document.hidden) return;
  asking = true;
  try {
    const { test, sample_count: after = 0, version = -1 } = state;
    const response = await fetch(`./llm/live?${new URLSearchParams({ test, after, version })}`);
    take(await response.json());
    lost = false;
  } catch {
    lost = true;
  }
  asking = false;
  draw();
}

function take(latest) {
  const kept = latest.test === state.test ? state : { samples: [] };
  const hasMovedOn = latest.test !== state.test || latest.stage !== state.stage;
  const samples = [...kept.samples, ...(latest.samples ?? [])].slice(-latest.samples_kept);
  state = { curves: kept.curves, ...latest, samples };
  follow(state.locust);
  if (hasMovedOn) {
    refusal = "";
    refreshRuns().then(draw);
  }
}

function draw() {
  const errors = [lost && LOST, state.error, refusal].filter(Boolean);
  show(messages, errors.map((text) => html("p", { class: "llm-error", role: "alert" }, text)));
  if (tabPanel.isConnected) drawTab(state);
}

function attach(panel, parent, onShown) {
  if (!parent) {
    panel.remove();
  } else if (panel.parentNode !== parent) {
    parent.append(panel);
    onShown();
  }
}

function place() {
  const main = document.querySelector("main");
  if (!main) return;
  if (!messages.isConnected) main.before(messages);
  for (const form of document.forms) addFields(form);
  const selected = main.querySelector('[role="tab"][aria-selected="true"]');
  const under = (title) => selected?.textContent === title && selected.closest("main > *");
  attach(tabPanel, under("LLM"), draw);
  // Before its first test, Locust's page has the start form and no tabs.
  attach(runsPanel, main.querySelector("form")?.closest("main > *") ?? under("Runs"), refreshRuns);
  document.body.classList.toggle("llm-dark", Boolean(locustStore()?.getState().theme.isDarkMode));
}

onEditRefused((message) => {
  refusal = message;
  draw();
});
new MutationObserver(place).observe(document.body, {
  childList: true,
  subtree: true,
  attributeFilter: ["aria-selected"],
});
document.addEventListener("visibilitychange", ask);
setInterval(ask, EVERY_MS);
ask();
