// The list of jobs.

import { address } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, duration, percent, sentence } from "../lib/format.js";
import { KINDS } from "../lib/kinds.js";
import { go, may } from "../lib/session.js";
import { submitSample } from "../lib/submit.js";
import { badge, bar, button, empty, heading, table } from "../parts/bits.js";
import { paged } from "../parts/paged.js";

/** The list as it was last shown, with its filters and its page. */
let lastList = "jobs";

export function backToJobs() {
  go(lastList, true);
}

/** @param {JobStatus} job */
function standing({ state, progress, seconds_left, waiting, error, flagged, submitted_ms, ended_ms }) {
  if (error) return h("small", { class: "clamp" }, sentence(error));
  if (flagged) return h("small", {}, "A host that worked on it has been found wrong.");
  if (ended_ms)
    return h(
      "small",
      {},
      state === "done" ? `Took ${duration((ended_ms - submitted_ms) / 1000)}` : `At ${percent(progress)}`,
    );
  const left = seconds_left === null ? "" : `, ${duration(seconds_left)} left`;
  return [
    bar(progress, "Progress"),
    h("small", { class: "clamp" }, waiting ? sentence(waiting) : percent(progress) + left),
  ];
}

/** @param {JobStatus} job */
function row(job) {
  const { id, name, state, spec, formats } = job;
  const thumb =
    state === "done" && formats.includes("png")
      ? h("img", { class: "thumb", alt: "", loading: "lazy", src: address(`jobs/${id}/preview?small=true`) })
      : h("span", { class: "thumb", "aria-hidden": "true" }, KINDS.get(spec.kind)?.symbol ?? spec.kind[0]);
  const about = [
    `#${id}`,
    spec.kind,
    may("admin") && spec.owner,
    spec.priority !== 0 && `priority ${spec.priority}`,
  ];
  const title = h(
    "div",
    {},
    h("a", { href: `#/jobs/${id}` }, name),
    h("small", {}, about.filter(Boolean).join(" · ")),
  );
  return {
    key: id,
    cells: [h("div", { class: "titled" }, thumb, title), badge(state), standing(job), ago(job.submitted_ms)],
  };
}

/** @type {Page} */
export function jobsPage({ body, query, signal }) {
  const sample = async () => go(`jobs/${(await submitSample(signal)).id}`);
  const none = () =>
    query.size
      ? empty("No job matches", "Try other words, or another state.", "h2")
      : [
          empty(
            "No jobs yet",
            "Upload a scene and get a picture, or write the body of a loop and get an array.",
            "h2",
          ),
          h(
            "div",
            { class: "row middle" },
            h("a", { class: "button primary", href: "#/new" }, "Upload a scene"),
            button("Render the sample", sample),
            may("admin") && h("a", { class: "button", href: "#/start" }, "Set up the grid"),
          ),
        ];
  const list = paged(
    signal,
    { path: "jobs", limit: 25, pauseMs: 1500, query },
    (/** @type {Page_JobStatus} */ { items }) => {
      lastList = location.hash.slice(2);
      return items.length ? table(["Job", "State", "Progress", "Submitted"], items.map(row)) : none();
    },
  );
  const filters = h(
    "div",
    { class: "row filters" },
    list.search("Search jobs"),
    list.choice("state", ["queued", "running", "paused", "done", "failed", "cancelled"]),
    list.choice("kind", [...KINDS.keys()]),
  );
  body.append(
    heading("Jobs", h("a", { class: "button primary", href: "#/new" }, "New job")),
    h("div", { class: "card jobs" }, filters, list.element),
  );
}
