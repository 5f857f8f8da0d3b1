// The agent's page. Whatever the server or a job's owner wrote is inserted as text, never as HTML.

/**
 * @typedef {{id: number, what: string, owner: string}} Job
 * @typedef {{watts: number, source: string}} Draw
 * @typedef {{label: string, name: string, is_gpu: boolean, job: Job | null, is_delivering: boolean, draw: Draw | null}} Device
 * @typedef {{kwh: number, sources: Record<string, number>, cost: number | null, currency: string}} Energy
 * @typedef {object} Status
 * @property {keyof typeof HEADINGS} state
 * @property {string | null} server
 * @property {number | null} host
 * @property {{reason: string, text: string}[]} holds
 * @property {string | null} idle_source
 * @property {Device[]} devices
 * @property {number | null} blocks
 * @property {{paid: number, pending: number, refused: number} | null} sent
 * @property {string[]} overridden
 * @property {number | null} credit
 * @property {Energy | null} energy
 * @property {string | null} trust
 * @property {string[]} notes
 * @typedef {Record<string, string | number | boolean | string[]>} Limits
 */

const REFRESH_MS = 1000;
const HEADINGS = {
  stopped: "Not running",
  starting: "Starting",
  paused: "Paused",
  offline: "Cannot reach the server",
  waiting: "Waiting for work",
  working: "Working",
};

const form = /** @type {HTMLFormElement} */ (byId("limits"));
/** The fields that have been edited since they were last saved. @type {Set<string>} */
const edited = new Set();
/** Counts saves, so that a read of the limits that started before a save can be discarded. */
let saves = 0;
let isFileBroken = false;

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} tag @param {string} text */
function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

/** Replaces an element's children, unless their text is the same. A selection then survives a refresh,
 * and a screen reader does not repeat the text.
 * @param {string} id @param {HTMLElement[]} children */
function fill(id, children) {
  if (byId(id).textContent !== children.map((child) => child.textContent).join("")) {
    byId(id).replaceChildren(...children);
  }
}

/** Moves the token from the URL's fragment to session storage, to keep it out of the browser's history. */
function takeToken() {
  if (location.hash) {
    sessionStorage.setItem("token", location.hash.slice(1));
    history.replaceState(null, "", "/");
  }
}

/** @param {string} method @param {string} path @param {object} [body] */
async function call(method, path, body) {
  const headers = {
    Authorization: `Bearer ${sessionStorage.getItem("token")}`,
    "Content-Type": "application/json",
  };
  const response = await fetch(`/api/v1/${path}`, {
    method,
    headers,
    body: body ? JSON.stringify(body) : null,
  }).catch(() => {
    throw new Error("the agent has stopped or started again; open its page with `idlegrid-agent open`");
  });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.detail);
  return reply;
}

/** @param {Device} device */
function describeDevice({ name: model, job, is_delivering, draw }) {
  const name = draw ? `${model} (${Math.round(draw.watts)} W, ${draw.source})` : model;
  if (job) return `${name}: ${job.what} for ${job.owner} (job ${job.id})`;
  return is_delivering ? `${name}: sending results` : name;
}

/** @param {Energy} energy */
function describeEnergy({ kwh, sources, cost, currency }) {
  const rough = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 }).format;
  const price = cost === null ? "" : `, costing ${rough(cost)} ${currency}`;
  return `${rough(kwh)} kWh (${Object.keys(sources).join(" and ")})${price}`;
}

/** @param {string} heading @param {string} state @param {string[]} reasons */
function showState(heading, state, reasons) {
  fill("state", [element("span", heading)]);
  byId("state").dataset.state = state;
  fill(
    "holds",
    reasons.map((text) => element("li", text)),
  );
  document.title = `${heading} · idlegrid agent`;
}

