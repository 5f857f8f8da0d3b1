// The admin's limits for trusted PCs.

import { call, get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { poll } from "../lib/live.js";
import { button, card, empty, prose, table } from "../parts/bits.js";
import { createDialog, editDialog } from "../parts/edit-form.js";
import { pairs } from "../parts/list-options.js";
import { text } from "../parts/options.js";

const ABOUT =
  "Trusted PCs take these within seconds. A site's override those for every PC, and a PC's user can set stricter " +
  "ones. Volunteers' PCs are never sent any. The keys are those of `idlegrid-agent limits`, such as `when`, `hours`, " +
  "`shares.cpu`, `allow_custom` and `allow_programs`.";

const limitsOption = () => ({ ...pairs("limits", "Limits", "allow_programs=true"), empty: {} });

/**
 * @param {string | null} site
 * @param {() => void} refresh
 */
function edit(site, refresh) {
  /** @type {Record<string, string>} */
  let shown = {};
  return editDialog(site ? `The limits of ${site}` : "The limits of every trusted PC", "Save", {
    name: `limits of ${site}`,
    options: [limitsOption()],
    async load() {
      /** @type {FleetLimits} */
      const { all, sites } = await get("limits");
      shown = (site ? sites[site] : all) ?? {};
      return { limits: shown };
    },
    // Only the changed keys are sent, so that another admin's changes to others stay.
    async save(changes) {
      const typed = /** @type {Record<string, string>} */ (changes.limits ?? shown);
      const changed = Object.keys({ ...shown, ...typed }).filter((key) => typed[key] !== shown[key]);
      await call("PATCH", "limits", {
        body: { site, limits: Object.fromEntries(changed.map((key) => [key, typed[key] ?? null])) },
      });
      refresh();
    },
  });
}

/** @param {AbortSignal} signal */
export function limits(signal) {
  const list = h("div");
  /** @type {(site: string | null, values: Record<string, string>) => {key: string, cells: Child[]}} */
  const row = (site, values) => ({
    key: `${site}`,
    cells: [
      h("strong", {}, site ?? "Every trusted PC"),
      Object.entries(values).map(([key, value]) => h("div", {}, h("code", {}, `${key}=${value}`))),
      button("Edit", () => edit(site, refresh), {
        class: "plain",
        "aria-label": `Edit the limits of ${site ?? "every PC"}`,
      }),
    ],
  });
  const refresh = poll(signal, 5000, async () => {
    /** @type {FleetLimits} */
    const { all, sites } = await get("limits", signal);
    const rows = Object.entries(sites).map(([site, values]) => row(site, values));
    if (Object.keys(all).length) rows.unshift(row(null, all));
    update(
      list,
      rows.length ? table(["For", "Limits", ""], rows) : empty("None are set", "Each PC has its own limits."),
    );
  });
  const options = [text("site", "Site", { placeholder: "Every trusted PC" }), limitsOption()];
  const add = () =>
    createDialog("Set limits", "Set", options, (body) =>
      call("PATCH", "limits", { body: { limits: {}, ...body } }).then(refresh),
    );
  return [
    card("Limits of trusted PCs", button("Set limits", add), h("p", { class: "faint" }, prose(ABOUT)), list),
  ];
}
