// Our fields in Locust's start form, which posts every input that has a name.

import { html, show } from "./elements.js";

const { profiles, chosen, fields, default_users, has_others, with_turns, rate_of_turns } = window.templateArgs.llm_form;
const MODES = {
  hold: ["Hold users", "Holds the number of users below. Each change by Edit adds a point."],
  users: ["Sweep users", "Measures each level in turn, then stops. “auto” looks for the point where more users add little."],
  rate: ["Sweep rates", "Sends each rate in turn, however slow the server gets, then stops. “auto” looks for the highest safe one."],
};
// Any other field goes into the section that folds away.
const PLACED = ["profile", "model", "input_tokens", "output_tokens", "users", "rate", "duration", "slo", "label"];
const EXAMPLES = { slo: "ttft_p95<1.2s", target_rate: "200 (requests/s in all)", price_per_hour: "10.8 (one replica)" };
const folded = Object.keys(fields).filter((name) => !PLACED.includes(name));

// These outlive the form, so that the next test opens with the last one's values.
const values = Object.fromEntries(Object.entries(fields).map(([name, f]) => [name, f.value]));
let picked = chosen.length ? chosen : [firstChoice()];
let mode = values.rate ? "rate" : values.users || picked.length > 1 ? "users" : "hold";
values.users ||= default_users;
values.rate ||= "1,2,4,8";

function firstChoice() {
  return profiles.length && profiles[0][0] ? "classification" : "";
}

function field(name) {
  const placeholder = name in EXAMPLES ? `like ${EXAMPLES[name]}` : fields[name].hint;
  const input = html("input", { placeholder, title: fields[name].purpose, spellcheck: "false" });
  input.value = values[name];
  input.addEventListener("input", () => (values[name] = input.value));
  return html("label", { class: "llm-field" }, html("span", {}, fields[name].label), input);
}

function choice(type, text, onChange) {
  const input = html("input", { type });
  input.addEventListener("change", onChange);
  return html("label", { class: "llm-choice" }, input, text);
}

function group(legend, choices, hint) {
  return html("fieldset", {}, html("legend", {}, legend), Object.values(choices), hint);
}

function pick(name) {
  const others = picked.filter((other) => other && other !== name);
  if (mode === "hold" || !name || !others.length) picked = [name];
  else picked = picked.includes(name) ? others : [...others, name];
}

function each(names, make) {
  return Object.fromEntries(names.map((name) => [name, make(name)]));
}

export function addFields(form) {
  const [userCount, ramp, host] = ["userCount", "spawnRate", "host"].map((name) =>
    form.elements[name]?.closest("form > * > *"),
  );
  if (!userCount || form.querySelector(".llm-form")) return;
  if (!host) {
    // This form edits a running test, whose users then start afresh with no ramp.
    ramp.style.display = "none";
    return;
  }
  const posted = each(Object.keys(fields), (name) =>
    html("input", { type: "hidden", name: `llm_${name}` }),
  );
  const texts = each(Object.keys(fields).filter((name) => name !== "profile"), field);
  const purposes = new Map(profiles);
  const profileChoices = each([...purposes.keys()], (name) =>
    choice("checkbox", name || "the locustfile's", () => pick(name)),
  );
  const modeChoices = each(Object.keys(MODES), (name) =>
    choice("radio", MODES[name][0], () => {
      mode = name;
      if (mode === "hold") picked = picked.slice(0, 1);
    }),
  );
  const [purpose, modeHint] = [html("p"), html("p")];
  const row = (...names) => html("div", { class: "llm-row" }, names.map((name) => texts[name]));
  const ours = html(
    "div",
    { class: "llm llm-form" },
    profiles.length > 0 && group(fields.profile.label, profileChoices, purpose),
    profiles.length ? row("model", "input_tokens", "output_tokens") : row("model"),
    row("slo", "label"),
    html(
      "details",
      { open: folded.some((name) => values[name]) }, // nothing that is in force is out of sight
      html("summary", {}, folded.map((name) => fields[name].label).join(", ")),
      folded.filter((_, index) => index % 2 === 0).map((_, pair) => row(...folded.slice(2 * pair, 2 * pair + 2))),
    ),
    group("Load", modeChoices, modeHint),
    row("users", "rate", "duration"),
    Object.values(posted),
  );

  function refresh() {
    const used = { users: mode === "users", rate: mode === "rate", duration: mode !== "hold" };
    for (const [name, label] of Object.entries(texts)) {
      label.hidden = used[name] === false;
      label.control.required = name === mode;
      posted[name].value = label.hidden ? "" : values[name];
    }
    texts.duration.parentNode.hidden = mode === "hold";
    const inTurns = picked.filter((name) => with_turns.includes(name)).length;
    const rateLabel = inTurns === picked.length ? rate_of_turns : fields.rate.label;
    show(texts.rate.firstChild, rateLabel, inTurns > 0 && inTurns < picked.length && " (conversations, where a profile has turns)");
    posted.profile.value = picked.join(",");
    for (const [name, label] of Object.entries(profileChoices)) {
      label.control.checked = picked.includes(name);
    }
    for (const [name, label] of Object.entries(modeChoices)) label.control.checked = name === mode;
    show(purpose, picked.length > 1 ? "Each gets a curve of its own." : purposes.get(picked[0]));
    const others = mode === "hold" ? " They are shared among all classes." : " The users below are the other classes' alone.";
    show(modeHint, MODES[mode][1], has_others && others);
    const needsUsers = mode === "hold" || has_others;
    for (const locusts of [userCount, ramp]) {
      locusts.style.display = needsUsers ? "" : "none";
      locusts.querySelector("input").required = needsUsers;
    }
  }

  ours.addEventListener("input", (event) => event.target.type === "text" && refresh());
  ours.addEventListener("change", refresh);
  host.style.order = -1;
  host.parentNode.style.rowGap = "20px";
  userCount.before(ours);
  const advanced = [form.elements.runTime, form.elements.profile].find((input) => input?.value);
  advanced?.closest("form > * > *").querySelector('[aria-expanded="false"]')?.click();
  refresh();
}
