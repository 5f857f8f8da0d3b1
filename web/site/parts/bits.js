// Small components that several pages share.

import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { showError, toast } from "../lib/live.js";

/**
 * @param {string} title
 * @param {Child[]} beside
 */
export function heading(title, ...beside) {
  return h("div", { class: "heading" }, h("h1", {}, title), h("div", { class: "row" }, beside));
}

/**
 * @param {Child} title
 * @param {Child} beside
 * @param {Child[]} body
 */
export function card(title, beside, ...body) {
  return h(
    "section",
    { class: "card" },
    h("div", { class: "heading" }, h("h2", {}, title), h("div", { class: "row" }, beside)),
    body,
  );
}

/**
 * @param {string} title
 * @param {Child} next What to do about it.
 * @param {"h1" | "h2" | "h3"} level
 */
export function empty(title, next, level = "h3") {
  return h("div", { class: "empty" }, h(level, {}, title), h("p", {}, next));
}

/** @param {string} state */
export function badge(state) {
  return h("span", { class: `badge ${state}` }, state);
}

/**
 * @param {string} label
 * @param {Child} value
 * @param {Child} [remark]
 */
export function figure(label, value, remark) {
  return h(
    "div",
    { class: "figure" },
    h("dt", {}, label),
    h("dd", {}, value, remark && h("small", {}, remark)),
  );
}

/**
 * @param {number | null} share Null while it is unknown.
 * @param {string} label
 */
export function bar(share, label) {
  const now = share === null ? null : Math.floor(share * 100);
  return h("div", {
    class: "bar",
    role: "progressbar",
    "aria-label": label,
    "aria-valuenow": now,
    "--share": share ?? 1,
  });
}

/**
 * A button that ignores clicks while its action runs, and shows the error if the action fails.
 * @param {string} text
 * @param {() => unknown} action
 * @param {Attributes} attributes
 */
export function button(text, action, attributes = {}) {
  /** @param {Event} event */
  const onclick = async ({ currentTarget }) => {
    if (!(currentTarget instanceof HTMLElement) || busy.has(currentTarget)) return;
    busy.add(currentTarget);
    try {
      await action();
    } catch (error) {
      showError(/** @type {Error} */ (error));
    }
    busy.delete(currentTarget);
  };
  return h("button", { type: "button", onclick, ...attributes }, text);
}

/** @type {WeakSet<HTMLElement>} */
const busy = new WeakSet();

/**
 * Text with a button that copies it.
 * @param {string} text
 * @param {string} what
 */
export function copyable(text, what) {
  const copy = async () => {
    // Browsers offer the clipboard API only in a secure context.
    if (!navigator.clipboard) return toast("Select the text, and copy it from the menu.");
    await navigator.clipboard.writeText(text);
    toast("Copied.");
  };
  return h(
    "div",
    { class: "copyable" },
    h("code", {}, text),
    button("Copy", copy, { "aria-label": `Copy ${what}` }),
  );
}

/**
 * A table. On a narrow screen each row becomes a block with labelled cells. A heading that starts with ">"
 * marks a column of numbers, and an empty heading marks a column of buttons.
 * @param {string[]} headings
 * @param {{key: string | number, cells: Child[]}[]} rows
 */
export function table(headings, rows) {
  const columns = headings.map((text) => ({
    label: text.replace(">", ""),
    kind: text ? text.startsWith(">") && "number" : "actions",
  }));
  return h(
    "table",
    {},
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        columns.map(({ label, kind }) =>
          h("th", { scope: "col", class: kind }, label || h("span", { class: "unseen" }, "Actions")),
        ),
      ),
    ),
    h(
      "tbody",
      {},
      rows.map(({ key, cells }) =>
        h(
          "tr",
          { "data-key": key },
          cells.map((cell, at) =>
            h("td", { class: columns[at].kind, "data-label": columns[at].label }, h("div", {}, cell)),
          ),
        ),
      ),
    ),
  );
}

/**
 * @param {string} label
 * @param {[string, string][]} choices Each tab's path and text.
 * @param {string} current
 */
export function tabs(label, choices, current) {
  const links = choices.map(([path, text]) =>
    h("a", { href: `#/${path}`, "aria-current": path === current && "page" }, text),
  );
  return h("nav", { class: "tabs", "aria-label": label }, links);
}

/**
 * @param {string} label
 * @param {string[]} choices
 * @param {string} chosen
 * @param {(choice: string) => void} choose
 */
export function switcher(label, choices, chosen, choose) {
  const buttons = choices.map((choice) =>
    button(choice, () => choose(choice), { "aria-pressed": `${choice === chosen}` }),
  );
  return h("div", { class: "switcher", role: "group", "aria-label": label }, buttons);
}

/** Renders text, with the parts between backticks as code. */
export function prose(text = "") {
  return text.split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part));
}

/**
 * One reason why a job or a host does not work, with its advice.
 * @param {Reason} reason
 */
export function reasonText({ text, advice }) {
  return prose(
    [text, advice]
      .map((part) => (part ? sentence(part) : ""))
      .join(" ")
      .trim(),
  );
}

/**
 * Drops the second click of a double click if the first has changed what is under the pointer. It would
 * otherwise press Resume after Pause, or confirm a dialog that nobody has read.
 */
export function guardAgainstDoubleClicks() {
  /** @type {{target?: Element | null, text?: string | null}} */
  let first = {};
  /** @param {MouseEvent} event */
  const onClick = (event) => {
    const target = event.target instanceof Element ? event.target.closest("a, button") : null;
    if (event.detail < 2) first = { target, text: target?.textContent };
    else if (target && (target !== first.target || target.textContent !== first.text)) {
      event.preventDefault();
      event.stopPropagation();
    }
  };
  addEventListener("click", onClick, { capture: true });
}
