// Forms that change something on the server. Each opens with the values in force, sends only what its user has
// changed, and says so if somebody else has changed the same thing meanwhile.

import { Problem } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { Draft } from "../lib/draft.js";
import { poll, toast } from "../lib/live.js";
import { button } from "./bits.js";
import { ask, FieldError, form, submitButton } from "./forms.js";
import { Fields } from "./options.js";

/**
 * @typedef {object} Edit
 * @property {string} name Tells its draft from all others.
 * @property {FormOption[]} options
 * @property {string} [remark] What to say above the fields.
 * @property {Child} [extra] More fields, which are not kept in the draft.
 * @property {() => Promise<Values>} load Reads the values in force.
 * @property {(changes: Values, typed: Record<string, string>) => Promise<unknown>} save
 */

/**
 * Says that a form has opened with its user's earlier input.
 * @param {() => unknown} discard
 */
export function draftNotice(discard) {
  const text = "This has what you entered earlier, and have not sent. ";
  return h("p", { class: "faint" }, text, button("Discard that", discard, { class: "plain" }));
}

/** The fields of an edit, within an element that can be filled afresh. */
class Editor {
  /** @param {Edit} edit */
  constructor(edit) {
    this.edit = edit;
    this.draft = new Draft(edit.name);
    this.fields = new Fields(this.draft, {});
    this.element = h("div", { class: "stack" });
  }

  async load() {
    this.fields = new Fields(this.draft, await this.edit.load());
    const elements = this.edit.options.map((option) => this.fields.add(option).element);
    this.element.replaceChildren(...elements);
    if (this.fields.isEdited()) this.element.prepend(draftNotice(() => this.discard()));
  }

  discard() {
    this.draft.clear();
    return this.load();
  }

  /** @param {Record<string, string>} typed */
  async save(typed) {
    try {
      await this.edit.save(this.fields.changes(), typed);
      this.draft.clear();
    } catch (error) {
      const isConflict = error instanceof Problem && error.status === 409;
      const [, key, what] = (isConflict && error.message.match(/^(\w+): (somebody else .*)$/s)) || [];
      if (!key) throw error;
      this.fields.acknowledge(key, await this.edit.load());
      throw new FieldError(key, `${what}. Send it again to replace that`);
    }
  }
}

/**
 * @param {AbortSignal} signal
 * @param {Edit} edit
 */
export function editForm(signal, edit) {
  const editor = new Editor(edit);
  /** @param {Record<string, string>} typed */
  const save = async (typed) => {
    await editor.save(typed);
    await editor.load();
    toast("Saved.");
  };
  const element = form(save, editor.element, submitButton("Save"));
  element.className = "narrow";
  element.hidden = true;
  poll(signal, 0, async () => {
    if (element.hidden) await editor.load();
    element.hidden = false;
    return false;
  });
  return element;
}

/**
 * @param {string} title
 * @param {string} verb
 * @param {Edit} edit
 */
export async function editDialog(title, verb, edit) {
  const editor = new Editor(edit);
  await editor.load();
  const body = [edit.remark && h("p", {}, edit.remark), editor.element, edit.extra];
  ask(
    title,
    body,
    submitButton(verb),
    (typed) => editor.save(typed),
    () => editor.draft.clear(),
  );
}

/**
 * A dialog that makes something. `create` gets a key that stays the same until it has succeeded.
 * @param {string} title
 * @param {string} verb
 * @param {FormOption[]} options
 * @param {(values: Values, key: string) => Promise<unknown>} create
 */
export function createDialog(title, verb, options, create) {
  const draft = new Draft(title);
  const fields = new Fields(draft, {});
  const send = async () => {
    await create(fields.read(), draft.attempt());
    draft.clear();
  };
  ask(
    title,
    options.map((option) => fields.add(option).element),
    submitButton(verb),
    send,
    () => draft.clear(),
  );
}
