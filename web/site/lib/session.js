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
  const { account } = await call("POST", "session", { body: entry }).catch((error) => {
    // A wrong password says nothing of a session that this browser may have.
    throw error.status === 401 ? new Error(error.message) : error;
  });
  const isSomebodyElse = (sessionStorage.account ?? `${account.id}`) !== `${account.id}`;
  session.account = account;
  if (isSomebodyElse) startAfresh();
}

/** Leaves nothing of an account's drafts and files in this tab. */
export function startAfresh() {
  sessionStorage.clear();
  location.replace(location.pathname);
}