/** @param {Status} status */
function show(status) {
  showState(
    HEADINGS[status.state],
    status.state,
    status.holds.map((hold) => hold.text),
  );
  const isPaused = status.holds.some((hold) => hold.reason === "paused");
  byId("buttons").hidden = false;
  byId("resume").hidden = !isPaused;
  byId("pause").hidden = isPaused;
  byId("pause-hour").hidden = isPaused;
  const facts = [
    ...status.devices.map((device) => [device.label.toUpperCase(), describeDevice(device)]),
    ["Credit", status.credit?.toLocaleString(undefined, { maximumFractionDigits: 1 })],
    ["Accepted", status.blocks !== null && `${status.blocks.toLocaleString()} blocks`],
    [
      "Blocks sent",
      status.sent &&
        `${status.sent.paid} paid, ${status.sent.pending} pending, ${status.sent.refused} refused`,
    ],
    ["Energy", status.energy && describeEnergy(status.energy)],
    ["Standing", status.trust !== null && status.trust],
    ["Grid", status.server && `${status.server}, as host ${status.host}`],
    ["Goes by", status.idle_source],
  ];
  fill(
    "facts",
    facts.flatMap(([name, text]) => (text ? [element("dt", `${name}`), element("dd", text)] : [])),
  );
  fill(
    "notes",
    status.notes.map((note) => element("li", note)),
  );
  for (const gpu of status.devices.filter((device) => device.is_gpu)) addShare(gpu.label);
  for (const field of fields()) {
    const isFlagged = status.overridden.includes(field.name);
    field.disabled = isFlagged || isFileBroken;
    field.title = isFlagged ? "A flag of this run sets it" : "";
  }
}

/** @param {unknown} error */
function showFailure(error) {
  showState("Not connected", "offline", [/** @type {Error} */ (error).message]);
  byId("buttons").hidden = true;
  fill("facts", []);
  fill("notes", []);
}

/** Adds a field for one GPU's own share. @param {string} device */
function addShare(device) {
  const name = `shares.${device}`;
  if (form.elements.namedItem(name)) return;
  const label = element("label", `Share of ${device.toUpperCase()} (%)`);
  label.append(Object.assign(document.createElement("input"), { name, placeholder: "as for each GPU" }));
  byId("shares").append(label);
}

function fields() {
  return /** @type {HTMLInputElement[]} */ ([...form.querySelectorAll("[name]")]);
}

/** @param {HTMLInputElement} field */
function typed(field) {
  return field.type === "checkbox" ? `${field.checked}` : field.value;
}

/** Shows the values in force, except in a field that is being edited. @param {Limits} limits */
function showLimits(limits) {
  for (const key of Object.keys(limits).filter((key) => key.startsWith("shares.")))
    addShare(key.slice("shares.".length));
  for (const field of fields().filter((field) => !edited.has(field.name))) {
    const value = limits[field.name] ?? "";
    if (field.type === "checkbox") field.checked = value === true;
    else field.value = Array.isArray(value) ? value.join("; ") : `${value}`;
  }
  form.hidden = false;
}

async function readLimits() {
  const savesBefore = saves;
  const limits = await call("GET", "limits").catch((error) => report(error.message, true));
  if (savesBefore !== saves) return;
  if (limits && isFileBroken) report("", false);
  isFileBroken = !limits;
  showLimits(limits ?? {});
}

/** @param {string} text @param {boolean} hasFailed */
function report(text, hasFailed) {
  Object.assign(byId("saved"), { textContent: text, className: hasFailed ? "failed" : "" });
}

async function refresh() {
  try {
    takeToken();
    const status = await call("GET", "status");
    await readLimits();
    show(status);
  } catch (error) {
    showFailure(error);
  }
  setTimeout(refresh, REFRESH_MS);
}

byId("pause").onclick = () => call("POST", "pause", {}).then(show, showFailure);
byId("pause-hour").onclick = () => call("POST", "pause", { length: "1h" }).then(show, showFailure);
byId("resume").onclick = () => call("POST", "resume").then(show, showFailure);
form.oninput = form.onchange = ({ target }) => {
  edited.add(/** @type {HTMLInputElement} */ (target).name);
  report("", false);
};
form.onsubmit = async (event) => {
  event.preventDefault();
  // Send only the edited fields, so that changes made in the file meanwhile are kept.
  const changed = fields().filter((field) => edited.has(field.name));
  const sent = Object.fromEntries(changed.map((field) => [field.name, typed(field)]));
  try {
    const limits = await call("PATCH", "limits", sent);
    saves += 1;
    for (const field of changed) if (typed(field) === sent[field.name]) edited.delete(field.name);
    showLimits(limits);
    report(edited.size ? "" : "Saved", false);
  } catch (error) {
    report(/** @type {Error} */ (error).message, true);
  }
};
refresh();
