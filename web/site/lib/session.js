// Who is looking, at which grid.

import { call } from "./api.js";

const ROLES = ["volunteer", "owner", "admin"];

export const session = /** @type {{account: Account | null, grid: GridInfo}} */ ({});

/** @param {Role} [role] */
export function may(role) {
  return !role || ROLES.indexOf(session.account?.role ?? "") >= ROLES.indexOf(role);
}

/**
 * @param {string} path
 * @param {boolean} isInstead Whether it takes the present page's place in the history.
 */
export function go(path, isInstead = false) {
  if (isInstead) history.replaceState(null, "", `#/${path}`);
  else history.pushState(null, "", `#/${path}`);
  showAgain();
}

export function showAgain() {
  dispatchEvent(new Event("hashchange"));
}

/** @param {object} entry */
export async function signIn(entry) {
  session.account = (await call("POST", "session", { body: entry })).account;
}
