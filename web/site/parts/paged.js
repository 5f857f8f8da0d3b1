// A list that shows one page at a time, and keeps it up to date.

import { get, withQuery } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { poll } from "../lib/live.js";
import { button } from "./bits.js";
import { select } from "./forms.js";

const TYPING_MS = 200;

/**
 * @template {{items: unknown[], next: number | null}} P
 * @param {AbortSignal} signal
 * @param {{path: string, limit: number, pauseMs?: number, query?: URLSearchParams, shouldContinue?: () => boolean}} list
 * @param {(page: P) => Child} show
 */
export function paged(signal, { path, limit, pauseMs = 5000, query, shouldContinue = () => true }, show) {
  const element = h("div", { class: "paged" });
  /** The cursors of the pages after the first, up to this one. */
  const cursors = /** @type {number[]} */ ([]);
  const wanted = () => withQuery(path, { limit, cursor: cursors.at(-1), ...Object.fromEntries(query ?? []) });
  /** @param {number | null} next */
  const turnPage = (next) => {
    if (next === null) cursors.pop();
    else if (cursors.at(-1) !== next) cursors.push(next);
    refresh();
  };
  const refresh = poll(signal, pauseMs, async () => {
    const asked = wanted();
    const mayChange = shouldContinue();
    /** @type {P} */
    const page = await get(asked, signal);
    if (asked !== wanted()) return;
    const isOnlyPage = cursors.length === 0 && page.next === null;
    update(
      element,
      page.items.length || !cursors.length ? show(page) : h("p", { class: "empty" }, "There are no more."),
      !isOnlyPage &&
        h(
          "div",
          { class: "row pager" },
          button("Previous", () => turnPage(null), { disabled: cursors.length === 0 }),
          h("span", {}, `Page ${cursors.length + 1}`),
          button("Next", () => turnPage(page.next), { disabled: page.next === null }),
        ),
    );
    return mayChange;
  });

  /**
   * Sets a filter. Filters are stored in the URL, so that the Back button restores them.
   * @param {string} name
   * @param {string} value
   */
  const filter = (name, value) => {
    if (signal.aborted) return;
    if (value) query?.set(name, value);
    else query?.delete(name);
    history.replaceState(null, "", `${location.hash.split("?")[0]}?${query}`);
    cursors.length = 0;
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
