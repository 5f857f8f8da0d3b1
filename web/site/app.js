// The header that all pages share, and the router that picks a page from the URL.

import { get } from "./lib/api.js";
import { byId, h, update } from "./lib/dom.js";
import { loadKinds } from "./lib/kinds.js";
import { checkSession, poll, withRetries } from "./lib/live.js";
import { go, may, session, setAccount } from "./lib/session.js";
import { accountPage } from "./pages/account.js";
import { adminPage } from "./pages/admin.js";
import { fleetPage } from "./pages/fleet.js";
import { hostPage } from "./pages/host.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { joinPage } from "./pages/join.js";
import { newJobPage } from "./pages/new-job.js";
import { referencePage } from "./pages/reference.js";
import { signInPage, signUpPage } from "./pages/sign-in.js";
import { startPage } from "./pages/start.js";
import { empty, guardAgainstDoubleClicks } from "./parts/bits.js";

/** @type {Record<string, {page: Page, title: string, needs?: Role, inMenu?: boolean}>} */
const ROUTES = {
  jobs: {
    page: (visit) => (visit.argument ? jobPage : jobsPage)(visit),
    title: "Jobs",
    needs: "owner",
    inMenu: true,
  },
  new: { page: newJobPage, title: "New job", needs: "owner" },
  start: { page: startPage, title: "Get started", needs: "admin" },
  fleet: {
    page: (visit) => (visit.argument ? hostPage : fleetPage)(visit),
    title: "Fleet",
    needs: "volunteer",
    inMenu: true,
  },
  join: { page: joinPage, title: "Join", inMenu: true },
  admin: { page: adminPage, title: "Admin", needs: "admin", inMenu: true },
  api: { page: referencePage, title: "API", inMenu: true },
  account: { page: accountPage, title: "Account", needs: "volunteer" },
  "sign-in": { page: signInPage, title: "Sign in" },
  "sign-up": { page: signUpPage, title: "Make an account" },
  invite: { page: signUpPage, title: "Make an account" },
};
/** How often the page asks whether it is still signed in, and with which role. */
const SESSION_CHECK_MS = 3000;
const THEMES = ["auto", "light", "dark"];

const view = byId("view");
let pageController = new AbortController();

/** @param {string} current */
function showHeader(current) {
  const menu = Object.entries(ROUTES).filter(([, route]) => route.inMenu && may(route.needs));
  update(
    byId("nav"),
    menu.map(([name, { title }]) =>
      h("a", { href: `#/${name}`, "aria-current": name === current && "page" }, title),
    ),
  );
  const theme = document.documentElement.dataset.theme ?? "auto";
  const onclick = () => {
    const next = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
    document.documentElement.dataset.theme = localStorage.theme = next;
    showHeader(current);
  };
  update(
    byId("who"),
    h("button", {
      class: "plain theme",
      type: "button",
      onclick,
      "aria-label": `Colours: ${theme}`,
      title: `Colours: ${theme}`,
    }),
    session.account
      ? h("a", { href: "#/account" }, session.account.name)
      : h("a", { href: "#/sign-in" }, "Sign in"),
  );
}

/** @param {boolean} movesFocus */
function show(movesFocus) {
  pageController.abort();
  pageController = new AbortController();
  const [path, query] = location.hash.slice(2).split("?");
  const [name, argument = ""] = path.split("/");
  if (!name) return go(may("owner") || !session.account ? "jobs" : "join", true);

  const route = Object.hasOwn(ROUTES, name) ? ROUTES[name] : undefined;
  showHeader(name);
  document.title = `${route?.title ?? "Not found"} · idlegrid`;
  const body = h("div", { class: "page" });
  view.replaceChildren(body);
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const visit = { body, argument, query: new URLSearchParams(query), signal: pageController.signal };
  if (!route)
    body.append(empty("There is no such page", h("a", { href: "#/" }, "Go to the first page"), "h1"));
  else if (may(route.needs)) route.page(visit);
  else if (session.account)
    body.append(empty(`This page is for an ${route.needs}`, "An admin can change your role.", "h1"));
  else signInPage({ ...visit, argument: "" });
  if (movesFocus) {
    view.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

document.documentElement.dataset.theme = localStorage.theme ?? "auto";
byId("skip").onclick = () => view.focus();
guardAgainstDoubleClicks();
const [grid, { account }] = await withRetries(() => Promise.all([get("grid"), get("session")]));
session.grid = grid;
setAccount(account);
await loadKinds(grid.kinds);
addEventListener("hashchange", () => show(true));
show(false);
setTimeout(() => poll(new AbortController().signal, SESSION_CHECK_MS, checkSession), SESSION_CHECK_MS);
