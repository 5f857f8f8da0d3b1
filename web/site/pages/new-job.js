// A new job of any kind: from nothing, or with the files and every setting of an earlier job.

import { get, Problem, request } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { Draft } from "../lib/draft.js";
import { FileSet } from "../lib/file-set.js";
import { sentence } from "../lib/format.js";
import { parseExactly } from "../lib/json.js";
import { KINDS } from "../lib/kinds.js";
import { poll, toast } from "../lib/live.js";
import { go, rerender, session } from "../lib/session.js";
import { submit } from "../lib/submit.js";
import { bar, button, empty, heading, tabs } from "../parts/bits.js";
import { dropZone } from "../parts/drop.js";
import { draftNotice } from "../parts/edit-form.js";
import { FieldError, form, submitButton } from "../parts/forms.js";
import { commonSections } from "../parts/job-options.js";
import { Fields } from "../parts/options.js";
import { sourceOf } from "./job-inputs.js";

/** The kind whose form `#/new` shows. */
const FIRST_KIND = "render";

/**
 * What a form opens with.
 * @typedef {{spec: Values, files: InputFile[], source?: string, job?: JobStatus}} Origin
 */

/**
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Promise<Origin>}
 */
async function earlierJob(id, signal) {
  const path = `jobs/${encodeURIComponent(id)}`;
  /** @type {[JobStatus, string]} */
  const [job, text] = await Promise.all([
    get(path, signal),
    request("GET", `${path}/inputs`, { signal }, (reply) => reply.text()),
  ]);
  const { spec } = parseExactly(text);
  /** @type {InputFile[]} */
  const files = JSON.parse(text).files;
  return {
    job,
    // The new job is its submitter's. A file that the earlier job did without stays unchosen.
    spec: { environment: "", ...spec, owner: undefined },
    files: files.filter(({ name }) => name !== spec.source),
    source: await sourceOf(job, signal),
  };
}

/** The form of one job. */
class JobDraft {
  /**
   * @param {string} name The kind's.
   * @param {Draft} draft
   * @param {FileSet} files
   * @param {Origin} origin
   */
  constructor(name, draft, files, { spec, source, job }) {
    this.name = name;
    this.kind = /** @type {JobForm} */ (KINDS.get(name));
    this.draft = draft;
    this.files = files;
    /** @type {Map<string, string>} */
    this.chosen = new Map();
    this.fields = new Fields(draft, spec, { files, chosen: this.chosen, source, error: job?.error });
    this.status = h("div", { class: "sending", role: "status" });
  }

  /** @param {Section} section */
  section({ title, options }) {
    const fields = options.map((option) => this.fields.add(option));
    const columns = h(
      "div",
      { class: "columns" },
      fields.map((field) => field.element),
    );
    const open = fields.some((field) => field.isSet());
    return title ? h("details", { open }, h("summary", {}, title), columns) : columns;
  }

  /** The name of the job file that the user has chosen in place of a scene, if any. */
  jobFile() {
    const main = this.chosen.get(this.kind.mainKey ?? "");
    return main && this.files.jobFiles.has(main) ? main : undefined;
  }

  /** @param {AbortSignal} signal */
  form(signal) {
    const { opening = [], prompt, sections } = this.kind;
    const before = opening.map((section) => this.section(section));
    const [first, ...others] = [...sections, ...commonSections(this.kind)].map((each) => this.section(each));
    const rest = h("fieldset", {}, others);
    const remark = h("p", { class: "faint" }, "The job file says all the rest.");
    const adapt = () => {
      rest.hidden = this.jobFile() !== undefined;
      remark.hidden = !rest.hidden;
    };
    this.files.listeners.push(adapt);
    first.addEventListener("change", adapt);
    adapt();
    const startAfresh = () => {
      this.discard();
      rerender();
    };
    return form(
      () => this.start(signal),
      (this.fields.isEdited() || this.draft.get("files") !== undefined) && draftNotice(startAfresh),
      before,
      prompt && dropZone(signal, prompt, this.files),
      first,
      rest,
      remark,
      h("div", { class: "row" }, submitButton("Start the job"), this.status),
    );
  }

  discard() {
    this.files.discard();
    this.draft.clear();
  }

