// For volunteers: what the grid computes, how to lend a PC, and what that has earned.

import { call } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { count, credit, whole } from "../lib/format.js";
import { KINDS } from "../lib/kinds.js";
import { poll, showError } from "../lib/live.js";
import { go, session } from "../lib/session.js";
import { button, card, empty, heading, table } from "../parts/bits.js";
import { field, form, submitButton } from "../parts/forms.js";
import { hostTable } from "../parts/hosts.js";
import { joinSteps, newLink, tokenOf, watchLink } from "../parts/join-steps.js";
import { lendTabCard } from "../parts/lend-tab.js";
import { paged } from "../parts/paged.js";
import { energyCell } from "../parts/power.js";

const PROMISES = [
  "It works only while the PC is idle, and steps aside the moment that you are back.",
  "It stays off on battery, and keeps to the hours and limits that you set.",
  "Owners' own code runs only if you allow it, and then in a sandbox.",
  "It asks you before it installs an update.",
  "The grid learns the PC's name and devices, and whether it is in use; never what for.",
];
const TRUSTED_TERMS = [
  "This is a trusted link, for the admin's own PCs.",
  "The admin can set the PC's limits and what it runs, read its log, and update its agent.",
  "Whoever uses the PC can set stricter limits.",
];

/** @param {string} token */
function linkOf(token) {
  const [url, fingerprint] = session.grid.address.split("#");
  return `${url}/join/${token}${fingerprint ? `#${fingerprint}` : ""}`;
}

/**
 * Asks somebody who has a public link for their name, and then takes them to a link of their own.
 * @param {string} token
 */
function volunteerForm(token) {
  /** @param {Record<string, string>} typed */
  const create = async ({ name }) => {
    const { secret } = await call("POST", "lending/volunteers", {
      token,
      body: { name: name.trim() || null },
    });
    localStorage.setItem(`own link for ${token}`, tokenOf(secret));
    go(`join/${tokenOf(secret)}`, true);
  };
  return form(
    create,
    field(
      "Your name",
      "name",
      {},
      "Your PCs' credit goes to it, and the leaderboard shows it. You need no password.",
    ),
    submitButton("Continue"),
  );
}

/** @param {Lending} lending */
function leaderboard({ leaders, name }) {
  if (!leaders.length) return empty("Nobody is on it yet", "Credit is paid when a job ends.");
  const rows = leaders.map((leader, place) => ({
    key: leader.name,
    cells: [
      [
        h("span", { class: "place" }, place + 1),
        leader.name === name ? h("strong", {}, leader.name, " (you)") : leader.name,
      ],
      whole(leader.hosts),
      credit(leader.credit),
    ],
  }));
  return table(["Name", ">Hosts", ">Credit"], rows);
}

