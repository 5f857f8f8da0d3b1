// Calls to the REST API.

import { toJson } from "./json.js";

/** The id of the account that this tab shows. Another tab may sign in as somebody else, and change the cookie. */
let shownAccount = "";

/** @param {Account | null} account */
export function actAs(account) {
  shownAccount = `${account?.id ?? ""}`;
}

/**
 * The headers of a call. The server refuses the call unless the cookie is that of the account that is shown.
 * @param {string} path
 * @param {CallOptions} options
 * @returns {Record<string, string>}
 */
export function headersFor(path, { token, key }) {
  const isOwn = shownAccount && !token && !path.startsWith("session");
  return {
    "Idlegrid-Page": "1",
    ...(isOwn ? { "Idlegrid-Account": shownAccount } : {}),
    ...(token ? { Authorization: `Bearer ${token}` } : {}),
    ...(key ? { "Idempotency-Key": key } : {}),
  };
}

export function randomKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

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
export async function request(method, path, options, read) {
  const { body, signal } = options;
  const headers = { ...headersFor(path, options), ...(body ? { "Content-Type": "application/json" } : {}) };
  try {
    const reply = await fetch(address(path), { method, headers, signal, body: body && toJson(body) });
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
