// The admin's caps on power, and rates for energy.

import { call, get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { watts } from "../lib/format.js";
import { poll, toast } from "../lib/live.js";
import { button, card, empty, table } from "../parts/bits.js";
import { ask, changes, FieldError, field, form, submitButton } from "../parts/forms.js";

const AMOUNT = { type: "number", min: 0, max: 1e12, step: "any" };

/**
 * Fetches the latest settings, applies a change and saves them, so that another admin's change is kept.
 * @typedef {(change: (settings: PowerSettings) => void) => Promise<void>} Change
 */

/**
 * Sets one cap, or removes it if `amount` is null. An empty `site` means the whole grid. An empty `when`
 * means the default, which applies outside all listed hours.
 * @param {PowerSettings} settings
 * @param {string} site
 * @param {string} when
 * @param {number | null} amount
 */
function setCap(settings, site, when, amount) {
  const sites = new Map(Object.entries(settings.sites));
  const cap = site ? (sites.get(site) ?? { watts: null, hours: [] }) : settings.cap;
  cap.hours = cap.hours.filter((timed) => timed.when !== when);
  if (!when) cap.watts = amount;
  else if (amount !== null) cap.hours.push({ when, watts: amount });
  if (site) sites.set(site, cap);
  settings.sites = Object.fromEntries([...sites].filter(([, own]) => own.watts !== null || own.hours.length));
}

/**
 * @param {PowerSettings} settings
 * @param {Change} change
 */
function capTable(settings, change) {
  /** @type {[string, Cap][]} */
  const levels = [["", settings.cap], ...Object.entries(settings.sites)];
  const rows = levels.flatMap(([site, cap]) =>
    [...cap.hours, ...(cap.watts === null ? [] : [{ when: "", watts: cap.watts }])].map((each) => {
      const cells = [site || "The whole grid", each.when || (cap.hours.length ? "Otherwise" : "Always")];
      const lift = button("Lift", () => change((latest) => setCap(latest, site, each.when, null)), {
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

/** @param {Change} change */
function askForCap(change) {
  const fields = [
    field("Watts", "watts", { ...AMOUNT, required: true }, "Beyond what the PCs would draw anyway."),
    field("Site", "site", { maxlength: 100, placeholder: "The whole grid" }, "As its join link names it."),
    field(
      "Hours",
      "hours",
      { maxlength: 100, placeholder: "Always" },
      "Such as mon-fri 08:00-18:00, by the server's clock.",
    ),
  ];
  ask("Set a cap", fields, submitButton("Set"), async ({ watts: amount, site, hours }) => {
    try {
      await change((latest) => setCap(latest, site.trim().toLowerCase(), hours.trim(), Number(amount)));
    } catch (error) {
      const [, problem] = /** @type {Error} */ (error).message.split(".hours: ");
      throw problem ? new FieldError("hours", problem) : error;
    }
  });
}

/**
 * @param {PowerSettings} settings
 * @param {Change} change
 */
function ratesForm({ price, currency, co2 }, change) {
  const number = (/** @type {string} */ text) => (text ? Number(text) : null);
  /** @type {object} */
  let saved = { price, currency, co2 };
  return form(
    async (values) => {
      const wanted = { price: number(values.price), co2: number(values.co2), currency: values.currency };
      await change((latest) => Object.assign(latest, changes(wanted, saved)));
      saved = wanted;
    },
    field("The price of a kWh", "price", { ...AMOUNT, value: price }),
    field("Currency", "currency", { maxlength: 10, value: currency }),
    field("Grams of CO₂ for a kWh", "co2", { ...AMOUNT, value: co2 }, "The rates apply to past energy too."),
    submitButton("Save"),
  );
}

/** @param {AbortSignal} signal */
export function powerSettings(signal) {
  const caps = h("div");
  const rates = h("div", { class: "narrow" });
  /** @type {Change} */
  const change = async (edit) => {
    const body = await get("power/settings");
    edit(body);
    update(caps, capTable(await call("PUT", "power/settings", { body }), change));
    toast("Saved.");
  };
  poll(signal, 0, async () => {
    const settings = await get("power/settings", signal);
    update(caps, capTable(settings, change));
    if (!rates.firstChild) rates.append(ratesForm(settings, change));
    return false;
  });
  return [
    card(
      "Caps",
      button("Set a cap", () => askForCap(change)),
      caps,
    ),
    card("Rates", null, rates),
  ];
}
