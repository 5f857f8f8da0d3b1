// The signed-in account, the grid's details, and navigation.

import { actAs, call, withQuery } from "./api.js";
import { forgetFiles } from "./file-store.js";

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

/** @param {Account | null} account */
export function setAccount(account) {
  session.account = account;
  actAs(account);
}

/** What to call this browser's session, such as "Firefox on Linux". */
function sessionName() {
  /** @param {Record<string, string>} names The first whose key is in the user agent applies. */
  const pick = (names) => Object.entries(names).find(([sign]) => navigator.userAgent.includes(sign))?.[1];
  const browser = pick({ Firefox: "Firefox", Edg: "Edge", Chrom: "Chrome", Safari: "Safari" });
  const system = pick({
    Windows: "Windows",
    Android: "Android",
    iPhone: "iOS",
    Mac: "macOS",
    Linux: "Linux",
  });
  return [browser ?? "A browser", system].filter(Boolean).join(" on ");
}

/** @param {object} entry */
export async function signIn(entry) {
  const path = withQuery("session", { name: sessionName() });
  const { account } = await call("POST", path, { body: entry }).catch((error) => {
    // Drop the 401 status, so that a wrong password is not mistaken for an expired session.
    throw error.status === 401 ? new Error(error.message) : error;
  });
  setAccount(account);
}

/** Signs out, discards the drafts and the files that this tab holds, and reloads the page. */
export async function signOut() {
  await call("DELETE", "session");
  forgetFiles();
  sessionStorage.clear();
  location.replace(location.pathname);
}