/** @type {Page} */
export function joinPage({ body, argument, signal }) {
  // The argument goes into a shell command, so accept only the characters of a token.
  const isToken = /^[A-Za-z0-9]+$/.test(argument);
  const isPublic = isToken && argument.startsWith("public");
  const earlierLink = isPublic && localStorage.getItem(`own link for ${argument}`);
  if (earlierLink) return go(`join/${earlierLink}`, true);
  if (isPublic) sessionStorage.removeItem("joinToken");
  else if (isToken) sessionStorage.joinToken = argument;
  // A volunteer with only a link keeps it while they look at other pages.
  /** @type {string | undefined} */
  const token =
    argument === sessionStorage.joinToken || !session.account ? sessionStorage.joinToken : undefined;
  const kinds = h("p", { class: "faint" });
  const steps = h("div", { class: "stack" });
  const own = h("div", { class: "stack" });
  /** @param {string} why */
  const onRevoked = (why) => steps.replaceChildren(empty(why, "Ask the grid's admin for another."));
  const makeLink = async () => {
    const link = await newLink(false);
    steps.replaceChildren(joinSteps(link));
    watchLink(signal, tokenOf(link), onRevoked);
  };
  if (token)
    steps.append(
      joinSteps(linkOf(token)),
      session.account
        ? ""
        : h("p", { class: "faint" }, "Keep this page's address: it shows your PCs and your credit."),
    );
  else if (isPublic) steps.append(volunteerForm(argument));
  else if (session.account)
    steps.append(
      h("p", {}, "One command joins a PC, and its credit goes to you."),
      h("div", {}, button("Show the command", makeLink, { class: "primary" })),
    );
  else if (session.grid.open_signup)
    steps.append(
      h(
        "p",
        {},
        h("a", { href: "#/sign-up" }, "Make an account"),
        " or ",
        h("a", { href: "#/sign-in" }, "sign in"),
        ", and you get a command to run.",
      ),
    );
  else
    steps.append(
      h(
        "p",
        {},
        "Ask this grid's admin for a join link, and open it here; or ",
        h("a", { href: "#/sign-in" }, "sign in"),
        ".",
      ),
    );

  const tab = h("div", {}, (token || session.account) && lendTabCard(signal, token));
  const about = session.grid.about || "Pictures and calculations for the people who have an account on it.";
  body.append(
    heading("Lend your PC's idle time"),
    h(
      "div",
      { class: "halves" },
      card(
        "What this grid computes",
        null,
        h("p", { class: "about" }, about),
        kinds,
        h("h3", {}, "The agent on your PC"),
        h(
          "ul",
          { class: "promises" },
          (token?.startsWith("trusted") ? TRUSTED_TERMS : PROMISES).map((promise) => h("li", {}, promise)),
        ),
      ),
      card("Join", null, steps),
    ),
    tab,
    own,
  );
  if (!token && !session.account) return;

  const linkLife = new AbortController();
  const whileValid = AbortSignal.any([signal, linkLife.signal]);
  if (token)
    watchLink(signal, token, (why) => {
      linkLife.abort();
      sessionStorage.removeItem("joinToken");
      own.remove();
      tab.remove();
      onRevoked(why);
    });
  // With a link, `watchLink` says what is wrong.
  const onError = token ? () => {} : showError;
  const hosts = paged(
    whileValid,
    { path: "lending/hosts", limit: 20, pauseMs: 4000, token, onError },
    (/** @type {Page_HostStatus} */ { items }) =>
      items.length
        ? hostTable(items)
        : empty("None has joined yet", "It appears here a moment after you run the command."),
  );
  const totals = h("div", { class: "heading" });
  const board = h("div");
  const pcs = h("section", { class: "card", hidden: true }, totals, hosts.element);
  own.append(pcs, board);

  /** @param {Lending} lending */
  const show = (lending) => {
    const { name, listed } = lending;
    const toggle = () =>
      call("PATCH", "lending", {
        token: session.account?.name === name ? undefined : token,
        body: { listed: !listed },
      }).then(show);
    update(
      kinds,
      lending.kinds.length > 0 &&
        `Its latest jobs: ${lending.kinds.map(({ kind, jobs }) => count(jobs, KINDS.get(kind)?.noun ?? `${kind} job`)).join(", ")}.`,
    );
    pcs.hidden = false;
    update(
      totals,
      h("h2", {}, `${name}'s PCs`),
      h(
        "div",
        { class: "row" },
        h("strong", {}, `${credit(lending.credit)} credit`),
        lending.energy.kwh > 0 && h("div", {}, energyCell(lending.energy)),
      ),
    );
    update(
      board,
      card(
        "Leaderboard",
        button(listed ? "Leave me out" : "List me", toggle),
        h(
          "p",
          { class: "faint" },
          "A credit is 10⁹ operations of accepted work. ",
          !listed && "You are not listed.",
        ),
        leaderboard(lending),
      ),
    );
  };
  const refresh = async () => show(await call("GET", "lending", { token, signal: whileValid }));
  poll(whileValid, 4000, refresh, onError);
}
