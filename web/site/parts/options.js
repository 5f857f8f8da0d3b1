// The sorts of option that a form can have, and `Fields`, which shows some options and reads them.

import { h } from "../lib/dom.js";
import { readNumber } from "../lib/format.js";
import { toJson, Verbatim } from "../lib/json.js";
import { FieldError, labelled, select } from "./forms.js";

/**
 * Makes a field of a control whose value is text.
 * @param {FormOption} option
 * @param {FieldContext} context
 * @param {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} control
 * @returns {Field}
 */
function fieldOf(
  { key, label, hint, required, usual, show = String, parse },
  { value, typed, keep },
  control,
) {
  control.name = key;
  const text = typed ?? (value === undefined || value === null ? undefined : show(value));
  if (text !== undefined) control.value = text;
  for (const type of ["input", "change"]) control.addEventListener(type, () => keep(control.value));
  return {
    element: labelled(label, control, hint),
    isSet: () => !["", usual].includes(control.value.trim()),
    read() {
      const text = control.value.trim();
      if (text) return parse ? parse(text) : text;
      if (required) throw new Error("fill this in");
      return undefined;
    },
  };
}

/** @type {(key: string, label: string, details?: OptionDetails & {mode?: string}) => FormOption} */
export function text(key, label, details = {}) {
  /** @type {FormOption["build"]} */
  const build = (option, context) => {
    const { placeholder = option.usual, suggestions } = option;
    const list = suggestions && `suggestions-${key}`;
    const input = h("input", { placeholder, list, inputmode: details.mode, autocomplete: "off" });
    const field = fieldOf(option, context, input);
    if (suggestions)
      input.after(
        h(
          "datalist",
          { id: list },
          suggestions.map((value) => h("option", { value })),
        ),
      );
    return field;
  };
  return { key, label, build, ...details };
}

// A number is typed as text, because a browser's own number field drops a decimal comma and reads 0,30 as 30.

/** @type {(key: string, label: string, details?: OptionDetails) => FormOption} */
export function integer(key, label, details) {
  return text(key, label, { parse: (typed) => new Verbatim(readNumber(typed, true)), ...details });
}

/** @type {(key: string, label: string, details?: OptionDetails) => FormOption} */
export function decimal(key, label, details) {
  const show = (/** @type {unknown} */ value) => `${Number(value)}`;
  return text(key, label, { show, parse: (typed) => Number(readNumber(typed, false)), ...details });
}

/**
 * Several numbers with commas or spaces between them.
 * @type {(key: string, label: string, length: number | null, details: OptionDetails & {placeholder: string}) => FormOption}
 */
export function numbers(key, label, length, details) {
  /** @param {string} typed */
  const parse = (typed) => {
    const list = typed.split(/\s*,\s*|\s+/).map((part) => (part ? Number(part) : Number.NaN));
    if (list.length === (length ?? list.length) && list.every(Number.isFinite)) return list;
    throw new Error(`give ${length ?? "some"} numbers with decimal points, as ${details.placeholder}`);
  };
  const show = (/** @type {unknown} */ list) => /** @type {unknown[]} */ (list).map(Number).join(", ");
  return text(key, label, { parse, show, ...details });
}

/** @type {(key: string, label: string, details?: OptionDetails & {rows?: number, isCode?: boolean}) => FormOption} */
export function lines(key, label, details = {}) {
  /** @type {FormOption["build"]} */
  const build = (option, context) => {
    const code = details.isCode ? { class: "code", spellcheck: "false" } : {};
    const field = fieldOf(option, context, h("textarea", { rows: details.rows ?? 4, ...code }));
    field.element.classList.add("wide");
    return field;
  };
  return { key, label, build, ...details };
}

/**
 * One of some choices, of which the first is the default.
 * @type {(key: string, label: string, choices: (string | [string, string])[], details?: OptionDetails) => FormOption}
 */
