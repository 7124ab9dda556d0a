// One request in three forms: its body, a curl command and a Python program.
// A request is {model, inputs, streams}; an input is {name, datatype, shape, count, values}, whose
// values are JSON texts: `count` of them, or one that fills the tensor.
import { access, modelPath } from "./api.js";
import { tokens } from "./json.js";

const MOST_VALUES = 1 << 24;
const LONGEST_INLINE_BODY = 2000;
const NUMBER = /^(-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|NaN|-?Infinity)$/;
const IN_PYTHON = { true: "True", false: "False", NaN: "np.nan", Infinity: "np.inf", "-Infinity": "-np.inf" };

const quoted = JSON.stringify;
const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const items = (text) => tokens(text).filter((token) => !/^[[\],]$/.test(token));

function checkValue(name, datatype, value) {
  const [pattern, wanted] = {
    BYTES: [/^".*"$/s, "text in double quotes"],
    BOOL: [/^(true|false)$/, "true or false"],
  }[datatype] ?? [NUMBER, "numbers"];
  if (!pattern.test(value)) throw new Error(`${name} takes ${wanted}, not ${value}`);
}

/** Throws an Error that says what to change. */
export function readInput({ name, datatype }, shapeText, valuesText) {
  const shape = items(shapeText).map(Number);
  if (!shape.every((size) => Number.isInteger(size) && size >= 0))
    throw new Error(`The shape of ${name} must be whole numbers, such as 1, 4`);
  const count = shape.reduce((product, size) => product * size, 1);
  if (count > MOST_VALUES) throw new Error(`${name} is too large for this form; use a client`);
  const values = items(valuesText);
  values.forEach((value) => checkValue(name, datatype, value));
  if (values.length !== count && values.length !== 1)
    throw new Error(`${name} has ${values.length} values; give ${count}, or one to fill it`);
  return { name, datatype, shape, count, values };
}

const data = ({ count, values }) => (values.length === count ? values : Array(count).fill(values[0]));

export const path = ({ model, streams }) =>
  `${modelPath(model)}/${streams ? "generate_stream" : "infer"}`;

export function body({ inputs, streams }) {
  const flat = (input) => `${quoted(input.name)}:${input.count === 1 ? input.values : `[${data(input)}]`}`;
  const tensor = (input) => `{"name":${quoted(input.name)},"datatype":"${input.datatype}",` +
    `"shape":[${input.shape}],"data":[${data(input)}]}`;
  return streams ? `{${inputs.map(flat)}}` : `{"inputs":[${inputs.map(tensor)}]}`;
}

/** The key stays out of both programs, which read it from the environment. */
export function curl(request) {
  const text = body(request);
  return [
    `curl ${request.streams ? "-N " : ""}${shellWord(new URL(path(request), location).href)}`,
    access.load().key && '-H "x-api-key: $API_KEY"',
    `-d ${text.length > LONGEST_INLINE_BODY ? "@request.json" : shellWord(text)}`,
  ].filter(Boolean).join(" \\\n  ");
}

function numpyArray({ datatype, shape, values }) {
  const type = { BYTES: "object", BOOL: "bool", BF16: "ml_dtypes.bfloat16" }[datatype] ??
    `np.${datatype.toLowerCase().replace("fp", "float")}`;
  const words = values.map((value) => IN_PYTHON[value] ?? value).join(", ");
  return values.length === 1
    ? `np.full([${shape.join(", ")}], ${words}, ${type})`
    : `np.array([${words}], ${type}).reshape([${shape.join(", ")}])`;
}

function pythonClient({ model, inputs }, headers) {
  const address = (location.host + location.pathname).replace(/\/$/, "");
  return [
    ...(inputs.some((input) => input.datatype === "BF16") ? ["import ml_dtypes"] : []),
    "import numpy as np",
    "import tritonclient.http as http",
    "",
    `client = http.InferenceServerClient(${quoted(address)}${location.protocol === "https:" ? ", ssl=True" : ""})`,
    "inputs = []",
    ...inputs.flatMap((input) => [
      `data = ${numpyArray(input)}`,
      `inputs.append(http.InferInput(${quoted(input.name)}, [${input.shape.join(", ")}], "${input.datatype}"))`,
      "inputs[-1].set_data_from_numpy(data)",
    ]),
    `result = client.infer(${quoted(model.name)}, inputs, model_version="${model.version}"${headers})`,
    'for output in result.get_response()["outputs"]:',
    '    print(output["name"], result.as_numpy(output["name"]))',
  ];
}

const pythonStream = (request, headers) => [
  "from urllib.request import Request, urlopen",
  "",
  `url = ${quoted(new URL(path(request), location).href)}`,
  `body = ${quoted(body(request))}`,
  `for line in urlopen(Request(url, body.encode()${headers})):`,
  '    print(line.decode(), end="")',
];

export function python(request) {
  const headers = access.load().key ? ', headers={"x-api-key": os.environ["API_KEY"]}' : "";
  const lines = (request.streams ? pythonStream : pythonClient)(request, headers);
  return [...(headers ? ["import os"] : []), ...lines].join("\n");
}
