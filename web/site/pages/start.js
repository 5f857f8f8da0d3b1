// The getting-started page, which takes an admin from a new server to a first render.

import { get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { count, whole } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { go, session } from "../lib/session.js";
import { submitSample } from "../lib/submit.js";
import { badge, button, copyable, heading } from "../parts/bits.js";
import { joinSteps, newLink, tokenOf, watchLink } from "../parts/join-steps.js";
import { passwordForm } from "./account.js";

/**
 * @param {string} title
 * @param {Child[]} body
 */
function step(title, ...body) {
  return h("li", { class: "card" }, h("h2", {}, title), body);
}

/** @type {Page} */
export function startPage({ body, signal }) {
  const commands = h("div", { class: "stack" });
  const status = h("p", { role: "status" });
  const showCommands = async () => {
    const secret = await newLink(true);
    watchLink(signal, tokenOf(secret), (why) => commands.replaceChildren(h("p", {}, `${why}.`), offer));
    const isLocal = /\/\/(127\.|localhost|\[::1\])/.test(secret);
    commands.replaceChildren(
      h("p", {}, "To have this PC work at once, until Ctrl-C:"),
      copyable(`idlegrid agent run --when always --allow-custom --join "${secret}"`, "the command for now"),
      h("p", {}, "To lend a PC whenever it is idle:"),
      joinSteps(secret),
      h(
        "p",
        { class: "faint" },
        "This link is trusted: its PCs get every job and are hardly checked, so never give it to a volunteer. ",
        isLocal && [
          "Only this PC can reach the server. For others, start it with ",
          h("code", {}, "--listen 0.0.0.0:7600"),
          ".",
        ],
      ),
    );
  };
  const offer = h("div", {}, button("Show the command", showCommands, { class: "primary" }));
  commands.append(offer);
  const sample = async () => go(`jobs/${(await submitSample(signal)).id}`);

  const hosts = step(
    "Add a PC",
    h(
      "p",
      {},
      "The server only hands out work. PCs with the agent on them do it, and this one can be the first.",
    ),
    commands,
    status,
  );
  const password = step(
    "Choose a password",
    h("p", {}, `To come back, and to sign in elsewhere as ${session.account?.name}.`),
  );
  const hasPassword = () => {
    password.classList.add("finished");
    password.querySelector("form")?.remove();
    password.append(
      h("p", { role: "status" }, "Your password is set. You can change it on your account's page."),
    );
  };
  if (session.account?.has_password) hasPassword();
  else password.append(passwordForm(hasPassword));
  body.classList.add("slim");
  body.append(
    heading("Welcome to your grid"),
    h(
      "ol",
      { class: "steps" },
      hosts,
      step(
        "Run a first job",
        h("p", {}, "Watch the fleet paint a built-in scene, or bring your own."),
        h(
          "div",
          { class: "row" },
          button("Render the sample", sample, { class: "primary" }),
          h("a", { class: "button", href: "#/new" }, "Upload a scene"),
        ),
      ),
      password,
    ),
  );
  poll(signal, 1500, async () => {
    /** @type {FleetStatus} */
    const fleet = await get("fleet", signal);
    const states = Object.entries(fleet.hosts).filter(([state]) => state !== "left");
    const joined = states.reduce((sum, [, number]) => sum + number, 0);
    const each = states.map(([state, number]) => [` ${whole(number)} `, badge(state)]);
    hosts.classList.toggle("finished", joined > 0);
    update(
      status,
      joined
        ? [h("a", { href: "#/fleet" }, `${count(joined, "PC")} joined`), ":", each]
        : h("span", { class: "faint" }, "No PC has joined yet."),
    );
  });
}
