// Builds elements. A string only ever becomes a text node or an attribute's value, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

/** An attribute whose value is a function is a listener for the event of that name. */
export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const card = (title, ...children) =>
  html("section", { class: "card" }, html("h2", {}, title), ...children);

export const problem = (message) => html("p", { class: "problem" }, message);

export function table(headings, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  return html("table", {}, row("th", headings), rows.map((cells) => row("td", cells)));
}

export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  html("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
