// What a job was made from: its source, and its files to download.

import { address, get, request, withQuery } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { readText } from "../lib/file-set.js";
import { bytes, sentence } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { card } from "../parts/bits.js";
import { sourceListing } from "../parts/source.js";

/**
 * @param {number} id
 * @param {string} [file] Without it, all of them as a zip.
 */
function downloadPath(id, file) {
  return withQuery(`jobs/${id}/inputs/download`, { file });
}

/**
 * The text of a job's source, if it has one.
 * @param {JobStatus} job
 * @param {AbortSignal} signal
 */
export async function sourceOf({ id, spec }, signal) {
  if (!("source" in spec)) return undefined;
  return readText(await request("GET", downloadPath(id, spec.source), { signal }, (reply) => reply.blob()));
}

/**
 * @param {AbortSignal} signal
 * @param {() => JobStatus} job
 */
export function inputsCard(signal, job) {
  const { id, spec } = job();
  const body = h("div", { class: "stack" });
  /** @param {InputFile} file */
  const row = ({ name, bytes: size }) =>
    h(
      "li",
      {},
      h("span", {}, h("a", { href: address(downloadPath(id, name)), download: true }, name)),
      h("small", {}, bytes(size)),
    );
  const show = async () => {
    /** @type {[JobInputs, string | undefined]} */
    const [{ files }, source] = await Promise.all([
      get(`jobs/${id}/inputs`, signal),
      sourceOf(job(), signal),
    ]);
    update(
      body,
      "source" in spec &&
        sourceListing(spec.source, source ?? "", job().error ?? job().trouble?.latest ?? null),
      files.length > 0 && h("ul", { class: "files" }, files.map(row)),
    );
    return false;
  };
  const refresh = poll(signal, 0, show, (error) => update(body, h("p", {}, sentence(error.message))));
  const all = h("a", { href: address(downloadPath(id)), download: true }, "Download them with a job file");
  return { element: card("Its inputs", all, body), refresh };
}
