// Components that show power and energy, and the deadline field.

import { h } from "../lib/dom.js";
import { date, energy, mass, rough, sentence, sources, watts } from "../lib/format.js";
import { bar, empty, figure, table } from "./bits.js";
import { chart } from "./chart.js";
import { text } from "./options.js";

/**
 * @param {Energy} spent
 * @param {string} label
 */
export function energyFigures({ kwh, sources: parts, cost, currency, co2_kg }, label = "Energy") {
  return [
    figure(label, energy(kwh), sources(parts)),
    cost !== null && figure("Cost", rough(cost), currency),
    co2_kg !== null && figure("CO₂", mass(co2_kg)),
  ];
}

/**
 * Energy, cost and emissions as the contents of a table cell.
 * @param {Energy} spent
 */
export function energyCell({ kwh, sources: parts, cost, currency, co2_kg }) {
  const remarks = [cost !== null && `${rough(cost)} ${currency}`, co2_kg !== null && `${mass(co2_kg)} CO₂`];
  const lines = [sources(parts), ...remarks].map((line) => line && h("small", {}, line, " "));
  return kwh ? [energy(kwh), " ", lines] : "–";
}

/** @param {Due} due */
export function dueFigure({ at_ms, outlook }) {
  return figure("Deadline", date(at_ms), sentence(outlook));
}

export const DEADLINE = text("deadline", "Deadline", {
  placeholder: "None: as fast as it can",
  hint: "Such as 8h from now, or 07:30. It then ends shortly before, with the least energy.",
  parse: inLocalTime,
});

/**
 * Adds the browser's UTC offset to a time of day, since the server may be in another time zone.
 * @param {string} typed
 */
function inLocalTime(typed) {
  const [, hour, minute, half] = typed.match(/^(\d\d?)(?::(\d\d))?\s*(?:([ap])\.?m\.?)?$/i) ?? [];
  if (!minute && !half) return typed;
  const hours = half ? (Number(hour) % 12) + (half.toLowerCase() === "p" ? 12 : 0) : Number(hour);
  const due = new Date();
  if (due.setHours(hours, Number(minute ?? 0), 0, 0) <= Date.now()) due.setDate(due.getDate() + 1);
  const ahead = -due.getTimezoneOffset();
  const size = [Math.floor(Math.abs(ahead) / 60), Math.abs(ahead) % 60];
  return `${typed}${ahead < 0 ? "-" : "+"}${size.map((part) => `${part}`.padStart(2, "0")).join(":")}`;
}

/** @param {PowerStatus} status */
function powerChart(status) {
  const drawn = status.history.map((point) => point.watts);
  const peak = Math.max(...drawn);
  if (!peak) return empty("Nothing was drawn in this time", "The chart fills in while a job runs.");
  // Leave out a cap that is far above the peak, since it would flatten the chart.
  const cap = status.history.map((point) => (point.cap !== null && point.cap <= 4 * peak ? point.cap : null));
  const marks = { cap, budget: status.history.map((point) => point.budget) };
  const keys = Object.entries(marks).filter(([, points]) => points.some((point) => point !== null));
  const label = `Power: at most ${watts(peak)}, and lately ${watts(status.grid.watts)}`;
  return [
    chart(label, status, watts, drawn, marks),
    h(
      "p",
      { class: "keys" },
      ["drawn", ...keys.map(([kind]) => kind)].map((kind) => h("span", { class: kind }, kind)),
    ),
  ];
}

/**
 * A site's power against the cap that it has now.
 * @param {string} name
 * @param {Load} load
 */
function siteChart(name, { recent, cap }) {
  if (!recent || cap === null) return null;
  const label = `The site ${name}: at most ${watts(Math.max(...recent.watts))}, with a cap of ${watts(cap)}`;
  return h(
    "div",
    { class: "stack", "data-key": name },
    h("h3", {}, `The site ${name}, in the last ten minutes`),
    chart(label, recent, watts, recent.watts, { cap: recent.watts.map(() => cap) }),
    h(
      "p",
      { class: "keys" },
      h("span", { class: "drawn" }, "drawn"),
      h("span", { class: "cap" }, "its cap now"),
    ),
  );
}

/** @param {PowerStatus} status */
export function powerPanel(status) {
  const { grid, budget, sites } = status;
  const rows = Object.entries(sites).map(([name, load]) => ({
    key: name,
    cells: [
      name,
      [watts(load.watts), h("small", {}, sources(load.sources))],
      load.cap === null
        ? "–"
        : [
            watts(load.cap),
            bar(load.cap && Math.min(1, load.watts / load.cap), `How much of its cap ${name} draws`),
          ],
    ],
  }));
  return [
    h(
      "dl",
      { class: "figures" },
      figure("Drawn", watts(grid.watts), sources(grid.sources)),
      budget !== null && figure("Budget", watts(budget)),
      grid.cap !== null && figure("Cap", watts(grid.cap)),
      energyFigures(status.energy, "In this time"),
    ),
    powerChart(status),
    rows.length > 0 && table(["Site", ">Drawn", ">Cap"], rows),
    Object.entries(sites).map(([name, load]) => siteChart(name, load)),
  ];
}
