// Keeps pages up to date, and has them sit out a server that is away.

import { Problem } from "./api.js";
import { byId, h, update } from "./dom.js";
import { sentence } from "./format.js";
import { session, showAgain } from "./session.js";

const RETRY_MS = 1000;
const HIDDEN_PAUSE_MS = 15_000;
const TOAST_MS = 6000;

/** How many calls are waiting for the server to come back. */
let stalled = 0;
let toastTimer = 0;

/** @param {number} ms */
function sleep(ms) {
  return new Promise((wake) => setTimeout(wake, ms));
}

/**
 * Repeats a call until the server gives an answer that will not change.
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
        if (!(error instanceof Problem && error.isPassing)) throw error;
        if (!hasFailed) stalled += 1;
        hasFailed = true;
        update(byId("outage"), h("p", {}, `${sentence(error.message)} This page goes on when it can.`));
        await sleep(RETRY_MS * (1 + Math.random()));
      }
    }
  } finally {
    if (hasFailed && --stalled === 0) update(byId("outage"));
  }
}

/**
 * Runs `look` now, and again after each pause until it returns false. A hidden tab looks seldom.
 * @param {AbortSignal} signal
 * @param {number} pauseMs
 * @param {() => Promise<unknown>} look
 * @param {(error: Error) => void} onRefusal
 * @returns {() => void} Has it look at once, even if it had stopped.
 */
export function keepLooking(signal, pauseMs, look, onRefusal = complain) {
  let [timer, isLooking, isWanted] = [0, false, false];
  const run = async () => {
    clearTimeout(timer);
    isWanted = isLooking;
    if (isLooking || signal.aborted) return;
    isLooking = true;
    let goesOn = false;
    try {
      goesOn = (await withRetries(look, signal)) !== false;
    } catch (error) {
      if (!signal.aborted) (isSignedOut(error) ? complain : onRefusal)(/** @type {Error} */ (error));
    }
    isLooking = false;
    if (isWanted) run();
    else if (goesOn) timer = setTimeout(run, document.hidden ? Math.max(pauseMs, HIDDEN_PAUSE_MS) : pauseMs);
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
export function complain(error) {
  const text = sentence(error.message);
  if (!isSignedOut(error)) return toast(text);
  session.account = null;
  toast("You have been signed out.");
  showAgain();
}
