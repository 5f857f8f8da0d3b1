// Components that show power and energy, and the deadline field.

import { h } from "../lib/dom.js";
import { date, energy, mass, rough, sources, watts } from "../lib/format.js";
import { empty, figure, table } from "./bits.js";
import { chart } from "./chart.js";
import { field } from "./forms.js";

const PROSPECTS = { on_time: "on time", tight: "tight: flat out", late: "late", unknown: "" };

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
export function dueFigure({ at_ms, prospect }) {
  return figure("Deadline", date(at_ms), PROSPECTS[prospect]);
}

export function deadlineField() {
  return field(
    "Deadline",
    "deadline",
    { maxlength: 100, placeholder: "None: as fast as it can" },
    "Such as 8h, or 07:30. It then ends shortly before, with the least energy.",
  );
}

/**
 * Adds the browser's UTC offset to a time of day, since the server may be in another time zone.
 * @param {string} typed
 */
export function deadlineOf(typed) {
  const [text, hour, minute] = typed.trim().match(/^(\d\d?):(\d\d)$/) ?? [typed.trim()];
  if (!hour) return text || null;
  const due = new Date();
  if (due.setHours(Number(hour), Number(minute), 0, 0) <= Date.now()) due.setDate(due.getDate() + 1);
  const ahead = -due.getTimezoneOffset();
  const size = [Math.floor(Math.abs(ahead) / 60), Math.abs(ahead) % 60];
  return `${text}${ahead < 0 ? "-" : "+"}${size.map((part) => `${part}`.padStart(2, "0")).join(":")}`;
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

/** @param {PowerStatus} status */
export function powerPanel(status) {
  const { grid, budget, sites } = status;
  const rows = Object.entries(sites).map(([name, load]) => ({
    key: name,
    cells: [
      name,
      [watts(load.watts), h("small", {}, sources(load.sources))],
      load.cap === null ? "–" : watts(load.cap),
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
  ];
}
