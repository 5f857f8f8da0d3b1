// The PCs, and how much they get done.

import { get } from "../lib/api.js";
import { h, svg, update } from "../lib/dom.js";
import { count, speed, whole } from "../lib/format.js";
import { keepLooking } from "../lib/live.js";
import { may } from "../lib/session.js";
import { card, empty, figure, heading, switcher } from "../parts/bits.js";
import { hostTable } from "../parts/hosts.js";
import { paged } from "../parts/paged.js";

/** @type {Record<string, number>} */
const SPANS = { "10 min": 600, "2 hours": 7200, "A day": 86_400 };
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });

/** @param {FleetStatus} fleet */
function chart({ throughput, start_ms, step_ms }) {
  const [peak, last] = [Math.max(...throughput), throughput.length - 1];
  if (!peak) return empty("No work was done in this time", "The chart fills in while a job runs.");
  const decade = 10 ** Math.floor(Math.log10(peak));
  const top = decade * ([1, 2, 4, 6, 8].find((step) => step * decade >= peak) ?? 10);
  const line = throughput
    .map((value, at) => `${at ? "L" : "M"}${at} ${(100 - (100 * value) / top).toFixed(1)}`)
    .join("");
  return h(
    "div",
    {
      class: "chart",
      role: "img",
      "aria-label": `Throughput: at most ${speed(peak)}, and lately ${speed(throughput[last])}`,
    },
    h(
      "div",
      { class: "levels" },
      [top, top / 2, 0].map((level) => h("span", {}, speed(level))),
    ),
    svg(
      "svg",
      { viewBox: `0 0 ${last} 100`, preserveAspectRatio: "none" },
      svg("path", { class: "rules", d: [0, 50, 100].map((y) => `M0 ${y}H${last}`).join("") }),
      svg("path", { class: "area", d: `${line}V100H0z` }),
      svg("path", { class: "line", d: line }),
    ),
    h(
      "div",
      { class: "axis" },
      [0, 0.5, 1].map((share) => h("span", {}, CLOCK.format(start_ms + share * throughput.length * step_ms))),
    ),
  );
}

/** @type {Page} */
export function fleetPage({ body, query, signal }) {
  const [figures, spans, plot] = [h("dl", { class: "card figures" }), h("div"), h("div")];
  let span = "10 min";
  const refresh = keepLooking(signal, 2500, async () => {
    /** @type {FleetStatus} */
    const fleet = await get(`fleet?seconds=${SPANS[span]}`, signal);
    const { working = 0, waiting = 0, resting = 0, offline = 0, disabled = 0, quarantined = 0 } = fleet.hosts;
    update(
      figures,
      figure(
        "Throughput",
        speed(fleet.throughput.at(-1) ?? 0),
        `${count(fleet.devices, "device")} connected`,
      ),
      figure("Working", whole(working)),
      figure("Waiting", whole(waiting), "for a job"),
      figure("Resting", whole(resting), "in use, or paused"),
      figure(
        "Offline",
        whole(offline),
        disabled + quarantined > 0 && `and ${whole(disabled + quarantined)} kept from work`,
      ),
    );
    update(plot, chart(fleet));
  });
  /** @param {string} chosen */
  const choose = (chosen) => {
    span = chosen;
    update(spans, switcher("Time shown", Object.keys(SPANS), span, choose));
    refresh();
  };
  update(spans, switcher("Time shown", Object.keys(SPANS), span, choose));

  const add = may("admin") ? "#/start" : "#/join";
  const onChange = () => {
    list.refresh();
    refresh();
  };
  const list = paged(
    signal,
    { path: "hosts", limit: 50, pauseMs: 2500, query },
    (/** @type {Page_HostStatus} */ { items }) => {
      if (items.length) return hostTable(items, onChange);
      return query.size
        ? empty("No host matches", "Try other words, or another state.")
        : empty("No PCs yet", [h("a", { href: add }, "Add one"), ". It takes a single command."]);
    },
  );
  const filters = [
    list.search("Search hosts"),
    list.choice("state", ["working", "waiting", "resting", "offline", "disabled", "quarantined", "left"]),
  ];
  body.append(
    heading("Fleet", h("a", { class: "button primary", href: add }, "Add a PC")),
    figures,
    card("Throughput", spans, plot),
    card(may("admin") ? "Hosts" : "Your hosts", filters, list.element),
  );
}