export function choice(key, label, choices, details) {
  const usual = [choices[0]].flat()[0];
  return {
    key,
    label,
    usual,
    build: (option, context) => fieldOf(option, context, select({}, choices)),
    ...details,
  };
}

/** @type {(key: string, label: string) => FormOption} */
export function flag(key, label) {
  /** @type {FormOption["build"]} */
  const build = (_, { value, typed, keep }) => {
    const box = h("input", { type: "checkbox", name: key, checked: `${typed ?? value}` === "true" });
    box.onchange = () => keep(`${box.checked}`);
    const mistake = h("p", { class: "mistake", role: "alert" });
    const element = h("div", { class: "field wide" }, h("label", { class: "check" }, box, label), mistake);
    return { element, isSet: () => box.checked, read: () => box.checked || undefined };
  };
  return { key, label, build, empty: false };
}

/** The fields of one form. What the user enters is kept in a draft. */
export class Fields {
  /**
   * @param {import("../lib/draft.js").Draft} draft
   * @param {Values} values What the form opens with.
   * @param {JobContext} [job]
   */
  constructor(draft, values, job) {
    this.draft = draft;
    this.values = values;
    this.job = job;
    /** @type {Map<FormOption, Field>} */
    this.all = new Map();
  }

  /**
   * Makes an option's field.
   * @param {FormOption} option
   */
  add(option) {
    const value = this.#opened(option.key);
    /** @param {string} typed */
    const keep = (typed) => this.#setEdit(option.key, typed, this.#edit(option.key)?.before ?? toJson(value));
    const field = option.build(option, { value, typed: this.#edit(option.key)?.typed, keep, job: this.job });
    this.all.set(option, field);
    return field;
  }

  /** Whether the user has entered anything. */
  isEdited() {
    return [...this.all.keys()].some(({ key }) => this.#edit(key));
  }

  /** The values that are not left to their defaults. */
  read() {
    /** @type {Values} */
    const values = {};
    for (const option of this.all.keys()) {
      const value = this.#read(option);
      const [outer, inner] = option.key.split(".");
      if (value !== undefined)
        values[outer] = inner ? { .../** @type {Values} */ (values[outer]), [inner]: value } : value;
    }
    return values;
  }

  /** The values that the user has changed, and under `expect` what each was when they began to. */
  changes() {
    /** @type {Values} */
    const wanted = {};
    /** @type {Values} */
    const expect = {};
    for (const option of this.all.keys()) {
      const before = this.#edit(option.key)?.before;
      const value = before && (this.#read(option) ?? option.empty ?? null);
      if (!before || toJson(value) === before) continue;
      wanted[option.key] = value;
      expect[option.key] = new Verbatim(before);
    }
    return { ...wanted, expect };
  }

  /**
   * Takes these as the values that the user has seen for one key, after they were told of a conflict.
   * @param {string} key
   * @param {Values} values
   */
  acknowledge(key, values) {
    const edit = this.#edit(key);
    if (edit) this.#setEdit(key, edit.typed, toJson(values[key]));
  }

  /** @param {FormOption} option */
  #read(option) {
    try {
      return this.all.get(option)?.read();
    } catch (error) {
      throw error instanceof FieldError
        ? error
        : new FieldError(option.key, /** @type {Error} */ (error).message);
    }
  }

  /** @param {string} key */
  #opened(key) {
    const [outer, inner] = key.split(".");
    return inner ? /** @type {Values | undefined} */ (this.values[outer])?.[inner] : this.values[outer];
  }

  /** @param {string} key */
  #edit(key) {
    return /** @type {{typed: string, before: string} | undefined} */ (this.draft.get(`field ${key}`));
  }

  /**
   * @param {string} key
   * @param {string} typed
   * @param {string} before The value before the first edit, as JSON.
   */
  #setEdit(key, typed, before) {
    this.draft.set(`field ${key}`, { typed, before });
  }
}
