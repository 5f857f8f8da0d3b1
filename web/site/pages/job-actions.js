// The buttons on a job's page.

import { address, call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { go } from "../lib/session.js";
import { button } from "../parts/bits.js";
import { ask, confirm, field, submitButton } from "../parts/forms.js";
import { framesOf } from "../parts/player.js";
import { deadlineField, deadlineOf } from "../parts/power.js";
import { isDraftOf } from "./kernel-form.js";

/** @param {JobStatus} job */
function runAgain({ id, spec }) {
  const fields = [
    "size" in spec && field("Size", "size", { value: spec.size, required: true }),
    "samples" in spec &&
      field(
        "Samples",
        "samples",
        { value: spec.samples, type: "number", min: 1, required: true },
        "Four times as many halve the noise.",
      ),
    "steps" in spec && field("Steps", "steps", { value: spec.steps, type: "number", min: 1, required: true }),
    "iterations" in spec &&
      field("Iterations", "iterations", { value: spec.iterations, type: "number", min: 1, required: true }),
  ];
  ask(
    "Run again",
    [h("p", {}, "This makes a new job with the same files."), fields],
    submitButton("Run"),
    async (values) => {
      const body = Object.fromEntries(
        Object.entries(values).map(([key, value]) => [key, key === "size" ? value : Number(value)]),
      );
      go(`jobs/${(await call("POST", `jobs/${id}/rerun`, { body })).id}`);
    },
  );
}

/**
 * @param {JobStatus} job
 * @param {(job: JobStatus) => void} show
 */
export function actions(job, show) {
  const { id, state, formats, spec, ended_ms } = job;
  /** @param {string} action */
  const act = (action) => call("POST", `jobs/${id}/${action}`).then(show);
  if (!ended_ms) {
    const priority = () =>
      ask(
        "Priority",
        field(
          "Priority",
          "priority",
          { type: "number", min: -100, max: 100, required: true, value: spec.priority },
          "From -100 to 100. Of one owner's jobs, higher goes first.",
        ),
        submitButton("Set"),
        (values) => call("PATCH", `jobs/${id}`, { body: { priority: Number(values.priority) } }).then(show),
      );
    const deadline = () =>
      ask(
        "Deadline",
        [h("p", {}, "A length of time counts from now."), deadlineField()],
        submitButton("Set"),
        (values) =>
          call("PATCH", `jobs/${id}`, { body: { deadline: deadlineOf(values.deadline) } }).then(show),
      );
    const accept = () =>
      confirm(
        "Accept it unchecked?",
        "The results that nobody could check are taken as they are, and may be wrong.",
        "Accept",
        () => act("accept"),
      );
    const allow = () =>
      confirm(
        "Let volunteers' PCs run it?",
        "They can then read its files. That cannot be undone.",
        "Allow volunteers",
        () => call("PATCH", `jobs/${id}`, { body: { hosts: "any" } }).then(show),
      );
    return [
      job.awaits_check && button("Accept unchecked", accept),
      job.hosts === "trusted" && button("Allow volunteers", allow),
      state === "paused"
        ? button("Resume", () => act("resume"), { class: "primary" })
        : button("Pause", () => act("pause")),
      button("Priority", priority),
      !("steps" in spec || "roots" in spec) && button("Deadline", deadline),
      button("Cancel", () =>
        confirm("Cancel this job?", "It stops for good, and gives no result.", "Cancel the job", () =>
          act("cancel"),
        ),
      ),
    ];
  }
  const remove = () => call("DELETE", `jobs/${id}`).then(() => go("jobs", true));
  return [
    state === "done" &&
      formats.map((format, at) =>
        h(
          "a",
          {
            class: at ? "button" : "button primary",
            href: address(`jobs/${id}/result?format=${format}`),
            download: true,
          },
          `${at ? "" : "Download "}${format.toUpperCase()}${framesOf(spec) ? " zip" : ""}`,
        ),
      ),
    isDraftOf(id) && h("a", { class: "button", href: "#/new/kernel" }, "Edit the kernel"),
    button("Run again", () => runAgain(job)),
    button("Delete", () =>
      confirm("Delete this job?", "Its result and its files go for good.", "Delete", remove),
    ),
  ];
}
