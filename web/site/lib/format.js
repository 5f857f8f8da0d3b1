// Formats numbers, times and messages for display, and reads the numbers that people type.

const WHOLE = new Intl.NumberFormat("en");
const ROUGH = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {number} number */
export function whole(number) {
  return WHOLE.format(Math.round(number));
}

/**
 * @param {number} number
 * @param {string} thing
 */
export function count(number, thing) {
  return `${whole(number)} ${thing}${number === 1 ? "" : "s"}`;
}

/**
 * @param {number} number
 * @param {number} step
 * @param {string[]} units
 */
function scaled(number, step, units) {
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log(number) / Math.log(step))));
  return `${ROUGH.format(number / step ** power)}\u00a0${units[power]}`;
}

/** @param {number} number */
export function bytes(number) {
  return scaled(number, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
}

/** @param {number} giga In 10^9 operations a second. */
export function speed(giga) {
  return giga ? scaled(giga * 1e3, 1000, ["Mop/s", "Gop/s", "Top/s", "Pop/s"]) : "0";
}

/** @param {number} number */
export function credit(number) {
  return number < 1000 ? ROUGH.format(number) : whole(number);
}

/** @param {number} number */
export function rough(number) {
  return ROUGH.format(number);
}

/** @param {number} number */
export function watts(number) {
  return scaled(number, 1000, ["W", "kW", "MW", "GW"]);
}

/** @param {number} kwh */
export function energy(kwh) {
  return scaled(kwh * 1e3, 1000, ["Wh", "kWh", "MWh", "GWh"]);
}

/** @param {number} kg */
export function mass(kg) {
  return scaled(kg * 1e3, 1000, ["g", "kg", "t"]);
}

/**
 * Describes the sources of a power or energy total, with each one's percentage if there are several.
 * @param {Record<string, number>} parts
 */
export function sources(parts) {
  const entries = Object.entries(parts);
  const all = entries.reduce((sum, [, part]) => sum + part, 0);
  const named = entries.map(([source, part]) => `${whole((100 * part) / all)}\u00a0% ${source}`);
  return entries.length === 1 ? entries[0][0] : named.join(", ");
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 59.95) return `${seconds.toFixed(seconds < 1 ? 2 : 1)}\u00a0s`;
  const [unit, large, small] = seconds < 3599.5 ? [1, "min", "s"] : [60, "h", "min"];
  const units = Math.round(seconds / unit);
  return `${Math.floor(units / 60)}\u00a0${large} ${units % 60}\u00a0${small}`;
}

/** @param {number} share */
export function percent(share) {
  return `${Math.floor(share * 100)} %`;
}

/** @param {number} ms Since 1970. */
export function date(ms) {
  return DATE.format(ms);
}

/** @param {number} ms Since 1970. */
export function ago(ms) {
  const minutes = Math.floor((Date.now() - ms) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h ago` : date(ms);
}

/**
 * Turns a server message into a sentence, with a capital and a full stop. A leading file name keeps its case.
 * @param {string} text
 */
export function sentence(text) {
  return text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).replace(/(?<![.?!])$/, ".");
}

/**
 * A number that was stored as a float, without the digits that are only rounding.
 * @param {string} text
 */
export function tidyNumber(text) {
  const number = Number(text);
  if (!text.includes(".") || !Number.isFinite(number)) return text;
  // If it is exactly a 32-bit float, use the shortest decimal that gives that float.
  const digits = [6, 7, 8, 9].find((each) => Math.fround(Number(number.toPrecision(each))) === number);
  const tidy = Number(number.toPrecision(digits ?? 12));
  return tidy === number ? text : `${tidy}`;
}

/**
 * Reads a number with a decimal point or comma, whose thousands may be grouped. Throws if it could mean two things.
 * @param {string} typed
 * @param {boolean} isWhole
 * @returns {string} The number as JSON. It is not converted, so that a large whole number stays exact.
 */
export function readNumber(typed, isWhole) {
  const text = typed
    .replace(/[\s_']/g, "")
    .replace("−", "-")
    .replace(/^\+/, "");
  const isGrouped = /^-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$/.test(text);
  const hasOneMark = /^-?[1-9]\d{0,2}[.,]\d{3}$/.test(text);
  if (hasOneMark && text.includes(isWhole ? "." : ","))
    throw new Error(`“${typed}” could mean ${text.replace(/[.,]/, "")} or ${Number(text.replace(",", "."))}`);
  const plain = isGrouped ? text.replaceAll(",", "") : text.replace(",", ".");
  const number = /^-?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(plain) ? Number(plain) : Number.NaN;
  if (!Number.isFinite(number)) throw new Error(`“${typed}” is not a number`);
  if (!isWhole) return `${number}`;
  if (!Number.isInteger(number)) throw new Error(`“${typed}” is not a whole number`);
  return `${BigInt(/^-?\d+$/.test(plain) ? plain : number)}`;
}
