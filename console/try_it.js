import { send } from "./api.js";
import { brief } from "./charts.js";
import { card, download, html, problem } from "./dom.js";
import { indent } from "./json.js";
import { body, curl, path, python, readInput } from "./request.js";

const LONGEST_REPLY = 20000;

function field(tensor, optional) {
  const { name, datatype } = tensor;
  const sizes = tensor.shape.map((size) => (size < 0 ? 1 : size));
  const shape = html("input", { value: sizes.join(", "), "aria-label": `Shape of ${name}` });
  const values = html("textarea", { rows: 1, spellcheck: "false", "aria-label": `Values of ${name}` },
    optional ? "" : { BYTES: '"text"', BOOL: "false" }[datatype] ?? "0");
  if (optional) values.placeholder = "optional";
  return {
    element: html("div", { class: "field" },
      html("span", {}, html("code", {}, name), " ", html("small", {}, datatype)),
      html("label", {}, "Shape", shape), html("label", {}, "Values, or one to fill it", values)),
    read: () => (optional && !values.value.trim() ? [] : [readInput(tensor, shape.value, values.value)]),
  };
}

/** Shows the reply as it comes, and stops reading once nobody can see more of it. */
async function run(request, place, signal) {
  const status = html("p", { class: "quiet" }, "Waiting…");
  const output = html("pre", { hidden: "" });
  place.replaceChildren(status, output);
  const start = performance.now();
  try {
    const response = await send(path(request), body(request), signal);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let text = "";
    for (let part; text.length <= LONGEST_REPLY && output.isConnected && !(part = await reader.read()).done;) {
      text += part.value;
      output.hidden = false;
      output.textContent = (request.streams ? String : indent)(text.slice(0, LONGEST_REPLY));
    }
    await reader.cancel();
    status.textContent = `Answered in ${brief(performance.now() - start)} ms` +
      (text.length > LONGEST_REPLY ? "; only the start is shown" : "");
  } catch (error) {
    status.replaceWith(problem(error.message));
  }
}

function snippet(language, text) {
  const copy = navigator.clipboard &&
    html("button", { class: "plain", click: () => navigator.clipboard.writeText(text) }, "Copy");
  return [html("h3", {}, language, copy), html("pre", { id: language.toLowerCase() }, text)];
}

/** Two cards: the form, and the same request as code. */
export function tryIt(model, metadata, config) {
  const isOptional = ({ name }) => config.input?.some((input) => input.name === name && input.optional);
  const fields = (metadata.inputs ?? []).map((tensor) => field(tensor, isOptional(tensor)));
  const streams = Boolean(config.model_transaction_policy?.decoupled);
  const reply = html("div", { id: "reply", "aria-live": "polite" });
  const code = html("div");
  const submit = html("button", {}, "Send");
  const save = html("button",
    { type: "button", class: "plain", click: () => download("request.json", body(request)) },
    "Save request.json");
  let request, running;

  function update() {
    try {
      request = { model, streams, inputs: fields.flatMap((each) => each.read()) };
      code.replaceChildren(...snippet("curl", curl(request)), ...snippet("Python", python(request)));
    } catch (error) {
      request = null;
      code.replaceChildren(problem(error.message));
    }
    submit.disabled = save.disabled = !request;
  }

  function start(event) {
    event.preventDefault();
    running?.abort();
    running = new AbortController();
    run(request, reply, running.signal);
  }

  update();
  const form = html("form", { input: update, submit: start }, fields.map((each) => each.element), submit, save);
  return [card("Try it", form, reply), card("The same request", code)];
}
