// What a user has entered in a form and not yet sent. It is kept in session storage, so it survives Back, a reload
// and signing in again. Each account has its own.

import { randomKey } from "./api.js";
import { session } from "./session.js";

export class Draft {
  /** @param {string} name Tells this form from all others. */
  constructor(name) {
    this.key = `draft ${session.account?.id} ${name}`;
    /** @type {Record<string, unknown>} */
    this.entries = JSON.parse(sessionStorage.getItem(this.key) ?? "{}");
  }

  /** @param {string} name */
  get(name) {
    return this.entries[name];
  }

  /**
   * @param {string} name
   * @param {unknown} value
   */
  set(name, value) {
    this.entries[name] = value;
    try {
      sessionStorage.setItem(this.key, JSON.stringify(this.entries));
    } catch {
      // The storage is full. The form still works, and lasts until the page is left.
    }
  }

  /** A random text that lasts until the draft is cleared. It makes sending the form again harmless. */
  attempt() {
    if (!this.entries.attempt) this.set("attempt", randomKey());
    return `${this.entries.attempt}`;
  }

  clear() {
    this.entries = {};
    sessionStorage.removeItem(this.key);
  }
}
