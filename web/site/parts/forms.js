// Forms and dialogs. An error is shown beside its field, and the user's input is kept.

import { h, update } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { isSignedOut, showError } from "../lib/live.js";
import { button, prose } from "./bits.js";

let fieldsMade = 0;

/** An error to show beside the named field. */
export class FieldError extends Error {
  /**
   * @param {string} field
   * @param {string} message
   */
  constructor(field, message) {
    super(message);
    this.field = field;
  }
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {Child} [hint]
 */
export function labelled(label, control, hint) {
  const id = `field-${fieldsMade++}`;
  control.id = id;
  control.setAttribute("aria-describedby", `${id}-mistake ${id}-hint`);
  return h(
    "div",
    { class: "field" },
    h("label", { for: id }, label),
    control,
    h("p", { class: "mistake", id: `${id}-mistake`, role: "alert" }),
    h("small", { id: `${id}-hint` }, hint),
  );
}

/**
 * @param {string} label
 * @param {string} name
 * @param {Attributes} attributes
 * @param {Child} [hint]
 */
export function field(label, name, attributes = {}, hint = null) {
  return labelled(label, h("input", { name, autocomplete: "off", ...attributes }), hint);
}

/**
 * @param {Attributes} attributes
 * @param {(string | [string, string])[]} choices Each a value, or a value and its text.
 * @param {string} [chosen]
 */
export function select(attributes, choices, chosen) {
  const pairs = choices.map((choice) => (typeof choice === "string" ? [choice, choice] : choice));
  return h(
    "select",
    attributes,
    pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

/**
 * @param {HTMLFormElement} form
 * @param {string} key
 */
function labelOf(form, key) {
  const control = form.elements.namedItem(key);
  return control instanceof HTMLElement
    ? control.closest(".field")?.querySelector("label")?.textContent?.split(":")[0]
    : undefined;
}

/**
 * Finds the field that an error is about, and the text to show there. The server starts a message with the key
 * that is wrong, such as `inputs[0].columns: `. Other keys in the text are replaced by their fields' labels.
 * @param {HTMLFormElement} form
 * @param {Error} error
 * @returns {[Element | RadioNodeList | null, string]}
 */
function fieldForError(form, error) {
  const message = error.message.replace(/^spec: /, "");
  const [, path = "", rest = ""] = message.match(/^([\w.[\]]+): (.*)$/s) ?? [];
  const key = [path, path.split(/[.[]/)[0]].find((each) => form.elements.namedItem(each));
  const text = key && !(error instanceof FieldError) ? rest : message;
  /** @type {(whole: string, quoted?: string) => string} */
  const label = (whole, quoted) => {
    const found = labelOf(form, quoted ?? whole);
    return found ? `“${found}”` : whole;
  };
  const control = form.elements.namedItem(error instanceof FieldError ? error.field : (key ?? ""));
  return [
    control,
    text.includes("\n") ? text : text.replace(/`([\w.]+)`|\b[a-z]+(?:_[a-z]+)+\b(?![.`])/g, label),
  ];
}

/**
 * @param {(values: Record<string, string>) => unknown} action
 * @param {Child[]} children
 */
export function form(action, ...children) {
  const general = h("p", { class: "mistake", role: "alert" });
  const element = h("form", { novalidate: true }, children.slice(0, -1), general, children.at(-1));
  /** @type {(control: unknown, text: string) => void} */
  const mark = (control, text) => {
    const place =
      control instanceof HTMLElement &&
      !control.closest("[hidden]") &&
      control.closest(".field")?.querySelector(".mistake");
    update(place || general, text.includes("\n") ? h("samp", {}, text) : prose(sentence(text)));
    if (!place) return;
    control.setAttribute("aria-invalid", "true");
    control.closest("details")?.setAttribute("open", "");
    control.focus();
  };
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    for (const old of element.querySelectorAll(".mistake")) update(old);
    for (const old of element.querySelectorAll("[aria-invalid]")) old.removeAttribute("aria-invalid");
    const invalid = [...element.querySelectorAll("input:invalid")].reverse();
    for (const input of invalid) mark(input, /** @type {HTMLInputElement} */ (input).validationMessage);
    if (invalid.length) return;
    element.ariaBusy = "true";
    try {
      await action(/** @type {Record<string, string>} */ (Object.fromEntries(new FormData(element))));
    } catch (error) {
      if (isSignedOut(error)) showError(error);
      else if (error instanceof Error && error.name !== "AbortError") mark(...fieldForError(element, error));
    }
    element.ariaBusy = null;
  };
  return element;
}

/**
 * @param {string} text
 * @param {string} kind
 */
export function submitButton(text, kind = "primary") {
  return h("button", { type: "submit", class: kind }, text);
}

/**
 * @param {string} title
 * @param {(close: () => void) => Child} body
 * @param {() => void} [onCancel] Called if the user closes it with Escape.
 */
export function dialog(title, body, onCancel) {
  const element = h(
    "dialog",
    { "aria-label": title },
    h("h2", {}, title),
    body(() => element.close()),
  );
  element.oncancel = () => onCancel?.();
  element.onclose = () => element.remove();
  document.body.append(element);
  element.showModal();
}

/**
 * A dialog that stays open until its action has succeeded.
 * @param {string} title
 * @param {Child} body
 * @param {HTMLElement} confirm
 * @param {(values: Record<string, string>) => unknown} action
 * @param {() => void} [onCancel] Called if the user closes it without the action.
 */
export function ask(title, body, confirm, action, onCancel) {
  dialog(
    title,
    (close) => {
      const back = () => {
        onCancel?.();
        close();
      };
      /** @param {Record<string, string>} values */
      const act = async (values) => {
        await action(values);
        close();
      };
      return form(act, body, h("div", { class: "row end" }, button("Back", back), confirm));
    },
    onCancel,
  );
}

/**
 * @param {string} question
 * @param {string} consequence
 * @param {string} verb
 * @param {() => unknown} action
 */
export function confirm(question, consequence, verb, action) {
  ask(question, h("p", {}, consequence), submitButton(verb, "danger"), action);
}

/**
 * Asks a question, and resolves to whether the user has agreed.
 * @param {string} question
 * @param {string} consequence
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
export function isConfirmed(question, consequence, verb) {
  return new Promise((resolve) =>
    ask(
      question,
      h("p", {}, consequence),
      submitButton(verb, "danger"),
      () => resolve(true),
      () => resolve(false),
    ),
  );
}
