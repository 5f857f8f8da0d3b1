// The agent's page. Whatever the server or a job's owner wrote is inserted as text, never as HTML.

/**
 * @typedef {object} Status
 * @property {string} state
 * @property {string} title
 * @property {{reason: string, text: string}[]} holds
 * @property {string | null} why
 * @property {string | null} advice
 * @property {[string, string][]} facts
 * @property {{label: string, is_gpu: boolean}[]} devices
 * @property {{stage: string} | null} update
 * @property {string[]} overridden
 * @property {string[]} notes
 * @typedef {Record<string, string | number | boolean | string[]>} Limits
 */

const REFRESH_MS = 1000;

const form = /** @type {HTMLFormElement} */ (byId("limits"));
/**
 * The fields that have been edited since they were last saved: what each has now, and what was in force before
 * the edit. They are kept in session storage, and so survive a reload.
 * @type {Record<string, {text: string, before: string}>}
 */
const edits = JSON.parse(sessionStorage.getItem("edits") ?? "{}");
/** The limits as they were last read. @type {Limits} */
let inForce = {};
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

/** A list item, with the parts of its text between backticks as code. @param {string} text */
function item(text) {
  const li = document.createElement("li");
  li.append(...text.split("`").map((part, at) => (at % 2 ? element("code", part) : part)));
  return li;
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

/** @param {string} heading @param {string} state @param {string[]} reasons */
function showState(heading, state, reasons) {
  fill("state", [element("span", heading)]);
  byId("state").dataset.state = state;
  fill("holds", reasons.map(item));
  document.title = `${heading} · idlegrid agent`;
}

/** @param {Status} status */
function show(status) {
  const reasons = [...status.holds.map((hold) => hold.text), status.why, status.advice];
  showState(
    status.title,
    status.state,
    reasons.flatMap((text) => text ?? []),
  );
  const isPaused = status.holds.some((hold) => hold.reason === "paused");
  byId("buttons").hidden = false;
  byId("resume").hidden = !isPaused;
  byId("update").hidden = status.update?.stage !== "asking";
  byId("pause").hidden = isPaused;
  byId("pause-hour").hidden = isPaused;
  fill(
    "facts",
    status.facts.flatMap(([name, text]) => [...(name ? [element("dt", name)] : []), element("dd", text)]),
  );
  fill("notes", status.notes.map(item));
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

/** A limit's value in force, as its field shows it. @param {string} name */
function textInForce(name) {
  const value = inForce[name] ?? "";
  return Array.isArray(value) ? value.join("; ") : `${value}`;
}

/** Shows the values in force, except in the fields that have been edited. @param {Limits} limits */
function showLimits(limits) {
  inForce = limits;
  for (const key of Object.keys(limits).filter((key) => key.startsWith("shares.")))
    addShare(key.slice("shares.".length));
  for (const field of fields()) {
    const text = edits[field.name]?.text ?? textInForce(field.name);
    if (field.type === "checkbox") field.checked = text === "true";
    else if (field.value !== text) field.value = text;
  }
  form.hidden = false;
}

function keepEdits() {
  sessionStorage.setItem("edits", JSON.stringify(edits));
}

/** Throws if a field's limit has been changed elsewhere since its edit began. It throws once for each change.
 * @param {HTMLInputElement} field */
function requireUnchanged(field) {
  const edit = edits[field.name];
  const now = textInForce(field.name);
  if (now === edit.before || now === edit.text) return;
  edit.before = now;
  throw new Error(`${field.name}: it has been changed to “${now}” meanwhile; save again to replace that`);
}

/** Shows an error that starts with a limit's key at that limit's field, under its label. @param {Error} error */
function reportMistake({ message }) {
  const field = fields().find(({ name }) => message.startsWith(`${name}: `));
  const label = [...(field?.closest("label")?.childNodes ?? [])].find(
    (node) => node instanceof Text && node.data.trim(),
  );
  report(field ? message.replace(field.name, label?.textContent?.trim() ?? "") : message, true);
  field?.focus();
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

/** @param {string} id @param {string} path @param {object} [body] */
function onPress(id, path, body) {
  // The second click of a double click would land on the button that has taken this one's place.
  byId(id).onclick = ({ detail }) => detail < 2 && call("POST", path, body).then(show, showFailure);
}

onPress("pause", "pause", {});
onPress("pause-hour", "pause", { length: "1h" });
onPress("resume", "resume");
onPress("update", "update");
form.oninput = form.onchange = ({ target }) => {
  const field = /** @type {HTMLInputElement} */ (target);
  edits[field.name] = { text: typed(field), before: edits[field.name]?.before ?? textInForce(field.name) };
  keepEdits();
  report("", false);
};
form.onsubmit = async (event) => {
  event.preventDefault();
  // Send only the edited fields, so that changes made in the file meanwhile are kept.
  const changed = fields().filter((field) => field.name in edits && !field.disabled);
  const sent = Object.fromEntries(changed.map((field) => [field.name, typed(field)]));
  try {
    inForce = await call("GET", "limits");
    changed.forEach(requireUnchanged);
    const limits = await call("PATCH", "limits", sent);
    saves += 1;
    for (const field of fields())
      if (field.disabled || typed(field) === sent[field.name]) delete edits[field.name];
    showLimits(limits);
    report(Object.keys(edits).length ? "" : "Saved", false);
  } catch (error) {
    reportMistake(/** @type {Error} */ (error));
  }
  keepEdits();
};
refresh();
