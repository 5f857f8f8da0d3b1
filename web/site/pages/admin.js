// The admin page: accounts, tokens, join links, power, storage and settings.

import { call, get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes, count, credit, sentence, whole } from "../lib/format.js";
import { poll, toast } from "../lib/live.js";
import { session } from "../lib/session.js";
import { badge, bar, button, card, figure, heading, table, tabs } from "../parts/bits.js";
import {
  ask,
  changes,
  checkbox,
  confirm,
  field,
  form,
  labelled,
  select,
  submitButton,
} from "../parts/forms.js";
import { hostsField } from "../parts/hosts.js";
import { paged } from "../parts/paged.js";
import { energyCell } from "../parts/power.js";
import { secretsCard } from "../parts/secrets.js";
import { powerSettings } from "./power-settings.js";

const GIB = 2 ** 30;

/**
 * @param {Account} account
 * @param {() => void} refresh
 */
function edit({ id, name, role, disabled, quotas }, refresh) {
  const amount = { type: "number", min: 0, required: true };
  const fields = [
    labelled(
      "Role",
      select({ name: "role" }, ["volunteer", "owner", "admin"], role),
      role === "admin"
        ? "With any other role they lose their trusted hosts, trusted links and invitations for good. Disabling them takes those links and invitations too."
        : "Quotas do not bind an admin.",
    ),
    h(
      "div",
      { class: "columns" },
      field("Unfinished jobs", "jobs", { ...amount, max: 1e9, value: quotas.jobs }),
      field("Storage, in GiB", "storage", { ...amount, max: 1e6, step: "any", value: quotas.storage / GIB }),
      field("Hosts", "hosts", { ...amount, max: 1e9, value: quotas.hosts }),
    ),
    h("input", { hidden: true, autocomplete: "username", value: name }),
    field(
      "New password",
      "password",
      { type: "password", minlength: 8, autocomplete: "new-password" },
      "Leave it empty to keep the present one.",
    ),
    checkbox("Disabled: its password, tokens, links and hosts are refused", {
      name: "disabled",
      checked: disabled,
    }),
  ];
  ask(name, fields, submitButton("Save"), async (values) => {
    const wanted = {
      max_jobs: Number(values.jobs),
      max_storage: Math.round(Number(values.storage) * GIB),
      max_hosts: Number(values.hosts),
      role: values.role,
      disabled: "disabled" in values,
      password: values.password || null,
    };
    const opened = {
      max_jobs: quotas.jobs,
      max_storage: quotas.storage,
      max_hosts: quotas.hosts,
      role,
      disabled,
    };
    await call("PATCH", `accounts/${id}`, { body: changes(wanted, opened) });
    refresh();
  });
}

/** @param {AbortSignal} signal */
function people(signal) {
  /** @param {Account} account */
  const row = (account) => {
    /** @type {(key: keyof Amounts, show: (amount: number) => string) => Child} */
    const use = (key, show) => [
      show(account.usage[key]),
      account.role !== "admin" && h("small", {}, `of ${show(account.quotas[key])}`),
    ];
    const change = button("Edit", () => edit(account, list.refresh), {
      class: "plain",
      "aria-label": `Edit ${account.name}`,
    });
    const cells = [
      h("strong", {}, account.name),
      [badge(account.role), " ", account.disabled && badge("disabled")],
      use("jobs", whole),
      use("storage", bytes),
      use("hosts", whole),
      credit(account.credit),
      energyCell(account.energy),
      change,
    ];
    return { key: account.id, cells };
  };
  const list = paged(signal, { path: "accounts", limit: 50 }, (/** @type {Page_Account} */ { items }) =>
    table(
      ["Name", "Role", ">Unfinished jobs", ">Storage", ">Hosts", ">Credit", ">Energy", ""],
      items.map(row),
    ),
  );
  return [card("People", null, list.element), secretsCard(signal, "invitations")];
}

