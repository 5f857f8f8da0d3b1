// The admin's list of the agent's releases. They are published from the command line, where the key is.

import { call, get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { count, sentence, whole } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { button, card, empty, prose, table } from "../parts/bits.js";
import { confirm } from "../parts/forms.js";

const NO_KEY =
  "Make one with `idlegrid releases key FILE` on your own PC, before PCs join. They learn it then, and install only " +
  "what is signed with it.";
const HOW =
  "Publish one with `idlegrid releases publish PROGRAM --key FILE`. Two PCs go first, and then ever more.";

/** @param {ReleaseStatus} status */
function state({ halted, wave, installing }) {
  if (halted) return sentence(`halted, since ${halted}`);
  return installing.length ? `Wave ${wave}, with ${count(installing.length, "PC")} to go` : "Offered";
}

/** @param {AbortSignal} signal */
export function releases(signal) {
  const list = h("div", { class: "stack" });
  /** @param {ReleaseStatus} status */
  const row = (status) => {
    const { version, platform } = status.release;
    const path = `releases/${platform}`;
    const withdraw = () =>
      confirm(`Withdraw ${version} for ${platform}?`, "PCs that have it keep it.", "Withdraw", () =>
        call("DELETE", path).then(refresh),
      );
    const actions = [
      status.halted &&
        button("Resume", () => call("POST", `${path}/resume`).then(refresh), { class: "plain" }),
      button("Withdraw", withdraw, { class: "plain" }),
    ];
    return { key: platform, cells: [platform, version, whole(status.installed), state(status), actions] };
  };
  const refresh = poll(signal, 2500, async () => {
    /** @type {Releases} */
    const { key, releases } = await get("releases", signal);
    if (!key) return update(list, empty("The grid has no update key", prose(NO_KEY)));
    update(
      list,
      releases.length
        ? table(["Platform", "Release", ">Installed on", "State", ""], releases.map(row))
        : empty("None is published", prose(HOW)),
      h("p", { class: "faint" }, "Releases must be signed with ", h("code", { class: "item" }, key), "."),
    );
  });
  return [card("Releases of the agent", null, list)];
}
