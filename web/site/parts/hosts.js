// The table of hosts, with its buttons.

import { call, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, count, credit, speed, watts, whole } from "../lib/format.js";
import { may } from "../lib/session.js";
import { badge, button, prose, reasonText, table } from "./bits.js";
import { editDialog } from "./edit-form.js";
import { confirm } from "./forms.js";
import { choice, text } from "./options.js";
import { energyCell } from "./power.js";

/**
 * The choice of whether volunteers' PCs may be given a job.
 * @param {string} label
 */
export function hostsOption(label) {
  /** @type {[string, string][]} */
  const choices = [
    ["trusted", "Trusted PCs only"],
    ["any", "Any PC, volunteers' too"],
  ];
  return choice("hosts", label, choices, { hint: "A PC that runs a job can read its files." });
}

/** @param {SentBlocks} sent */
function sentSummary({ paid, pending, refused }) {
  return (
    paid + pending + refused > 0 &&
    `${count(paid, "block")} paid, ${whole(pending)} pending, ${whole(refused)} refused`
  );
}

/** @type {Record<UpdateStage, string>} */
const STAGES = {
  asking: "waits for the PC's user to agree",
  waiting: "waits to be installed",
  trying: "is on trial",
  installed: "is installed",
  rolled_back: "was rolled back",
  refused: "is refused",
};

/**
 * What has become of the latest release that a host was offered.
 * @param {HostStatus} host
 */
export function updateText({ agent }) {
  if (!agent?.update) return null;
  const { version, stage, cause } = agent.update;
  return `release ${version} ${STAGES[stage]}${cause ? `: ${cause}` : ""}`;
}

/** @param {HostStatus} host */
function stateCell({ state, reason, seen_ms, devices }) {
  const jobs = [...new Set(devices.flatMap(({ job }) => job ?? []))];
  const links = jobs.map((job) => [
    " ",
    may("admin") ? h("a", { href: `#/jobs/${job}` }, `job ${job}`) : `job ${job}`,
  ]);
  const seen = ["offline", "unknown"].includes(state) && seen_ms && ` Last seen ${ago(seen_ms)}.`;
  return [
    badge(state),
    h("small", {}, reason ? [reasonText(reason), seen || ""] : jobs.length > 0 && ["On", links]),
  ];
}

/**
 * @param {HostStatus} host
 * @param {() => void} refresh
 */
function actions({ id, name, state, strikes, reason }, refresh) {
  if (state === "left") return null;
  /** @type {(text: string, action: () => unknown) => HTMLElement} */
  const act = (text, action) => button(text, action, { class: "plain", "aria-label": `${text} ${name}` });
  const disabled = state !== "disabled";
  const remove = () => call("DELETE", `hosts/${id}`).then(refresh);
  const move = () =>
    editDialog(`The site of ${name}`, "Move", {
      name: `host ${id}`,
      options: [
        text("site", "Site", { placeholder: "None", hint: "That site's limits and power cap apply to it." }),
      ],
      load: () => get(`hosts/${id}`),
      save: (body) => call("PATCH", `hosts/${id}`, { body }).then(refresh),
    });
  return [
    may("admin") && act("Site", move),
    may("admin") && strikes > 0 && act("Pardon", () => call("POST", `hosts/${id}/pardon`).then(refresh)),
    may("admin") &&
      reason?.cause !== "account_disabled" &&
      act(disabled ? "Disable" : "Enable", () =>
        call("PATCH", `hosts/${id}`, { body: { disabled } }).then(refresh),
      ),
    act("Remove", () =>
      confirm(
        `Remove ${name}?`,
        "Its agent is shut out, and would have to join again. Its results and its credit stay.",
        "Remove",
        remove,
      ),
    ),
  ];
}

/**
 * @param {HostStatus[]} hosts
 * @param {() => void} [refresh] Without it, the table has no buttons.
 */
export function hostTable(hosts, refresh) {
  const rows = hosts.map((host) => {
    const remarks = [
      `#${host.id}`,
      host.volunteer,
      host.trust,
      host.site && `site ${host.site}`,
      host.strikes > 0 && count(host.strikes, "strike"),
      sentSummary(host.sent),
      host.outdated && `outdated (${host.release})`,
      host.agent?.update?.stage !== "installed" && updateText(host),
    ];
    const total = host.devices.reduce((sum, device) => sum + (device.speed ?? 0), 0);
    const devices = host.devices.map((device) =>
      h(
        "div",
        {},
        device.name,
        h(
          "small",
          {},
          device.driver,
          host.devices.length > 1 && device.speed !== null && ` · ${speed(device.speed)}`,
        ),
        host.state === "working" && device.reason && h("small", {}, reasonText(device.reason)),
        device.program_problem && h("small", {}, prose(`It refuses programs: ${device.program_problem}.`)),
        device.draw &&
          h(
            "small",
            {},
            `${watts(device.draw.watts)}, ${device.draw.source}`,
            device.speed !== null && ` · ${speed(device.speed / device.draw.watts).replace("/s", "/J")}`,
          ),
      ),
    );
    const cells = [
      [
        h("strong", {}, refresh ? h("a", { href: `#/fleet/${host.id}` }, host.name) : host.name),
        h("small", {}, remarks.filter(Boolean).join(" · ")),
      ],
      stateCell(host),
      devices.length ? devices : h("small", {}, "None seen yet"),
      total ? speed(total) : "–",
      credit(host.credit),
      energyCell(host.energy),
    ];
    return { key: host.id, cells: refresh ? [...cells, actions(host, refresh)] : cells };
  });
  return table(["Host", "State", "Devices", ">Speed", ">Credit", ">Energy", ...(refresh ? [""] : [])], rows);
}
