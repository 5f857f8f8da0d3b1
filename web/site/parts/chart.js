// A line chart of a value over time.

import { h, svg } from "../lib/dom.js";

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });

/**
 * @param {string} label A description for screen readers.
 * @param {{start_ms: number, step_ms: number}} time
 * @param {(value: number) => string} show
 * @param {number[]} values
 * @param {Record<string, (number | null)[]>} marks Extra lines, by CSS class. A null leaves a gap.
 */
export function chart(label, { start_ms, step_ms }, show, values, marks = {}) {
  const all = [values, ...Object.values(marks)].flat();
  const peak = Math.max(...all.map((value) => value ?? 0));
  const last = values.length - 1;
  const decade = 10 ** Math.floor(Math.log10(peak));
  const top = decade * ([1, 2, 4, 6, 8].find((step) => step * decade >= peak) ?? 10);
  /** @param {(number | null)[]} points */
  const line = (points) =>
    points
      .map((value, at) => {
        if (value === null) return "";
        return `${(points[at - 1] ?? null) === null ? "M" : "L"}${at} ${(100 - (100 * value) / top).toFixed(1)}`;
      })
      .join("");
  return h(
    "div",
    { class: "chart", role: "img", "aria-label": label },
    h(
      "div",
      { class: "levels" },
      [top, top / 2, 0].map((level) => h("span", {}, show(level))),
    ),
    svg(
      "svg",
      { viewBox: `0 0 ${last} 100`, preserveAspectRatio: "none" },
      svg("path", { class: "rules", d: [0, 50, 100].map((y) => `M0 ${y}H${last}`).join("") }),
      svg("path", { class: "area", d: `${line(values)}V100H0z` }),
      svg("path", { class: "line", d: line(values) }),
      Object.entries(marks).map(([kind, points]) => svg("path", { class: kind, d: line(points) })),
    ),
    h(
      "div",
      { class: "axis" },
      [0, 0.5, 1].map((share) => h("span", {}, CLOCK.format(start_ms + share * values.length * step_ms))),
    ),
  );
}
