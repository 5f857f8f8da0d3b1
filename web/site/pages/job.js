// One job.

import { address, call, get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes, count, credit, date, duration, percent, sentence, whole } from "../lib/format.js";
import { keepLooking } from "../lib/live.js";
import { go, may } from "../lib/session.js";
import { badge, bar, button, card, empty, figure, table } from "../parts/bits.js";
import { ask, confirm, field, submitButton } from "../parts/forms.js";
import { paged } from "../parts/paged.js";
import { framesOf } from "../parts/player.js";
import { stage } from "../parts/stage.js";
import { timelineChart } from "../parts/timeline.js";
import { isDraftOf } from "./kernel-form.js";

const VERIFY = {
  none: "Its results are not checked.",
  spot: "A secret sample of each volunteer's blocks is computed again. Trusted hosts are left alone.",
  quorum: "Every block is computed by two hosts, and a third breaks a tie.",
};
const TRUSTED_ONLY = "Its blocks build on each other and cannot be checked, so only trusted hosts run it.";

/** @param {JobStatus} job */
function runAgain({ id, spec }) {
  const fields = [
    "size" in spec && field("Size", "size", { value: spec.size, required: true }),
    "samples" in spec &&
      field(
        "Samples",
        "samples",
        { value: spec.samples, type: "number", min: 1, required: true },
        "Four times as many halve the noise.",
      ),
    "steps" in spec && field("Steps", "steps", { value: spec.steps, type: "number", min: 1, required: true }),
    "iterations" in spec &&
      field("Iterations", "iterations", { value: spec.iterations, type: "number", min: 1, required: true }),
  ];
  ask(
    "Run again",
    [h("p", {}, "This makes a new job with the same files."), fields],
    submitButton("Run"),
    async (values) => {
      const body = Object.fromEntries(
        Object.entries(values).map(([key, value]) => [key, key === "size" ? value : Number(value)]),
      );
      go(`jobs/${(await call("POST", `jobs/${id}/rerun`, { body })).id}`);
    },
  );
}

/**
 * @param {JobStatus} job
 * @param {(job: JobStatus) => void} show
 */
function actions(job, show) {
  const { id, state, formats, spec, ended_ms } = job;
  /** @param {string} action */
  const act = (action) => call("POST", `jobs/${id}/${action}`).then(show);
  if (!ended_ms) {
    const priority = () =>
      ask(
        "Priority",
        field(
          "Priority",
          "priority",
          { type: "number", min: -100, max: 100, required: true, value: spec.priority },
          "From -100 to 100. Of one owner's jobs, higher goes first.",
        ),
        submitButton("Set"),
        (values) => call("PATCH", `jobs/${id}`, { body: { priority: Number(values.priority) } }).then(show),
      );
    return [
      state === "paused"
        ? button("Resume", () => act("resume"), { class: "primary" })
        : button("Pause", () => act("pause")),
      button("Priority", priority),
      button("Cancel", () =>
        confirm("Cancel this job?", "It stops for good, and gives no result.", "Cancel the job", () =>
          act("cancel"),
        ),
      ),
    ];
  }
  const remove = () => call("DELETE", `jobs/${id}`).then(() => go("jobs", true));
  return [
    state === "done" &&
      formats.map((format, at) =>
        h(
          "a",
          {
            class: at ? "button" : "button primary",
            href: address(`jobs/${id}/result?format=${format}`),
            download: true,
          },
          `${at ? "" : "Download "}${format.toUpperCase()}${framesOf(spec) ? " zip" : ""}`,
        ),
      ),
    isDraftOf(id) && h("a", { class: "button", href: "#/new/kernel" }, "Edit the kernel"),
    button("Run again", () => runAgain(job)),
    button("Delete", () =>
      confirm("Delete this job?", "Its result and its files go for good.", "Delete", remove),
    ),
  ];
}

/** @param {JobStatus} job */
function notices({ state, error, waiting, trouble, warnings, progress, spec }) {
  /** @type {(kind: string, title: string, ...more: Child[]) => Child} */
  const notice = (kind, title, ...more) =>
    h("div", { class: `notice ${kind}` }, h("strong", {}, title), more);
  /** @param {string} text */
  const log = (text) => (text.includes("\n") ? h("samp", {}, text) : h("p", {}, sentence(text)));
  const isAboutFleet = state !== "paused" && progress < 1;
  const advice = "source" in spec &&
    waiting?.startsWith("no connected device") &&
    !waiting.includes("trust") && [
      " A PC runs owners' kernels only if its agent was given ",
      h("code", {}, "--allow-custom"),
      ", and it has OpenCL.",
    ];
  return [
    error && notice("bad", "It has failed", log(error)),
    waiting &&
      notice(
        "",
        progress < 1 ? "Why it is not running" : "Nearly there",
        h(
          "p",
          {},
          sentence(waiting),
          advice,
          isAboutFleet && [
            " ",
            h("a", { href: "#/fleet" }, "See the fleet"),
            " or ",
            h("a", { href: may("admin") ? "#/start" : "#/join" }, "add a PC"),
            ".",
          ],
        ),
      ),
    trouble &&
      notice(
        "warn",
        `${count(trouble.failures, "failure")} on ${count(trouble.devices, "device")}`,
        log(trouble.latest),
      ),
    warnings.length > 0 &&
      notice(
        "warn",
        count(warnings.length, "warning"),
        h(
          "ul",
          {},
          warnings.map((warning) => h("li", {}, sentence(warning))),
        ),
      ),
  ];
}

