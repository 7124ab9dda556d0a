import * as api from "./api.js";
import { brief } from "./charts.js";
import { card, html, problem, table } from "./dom.js";
import { keyOf } from "./history.js";
import { indent } from "./json.js";
import { tryIt } from "./try_it.js";

export const linkTo = (model) => `#${encodeURIComponent(keyOf(model))}`;
export const isReady = (model) => model.state === "READY";

const tone = (model) => ({ READY: "good", UNAVAILABLE: "bad" })[model.state] ?? "idle";
const badge = (model) =>
  html("span", { class: `badge ${tone(model)}` }, (model.state ?? "not loaded").toLowerCase());

export const navigation = (models, selected) => [
  html("a", { href: "#", "aria-current": !selected && "page" }, html("span", {}, "All models")),
  ...models.map((model) =>
    html("a", { href: linkTo(model), title: model.name, "aria-current": model === selected && "page" },
      html("i", { class: tone(model) }), html("span", {}, model.name),
      model.version && html("small", {}, `v${model.version}`))),
];

export function heading(models, selected) {
  const title = (words, note, ...rest) => html("h1", {}, words, note && html("small", {}, note), rest);
  if (!selected) return [title("All models", `${models.filter(isReady).length} of ${models.length} ready`)];
  const parts = [title(selected.name, selected.version && `version ${selected.version}`, badge(selected))];
  return selected.reason ? [...parts, problem(selected.reason)] : parts;
}

export function overview(models) {
  if (!models.length) return card("Models", html("p", {}, "There are no models to show."));
  const count = (model, name) => html("span", { "data-key": keyOf(model), "data-counter": name });
  return card("Models", table(["Name", "Version", "State", "Succeeded", "Failed", "Reason"],
    models.map((model) => [
      html("a", { href: linkTo(model) }, model.name), model.version, badge(model),
      count(model, "requests"), count(model, "failures"), html("span", { class: "reason" }, model.reason),
    ])));
}

/** In place, so that a reason can be selected and copied while the counts move. */
export function updateCounts(history) {
  for (const cell of document.querySelectorAll("[data-counter]"))
    cell.textContent = brief(history.totals(cell.dataset.key)?.[cell.dataset.counter]);
}

function tensors({ inputs = [], outputs = [], platform }) {
  const row = (kind) => ({ name, datatype, shape }) =>
    [kind, html("code", {}, name), datatype, `[${shape.join(", ")}]`];
  return card(["Tensors", html("small", {}, platform)],
    table(["", "Name", "Type", "Shape"], [...inputs.map(row("Input")), ...outputs.map(row("Output"))]));
}

/** Metadata and config can be restricted separately, so each is shown if it comes. */
export async function details(model) {
  const path = api.modelPath(model);
  const [metadata, config] = await Promise.allSettled([api.json(path), api.text(`${path}/config`)]);
  const configCard = card("Config",
    config.value ? html("pre", { id: "config" }, indent(config.value)) : problem(config.reason.message));
  const cards = metadata.value
    ? [...tryIt(model, metadata.value, JSON.parse(config.value ?? "{}")), tensors(metadata.value)]
    : [card("Tensors", problem(metadata.reason.message))];
  return html("div", { class: "columns" }, cards, configCard);
}
