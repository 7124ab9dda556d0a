// Calls the server as any client does. Paths are relative, so a proxy may put a prefix on them.

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const access = {
  load: () => JSON.parse(sessionStorage.getItem("thalassa") ?? '{"key": "", "headers": ""}'),
  save: (given) => sessionStorage.setItem("thalassa", JSON.stringify(given)),
};

function credentials() {
  const { key, headers } = access.load();
  const pairs = [...headers.matchAll(/^\s*([^:\s]+)\s*:(.*)$/gm)].map((match) => match.slice(1));
  try {
    return new Headers(key ? [...pairs, ["x-api-key", key]] : pairs);
  } catch {
    throw new ApiError(401, "The key or a header holds a character that HTTP does not allow.");
  }
}

/** Posts if there is a body. Throws an ApiError, with status 0 if nothing answered. */
export async function send(path, body, signal) {
  const method = body === undefined ? "GET" : "POST";
  const response = await fetch(path, { method, body, signal, headers: credentials() }).catch(() => {
    throw new ApiError(0, "The server does not answer.");
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({}));
  throw new ApiError(response.status, reply.error ?? `The server answered ${response.status}.`);
}

const PATIENCE_MS = 10000;

export const text = async (path, body) =>
  (await send(path, body, AbortSignal.timeout(PATIENCE_MS))).text();

export const json = async (path, body) => JSON.parse(await text(path, body));

export const modelPath = ({ name, version }) =>
  `v2/models/${encodeURIComponent(name)}${version ? `/versions/${version}` : ""}`;
