// A `curl` command for each call of the API.

import { session } from "../lib/session.js";

export const SAMPLE_JOB = 'kind = "render"\nscene = "scene.glb"\nsize = "640x360"\nsamples = 64';

/** The endings of the files that a call may download, by media type. @type {Record<string, string>} */
const ENDINGS = {
  "image/png": "png",
  "application/zip": "zip",
  "model/gltf-binary": "glb",
  "application/octet-stream": "bin",
};

/**
 * The options with which curl accepts the server's own certificate. `-k` drops the check of who has signed it,
 * and the key is checked in its place.
 */
function pinning() {
  const [, fingerprint] = session.grid.address.split("#");
  const bytes = fingerprint?.match(/../g)?.map((digits) => Number.parseInt(digits, 16));
  return bytes ? `-k --pinnedpubkey "sha256//${btoa(String.fromCharCode(...bytes))}"` : "";
}

/**
 * A value of a schema, with only the keys that it requires.
 * @param {Schema} given
 * @param {(schema: Schema) => Schema} resolve
 * @param {string} name
 * @returns {unknown}
 */
function sample(given, resolve, name) {
  const { example, examples, enum: choices, oneOf, properties = {}, required = [], type } = resolve(given);
  const stated = example ?? examples?.[0] ?? choices?.[0];
  if (stated !== undefined) return stated;
  if (oneOf) return sample(oneOf[0], resolve, name);
  const [first] = [type].flat();
  if (first === "object")
    return Object.fromEntries(required.map((key) => [key, sample(properties[key], resolve, key)]));
  return { string: name.toUpperCase(), boolean: true, array: [] }[first ?? ""] ?? 1;
}

/**
 * @param {string} method
 * @param {string} path
 * @param {Operation} operation
 * @param {(schema: Schema) => Schema} resolve
 */
export function curlExample(method, path, { security, parameters = [], requestBody, responses }, resolve) {
  /** @param {string} place */
  const required = (place) =>
    parameters
      .filter((each) => each.in === place && each.required)
      .map(({ name, schema }) => [name, `${sample(schema, resolve, name)}`]);
  const filled = required("path").reduce((text, [name, value]) => text.replace(`{${name}}`, value), path);
  const downloads = Object.keys(responses[200]?.content ?? {});
  const ending = Object.entries(ENDINGS).find(([type]) => downloads.includes(type))?.[1];
  const query = new URLSearchParams(required("query"));
  if (ending === "png" && parameters.some(({ name }) => name === "format")) query.set("format", "png");
  const [type, content] = Object.entries(requestBody?.content ?? {})[0] ?? [];
  const json = () => JSON.stringify(content.example ?? sample(content.schema ?? {}, resolve, ""));
  const words = [
    "curl --fail-with-body -sS",
    pinning(),
    downloads.includes("text/event-stream") && "-N",
    method !== "get" && `-X ${method.toUpperCase()}`,
    security.some((scheme) => Object.keys(scheme).length) && '-H "Authorization: Bearer $TOKEN"',
    ...required("header").map(([name, value]) => `-H "${name}: ${value}"`),
    type === "application/json" && `--json '${json()}'`,
    type === "multipart/form-data" && "-F spec=@job.toml -F file=@scene.glb",
    type?.match(/octet-stream|frame/) && "--data-binary @FILE",
    ending && `-o download.${ending}`,
    `"${session.grid.address.split("#")[0]}${filled}${query.size ? `?${query}` : ""}"`,
  ];
  return words.filter(Boolean).join(" ");
}
