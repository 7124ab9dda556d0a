// Polls the server, and redraws only the parts whose data has changed.
import * as api from "./api.js";
import { charts } from "./charts.js";
import { download, problem } from "./dom.js";
import { History } from "./history.js";
import * as views from "./views.js";

const POLL_MS = 1000;
const part = (id) => document.getElementById(id);

const history = new History();
const drawn = new Map();
let models = [];
let statsError = null;
let timer = null;

async function redraw(id, data, build) {
  const signature = JSON.stringify(data);
  if (drawn.get(id) === signature) return;
  drawn.set(id, signature);
  let content = build();
  if (content instanceof Promise) {
    part(id).replaceChildren();
    content = await content;
  }
  if (drawn.get(id) === signature) part(id).replaceChildren(...[content].flat());
}

function drawCharts(selected) {
  const key = selected && decodeURIComponent(location.hash.slice(1));
  part("charts").hidden = Boolean(selected) && !views.isReady(selected);
  part("charts").replaceChildren(...(statsError ? [problem(statsError.message)] : charts(history.points(key))));
}

function draw() {
  const selected = models.find((model) => views.linkTo(model) === location.hash);
  const filter = part("filter").value.toLowerCase();
  const listed = models.filter((model) => model.name.toLowerCase().includes(filter));
  redraw("models", [listed, selected], () => views.navigation(listed, selected));
  redraw("heading", selected ?? models, () => views.heading(models, selected));
  redraw("detail", selected ?? listed, () => {
    if (!selected) return views.overview(listed);
    return views.isReady(selected) ? views.details(selected) : [];
  });
  views.updateCounts(history);
  drawCharts(selected);
}

function report(error) {
  part("problem").hidden = !error;
  part("problem").textContent = error?.message ?? "";
}

async function refresh() {
  const [index, stats] = await Promise.allSettled([
    api.json("v2/repository/index", ""),
    api.json("v2/models/stats"),
  ]);
  statsError = stats.reason;
  if (stats.value) history.add(stats.value.model_stats ?? [], performance.now());
  // With the index restricted, the statistics still name the ready versions.
  const ready = stats.value?.model_stats?.map(({ name, version }) => ({ name, version, state: "READY" }));
  const refused = !index.value && !ready && [401, 403].includes(index.reason.status);
  models = index.value ?? ready ?? (refused ? [] : models);
  report(index.reason);
  part("page").hidden = refused;
  if (refused) part("access").hidden = false;
  draw();
  return !refused;
}

/** Stops when it is refused, until the access form is sent. */
async function poll() {
  const again = document.hidden || (await refresh());
  clearTimeout(timer);
  if (again) timer = setTimeout(poll, POLL_MS);
}

async function connect() {
  poll();
  const server = await api.json("v2").catch(() => null);
  part("server").textContent = server ? `${location.host} · version ${server.version}` : location.host;
}

part("access").addEventListener("submit", (event) => {
  event.preventDefault();
  api.access.save({ key: part("key").value.trim(), headers: part("headers").value });
  part("access").hidden = true;
  drawn.clear();
  connect();
});
part("show-access").addEventListener("click", () => part("access").toggleAttribute("hidden"));
part("openapi").addEventListener("click", () =>
  api.text("openapi.json").then((text) => download("openapi.json", text), report));
part("filter").addEventListener("input", draw);
addEventListener("hashchange", draw);

part("key").value = api.access.load().key;
part("headers").value = api.access.load().headers;
connect();
