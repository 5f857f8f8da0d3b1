// Files and folders that are dropped on the page, or chosen.

import { h, update } from "../lib/dom.js";
import { bytes, count } from "../lib/format.js";
import { showError } from "../lib/live.js";
import { button } from "./bits.js";
import { labelled } from "./forms.js";

/** Beyond this many files, the list offers to remove them all at once. */
const FEW_FILES = 3;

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
 * @param {AbortSignal} signal
 * @param {string} prompt
 * @param {import("../lib/file-set.js").FileSet} files
 */
export function dropZone(signal, prompt, files) {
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
  const total = h("div", { class: "heading" });
  /** @param {string[]} names */
  const remove = (names) => {
    files.remove(names);
    input.focus();
  };
  /** @param {string} name */
  const row = (name) => {
    const file = files.files.get(name);
    const size = file && bytes(file instanceof Blob ? file.size : file.bytes);
    return h(
      "li",
      { "data-key": name },
      h("span", {}, name),
      size ? h("small", {}, size) : h("strong", {}, "Too large to keep through a reload: add it again"),
      button("Remove", () => remove([name]), { class: "plain", "aria-label": `Remove ${name}` }),
    );
  };
  const show = () => {
    const names = [...files.lost, ...files.names()];
    update(list, names.map(row));
    update(
      total,
      names.length > FEW_FILES && [
        h("small", {}, count(names.length, "file")),
        button("Remove all", () => remove(names), { class: "plain" }),
      ],
    );
  };
  files.listeners.push(show);
  /** @param {Iterable<[string, File]> | AsyncIterable<[string, File]>} found */
  const add = (found) => files.add(found).catch(showError);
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

  const element = labelled("Files", input);
  input.after(area, list, total);
  show();
  return element;
}
