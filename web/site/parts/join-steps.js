// Instructions for installing the agent on each operating system.

import { address, call, get, Problem, randomKey } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes, date, sentence } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { may, session } from "../lib/session.js";
import { copyable, prose, switcher } from "./bits.js";

/** @type {Record<string, {inBuild: RegExp, terminal: string}>} */
const SYSTEMS = {
  Windows: { inBuild: /windows|win64|\.exe$|\.msi$/i, terminal: "PowerShell" },
  macOS: { inBuild: /darwin|mac|apple|\.pkg$/i, terminal: "Terminal" },
  Linux: { inBuild: /linux|\.deb$|\.rpm$/i, terminal: "a terminal" },
};
const AT_LOGIN = "At login";
const AS_SERVICE = "As a service";

const WATCH_MS = 3000;

/** @type {{name: string, key: string} | undefined} */
let pendingLink;

function ownSystem() {
  if (navigator.userAgent.includes("Windows")) return "Windows";
  return navigator.userAgent.includes("Mac") ? "macOS" : "Linux";
}

/**
 * The builds for a system, and those whose names mention no system.
 * @param {string} system
 */
function buildsFor(system) {
  /** @type {(build: Build, inBuild: RegExp) => boolean} */
  const isFor = ({ name, platform }, inBuild) => inBuild.test(platform ?? name);
  return session.grid.builds.filter(
    (build) =>
      isFor(build, SYSTEMS[system].inBuild) ||
      !Object.values(SYSTEMS).some(({ inBuild }) => isFor(build, inBuild)),
  );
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

/** @param {Build} build */
function downloadLink({ name, bytes: size }) {
  return h(
    "a",
    { class: "button", href: address(`builds/${encodeURIComponent(name)}`), download: true },
    `${name} (${bytes(size)})`,
  );
}

/** @param {string} system */
function noBuild(system) {
  if (!may("admin")) return `This grid offers no agent for ${system}. Ask its admin for one.`;
  return prose(
    `This server has no agent for ${system}. To offer one here, put its \`idlegrid-agent\` in the folder \`downloads\` of the server's data folder.`,
  );
}

/** @param {string} link */
export function joinSteps(link) {
  const element = h("div", { class: "stack" });
  /** @type {(system: string, start: string) => void} */
  const show = (system, start) => {
    const builds = buildsFor(system);
    const { shell, root_shell, powershell } = session.grid.install;
    const isService = start === AS_SERVICE;
    const flags = `"${link}"${isService ? " --yes --start service" : ""}`;
    const line = system === "Windows" ? powershell : isService ? root_shell : shell;
    const terminal = `${SYSTEMS[system].terminal}${isService && system === "Windows" ? ", as an administrator" : ""}`;
    const byHand = [
      builds.length > 0 && h("div", { class: "row" }, builds.map(downloadLink)),
      h("p", {}, "With the program on the PC, run:"),
      copyable(`idlegrid-agent join ${flags}`, "the command"),
    ];
    update(
      element,
      h(
        "div",
        { class: "row" },
        switcher("System", Object.keys(SYSTEMS), system, (chosen) => show(chosen, start)),
        tokenOf(link).startsWith("trusted") &&
          switcher("When it starts", [AT_LOGIN, AS_SERVICE], start, (chosen) => show(system, chosen)),
      ),
      builds.some(({ platform }) => platform)
        ? [
            h(
              "p",
              {},
              `Paste this into ${terminal}. It downloads the agent, verifies it, installs it and joins.`,
            ),
            copyable(`${line} ${flags}`, "the line"),
            h("h3", {}, "Or by hand"),
          ]
        : !builds.length && h("p", {}, noBuild(system)),
      byHand,
    );
  };
  show(ownSystem(), AT_LOGIN);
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
