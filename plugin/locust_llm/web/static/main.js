// Keeps our fields and our tab in place while Locust draws and redraws its page.

import { addFields } from "./form.js";
import { panel, wake } from "./tab.js";

const address = new URL(location);
if (!address.searchParams.has("tab")) {
  address.searchParams.set("tab", "llm");
  history.replaceState(null, "", address);
}

function place() {
  for (const form of document.forms) addFields(form);
  const selected = document.querySelector('main [role="tab"][aria-selected="true"]');
  if (selected?.textContent !== "LLM") {
    panel.remove();
  } else if (!panel.isConnected) {
    selected.closest("main > *").append(panel);
    wake();
  }
}

new MutationObserver(place).observe(document.body, {
  childList: true,
  subtree: true,
  attributeFilter: ["aria-selected"],
});
