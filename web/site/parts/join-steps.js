// Instructions for installing the agent on each operating system.

import { address, call, get, Problem, randomKey } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes, date, sentence } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { may, session } from "../lib/session.js";
import { copyable, switcher } from "./bits.js";

/** @type {Record<string, {inBuild: RegExp, terminal: string}>} */
const SYSTEMS = {
  Windows: { inBuild: /windows|win64|\.exe$|\.msi$/i, terminal: "PowerShell" },
  macOS: { inBuild: /darwin|mac|apple/i, terminal: "Terminal" },
  Linux: { inBuild: /linux|\.deb$|\.rpm$/i, terminal: "a terminal" },
};
const ARCHIVE = /\.(zip|gz|tgz|xz|zst|7z|deb|rpm|msi|pkg|dmg)$/i;

const WATCH_MS = 3000;

const NO_PROGRAM = /\.(sha\d+|sig|asc|txt|md)$|SUMS|README|LICEN[CS]E/i;

/** @type {{name: string, key: string} | undefined} */
let pendingLink;

function ownSystem() {
  if (navigator.userAgent.includes("Windows")) return "Windows";
  return navigator.userAgent.includes("Mac") ? "macOS" : "Linux";
}

/**
 * The join commands: one for each distinct program name among the builds.
 * @param {string} system
 * @param {Build[]} builds
 * @param {string} link
 */
function commands(system, builds, link) {
  if (!builds.length) return [`idlegrid-agent join "${link}"`];
  // Put a file name in a command only if it has no shell metacharacters.
  const programs = builds.map(({ name }) =>
    ARCHIVE.test(name) || !/^\w[\w.-]*$/.test(name) ? "idlegrid-agent" : name,
  );
  return [...new Set(programs)].map(
    (file) => `${system === "Windows" ? ".\\" : `chmod +x ${file} && ./`}${file} join "${link}"`,
  );
}

/**
 * The builds for a system. If there are none, the builds whose names mention no system.
 * @param {string} system
 */
function buildsFor(system) {
  const all = session.grid.builds.filter(({ name }) => !NO_PROGRAM.test(name));
  const own = all.filter(({ name }) => SYSTEMS[system].inBuild.test(name));
  return own.length
    ? own
    : all.filter(({ name }) => !Object.values(SYSTEMS).some(({ inBuild }) => inBuild.test(name)));
}

/**
 * Creates a join link for the signed-in user. Its name includes the time, to tell it from earlier ones.
 * @param {boolean} trusted
 * @returns {Promise<string>}
 */
export async function newLink(trusted) {
  // Until a reply arrives, the same request is repeated, so that a lost reply leaves no second link.
  pendingLink ??= { name: `My PCs, ${date(Date.now())}`, key: randomKey() };
  const { name, key } = pendingLink;
  // The admin may have added builds since the page was loaded.
  session.grid = await get("grid");
  const { secret } = await call("POST", "links", { body: { name, trusted }, key });
  pendingLink = undefined;
  return secret;
}

/** @param {string} link */
export function joinSteps(link) {
  const element = h("div", { class: "stack" });
  /** @param {string} system */
  const show = (system) => {
    const builds = buildsFor(system);
    const downloads = builds.map(({ name, bytes: size }) =>
      h(
        "a",
        { class: "button", href: address(`builds/${encodeURIComponent(name)}`), download: true },
        `${name} (${bytes(size)})`,
      ),
    );
    const none = may("admin")
      ? [
          "Copy ",
          h("code", {}, "idlegrid-agent"),
          " to the PC. To offer it here, put builds in the folder ",
          h("code", {}, "downloads"),
          " of the server's data folder.",
        ]
      : `This grid offers no agent for ${system}. Ask its admin for one.`;
    update(
      element,
      switcher("System", Object.keys(SYSTEMS), system, show),
      builds.length
        ? [
            h(
              "p",
              {},
              builds.some(({ name }) => ARCHIVE.test(name))
                ? "Download the agent, and unpack it:"
                : "Download the agent:",
            ),
            h("div", { class: "row" }, downloads),
          ]
        : h("p", {}, none),
      h("p", {}, `Then run this in ${SYSTEMS[system].terminal}${builds.length ? ", in that folder" : ""}:`),
      commands(system, builds, link).map((command) => copyable(command, "the command")),
    );
  };
  show(ownSystem());
  return element;
}

/**
 * Calls `onRevoked` once the link with this token no longer works.
 * @param {AbortSignal} signal
 * @param {string} token
 * @param {(why: string) => void} onRevoked
 */
export function watchLink(signal, token, onRevoked) {
  poll(signal, WATCH_MS, async () => {
    try {
      await call("GET", "lending/hosts?limit=1", { token, signal });
      return true;
    } catch (error) {
      if (!(error instanceof Problem) || error.isRetryable) throw error;
      onRevoked(error.status === 401 ? "This link has been revoked, or cut short" : sentence(error.message));
      return false;
    }
  });
}

/** @param {string} link */
export function tokenOf(link) {
  return link.split("#")[0].split("/").at(-1) ?? "";
}
