// Files and folders that are dropped on the page, or chosen.

import { h, update } from "../lib/dom.js";
import { bytes, count } from "../lib/format.js";
import { showError } from "../lib/live.js";
import { button } from "./bits.js";
import { labelled } from "./forms.js";

/** The server's limit. */
const MAX_FILES = 4096;
const LISTED = 8;

/**
 * @param {FileSystemEntry} entry
 * @returns {AsyncGenerator<[string, File]>}
 */
async function* filesIn(entry) {
  if (entry.isFile) {
    const file = /** @type {FileSystemFileEntry} */ (entry);
    yield [entry.fullPath.slice(1), await new Promise((resolve, reject) => file.file(resolve, reject))];
    return;
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  for (;;) {
    /** @type {FileSystemEntry[]} */
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return;
    for (const inner of batch.filter(({ name }) => !name.startsWith("."))) yield* filesIn(inner);
  }
}

/**
 * @param {Visit} visit
 * @param {{label: string, prompt: string, files: Map<string, File>, onChange: () => void}} zone
 */
export function dropZone({ signal }, { label, prompt, files, onChange }) {
  const input = h("input", { type: "file", multiple: true, name: "files", class: "unseen" });
  const folder = h("input", { type: "file", webkitdirectory: true, hidden: true });
  const list = h("ul", { class: "files" });
  const area = h(
    "div",
    { class: "drop" },
    h("strong", {}, prompt),
    h(
      "div",
      { class: "row" },
      button("Choose files", () => input.click(), { tabindex: -1 }),
      button("Choose a folder", () => folder.click()),
    ),
    folder,
  );
  const show = () => {
    /** @param {string} [name] */
    const remove = (name) => {
      if (name) files.delete(name);
      else files.clear();
      show();
      input.focus();
    };
    const rows = [...files].slice(0, LISTED).map(([name, file]) =>
      h(
        "li",
        {},
        h("span", {}, name),
        h("small", {}, bytes(file.size)),
        button("Remove", () => remove(name), { class: "plain", "aria-label": `Remove ${name}` }),
      ),
    );
    const more =
      files.size > LISTED &&
      h(
        "li",
        {},
        h("span", {}, `and ${count(files.size - LISTED, "other")}`),
        button("Remove all", () => remove(), { class: "plain" }),
      );
    update(list, rows, more);
    onChange();
  };
  /** @param {Iterable<[string, File]> | AsyncIterable<[string, File]>} found */
  const add = async (found) => {
    try {
      for await (const [path, file] of found) {
        if (/(^|\/)\./.test(path)) continue;
        if (files.size === MAX_FILES) throw new Error(`a job has at most ${count(MAX_FILES, "file")}`);
        // Replace the characters that are special or forbidden in the path of an uploaded file.
        const name = path.replace(/[\p{Cc}:\\"]/gu, "_");
        // A file that is added again on its own has no folder. If just one file has its name, replace that.
        const [sameName, other] = name.includes("/")
          ? []
          : [...files.keys()].filter((known) => `/${known}`.endsWith(`/${name}`));
        files.set(sameName && !other ? sameName : name, file);
      }
    } catch (error) {
      showError(/** @type {Error} */ (error));
    }
    show();
  };
  for (const picker of [input, folder]) {
    picker.onchange = () => {
      add([...(picker.files ?? [])].map((file) => [file.webkitRelativePath || file.name, file]));
      picker.value = "";
    };
  }

  // Handle drops on the whole window, since the browser would open a file that misses the zone.
  /** @param {DragEvent} event */
  const onDrag = (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    area.classList.toggle("over", event.type === "dragover");
    for (const item of event.type === "drop" ? event.dataTransfer.items : []) {
      const entry = item.webkitGetAsEntry();
      const file = item.getAsFile();
      if (entry) add(filesIn(entry));
      else if (file) add([[file.name, file]]);
    }
  };
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"]))
    addEventListener(type, onDrag, { signal });

  const element = labelled(label, input);
  input.after(area, list);
  queueMicrotask(show);
  return element;
}
