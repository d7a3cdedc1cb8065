"use strict";

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Shows the values nearest to the pointer: those of every line that has a point at that x.
function showValues(panel) {
  const svg = panel.querySelector("svg");
  const lines = JSON.parse(panel.dataset.lines);
  const points = JSON.parse(panel.dataset.points);
  const tip = element("div", "", "tip");
  const dot = element("div", "", "dot");
  const hide = () => { tip.hidden = dot.hidden = true; };
  const show = (event) => {
    const toScreen = svg.getScreenCTM();
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(toScreen.inverse());
    const distance = ([x, y]) => Math.hypot(x - at.x, (y - at.y) / 4);
    const nearest = points.reduce((best, each) => (distance(each) < distance(best) ? each : best));
    const [x, y, place, nearestLine] = nearest;
    tip.replaceChildren(element("b", place));
    for (const [, , , line, value] of points.filter((each) => each[0] === x)) {
      const [name, colour] = lines[line];
      const row = element("div", "");
      row.append(element("span", "● ", `line-${colour}`), element("bdi", name), name && ": ", value);
      tip.append(row);
    }
    tip.hidden = dot.hidden = false;
    const box = panel.getBoundingClientRect();
    const shown = new DOMPoint(x, y).matrixTransform(toScreen);
    const [left, top] = [shown.x - box.left, shown.y - box.top];
    const beside = left > box.width / 2 ? left - tip.offsetWidth - 14 : left + 14;
    dot.className = `dot line-${lines[nearestLine][1]}`;
    Object.assign(dot.style, { left: `${left}px`, top: `${top}px` });
    Object.assign(tip.style, {
      left: `${Math.max(0, Math.min(beside, box.width - tip.offsetWidth))}px`,
      top: `${Math.max(0, top - tip.offsetHeight - 8)}px`,
    });
  };
  hide();
  panel.append(tip, dot);
  svg.addEventListener("pointermove", show);
  svg.addEventListener("pointerdown", show);
  svg.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hide());
  document.addEventListener("pointerdown", (event) => svg.contains(event.target) || hide());
}

function addCopyButton(text) {
  const button = element("button", "Copy");
  button.addEventListener("click", () => {
    // navigator.clipboard is missing from a page that is served over plain HTTP.
    document.addEventListener("copy", (event) => {
      event.clipboardData.setData("text/plain", text.textContent);
      event.preventDefault();
      button.textContent = "Copied";
      setTimeout(() => { button.textContent = "Copy"; }, 1500);
    }, { once: true });
    getSelection().selectAllChildren(text);
    document.execCommand("copy");
  });
  text.before(button);
}

document.querySelectorAll("[data-points]").forEach(showValues);
document.querySelectorAll("pre").forEach(addCopyButton);
