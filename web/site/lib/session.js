// The signed-in account, the grid's details, and navigation.

import { call } from "./api.js";

const ROLES = ["volunteer", "owner", "admin"];

export const session = /** @type {{account: Account | null, grid: GridInfo}} */ ({});

/** @param {Role} [role] */
export function may(role) {
  return !role || ROLES.indexOf(session.account?.role ?? "") >= ROLES.indexOf(role);
}

/**
 * @param {string} path
 * @param {boolean} shouldReplace Whether to replace the current history entry instead of adding one.
 */
export function go(path, shouldReplace = false) {
  if (shouldReplace) history.replaceState(null, "", `#/${path}`);
  else history.pushState(null, "", `#/${path}`);
  rerender();
}

export function rerender() {
  dispatchEvent(new Event("hashchange"));
}

/** @param {object} entry */
export async function signIn(entry) {
  const { account } = await call("POST", "session", { body: entry }).catch((error) => {
    // Drop the 401 status, so that a wrong password is not mistaken for an expired session.
    throw error.status === 401 ? new Error(error.message) : error;
  });
  const isSomebodyElse = (sessionStorage.account ?? `${account.id}`) !== `${account.id}`;
  session.account = account;
  if (isSomebodyElse) resetTab();
}

/** Reloads the page, and discards the drafts and files that this tab holds. */
export function resetTab() {
  sessionStorage.clear();
  location.replace(location.pathname);
}
