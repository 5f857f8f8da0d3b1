// How to put the agent on a PC of each system.

import { address } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { may, session } from "../lib/session.js";
import { copyable, switcher } from "./bits.js";

/** @type {Record<string, {inBuild: RegExp, terminal: string}>} */
const SYSTEMS = {
  Windows: { inBuild: /windows|win64|\.exe$|\.msi$/i, terminal: "PowerShell" },
  macOS: { inBuild: /darwin|mac|apple/i, terminal: "Terminal" },
  Linux: { inBuild: /linux|\.deb$|\.rpm$/i, terminal: "a terminal" },
};
const ARCHIVE = /\.(zip|gz|tgz|xz|zst|7z|deb|rpm|msi|pkg|dmg)$/i;

function ownSystem() {
  if (navigator.userAgent.includes("Windows")) return "Windows";
  return navigator.userAgent.includes("Mac") ? "macOS" : "Linux";
}

/**
 * @param {string} system
 * @param {Build[]} builds
 * @param {string} link
 */
function command(system, builds, link) {
  // Only a name that means nothing to a shell goes into a command.
  const [bare, other] = builds.filter(
    ({ name }) => !ARCHIVE.test(name) && /^idlegrid-agent[\w.-]*$/.test(name),
  );
  const file = bare && !other ? bare.name : "idlegrid-agent";
  if (!builds.length) return `idlegrid-agent join "${link}"`;
  if (system === "Windows") return `.\\${file} join "${link}"`;
  return `chmod +x ${file} && ./${file} join "${link}"`;
}

/** @param {string} link */
export function joinSteps(link) {
  const element = h("div", { class: "stack" });
  /** @param {string} system */
  const show = (system) => {
    /** @param {Build} build */
    const fits = ({ name }) =>
      SYSTEMS[system].inBuild.test(name) || !Object.values(SYSTEMS).some(({ inBuild }) => inBuild.test(name));
    const builds = session.grid.builds.filter(fits);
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
      copyable(command(system, builds, link), "the command"),
    );
  };
  show(ownSystem());
  return element;
}
