// The admin's caps on power, and rates for energy.

import { call, get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { watts } from "../lib/format.js";
import { poll, toast } from "../lib/live.js";
import { button, card, empty, table } from "../parts/bits.js";
import { createDialog, editForm } from "../parts/edit-form.js";
import { FieldError } from "../parts/forms.js";
import { choice, decimal, text } from "../parts/options.js";

const REFRESH_MS = 5000;

/**
 * Sets one cap, or removes it if `amount` is null. It fails if somebody else has changed the caps of that site,
 * or of the grid, since `seen` was read.
 * @param {PowerSettings} seen
 * @param {string} site Empty for the whole grid.
 * @param {string} when Empty for the default, which applies outside all listed hours.
 * @param {number | null} amount
 */
async function setCap(seen, site, when, amount) {
  const old = site ? new Map(Object.entries(seen.sites)).get(site) : seen.cap;
  const hours = old?.hours.filter((timed) => timed.when !== when) ?? [];
  if (when && amount !== null) hours.push({ when, watts: amount });
  /** @param {Cap | null} cap */
  const keys = (cap) => (site ? { sites: { [site]: cap } } : { cap });
  const cap = { watts: when ? (old?.watts ?? null) : amount, hours };
  await call("PATCH", "power/settings", { body: { ...keys(cap), expect: keys(old ?? null) } }).catch(
    (error) => {
      const [, key, problem] = error.message.match(/\.(hours|watts): (.*)$/s) ?? [];
      if (key) throw new FieldError(key, problem);
      throw error.message.includes("somebody else")
        ? new Error("somebody else has changed these caps meanwhile; look at them, and try again")
        : error;
    },
  );
  toast("Saved.");
}

/**
 * @param {PowerSettings} settings
 * @param {() => void} refresh
 */
function capTable(settings, refresh) {
  /** @type {[string, Cap][]} */
  const levels = [["", settings.cap], ...Object.entries(settings.sites)];
  const rows = levels.flatMap(([site, cap]) =>
    [...cap.hours, ...(cap.watts === null ? [] : [{ when: "", watts: cap.watts }])].map((each) => {
      const cells = [site || "The whole grid", each.when || (cap.hours.length ? "Otherwise" : "Always")];
      const lift = button("Lift", () => setCap(settings, site, each.when, null).finally(refresh), {
        class: "plain",
        "aria-label": `Lift the cap: ${cells.join(", ")}`,
      });
      return { key: `${site}\n${each.when}`, cells: [...cells, watts(each.watts), lift] };
    }),
  );
  return rows.length
    ? table(["For", "When", ">Cap", ""], rows)
    : empty("No caps", "Jobs without a deadline use every PC that is free.");
}

/** @param {() => void} refresh */
async function askForCap(refresh) {
  /** @type {[PowerSettings, PowerStatus]} */
  let [seen, { sites }] = await Promise.all([get("power/settings"), get("power")]);
  const options = [
    decimal("watts", "Watts", { required: true, hint: "Beyond what the PCs would draw anyway." }),
    choice("site", "For", [["", "The whole grid"], ...Object.keys(sites)], {
      hint: "A PC gets its site from its join link, or on the Fleet page.",
    }),
    text("hours", "Hours", {
      placeholder: "Always",
      hint: "Such as mon-fri 08:00-18:00, by the server's clock.",
    }),
  ];
  createDialog("Set a cap", "Set", options, async ({ watts: amount, site = "", hours = "" }) => {
    try {
      await setCap(seen, `${site}`, `${hours}`, Number(amount));
    } finally {
      refresh();
      seen = await get("power/settings");
    }
  });
}

/** @param {AbortSignal} signal */
export function powerSettings(signal) {
  const caps = h("div");
  /** @type {() => void} */
  const refresh = poll(signal, REFRESH_MS, async () =>
    update(caps, capTable(await get("power/settings", signal), refresh)),
  );
  const rates = editForm(signal, {
    name: "rates",
    options: [
      decimal("price", "The price of a kWh"),
      text("currency", "Currency", { empty: "" }),
      decimal("co2", "Grams of CO₂ for a kWh", { hint: "The rates apply to past energy too." }),
    ],
    load: () => get("power/settings"),
    save: (body) => call("PATCH", "power/settings", { body }),
  });
  return [
    card(
      "Caps",
      button("Set a cap", () => askForCap(refresh)),
      caps,
    ),
    card("Rates", null, rates),
  ];
}
