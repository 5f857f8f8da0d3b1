// One host: what it is doing and why, and for a trusted PC its limits, `doctor`'s findings and its log.

import { call, get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { ago, sentence } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { may } from "../lib/session.js";
import { badge, button, card, empty, heading, prose, table } from "../parts/bits.js";
import { editDialog } from "../parts/edit-form.js";
import { hostTable, updateText } from "../parts/hosts.js";
import { text } from "../parts/options.js";

/**
 * @param {HostStatus} host
 * @param {FleetLimits | undefined} limits
 */
function agentFacts(host, limits) {
  const { agent, release, seen_ms, site } = host;
  const set = Object.entries({ ...limits?.all, ...limits?.sites[site ?? ""] }).map(([key, value]) =>
    h(
      "div",
      {},
      h("code", {}, `${key}=${value}`),
      agent?.own_limits.includes(key) && ", unless the PC's own value is stricter",
    ),
  );
  /** @type {[string, Child][]} */
  const facts = [
    ["Release", release && [release, agent && ` for ${agent.platform}`]],
    [
      "Updates",
      prose(
        updateText(host) ??
          (agent?.update_key ? "it has the key" : "it has no key, and must join again to get one"),
      ),
    ],
    ["Last seen", seen_ms && ago(seen_ms)],
    ["Limits from here", limits && (set.length ? set : "none")],
  ];
  return h(
    "dl",
    { class: "facts" },
    facts.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** @param {HostDiagnosis} answer */
function findingsAndLog({ diagnosis, answered_ms, fresh }) {
  if (!diagnosis) return empty("It has not answered yet", "It does so once its agent is in touch.");
  const rows = diagnosis.findings.map(({ what, verdict, text }, key) => ({
    key,
    cells: [what, badge(verdict), prose(text)],
  }));
  return [
    !fresh &&
      h(
        "div",
        { class: "notice warn" },
        `It has not answered yet. This is what it said ${ago(answered_ms ?? 0)}.`,
      ),
    table(["Check", "Result", "Finding"], rows),
    h("h3", {}, "The end of its log"),
    h(
      "div",
      { class: "log", tabindex: 0, role: "group", "aria-label": "Its log" },
      h("samp", {}, diagnosis.log),
    ),
  ];
}

/**
 * @param {AbortSignal} signal
 * @param {string} path
 */
function diagnosisCard(signal, path) {
  const found = h("div", { class: "stack" });
  const ask = poll(signal, 0, async () => {
    update(found, h("p", { class: "faint", role: "status" }, "Asking the PC…"));
    update(found, findingsAndLog(await call("POST", `${path}/diagnosis`, { signal })));
    found.querySelector(".log")?.scrollTo(0, Number.MAX_SAFE_INTEGER);
    return false;
  });
  return card(prose("What `doctor` finds there"), button("Ask again", ask), found);
}

/** @type {Page} */
export function hostPage({ body, argument, signal }) {
  const path = `hosts/${encodeURIComponent(argument)}`;
  const summary = h("div", { class: "stack" });
  const diagnosis = h("div");
  const rename = () =>
    editDialog("Rename this PC", "Rename", {
      name: `name of ${path}`,
      options: [text("name", "Name", { required: true, hint: "It stays, whatever the PC calls itself." })],
      load: () => get(path),
      save: (changes) => call("PATCH", path, { body: changes }).then(refresh),
    });
  const show = async () => {
    /** @type {HostStatus} */
    const host = await get(path, signal);
    const isManaged = may("admin") && host.agent?.is_managed;
    const limits = isManaged ? await get("limits", signal) : undefined;
    update(
      summary,
      heading(host.name, may("admin") && button("Rename", rename)),
      card("Now", null, hostTable([host], refresh)),
      card(
        "Its agent",
        isManaged && h("a", { href: "#/admin/limits" }, "Set limits"),
        agentFacts(host, limits),
      ),
    );
    if (isManaged && !diagnosis.firstChild) diagnosis.append(diagnosisCard(signal, path));
  };
  const refresh = poll(signal, 2500, show, ({ message }) =>
    update(summary, empty(sentence(message), h("a", { href: "#/fleet" }, "Go to the fleet"), "h1")),
  );
  body.append(summary, diagnosis);
}
