// Polls the server, retries calls while it is unreachable, and shows errors.

import { get, Problem } from "./api.js";
import { byId, h, update } from "./dom.js";
import { sentence } from "./format.js";
import { rerender, session, setAccount } from "./session.js";

const RETRY_MS = 1000;
const HIDDEN_PAUSE_MS = 15_000;
const TOAST_MS = 6000;

/** How many calls are waiting for the server to come back. */
let retryingCalls = 0;
let toastTimer = 0;

/** @param {number} ms */
function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/**
 * Retries a call until it succeeds or fails permanently, and shows an outage notice meanwhile.
 * @template T
 * @param {() => Promise<T>} attempt
 * @param {AbortSignal} [signal]
 */
export async function withRetries(attempt, signal) {
  let hasFailed = false;
  try {
    for (;;) {
      try {
        signal?.throwIfAborted();
        return await attempt();
      } catch (error) {
        if (!(error instanceof Problem && error.isRetryable)) throw error;
        if (!hasFailed) retryingCalls += 1;
        hasFailed = true;
        update(byId("outage"), h("p", {}, `${sentence(error.message)} This page goes on when it can.`));
        await sleep(RETRY_MS * (1 + Math.random()));
      }
    }
  } finally {
    if (hasFailed && --retryingCalls === 0) update(byId("outage"));
  }
}

/**
 * Runs `tick` now, and again after each pause until it returns false. If it returns a number, that is the
 * next pause. A hidden tab polls less often.
 * @param {AbortSignal} signal
 * @param {number} pauseMs
 * @param {() => Promise<unknown>} tick
 * @param {(error: Error) => void} onError
 * @returns {() => void} Runs `tick` at once, even if polling had stopped.
 */
export function poll(signal, pauseMs, tick, onError = showError) {
  let timer = 0;
  let isRunning = false;
  let isQueued = false;
  const run = async () => {
    clearTimeout(timer);
    isQueued = isRunning;
    if (isRunning || signal.aborted) return;
    isRunning = true;
    /** @type {unknown} */
    let next = false;
    try {
      next = await withRetries(tick, signal);
    } catch (error) {
      if (!signal.aborted) (isSignedOut(error) ? showError : onError)(/** @type {Error} */ (error));
    }
    isRunning = false;
    if (isQueued) run();
    else if (next !== false) {
      const pause = typeof next === "number" ? next : pauseMs;
      timer = setTimeout(run, document.hidden ? Math.max(pause, HIDDEN_PAUSE_MS) : pause);
    }
  };
  document.addEventListener("visibilitychange", () => document.hidden || run(), { signal });
  queueMicrotask(run);
  return run;
}

/**
 * @param {unknown} error
 * @returns {error is Problem}
 */
export function isSignedOut(error) {
  return error instanceof Problem && error.status === 401 && session.account !== null;
}

/** @param {string} text */
export function toast(text) {
  update(byId("toast"), h("p", {}, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => update(byId("toast")), TOAST_MS);
}

/** @param {Error} error */
export function showError(error) {
  if (!isSignedOut(error)) toast(sentence(error.message));
  if (error instanceof Problem && [401, 403].includes(error.status)) checkSession().catch(() => {});
}

/** Asks who the browser is signed in as. If that has changed, says so and shows the page again. */
export async function checkSession() {
  const shown = session.account;
  /** @type {Session} */
  const { account, refusal } = await get("session");
  // This tab has signed in meanwhile, so the reply is out of date.
  if (session.account !== shown) return;
  if (account?.id === shown?.id && account?.role === shown?.role) return;
  if (!account) toast(refusal ? sentence(refusal) : "You have been signed out.");
  else if (account.id === shown?.id) toast(`Your role is now ${account.role}.`);
  else toast(`Another tab has signed in as ${account.name}.`);
  setAccount(account);
  rerender();
}
