// Calls to the REST API.

export const PAGE_HEADER = { "Idlegrid-Page": "1" };

/** A failed API call. Its status is 0 if the server did not respond. */
export class Problem extends Error {
  /**
   * @param {number} status
   * @param {string} body
   */
  constructor(status, body = "") {
    super(detailOf(body) ?? (status ? `the server answered ${status}` : "the server does not answer"));
    this.status = status;
    /** Whether the same call may succeed later. */
    this.isRetryable = [0, 408, 429, 502, 503, 504].includes(status);
  }
}

/**
 * @param {string} body
 * @returns {string | undefined}
 */
function detailOf(body) {
  try {
    return JSON.parse(body).detail;
  } catch {
    return undefined;
  }
}

/** @param {string} path */
export function address(path) {
  return `api/v1/${path}`;
}

/**
 * Appends a query string to `path`, leaving out parameters that are empty, null or undefined.
 * @param {string} path
 * @param {Record<string, string | number | null | undefined>} parameters
 */
export function withQuery(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value || value === 0);
  return `${path}?${new URLSearchParams(given.map(([name, value]) => [name, `${value}`]))}`;
}

/**
 * @template T
 * @param {string} method
 * @param {string} path
 * @param {CallOptions} options
 * @param {(reply: Response) => Promise<T>} read
 */
export async function request(method, path, { body, token, signal }, read) {
  const headers = {
    ...PAGE_HEADER,
    ...(token ? { Authorization: `Bearer ${token}` } : {}),
    ...(body ? { "Content-Type": "application/json" } : {}),
  };
  try {
    const reply = await fetch(address(path), { method, headers, signal, body: JSON.stringify(body) });
    if (!reply.ok) throw new Problem(reply.status, await reply.text());
    return await read(reply);
  } catch (error) {
    throw error instanceof Problem || signal?.aborted ? error : new Problem(0);
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {CallOptions} options
 * @returns {Promise<Reply>}
 */
export function call(method, path, options = {}) {
  return request(method, path, options, async (reply) => (reply.status === 204 ? null : reply.json()));
}

/**
 * @param {string} path
 * @param {AbortSignal} [signal]
 */
export function get(path, signal) {
  return call("GET", path, { signal });
}
