// The form for writing a kernel in the page. The draft is kept, so that it can be edited and run again.

import { h, update } from "../lib/dom.js";
import { rerender } from "../lib/session.js";
import { Verbatim } from "../lib/submit.js";
import { dropZone } from "../parts/drop.js";
import { checkbox, FieldError, field, labelled, select } from "../parts/forms.js";

const SOURCE_NAME = "kernel.cl";
const STARTER = {
  source: `// Runs once for each i, in any order. \`out\` starts as zeros.
void iteration(ulong i, __global float *out) {
    ig_random random = ig_random_for(i);
    out[0] = SCALE * sqrt((float)i);
    out[1] = ig_normal(&random);
}
`,
  iterations: "100000",
  type: "f32",
  output: "2",
  reduce: "",
  params: "SCALE = 0.5",
  headings: "",
  job: 0,
};

/** The chosen files. They are module state, so that they survive navigating to another page. */
const files = /** @type {Map<string, File>} */ (new Map());
const sliced = /** @type {Set<string>} */ (new Set());
/** The CSV options that the user has entered, by file name. */
const csvOptions = /** @type {Map<string, {columns?: string, header?: string, decimal?: string}>} */ (
  new Map()
);

/** @returns {typeof STARTER} */
function draft() {
  return { ...STARTER, ...JSON.parse(sessionStorage.kernel ?? "{}") };
}

/** @param {Partial<typeof STARTER>} change */
function keep(change) {
  sessionStorage.kernel = JSON.stringify({ ...draft(), ...change });
}

/** @param {number} job */
export function isDraftOf(job) {
  return draft().job === job;
}

/**
 * Parses lines of `NAME = value`. Each value is sent as typed, since in a kernel 2.0 differs from 2.
 * @param {string} text
 */
function constants(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return Object.fromEntries(
    lines.map((line) => {
      const [, name, value] = line.match(/^\s*(\w+)\s*=(.*)$/) ?? [];
      try {
        JSON.parse(value);
        return [name, new Verbatim(value)];
      } catch {
        throw new FieldError("params", `write “${line.trim()}” as NAME = 1.5, NAME = true or NAME = [1, 2]`);
      }
    }),
  );
}

function arrays() {
  return [...files.keys()].filter((name) => /\.(npy|csv|tsv)$/i.test(name));
}

/** @param {string} text Names with commas between them. */
function names(text) {
  return text.trim() ? text.split(",").map((name) => name.trim()) : undefined;
}

/** @param {string} file */
function tableFields(file) {
  const options = csvOptions.get(file) ?? {};
  csvOptions.set(file, options);
  /** @type {(key: keyof typeof options) => Attributes} */
  const into = (key) => ({
    onchange: (/** @type {Event} */ { target }) => {
      options[key] = /** @type {HTMLInputElement} */ (target).value;
    },
  });
  /** @type {(label: string, key: "header" | "decimal", choices: [string, string][]) => Child} */
  const choice = (label, key, choices) =>
    labelled(label, select(into(key), [["", "Automatic"], ...choices], options[key]));
  return h(
    "div",
    { class: "columns", "data-key": `reading ${file}` },
    labelled(
      `Columns of ${file}`,
      h("input", { ...into("columns"), value: options.columns, placeholder: "All" }),
    ),
    choice("Its first row", "header", [
      ["true", "A heading"],
      ["false", "Data"],
    ]),
    choice("Its decimal mark", "decimal", [
      [".", "A point"],
      [",", "A comma"],
    ]),
  );
}

/** @param {string} file */
function input(file) {
  const { columns = "", header, decimal } = csvOptions.get(file) ?? {};
  return {
    file,
    slice: sliced.has(file),
    columns: names(columns)?.map((name) => (/^\d+$/.test(name) && header !== "true" ? Number(name) : name)),
    header: header ? header === "true" : undefined,
    decimal: decimal || undefined,
  };
}

/** @param {string} text */
function editor(text) {
  const source = h(
    "textarea",
    { name: "source", class: "code", rows: 14, spellcheck: "false", autocapitalize: "none", wrap: "off" },
    text,
  );
  const numbers = h("pre", { class: "numbers", "aria-hidden": "true" });
  const follow = () => {
    update(
      numbers,
      source.value
        .split("\n")
        .map((_, line) => line + 1)
        .join("\n"),
      "\n\n",
    );
    numbers.scrollTop = source.scrollTop;
  };
  source.oninput = source.onscroll = follow;
  follow();
  const element = labelled(
    "The body of the loop, in OpenCL C",
    source,
    "Each array below is one more parameter, such as __global const float *row.",
  );
  const frame = h("div", { class: "editor" }, numbers);
  source.replaceWith(frame);
  frame.append(source);
  return element;
}

/** @type {JobForm} */
export function kernelForm(visit) {
  const saved = draft();
  const slices = h("div");
  const onChange = () => {
    const [name, file] = [...files].find(([name]) => /\.cl$/i.test(name)) ?? [];
    if (name && file) {
      files.delete(name);
      file.text().then((source) => {
        keep({ source });
        rerender();
      });
    }
    const boxes = arrays().map((name) => {
      const onchange = () => sliced.delete(name) || sliced.add(name);
      const box = checkbox(`Row i of ${name} belongs to iteration i`, {
        checked: sliced.has(name),
        onchange,
        "data-key": name,
      });
      return [box, !/\.npy$/i.test(name) && tableFields(name)];
    });
    update(slices, boxes);
  };
  const texts = h(
    "fieldset",
    {},
    editor(saved.source),
    h(
      "div",
      { class: "columns" },
      field("Iterations", "iterations", {
        type: "number",
        min: 1,
        value: saved.iterations,
        placeholder: "One for each row",
      }),
      labelled(
        "Type of out",
        select({ name: "type" }, ["f32", "f64", "i32", "u32", "i64", "u64", "u8"], saved.type),
      ),
      field("Numbers in out", "output", { type: "number", min: 1, value: saved.output, required: true }),
      labelled(
        "Result",
        select(
          { name: "reduce" },
          [
            ["", "A row for each i"],
            ["sum", "Their sum"],
            ["min", "Their least"],
            ["max", "Their greatest"],
          ],
          saved.reduce,
        ),
      ),
    ),
    labelled(
      "Constants",
      h("textarea", { name: "params", class: "code", rows: 2, spellcheck: "false" }, saved.params),
      "One to a line, as NAME = value.",
    ),
    field(
      "Headings",
      "headings",
      { value: saved.headings },
      "For a CSV result: a name for each number in out, with commas between.",
    ),
  );
  texts.addEventListener("input", ({ target }) => {
    const { name, value } = /** @type {HTMLInputElement} */ (target);
    keep({ [name]: value });
  });

  return {
    fields: [
      texts,
      dropZone(visit, {
        label: "Arrays, if it needs any",
        prompt: "Drop .npy or CSV files, in the order of their parameters",
        files,
        onChange,
      }),
      slices,
    ],
    gather: ({ source, iterations, type, output, reduce, params, headings }) => ({
      spec: {
        kind: "kernel",
        source: SOURCE_NAME,
        iterations: iterations ? Number(iterations) : undefined,
        headings: names(headings),
        output: { type, count: Number(output) },
        reduce: reduce || undefined,
        params: constants(params),
        inputs: arrays().map(input),
      },
      files: new Map([...files, [SOURCE_NAME, new Blob([source])]]),
    }),
    fieldForError: (message) =>
      !message.startsWith(SOURCE_NAME) && arrays().some((name) => message.includes(name))
        ? "files"
        : "source",
    onSubmitted: ({ id }) => keep({ job: id }),
  };
}
