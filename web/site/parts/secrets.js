// API tokens, join links and invitations: a list of each, and making and revoking them.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { date } from "../lib/format.js";
import { may } from "../lib/session.js";
import { badge, button, card, copyable, empty, table } from "./bits.js";
import { createDialog } from "./edit-form.js";
import { confirm, dialog } from "./forms.js";
import { choice, flag, text } from "./options.js";
import { paged } from "./paged.js";

const KINDS = {
  tokens: {
    title: "API tokens",
    noun: "token",
    purpose: "A script uses one to do all that you can. A browser that signs in gets one too.",
    loss: "Whatever uses it is shut out at once.",
    options: () => [],
  },
  links: {
    title: "Join links",
    noun: "link",
    purpose: "Any number of PCs can join the grid with one. It opens in a browser too.",
    loss: "No more PCs can join with it. Those that have joined stay.",
    options: () =>
      may("admin")
        ? [
            text("volunteer", "For the volunteer", {
              hint: "Their PCs' results are checked, and earn them credit. Leave it empty for your own PCs.",
            }),
            flag("existing", "It is for the account that already has this name"),
            text("site", "Site", { hint: "Such as a room, which can then have limits and a power cap." }),
            flag("public", "Public: for anybody, and each who uses it gets an account of their own"),
            flag("trusted", "Trusted: these are my own PCs, which get every job and are hardly checked"),
          ]
        : [],
  },
  invitations: {
    title: "Invitations",
    noun: "invitation",
    purpose: "Each lets one person make an account, within a week.",
    loss: "Nobody can make an account with it.",
    options: () => [
      choice("role", "Role", [
        ["owner", "Owner: submits jobs"],
        ["volunteer", "Volunteer: lends PCs"],
        ["admin", "Admin: may do anything"],
      ]),
    ],
  },
};

/**
 * @param {AbortSignal} signal
 * @param {keyof typeof KINDS} path
 */
export function secretsCard(signal, path) {
  const { title, noun, purpose, loss, options } = KINDS[path];
  /**
   * @param {Secret} secret
   * @returns {{key: number, cells: Child[]}}
   */
  const row = ({ id, name, account, trusted, role, site, current, created_ms, public: isPublic }) => {
    const revoke = () =>
      confirm(`Revoke ${name}?`, current ? "This browser is then signed out." : loss, "Revoke", () =>
        call("DELETE", `${path}/${id}`).then(list.refresh),
      );
    const cells = [
      [
        h("strong", {}, name),
        " ",
        current && badge("this browser"),
        trusted && badge("trusted"),
        isPublic && badge("public"),
        role && badge(role),
        site && h("small", {}, `site ${site}`),
      ],
      account,
      date(created_ms),
      button("Revoke", revoke, { class: "plain", "aria-label": `Revoke ${name}` }),
    ];
    return { key: id, cells };
  };
  const list = paged(signal, { path, limit: 50 }, (/** @type {Page_Secret} */ { items }) =>
    items.length
      ? table(["Name", "Account", "Made", ""], items.map(row))
      : empty(`No ${noun}s yet`, `Make one with “New ${noun}”.`),
  );
  /** @type {(body: object, key: string) => Promise<void>} */
  const create = async (body, key) => {
    const { secret } = await call("POST", path, { body, key });
    list.refresh();
    // Defer this dialog until the form's dialog has closed and restored the focus.
    setTimeout(dialog, 0, `Your new ${noun}`, (/** @type {() => void} */ close) => [
      h("p", {}, "Copy it now: the server keeps only a hash of it."),
      copyable(secret, `the ${noun}`),
      h("div", { class: "row end" }, button("Done", close, { class: "primary" })),
    ]);
  };
  const name = text("name", "Name", { required: true, hint: "What it is for, to know it by later." });
  const start = () => createDialog(`New ${noun}`, "Create", [name, ...options()], create);
  return card(title, button(`New ${noun}`, start), h("p", { class: "faint" }, purpose), list.element);
}