/** @param {JobStatus} job */
function figures({ state, progress, blocks, seconds_left, devices, finish, submitted_ms, ended_ms }) {
  const over = finish && finish.ideal_seconds > 0 && finish.seconds / finish.ideal_seconds - 1;
  return [
    h(
      "p",
      { class: "headline" },
      percent(progress),
      h("small", {}, `${whole(progress * blocks)} of ${count(blocks, "block")}`),
    ),
    bar(progress, "Progress"),
    h(
      "dl",
      { class: "figures" },
      ended_ms
        ? figure(
            state === "done" ? "Took" : "Ended after",
            duration((ended_ms - submitted_ms) / 1000),
            "from submission",
          )
        : [
            figure("Time left", seconds_left === null ? "–" : duration(seconds_left)),
            figure("Devices", whole(devices)),
          ],
      finish &&
        typeof over === "number" &&
        figure(
          "Over the ideal",
          `${(over * 100).toFixed(1)} %`,
          `which was ${duration(finish.ideal_seconds)}`,
        ),
    ),
  ];
}

/** @param {Traffic} traffic */
function trafficFigures({ downloaded, uploaded, cache_hits, migrations }) {
  const needed = downloaded + cache_hits;
  return [
    figure("Downloaded", bytes(downloaded), "by its hosts"),
    figure("Uploaded", bytes(uploaded), "by its hosts"),
    figure("Cache hits", bytes(cache_hits), `${percent(needed && cache_hits / needed)} of what they needed`),
    figure("Migrations", whole(migrations), "blocks moved between devices"),
  ];
}

/** @param {JobStatus} job */
function details({ spec, submitted_ms, expires_ms }) {
  const asked = Object.entries(spec).map(([key, value]) => [
    key.replace("_", " "),
    typeof value === "object" ? JSON.stringify(value) : value,
  ]);
  const rows = [
    ...asked,
    ["submitted", date(submitted_ms)],
    ...(expires_ms ? [["kept until", date(expires_ms)]] : []),
  ];
  return h(
    "dl",
    { class: "facts" },
    rows.map(([key, value]) => [h("dt", {}, `${key}`), h("dd", {}, `${value}`)]),
  );
}

/**
 * @param {Contribution[]} hosts
 * @param {JobStatus} job
 */
function contributions(hosts, { ended_ms }) {
  const rows = hosts.map(
    ({ host, volunteer, trusted, flagged, blocks, checked, vouched, credit: earned }) => ({
      key: host,
      cells: [
        [`#${host} ${volunteer} `, trusted && badge("trusted"), flagged && badge("flagged")],
        whole(blocks),
        ...(ended_ms ? [whole(checked), whole(vouched), credit(earned)] : []),
      ],
    }),
  );
  return (
    rows.length > 0 &&
    table(["Host", ">Blocks", ...(ended_ms ? [">Checked", ">Checked for others", ">Credit"] : [])], rows)
  );
}

/**
 * @param {Visit} visit
 * @param {JobStatus} job
 * @returns {(job: JobStatus) => void}
 */
function lay({ body, signal }, job) {
  const [head, news, side, facts, checking, traffic] = [
    h("div", { class: "heading" }),
    h("div", { class: "stack", "aria-live": "polite" }),
    h("section", { class: "card", "aria-label": "Progress" }),
    h("div"),
    h("p"),
    h("dl", { class: "figures" }),
  ];
  const goesOn = () => !job.ended_ms;
  const result = stage(signal, () => job);
  const lanes = paged(
    signal,
    { path: `jobs/${job.id}/timeline`, limit: 24, pauseMs: 700, goesOn },
    (/** @type {Timeline} */ page) => {
      update(traffic, trafficFigures(page.traffic));
      return timelineChart(page, job);
    },
  );
  const hosts = paged(
    signal,
    { path: `jobs/${job.id}/hosts`, limit: 20, pauseMs: 3000, goesOn },
    (/** @type {Page_Contribution} */ page) => contributions(page.items, job),
  );
  body.append(
    head,
    news,
    h(
      "div",
      { class: "split" },
      result.element,
      h("div", { class: "stack" }, side, card("What was asked", null, facts)),
    ),
    card("Timeline", h("small", { class: "pointed" }), lanes.element),
    card("Traffic", null, traffic),
    card("Checking", null, checking, hosts.element),
  );
  /** @param {JobStatus} latest */
  const show = (latest) => {
    // The reply to an older call may come after the one that ended it.
    if (signal.aborted || (job.ended_ms && !latest.ended_ms)) return;
    const hasJustEnded = latest.ended_ms && !job.ended_ms;
    job = latest;
    document.title = `${job.ended_ms ? "" : `${percent(job.progress)} · `}${job.name} · idlegrid`;
    update(
      head,
      h("div", { class: "row" }, h("h1", {}, job.name), badge(job.state)),
      h("div", { class: "row", "data-key": `${!job.ended_ms}` }, actions(job, show)),
    );
    update(news, notices(job));
    update(side, figures(job));
    update(facts, details(job));
    const isChained = ("steps" in job.spec || "roots" in job.spec) && job.spec.verify !== "none";
    update(checking, job.checking?.summary ?? (isChained ? TRUSTED_ONLY : VERIFY[job.spec.verify]));
    if (hasJustEnded) for (const part of [result, lanes, hosts]) part.refresh();
  };
  return show;
}

/** @type {Page} */
export function jobPage(visit) {
  const { body, argument, signal } = visit;
  /** @type {((job: JobStatus) => void) | undefined} */
  let show;
  const look = async () => {
    /** @type {JobStatus} */
    const job = await get(`jobs/${encodeURIComponent(argument)}?wait=${show ? 0.4 : 0}`, signal);
    show ??= lay(visit, job);
    show(job);
    return !job.ended_ms;
  };
  keepLooking(signal, 100, look, (error) =>
    body.replaceChildren(empty(sentence(error.message), h("a", { href: "#/jobs" }, "See all jobs"), "h1")),
  );
}
