// A kernel's source with line numbers, and a compiler's messages at their lines: to read, and to edit.

import { h, update } from "../lib/dom.js";
import { readText } from "../lib/file-set.js";
import { button } from "./bits.js";
import { isConfirmed, labelled } from "./forms.js";

const NEW_NAME = "kernel.cl";

/**
 * The messages in a log that are about lines of one file, by line number. Compilers write `FILE:LINE:COLUMN: `,
 * and NVIDIA's `FILE(LINE): `.
 * @param {string} name
 * @param {string} log
 */
function diagnostics(name, log) {
  /** @type {Map<number, string>} */
  const found = new Map();
  for (const line of log.split("\n")) {
    const [, before, after] =
      ` ${line}`.match(new RegExp(`^(.*?[ "])${name.replace(/\W/g, "\\$&")}([:(]\\d.*)`)) ?? [];
    const [, number, message] = after?.match(/^[:(](\d+)(?::\d+)?\)?[^:]*:\s*(.+)/) ?? [];
    const isRemark = /\b(warning|note):/.test(`${before}${message}`);
    if (number && !isRemark && !found.has(Number(number)))
      found.set(Number(number), message.replace(/^error: /, ""));
  }
  return found;
}

/**
 * @param {string} source
 * @param {Map<number, string>} messages
 */
function numberedLines(source, messages) {
  return source.split("\n").map((line, at) => {
    const message = messages.get(at + 1);
    return h("div", { class: message && "wrong" }, h("span", {}, line), message && h("em", {}, message));
  });
}

/**
 * @param {string} name
 * @param {string} source
 * @param {string | null} log
 */
export function sourceListing(name, source, log) {
  const lines = numberedLines(source.replace(/\n$/, ""), diagnostics(name, log ?? ""));
  return h(
    "div",
    { class: "listing", tabindex: 0, role: "group", "aria-label": `The source, ${name}` },
    lines,
  );
}

class SourceEditor {
  /**
   * @param {string} name
   * @param {string} source
   * @param {(source: string) => void} keep
   */
  constructor(name, source, keep) {
    this.name = name;
    this.keep = keep;
    /** @type {Map<number, string>} */
    this.messages = new Map();
    this.lineCount = 0;
    const plain = { spellcheck: "false", autocapitalize: "none", wrap: "off" };
    this.input = h("textarea", { name: "source", class: "code", rows: 14, ...plain });
    this.input.value = source;
    this.backdrop = h("div", { class: "listing", "aria-hidden": "true" });
    this.list = h("ul", { class: "diagnostics" });
    this.input.oninput = () => this.onEdit();
    this.input.onscroll = () => this.backdrop.scrollTo(this.input.scrollLeft, this.input.scrollTop);
  }

  onEdit() {
    this.keep(this.input.value);
    // Once lines have been added or removed, the messages would be at the wrong ones.
    if (this.input.value.split("\n").length !== this.lineCount) this.messages.clear();
    this.show();
  }

  /** @param {string} log */
  showErrors(log) {
    this.messages = diagnostics(this.name, log);
    this.show();
  }

  show() {
    const lines = numberedLines(this.input.value, this.messages);
    this.lineCount = lines.length;
    update(this.backdrop, lines);
    const entry = (/** @type {[number, string]} */ [line, message]) =>
      h(
        "li",
        {},
        button(`Line ${line}`, () => this.goTo(line), { class: "plain" }),
        " ",
        message,
      );
    update(this.list, [...this.messages].map(entry));
  }

  /** @param {number} line */
  goTo(line) {
    const lines = this.input.value.split("\n");
    const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    this.input.focus();
    this.input.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
    this.input.scrollTop = ((line - 4) * this.input.scrollHeight) / lines.length;
  }
}

/**
 * The option `source`, as an editor. A `.cl` file that is added opens in it, unless that would replace the user's
 * own text. It then stays among the files, where the source can include it.
 * @param {string} label
 * @param {string} hint
 * @param {string} starter
 * @returns {FormOption}
 */
export function sourceOption(label, hint, starter) {
  /** @type {FormOption["build"]} */
  const build = (_, { value, typed, keep, job }) => {
    const { files, source: original, error } = /** @type {JobContext} */ (job);
    const name = `${value ?? NEW_NAME}`;
    const editor = new SourceEditor(name, typed ?? original ?? starter, keep);
    const { input } = editor;
    editor.showErrors(input.value === original ? (error ?? "") : "");
    /** @param {string} chosen */
    const open = async (chosen) => {
      const text = await readText(/** @type {Blob} */ (files.files.get(chosen)));
      const question = `Replace the source with ${chosen}?`;
      const isOwn = ![starter, text, ""].includes(input.value);
      if (isOwn && !(await isConfirmed(question, "What is in the editor now is lost.", "Replace"))) return;
      input.value = text;
      editor.onEdit();
      files.remove([chosen]);
    };
    const offers = h("div", { class: "row" });
    const sources = () => files.names(/\.cl$/i).filter((each) => files.files.get(each) instanceof Blob);
    const offer = () =>
      update(
        offers,
        sources().map((each) => button(`Open ${each} in the editor`, () => open(each))),
      );
    files.listeners.push((added) => {
      const [only, other] = sources();
      if (added.includes(only) && !other && input.value === starter) open(only);
      else offer();
    });
    offer();

    const element = labelled(label, input, hint);
    const frame = h("div", { class: "editor" }, editor.backdrop);
    input.replaceWith(frame, editor.list, offers);
    frame.append(input);
    element.classList.add("wide");
    return {
      element,
      isSet: () => true,
      read: () => name,
      addFiles: (all) => all.set(name, new Blob([input.value])),
      claimsError(message) {
        editor.showErrors(message);
        return message.startsWith(name) || message.includes("`iteration`");
      },
    };
  };
  return { key: "source", label, build };
}
