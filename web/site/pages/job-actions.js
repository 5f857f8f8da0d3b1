// The buttons on a job's page.

import { address, call, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { date } from "../lib/format.js";
import { KINDS } from "../lib/kinds.js";
import { button } from "../parts/bits.js";
import { editDialog } from "../parts/edit-form.js";
import { confirm, dialog } from "../parts/forms.js";
import { PRIORITY } from "../parts/job-options.js";
import { framesOf } from "../parts/player.js";
import { DEADLINE } from "../parts/power.js";
import { backToJobs } from "./jobs.js";

/**
 * @param {JobStatus} job
 * @param {(job: JobStatus) => void} show
 */
export function actions(job, show) {
  const { id, state, formats, spec, ended_ms } = job;
  /** @param {string} action */
  const act = (action) => call("POST", `jobs/${id}/${action}`).then(show);
  const kind = KINDS.get(spec.kind);
  const again = kind && h("a", { class: "button", href: `#/new/${spec.kind}?from=${id}` }, "Run again");
  const partial =
    state !== "done" &&
    job.progress > 0 &&
    formats.length > 0 &&
    button("Partial result", () => offerPartial(job));
  if (!ended_ms) {
    /** @type {(option: FormOption, remark?: string) => () => Promise<void>} */
    const change = (option, remark) => () =>
      editDialog(option.label, "Set", {
        name: `${job.uid} ${option.key}`,
        remark,
        options: [option],
        load: async () => (await get(`jobs/${id}`)).spec,
        save: (body) => call("PATCH", `jobs/${id}`, { body }).then(show),
      });
    const dueNow = job.due
      ? `It is due on ${date(job.due.at_ms)}. Empty the field to remove that.`
      : undefined;
    const loss = framesOf(spec)
      ? "The frames that have ended can still be downloaded."
      : "What it has computed can still be downloaded.";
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
      button("Priority", change({ ...PRIORITY, required: true })),
      !kind?.isChained && button("Deadline", change(DEADLINE, dueNow)),
      partial,
      again,
      button("Cancel", () =>
        confirm("Cancel this job?", `It stops for good. ${loss}`, "Cancel the job", () => act("cancel")),
      ),
    ];
  }
  const remove = () => call("DELETE", `jobs/${id}`).then(backToJobs);
  return [
    state === "done" && downloadLinks(job),
    partial,
    again,
    button("Delete", () =>
      confirm("Delete this job?", "Its result and its files go for good.", "Delete", remove),
    ),
  ];
}

/**
 * A link for each format of a job's result.
 * @param {JobStatus} job
 * @param {string} [key] That of a partial result.
 */
function downloadLinks({ id, formats, spec }, key) {
  return formats.map((format, at) =>
    h(
      "a",
      {
        class: at ? "button" : "button primary",
        href: address(`jobs/${id}/result?format=${format}${key ? `&partial=${key}` : ""}`),
        download: true,
      },
      `${at ? "" : "Download "}${format.toUpperCase()}${framesOf(spec) ? " zip" : ""}`,
    ),
  );
}

/**
 * Has the server make a partial result, and shows what it lacks above the links to it.
 * @param {JobStatus} job
 */
async function offerPartial(job) {
  const { key, summary } = await call("POST", `jobs/${job.id}/partial`);
  dialog("Partial result", (close) => [
    h("p", {}, summary),
    h("div", { class: "row end" }, button("Close", close), downloadLinks(job, key)),
  ]);
}