/** @param {GridSettings} settings */
function settingsForm(settings) {
  /** @param {Partial<GridSettings>} body */
  const store = async (body) => {
    /** @type {GridSettings} */
    const latest = await call("PATCH", "settings", { body });
    Object.assign(session.grid, { about: latest.about, hosts: latest.hosts });
    settings = latest;
    for (const [name, value] of Object.entries({ ...latest, history_days: latest.history_days })) {
      Object.assign(element.elements.namedItem(name) ?? {}, { value: value ?? "" });
    }
    toast("Saved.");
  };
  /** @param {Record<string, string>} values */
  const save = async ({ about, keep_days, history_days, hosts }) => {
    const all = {
      about,
      keep_days: keep_days ? Number(keep_days) : null,
      history_days: history_days ? Number(history_days) : null,
      hosts: /** @type {Hosts} */ (hosts),
    };
    const wanted = changes(all, settings);
    /** @type {GridSettings} */
    const inForce = await get("settings");
    /** @param {"keep_days" | "history_days"} key */
    const isShorter = (key) => (wanted[key] ?? Infinity) < (inForce[key] ?? Infinity);
    if (!isShorter("keep_days") && !isShorter("history_days")) return store(wanted);
    const [what, loss] = isShorter("keep_days")
      ? [`jobs for only ${keep_days}`, "is deleted now, with its result"]
      : [`histories for only ${history_days}`, "loses its timeline and its attempts now"];
    confirm(`Keep ${what} days?`, `Every job that ended longer ago ${loss}.`, "Save and delete", () =>
      store(wanted),
    );
  };
  const days = { type: "number", min: 0.00001, max: 36_500, step: "any" };
  const element = form(
    save,
    hostsField("Which PCs get a job that does not say", settings.hosts),
    field(
      "Days to keep a job after it ends",
      "keep_days",
      { ...days, value: settings.keep_days, placeholder: "For ever" },
      "Its result and its files go with it. Hosts keep their credit.",
    ),
    field(
      "Days to keep its history",
      "history_days",
      { ...days, value: settings.history_days, placeholder: "As long as the job" },
      "Its timeline and the results of its blocks, which take about as much room as its output.",
    ),
    labelled(
      "What this grid computes",
      h("textarea", { name: "about", rows: 4, maxlength: 2000 }, settings.about),
      "Anybody who opens the pages can read this.",
    ),
    submitButton("Save"),
  );
  return element;
}

/** @param {AbortSignal} signal */
function storage(signal) {
  const use = h("div", { class: "stack" });
  const settings = h("div", { class: "narrow" });
  poll(signal, 5000, async () => {
    /** @type {ApiStorage} */
    const { jobs, files, results, disk, free, warning } = await get("storage", signal);
    update(
      use,
      warning && h("div", { class: "notice warn" }, sentence(warning)),
      h(
        "dl",
        { class: "figures" },
        figure("Files", bytes(files), "uploads and inputs"),
        figure("Results", bytes(results), `of ${count(jobs, "job")}`),
        figure("Free", bytes(free), `of a disk of ${bytes(disk)}`),
      ),
      bar(1 - free / (disk || 1), "The disk in use"),
    );
  });
  poll(signal, 0, async () => {
    if (!settings.firstChild) settings.append(settingsForm(await get("settings", signal)));
    return false;
  });
  return [card("Storage in use", null, use), card("Settings", null, settings)];
}

/** @type {[string, string, (signal: AbortSignal) => Node[]][]} */
const SECTIONS = [
  ["admin", "People", people],
  ["admin/tokens", "Tokens", (signal) => [secretsCard(signal, "tokens")]],
  ["admin/links", "Join links", (signal) => [secretsCard(signal, "links")]],
  ["admin/power", "Power", powerSettings],
  ["admin/storage", "Storage and settings", storage],
];

/** @type {Page} */
export function adminPage({ body, argument, signal }) {
  const [current, , show] = SECTIONS.find(([path]) => path === `admin/${argument}`) ?? SECTIONS[0];
  body.append(
    heading("Admin", h("small", {}, `idlegrid ${session.grid.release}`)),
    tabs(
      "Sections",
      SECTIONS.map(([path, text]) => [path, text]),
      current,
    ),
    ...show(signal),
  );
}
