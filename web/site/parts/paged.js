// A list that shows one page at a time, and keeps it up to date.

import { get, withQuery } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { keepLooking } from "../lib/live.js";
import { button } from "./bits.js";
import { select } from "./forms.js";

const TYPING_MS = 200;

/**
 * @template {{items: unknown[], next: number | null}} P
 * @param {AbortSignal} signal
 * @param {{path: string, limit: number, pauseMs?: number, query?: URLSearchParams, goesOn?: () => boolean}} list
 * @param {(page: P) => Child} show
 */
export function paged(signal, { path, limit, pauseMs = 5000, query, goesOn = () => true }, show) {
  const element = h("div", { class: "paged" });
  /** The cursors of the pages after the first, up to this one. */
  const trail = /** @type {number[]} */ ([]);
  const wanted = () => withQuery(path, { limit, cursor: trail.at(-1), ...Object.fromEntries(query ?? []) });
  /** @param {number | null} next */
  const turn = (next) => {
    if (next === null) trail.pop();
    else if (trail.at(-1) !== next) trail.push(next);
    refresh();
  };
  const refresh = keepLooking(signal, pauseMs, async () => {
    const [asked, mayChange] = [wanted(), goesOn()];
    /** @type {P} */
    const page = await get(asked, signal);
    if (asked !== wanted()) return;
    const isOnlyPage = trail.length === 0 && page.next === null;
    update(
      element,
      page.items.length || !trail.length ? show(page) : h("p", { class: "empty" }, "There are no more."),
      !isOnlyPage &&
        h(
          "div",
          { class: "row pager" },
          button("Previous", () => turn(null), { disabled: trail.length === 0 }),
          h("span", {}, `Page ${trail.length + 1}`),
          button("Next", () => turn(page.next), { disabled: page.next === null }),
        ),
    );
    return mayChange;
  });

  /**
   * Filters are kept in the address, so that going back finds them.
   * @param {string} name
   * @param {string} value
   */
  const filter = (name, value) => {
    if (signal.aborted) return;
    if (value) query?.set(name, value);
    else query?.delete(name);
    history.replaceState(null, "", `${location.hash.split("?")[0]}?${query}`);
    trail.length = 0;
    refresh();
  };
  /** @param {string} label */
  const search = (label) => {
    const input = h("input", {
      type: "search",
      placeholder: label,
      "aria-label": label,
      value: query?.get("q"),
    });
    let timer = 0;
    input.oninput = () => {
      clearTimeout(timer);
      timer = setTimeout(() => filter("q", input.value), TYPING_MS);
    };
    return input;
  };
  /**
   * @param {string} name
   * @param {string[]} values
   */
  const choice = (name, values) => {
    const input = select(
      { "aria-label": `Filter by ${name}` },
      [["", `Any ${name}`], ...values],
      query?.get(name) ?? "",
    );
    input.onchange = () => filter(name, input.value);
    return input;
  };
  return { element, refresh, search, choice };
}
