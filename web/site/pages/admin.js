// The admin page: accounts, tokens, join links, PCs' limits, releases, power, storage and settings.

import { call, get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes, count, credit, readNumber, sentence, whole } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { session } from "../lib/session.js";
import { badge, bar, button, card, figure, heading, table, tabs } from "../parts/bits.js";
import { editDialog, editForm } from "../parts/edit-form.js";
import { field, isConfirmed } from "../parts/forms.js";
import { hostsOption } from "../parts/hosts.js";
import { list } from "../parts/list-options.js";
import { choice, decimal, flag, integer, lines } from "../parts/options.js";
import { paged } from "../parts/paged.js";
import { energyCell } from "../parts/power.js";
import { secretsCard } from "../parts/secrets.js";
import { blenders } from "./admin-blender.js";
import { limits } from "./admin-limits.js";
import { releases } from "./admin-releases.js";
import { powerSettings } from "./power-settings.js";

const GIB = 2 ** 30;

/**
 * @param {Account} account
 * @param {() => void} refresh
 */
function edit({ id, name, role }, refresh) {
  const demotion =
    "With any other role they lose their trusted hosts, trusted links and invitations for good. Disabling them takes those links and invitations too.";
  const load = async () => {
    /** @type {Page_Account} */
    const { items } = await get(`accounts?cursor=${id - 1}&limit=1`);
    const [{ role, disabled, quotas }] = items;
    return { role, disabled, max_jobs: quotas.jobs, max_storage: quotas.storage, max_hosts: quotas.hosts };
  };
  return editDialog(name, "Save", {
    name: `account ${id}`,
    options: [
      choice("role", "Role", ["volunteer", "owner", "admin"], {
        hint: role === "admin" ? demotion : "Quotas do not bind an admin.",
      }),
      integer("max_jobs", "Unfinished jobs", { required: true }),
      decimal("max_storage", "Storage, in GiB", {
        required: true,
        show: (size) => `${Number((Number(size) / GIB).toPrecision(6))}`,
        parse: (typed) => Math.round(Number(readNumber(typed, false)) * GIB),
      }),
      integer("max_hosts", "Hosts", { required: true }),
      flag("disabled", "Disabled: its password, tokens, links and hosts are refused"),
    ],
    // A password is never kept in a draft.
    extra: [
      h("input", { hidden: true, autocomplete: "username", value: name }),
      field(
        "New password",
        "password",
        { type: "password", minlength: 8, autocomplete: "new-password" },
        "Leave it empty to keep the present one.",
      ),
    ],
    load,
    save: (changes, { password }) =>
      call("PATCH", `accounts/${id}`, { body: { ...changes, password: password || undefined } }).then(
        refresh,
      ),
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

/**
 * Asks before a change that deletes anything at once.
 * @param {Values} changes
 */
async function mayDelete(changes) {
  /** @type {GridSettings} */
  const inForce = await get("settings");
  /** @type {(key: "keep_days" | "history_days", loss: string) => string[]} */
  const lossBy = (key, loss) => {
    const days = Number(changes[key] ?? Infinity);
    return days < (inForce[key] ?? Infinity)
      ? [`Every job that ended over ${days} ${days === 1 ? "day" : "days"} ago ${loss}.`]
      : [];
  };
  const losses = [
    ...lossBy("keep_days", "is deleted now, with its result, its files and its timeline"),
    ...lossBy("history_days", "loses its timeline and its attempts now"),
  ];
  return !losses.length || isConfirmed("Delete what is older?", losses.join(" "), "Save and delete");
}

/** @param {AbortSignal} signal */
function settingsForm(signal) {
  return editForm(signal, {
    name: "settings",
    options: [
      hostsOption("Which PCs get a job that does not say"),
      decimal("keep_days", "Days to keep a job after it ends", {
        placeholder: "For ever",
        hint: "Its result, its files and its timeline go with it. Hosts keep their credit.",
      }),
      decimal("history_days", "Days to keep its history", {
        placeholder: "As long as the job",
        hint: "Its timeline and the results of its blocks, which take about as much room as its output.",
      }),
      {
        ...list(
          "allow_notify",
          "Whom jobs may notify",
          "The starts of webhooks' URLs, email addresses and @domains, one to a line.",
        ),
        empty: [],
      },
      {
        ...list(
          "alert",
          "Who gets alerts",
          "Webhooks' URLs and email addresses, one to a line. They are told of missing PCs, full disks and halted releases.",
        ),
        empty: [],
      },
      decimal("missing_hours", "Hours of silence after which a trusted PC is missing", { placeholder: "24" }),
      lines("about", "What this grid computes", {
        hint: "Anybody who opens the pages can read this.",
        empty: "",
      }),
    ],
    load: () => get("settings"),
    async save(body) {
      if (!(await mayDelete(body))) throw new DOMException("not confirmed", "AbortError");
      const { about, hosts } = await call("PATCH", "settings", { body });
      Object.assign(session.grid, { about, hosts });
    },
  });
}

/** @param {AbortSignal} signal */
function storage(signal) {
  const use = h("div", { class: "stack" });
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
  return [card("Storage in use", null, use), card("Settings", null, settingsForm(signal))];
}

/** @type {[string, string, (signal: AbortSignal) => Node[]][]} */
const SECTIONS = [
  ["admin", "People", people],
  ["admin/tokens", "Tokens", (signal) => [secretsCard(signal, "tokens")]],
  ["admin/links", "Join links", (signal) => [secretsCard(signal, "links")]],
  ["admin/limits", "Limits", limits],
  ["admin/releases", "Releases", releases],
  ["admin/power", "Power", powerSettings],
  ["admin/blender", "Blender", blenders],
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
