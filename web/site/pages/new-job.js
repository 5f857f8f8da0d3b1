// A new job, from files or from a kernel that is written here.

import { Problem } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { toast } from "../lib/live.js";
import { go, session } from "../lib/session.js";
import { submit } from "../lib/submit.js";
import { bar, button, heading, tabs } from "../parts/bits.js";
import { FieldError, field, form, labelled, select, submitButton } from "../parts/forms.js";
import { hostsField } from "../parts/hosts.js";
import { deadlineField, deadlineOf } from "../parts/power.js";
import { filesForm } from "./files-form.js";
import { kernelForm } from "./kernel-form.js";

const RULES = ["adaptive", "static", "pss", "gss", "tss", "fac2", "tfss", "awf-b", "awf-c", "af"];

function commonFields() {
  return h(
    "fieldset",
    {},
    field("Name", "name", { maxlength: 100, placeholder: "By default, its main file's" }),
    hostsField("Which PCs may run it", session.grid.hosts),
    deadlineField(),
    h(
      "details",
      {},
      h("summary", {}, "More options"),
      h(
        "div",
        { class: "columns" },
        field(
          "Priority",
          "priority",
          { type: "number", min: -100, max: 100, value: 0 },
          "Of your jobs, higher goes first.",
        ),
        field(
          "Seed",
          "seed",
          { type: "number", min: 0, max: Number.MAX_SAFE_INTEGER, value: 0 },
          "Keys the random numbers.",
        ),
        labelled(
          "Checking",
          select({ name: "verify" }, [
            ["spot", "Spot checks"],
            ["quorum", "Every block twice"],
            ["none", "None"],
          ]),
        ),
        labelled("Chunk rule", select({ name: "rule" }, RULES), "The first is nearly always the fastest."),
        labelled(
          "Placement",
          select({ name: "placement" }, ["auto", "none", "cached", "ring", "shas"]),
          "Which blocks a PC gets. By default, those whose data it has.",
        ),
        labelled("Balancer", select({ name: "balancer" }, ["auto", "dlapgf"]), "Moves work that is queued."),
      ),
    ),
  );
}

/** @type {Page} */
export function newJobPage(visit) {
  const { body, argument, signal } = visit;
  const common = commonFields();
  const status = h("div", { class: "sending", role: "status" });
  const kind = (argument === "kernel" ? kernelForm : filesForm)(visit, common);
  /** @param {Record<string, string>} values */
  const start = async (values) => {
    const { spec, files } = kind.gather(values);
    const { name, hosts, priority, seed, verify, rule, placement, balancer } = values;
    const whole =
      spec instanceof File
        ? spec
        : {
            ...spec,
            name: name.trim() || undefined,
            hosts,
            deadline: deadlineOf(values.deadline),
            priority: Number(priority),
            seed: Number(seed),
            verify,
            rule,
            placement,
            balancer,
          };
    const stop = new AbortController();
    /** @type {OnProgress} */
    const show = (text, share) =>
      update(
        status,
        h("span", {}, text),
        bar(share, text),
        share !== null && button("Stop", () => stop.abort(), { class: "plain" }),
      );
    const warn = (/** @type {Event} */ event) => event.preventDefault();
    addEventListener("beforeunload", warn);
    try {
      const job = await submit(whole, files, AbortSignal.any([signal, stop.signal]), show);
      kind.onSubmitted(job);
      go(`jobs/${job.id}`);
    } catch (error) {
      if (signal.aborted) return toast("The job was not started. Its files are still on the page “New job”.");
      if (!(error instanceof Error) || error.name === "AbortError") return;
      // An error that is about neither a spec field nor the account is shown beside the files or the source.
      const isAboutField = !(spec instanceof File) && error.message.startsWith("spec: ");
      const isAboutAccount = error instanceof Problem && [401, 403].includes(error.status);
      throw isAboutField || isAboutAccount
        ? error
        : new FieldError(kind.fieldForError(error.message), error.message);
    } finally {
      update(status);
      removeEventListener("beforeunload", warn);
    }
  };
  const element = form(
    start,
    kind.fields,
    common,
    h("div", { class: "row" }, submitButton("Start the job"), status),
  );
  const choices = tabs(
    "Kind of job",
    [
      ["new", "Upload files"],
      ["new/kernel", "Write a kernel"],
    ],
    argument === "kernel" ? "new/kernel" : "new",
  );
  body.classList.add("slim");
  body.append(heading("New job"), choices, h("div", { class: "card" }, element));
}
