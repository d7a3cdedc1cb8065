// Builds the page's elements. Strings only ever become text nodes, never markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const lastShown = new WeakMap();

// Leaves unchanged content alone, so that a selection, a click or typing in progress survives.
export function show(parent, ...children) {
  const draft = html("div", {}, ...children);
  if (draft.innerHTML === lastShown.get(parent)) return;
  lastShown.set(parent, draft.innerHTML);
  parent.replaceChildren(...draft.childNodes);
}

export function number(value) {
  if (value == null) return "–";
  const digits = value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 };
  return value.toLocaleString("en-US", digits);
}