  /** @returns {{spec: Values | File, files: Map<string, JobFile>}} */
  gather() {
    const [lost] = this.files.lost;
    if (lost) throw new FieldError("files", `${lost} must be added again, or removed`);
    const all = [...this.files.files];
    const jobFile = this.jobFile();
    if (jobFile) {
      // Paths in a job file are relative to it.
      const folder = jobFile.slice(0, jobFile.lastIndexOf("/") + 1);
      const relative = (/** @type {string} */ name) =>
        name.startsWith(folder) ? name.slice(folder.length) : name;
      const others = all.filter(([name]) => name !== jobFile);
      const spec = /** @type {File} */ (this.files.files.get(jobFile));
      return { spec, files: new Map(others.map(([name, file]) => [relative(name), file])) };
    }
    const spec = { kind: this.name, ...this.fields.read() };
    const files = new Map(
      all.filter(([name, file]) => !(file instanceof Blob) || (this.kind.needs?.(name, spec) ?? true)),
    );
    for (const field of this.fields.all.values()) field.addFiles?.(files);
    this.kind.complete?.(spec, files);
    return { spec, files };
  }

  /**
   * Gives an error of the server to the field that it is about.
   * @param {Error} error
   */
  placed(error) {
    const { message } = error;
    const isAboutAccount = error instanceof Problem && [401, 403].includes(error.status);
    if (isAboutAccount || (message.startsWith("spec: ") && !this.jobFile())) return error;
    if (this.jobFile()) return new FieldError("files", message);
    const [claimant] = [...this.fields.all].find(([, field]) => field.claimsError?.(message)) ?? [];
    const key = claimant?.key ?? this.kind.keyForError?.(message);
    const startsWithKey = [...this.fields.all.keys()].some((option) => message.startsWith(`${option.key}: `));
    return startsWithKey ? error : new FieldError(key ?? "files", message);
  }

  /** @param {AbortSignal} signal */
  async start(signal) {
    const { spec, files } = this.gather();
    const stop = new AbortController();
    /** @type {OnProgress} */
    const onProgress = (text, share) =>
      update(
        this.status,
        h("span", {}, text),
        bar(share, text),
        share !== null && button("Stop", () => stop.abort(), { class: "plain" }),
      );
    const warn = (/** @type {Event} */ event) => event.preventDefault();
    addEventListener("beforeunload", warn);
    try {
      const attempt = this.draft.attempt();
      const job = await submit(spec, files, {
        attempt,
        onProgress,
        signal: AbortSignal.any([signal, stop.signal]),
      });
      this.discard();
      go(`jobs/${job.id}`);
    } catch (error) {
      if (signal.aborted)
        return toast("Sending the job was broken off. Its form keeps all that you entered.");
      if (error instanceof Error && error.name !== "AbortError") throw this.placed(error);
    } finally {
      update(this.status);
      removeEventListener("beforeunload", warn);
    }
  }
}

/** @type {Page} */
export function newJobPage({ body, argument, query, signal }) {
  body.classList.add("slim");
  const from = query.get("from");
  const open = async () => {
    if (body.firstChild) return false;
    const earlier = from ? await earlierJob(from, signal) : undefined;
    const name = earlier?.job?.spec.kind ?? (argument || FIRST_KIND);
    const kind = KINDS.get(name);
    if (!kind) throw new Error(`there is no form for a job of the kind ${name}`);
    const origin = earlier ?? { spec: { hosts: session.grid.hosts, ...kind.starter }, files: [] };
    const draft = new Draft(`new ${origin.job?.uid ?? name}`);
    const files = await FileSet.open(draft, origin.files);
    const pathOf = (/** @type {string} */ each) => (each === FIRST_KIND ? "new" : `new/${each}`);
    const choices = tabs(
      "Kind of job",
      [...KINDS].map(([each, { tab }]) => [pathOf(each), tab]),
      pathOf(name),
    );
    const link = h("a", { href: `#/jobs/${origin.job?.id}` }, `job ${origin.job?.id}`);
    body.append(
      heading("New job"),
      origin.job
        ? h("p", {}, "It has the files and the settings of ", link, ", which stays as it is.")
        : choices,
      h("div", { class: "card" }, new JobDraft(name, draft, files, origin).form(signal)),
    );
    return false;
  };
  poll(signal, 0, open, (error) =>
    body.replaceChildren(empty(sentence(error.message), h("a", { href: "#/new" }, "Start a new job"), "h1")),
  );
}
