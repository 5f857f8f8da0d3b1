// A list that shows one page at a time, and keeps it up to date.

import { call, withQuery } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { poll } from "../lib/live.js";
import { button } from "./bits.js";
import { select } from "./forms.js";

const TYPING_MS = 200;

/**
 * @template {{items: unknown[], next: number | null}} P
 * @param {AbortSignal} signal
 * @param {{path: string, limit: number, pauseMs?: number, query?: URLSearchParams, token?: string, shouldContinue?: () => boolean, onError?: (error: Error) => void}} list
 *   With `query`, the filters and the page are kept in the URL, so that Back and a reload restore them.
 * @param {(page: P) => Child} show
 */
export function paged(signal, list, show) {
  const { path, limit, pauseMs = 5000, query, token, shouldContinue = () => true } = list;
  const element = h("div", { class: "paged" });
  /** The cursors of the pages after the first, up to this one. */
  const cursors = query?.get("after")?.split(",").map(Number).filter(Number.isSafeInteger) ?? [];
  query?.delete("after");
  const wanted = () => withQuery(path, { ...Object.fromEntries(query ?? []), limit, cursor: cursors.at(-1) });
  const onMove = () => {
    if (query && !signal.aborted) {
      const parameters = { ...Object.fromEntries(query), after: cursors.join() };
      history.replaceState(null, "", withQuery(location.hash.split("?")[0], parameters).replace(/\?$/, ""));
    }
    refresh();
  };
  /** @param {number | null} next */
  const turnPage = (next) => {
    if (next === null) cursors.pop();
    else if (cursors.at(-1) !== next) cursors.push(next);
    onMove();
  };
  const refresh = poll(
    signal,
    pauseMs,
    async () => {
      const asked = wanted();
      const mayChange = shouldContinue();
      /** @type {P} */
      const page = await call("GET", asked, { signal, token });
      if (asked !== wanted()) return;
      // Everything on this page has been deleted, or no longer matches.
      if (!page.items.length && cursors.length) return turnPage(null);
      const isOnlyPage = cursors.length === 0 && page.next === null;
      update(
        element,
        show(page),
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
    },
    list.onError,
  );

  /**
   * @param {string} name
   * @param {string} value
   */
  const filter = (name, value) => {
    if (signal.aborted) return;
    if (value) query?.set(name, value);
    else query?.delete(name);
    cursors.length = 0;
    onMove();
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
