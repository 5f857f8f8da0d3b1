// The fleet page: the hosts, their throughput and their power draw.

import { get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { count, sentence, speed, whole } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { may } from "../lib/session.js";
import { card, empty, figure, heading, prose, switcher } from "../parts/bits.js";
import { chart } from "../parts/chart.js";
import { hostTable } from "../parts/hosts.js";
import { paged } from "../parts/paged.js";
import { powerPanel } from "../parts/power.js";

/** @type {Record<string, number>} */
const SPANS = { "10 min": 600, "2 hours": 7200, "A day": 86_400 };
const SHOWN_ALERTS = 10;

/** @param {FleetStatus} fleet */
function throughputChart(fleet) {
  const peak = Math.max(...fleet.throughput);
  if (!peak) return empty("No work was done in this time", "The chart fills in while a job runs.");
  return chart(
    `Throughput: at most ${speed(peak)}, and lately ${speed(fleet.speed)}`,
    fleet,
    speed,
    fleet.throughput,
  );
}

/** @param {Alert[]} alerts */
function alertNotice(alerts) {
  const shown = alerts.slice(0, SHOWN_ALERTS).map(({ text }) => h("li", {}, prose(sentence(text))));
  const more =
    alerts.length > SHOWN_ALERTS && h("li", {}, `And ${whole(alerts.length - SHOWN_ALERTS)} more.`);
  return alerts.length > 0 && h("div", { class: "notice warn" }, h("ul", {}, shown, more));
}

/** @type {Page} */
export function fleetPage({ body, query, signal }) {
  const figures = h("dl", { class: "card figures" });
  const alerts = h("div");
  if (may("admin"))
    poll(signal, 10_000, async () => update(alerts, alertNotice(await get("alerts", signal))));
  const spans = h("div");
  const plot = h("div");
  const power = h("div", { class: "stack" });
  let span = "10 min";
  const refresh = poll(signal, 2500, async () => {
    /** @type {FleetStatus} */
    const fleet = await get(`fleet?seconds=${SPANS[span]}`, signal);
    const { working = 0, waiting = 0, resting = 0, offline = 0, disabled = 0, quarantined = 0 } = fleet.hosts;
    update(
      figures,
      figure("Throughput", speed(fleet.speed), `${count(fleet.devices, "device")} connected`),
      figure("Working", whole(working)),
      figure("Waiting", whole(waiting), "free, or kept from the jobs"),
      figure("Resting", whole(resting), "in use, or paused"),
      fleet.hosts.unknown && figure("Unknown", whole(fleet.hosts.unknown), "since the server started"),
      figure(
        "Offline",
        whole(offline),
        disabled + quarantined > 0 && `and ${whole(disabled + quarantined)} kept from work`,
      ),
    );
    update(plot, throughputChart(fleet));
    update(power, powerPanel(await get(`power?seconds=${SPANS[span]}`, signal)));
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
    list.choice("state", [
      "working",
      "waiting",
      "resting",
      "unknown",
      "offline",
      "disabled",
      "quarantined",
      "left",
    ]),
  ];
  body.append(
    heading("Fleet", h("a", { class: "button primary", href: add }, "Add a PC")),
    alerts,
    figures,
    card("Throughput", spans, plot),
    card("Power", may("admin") && h("a", { href: "#/admin/power" }, "Caps and rates"), power),
    card(may("admin") ? "Hosts" : "Your hosts", filters, list.element),
  );
}
