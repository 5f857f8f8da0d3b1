// Signing in, and making an account.

import { call, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { toast, withRetries } from "../lib/live.js";
import { go, may, rerender, session, signIn } from "../lib/session.js";
import { empty } from "../parts/bits.js";
import { FieldError, field, form, submitButton } from "../parts/forms.js";

/** After signing in, shows the page that was requested, or else the home page. */
async function afterSignIn() {
  if (!/^#\/(sign-in|sign-up|invite|jobs$)/.test(location.hash)) return rerender();
  const isNew = may("admin") && !(await get("jobs?limit=1")).items.length;
  go(isNew ? "start" : "", true);
}

/** @type {Page} */
export function signInPage({ body, argument, signal }) {
  const byPassword = form(
    ({ name, password }) => signIn({ sign_in: { name, password } }).then(afterSignIn),
    field("Name", "name", { required: true, autocomplete: "username", autocapitalize: "none" }),
    field("Password", "password", { required: true, type: "password", autocomplete: "current-password" }),
    submitButton("Sign in"),
  );
  /** @param {Error} error */
  const rejectToken = (error) => Promise.reject(new FieldError("token", error.message));
  const byToken = form(
    ({ token }) => signIn({ code: token }).then(afterSignIn, rejectToken),
    field("API token", "token", { required: true, type: "password" }, [
      "The admin's is in the file ",
      h("code", {}, "admin.token"),
      " of the server's data folder. Or run ",
      h("code", {}, "idlegrid open"),
      ".",
    ]),
    submitButton("Sign in with the token", ""),
  );
  const page = h(
    "section",
    { class: "card gate" },
    h("h1", {}, "Sign in"),
    session.grid.about && h("p", { class: "about" }, session.grid.about),
    byPassword,
    h("details", {}, h("summary", {}, "I have no password"), byToken),
    session.grid.open_signup && h("p", {}, h("a", { href: "#/sign-up" }, "Make an account")),
  );
  if (!argument) return body.append(page);

  history.replaceState(null, "", "#/sign-in");
  withRetries(() => signIn({ code: argument }), signal).then(afterSignIn, (error) => {
    if (session.account) return afterSignIn();
    body.append(page);
    toast(sentence(error.message));
  });
}

/** @type {Page} */
export async function signUpPage({ body, argument, signal }) {
  const check = () => call("POST", "accounts/invitation", { body: { invitation: argument }, signal });
  const refusal = argument && (await withRetries(check, signal).catch((error) => error));
  if (refusal) {
    const next = [
      sentence(refusal.message),
      " If you have made your account, ",
      h("a", { href: "#/sign-in" }, "sign in"),
      ".",
    ];
    return body.append(empty("This invitation is no longer valid", next, "h1"));
  }
  const isOpen = argument || session.grid.open_signup;
  const fields = form(
    ({ name, password }) =>
      signIn({ sign_up: { name, password, invitation: argument || null } }).then(afterSignIn),
    field("Name", "name", { required: true, autocomplete: "username" }, "Others on this grid can see it."),
    field(
      "Password",
      "password",
      { required: true, type: "password", minlength: 8, autocomplete: "new-password" },
      "At least 8 characters.",
    ),
    submitButton("Make the account"),
  );
  body.append(
    h(
      "section",
      { class: "card gate" },
      h("h1", {}, argument ? "You are invited" : "Make an account"),
      session.grid.about && h("p", { class: "about" }, session.grid.about),
      isOpen ? fields : h("p", {}, "This grid has no open sign-up. Ask its admin for an invitation."),
    ),
  );
}
