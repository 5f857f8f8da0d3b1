// When each device computed which chunk.

import { h, svg } from "../lib/dom.js";
import { count, duration, whole } from "../lib/format.js";
import { empty } from "./bits.js";

const WIDTH = 1000;
/** The bar height of each kind of segment. Heights differ so that colour is not the only cue. */
const KINDS = { even: 20, odd: 20, checks: 15, copied: 10, lost: 5 };
const KEY = [
  ["even", "A chunk"],
  ["checks", "Checking another host"],
  ["copied", "Copied, or not needed"],
  ["lost", "Lost"],
];

/**
 * Splits a timeline entry into segments, each with its kind and its share of the entry's time.
 * @param {Stretch} stretch
 * @param {number} place
 * @returns {[keyof typeof KINDS, number][]}
 */
function partsOf({ accepted, checks, copied, lost, open, chunks }, place) {
  const own = place % 2 ? "odd" : "even";
  const computed = accepted + checks + copied;
  if (!computed) return [[lost ? "lost" : open ? own : "copied", 1]];
  // If the entry merges lost work with finished chunks, draw the loss as one more chunk.
  const kept = lost ? chunks / (chunks + 1) : 1;
  return [
    [own, (kept * accepted) / computed],
    ["checks", (kept * checks) / computed],
    ["copied", (kept * copied) / computed],
    ["lost", 1 - kept],
  ];
}

/** @param {Omit<Stretch, "start" | "end" | "open">} stretch */
function describe({ chunks, accepted, checks, copied, lost }) {
  const others = Object.entries({ checked: checks, copied, lost }).filter(([, blocks]) => blocks > 0);
  return [
    count(chunks, "chunk"),
    `${count(accepted, "block")} accepted`,
    ...others.map(([what, blocks]) => `${whole(blocks)} ${what}`),
  ].join(", ");
}

/**
 * @param {Lane} lane
 * @param {number} start
 * @param {number} span
 */
function laneRow({ host, name, device, stretches }, start, span) {
  const paths = { even: "", odd: "", checks: "", copied: "", lost: "" };
  const sum = { chunks: 0, accepted: 0, checks: 0, copied: 0, lost: 0 };
  stretches.forEach((stretch, place) => {
    let x = ((stretch.start - start) / span) * WIDTH;
    for (const [kind, share] of partsOf(stretch, place).filter(([, share]) => share > 0)) {
      const width = ((stretch.end - stretch.start) / span) * WIDTH * share;
      const shown = Math.max(width, kind === "lost" ? 3 : 0.3).toFixed(1);
      paths[kind] += `M${x.toFixed(1)} ${(20 - KINDS[kind]) / 2}h${shown}v${KINDS[kind]}h-${shown}z`;
      x += width;
    }
    for (const key of /** @type {(keyof typeof sum)[]} */ (Object.keys(sum))) sum[key] += stretch[key];
  });
  /** @param {PointerEvent} event */
  const onpointermove = ({ currentTarget, clientX }) => {
    const track = /** @type {HTMLElement} */ (currentTarget);
    const { left, width } = track.getBoundingClientRect();
    const time = start + ((clientX - left) / width) * span;
    const under = stretches.find((stretch) => stretch.start <= time && time <= stretch.end);
    const hint = track.closest(".timeline")?.parentElement?.parentElement?.querySelector(".pointed");
    if (hint)
      hint.textContent = under ? `${name}: ${describe(under)}, in ${duration(under.end - under.start)}` : "";
  };
  const label = `${name} (host ${host}), ${device.name}`;
  return h(
    "div",
    { class: "lane" },
    h(
      "div",
      { class: "label", title: label },
      h("span", {}, name),
      h("small", {}, `#${host} ${device.name}`),
    ),
    h(
      "div",
      { class: "track", role: "img", "aria-label": describe(sum), onpointermove },
      svg(
        "svg",
        { viewBox: `0 0 ${WIDTH} 20`, preserveAspectRatio: "none" },
        Object.entries(paths).map(([kind, d]) => svg("path", { class: kind, d })),
      ),
    ),
  );
}

/**
 * @param {Timeline} timeline
 * @param {JobStatus} job
 */
export function timelineChart({ items, lanes, total }, { finish, ended_ms }) {
  if (!lanes)
    return empty(
      ended_ms ? "There is no record of its chunks" : "No device has started on it yet",
      "Each device gets a row here, and each of its chunks a bar.",
    );
  const { start } = total;
  const span =
    Math.max(total.end, ...items.map((lane) => lane.stretches.at(-1)?.end ?? 0), start + 1e-3) - start;
  return h(
    "div",
    { class: "timeline" },
    h(
      "div",
      { class: finish ? "lanes has-ideal" : "lanes", "--ideal": (finish?.ideal_seconds ?? 0) / span },
      items.map((lane) => laneRow(lane, start, span)),
    ),
    h(
      "div",
      { class: "axis", "aria-hidden": "true" },
      [0, 0.5, 1].map((share) => h("span", {}, share ? duration(share * span) : "0")),
    ),
    h(
      "ul",
      { class: "key" },
      KEY.map(([kind, text]) => h("li", { class: kind }, text)),
      finish && h("li", { class: "ideal" }, "The ideal finish"),
    ),
    h("p", { class: "faint" }, `${count(lanes, "device")}, ${describe(total)}.`),
  );
}
