// Submits a job. Large files are uploaded first, under their hashes, so that an interrupted upload can resume
// and a file that the server already has is not sent again.

import { address, get, headersFor, Problem, randomKey, request } from "./api.js";
import { hash } from "./blake3.js";
import { toJson } from "./json.js";
import { withRetries } from "./live.js";

const LARGE_BYTES = 256 << 10;
/** The server limits the size of a form field, so each names at most this many stored files. */
const STORED_IN_A_FIELD = 40;
/** Files are uploaded in pieces, since a proxy may limit the size of a request. */
const PIECE_BYTES = 16 << 20;

/**
 * Sends a request with `XMLHttpRequest`, which unlike `fetch` reports upload progress.
 * @param {string} method
 * @param {string} path
 * @param {{body: Blob | FormData, key?: string, signal: AbortSignal, onProgress: (share: number) => void}} options
 * @returns {Promise<Reply>}
 */
function send(method, path, { body, key, signal, onProgress }) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open(method, address(path));
    for (const [name, value] of Object.entries(headersFor(path, { key }))) call.setRequestHeader(name, value);
    call.upload.onprogress = ({ loaded, total }) => onProgress(loaded / (total || 1));
    call.onloadend = () => {
      if (signal.aborted) reject(signal.reason);
      else if (call.status >= 200 && call.status < 300) resolve(JSON.parse(call.responseText));
      else reject(new Problem(call.status, call.responseText));
    };
    signal.addEventListener("abort", () => call.abort());
    call.send(body);
  });
}

/**
 * Throws if a file has changed since it was chosen. Uploading it would fail like a network error, and be
 * retried for ever.
 * @param {[string, Blob]} entry
 */
async function requireReadable([name, file]) {
  await file
    .slice(0, 1)
    .arrayBuffer()
    .catch(() => {
      throw new Error(`${name} has changed or gone since it was chosen; add it again`);
    });
}

/**
 * @param {[string, Blob]} entry
 * @param {AbortSignal} signal
 * @param {OnProgress} onProgress
 */
async function sendAhead(entry, signal, onProgress) {
  const [name, file] = entry;
  const digest = await hash(file, (done) => {
    signal.throwIfAborted();
    onProgress(`Reading ${name}`, done / file.size);
  });
  await withRetries(async () => {
    await requireReadable(entry);
    /** @type {FileStatus} */
    let known = await get(`files/${digest}`, signal);
    while (!known.stored) {
      const offset = known.bytes;
      const body = file.slice(offset, offset + PIECE_BYTES);
      known = await send("PUT", `files/${digest}?size=${file.size}&offset=${offset}`, {
        body,
        signal,
        onProgress: (share) => onProgress(`Sending ${name}`, (offset + share * body.size) / file.size),
      }).catch((error) => {
        // An interrupted request may have moved the offset meanwhile. Retry, which reads the offset again.
        throw error instanceof Problem && error.status === 409 ? new Problem(0) : error;
      });
    }
  }, signal);
  return digest;
}

/**
 * @param {object | File} spec The spec, or a job file.
 * @param {Map<string, JobFile>} files
 * @param {{attempt: string, signal: AbortSignal, onProgress: OnProgress}} options `attempt` is a random text.
 *   Sending the same job with the same text again makes no second job.
 * @returns {Promise<JobStatus>}
 */
export async function submit(spec, files, { attempt, signal, onProgress }) {
  const form = new FormData();
  const specFile = spec instanceof File ? spec : new Blob([toJson(spec)]);
  form.append("spec", spec instanceof File ? spec : toJson(spec));
  /** @type {[string, string][]} */
  const stored = [];
  /** @type {BlobPart[]} */
  const contents = [attempt, specFile];
  for (const [name, file] of files) {
    if (!(file instanceof Blob)) {
      stored.push([name, file.digest]);
      continue;
    }
    await requireReadable([name, file]);
    if (file.size > LARGE_BYTES) stored.push([name, await sendAhead([name, file], signal, onProgress)]);
    else {
      form.append("file", file, name);
      contents.push(name, file);
    }
  }
  for (let at = 0; at < stored.length; at += STORED_IN_A_FIELD)
    form.append("stored", JSON.stringify(Object.fromEntries(stored.slice(at, at + STORED_IN_A_FIELD))));
  if (spec instanceof File) await requireReadable([spec.name, spec]);
  const key = await hash(new Blob([...contents, JSON.stringify(stored)]), () => {});
  return withRetries(async () => {
    if (spec instanceof File) await requireReadable([spec.name, spec]);
    return send("POST", "jobs", {
      body: form,
      key,
      signal,
      onProgress: (share) =>
        share < 1 ? onProgress("Sending the job", share) : onProgress("Checking the files", null),
    });
  }, signal);
}

/** @param {AbortSignal} signal */
export async function submitSample(signal) {
  const scene = await request("GET", "sample.glb", { signal }, (reply) => reply.blob());
  const spec = { kind: "render", name: "Sample scene", scene: "sample.glb", size: "960x540", samples: 64 };
  return submit(spec, new Map([[spec.scene, scene]]), { attempt: randomKey(), signal, onProgress: () => {} });
}
