// The API reference, built from the server's OpenAPI description.

import { address, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { poll } from "../lib/live.js";
import { card, copyable, heading, prose } from "../parts/bits.js";
import { curlExample, SAMPLE_JOB } from "./reference-examples.js";

const NEEDS = {
  api_token: "an API token",
  join_token: "a join link's token",
  host_secret: "a host's secret",
};

/**
 * A `<details>` element whose body is built when it is first opened, since schemas nest deeply.
 * @param {Child} summary
 * @param {() => Child} body
 */
function lazyDetails(summary, body) {
  const element = h("details", {}, h("summary", {}, summary));
  element.addEventListener("toggle", () => element.append(h("div", { class: "stack" }, body())), {
    once: true,
  });
  return element;
}

class Reference {
  /** @param {Description} description */
  constructor(description) {
    this.schemas = description.components.schemas;
  }

  /**
   * @param {Schema} schema
   * @returns {Schema}
   */
  resolve(schema) {
    if (schema.$ref)
      return this.resolve({ ...this.schemas[schema.$ref.split("/")[3]], ...schema, $ref: undefined });
    const [only, other] = (schema.oneOf ?? []).filter(({ type }) => type !== "null");
    if (only && !other)
      return { ...this.resolve(only), ...(schema.description ? { description: schema.description } : {}) };
    const parts = (schema.allOf ?? []).map((part) => this.resolve(part));
    if (!parts.length) return schema;
    const properties = Object.assign({}, ...parts.map((part) => part.properties));
    const required = parts.flatMap((part) => part.required ?? []);
    return { description: schema.description, type: "object", properties, required };
  }

  /**
   * @param {Schema} given
   * @returns {string}
   */
  typeOf(given) {
    const schema = this.resolve(given);
    const orNull = given.oneOf?.some(({ type }) => type === "null") ? " or null" : "";
    if (schema.enum) return schema.enum.join(" | ") + orNull;
    if (schema.items) return `list of ${this.typeOf(schema.items)}`;
    return (schema.format === "binary" ? "file" : [schema.type ?? "object"].flat().join(" or ")) + orNull;
  }

  /**
   * @param {string} name
   * @param {Schema} given
   * @param {string | false} remark
   * @returns {Child}
   */
  entry(name, given, remark) {
    const schema = this.resolve(given);
    const values = typeof schema.additionalProperties === "object" ? schema.additionalProperties : undefined;
    const inner = this.resolve(schema.items ?? values ?? schema);
    const facts = [
      this.typeOf(given),
      remark,
      schema.default !== undefined && `by default ${JSON.stringify(schema.default)}`,
    ];
    return h(
      "li",
      {},
      h("code", {}, name),
      " ",
      h("small", {}, facts.filter(Boolean).join(" · ")),
      h("p", {}, prose(schema.description)),
      (inner.properties ?? inner.oneOf) && lazyDetails(`Inside ${name}`, () => this.fields(inner)),
    );
  }

  /**
   * @param {Schema} given
   * @returns {Child}
   */
  fields(given) {
    const { oneOf, properties, required = [] } = this.resolve(given);
    const entries = Object.entries(properties ?? {});
    return [
      oneOf?.map((choice) => {
        const { description, properties } = this.resolve(choice);
        const kind = properties?.kind?.enum?.[0];
        const title = [
          kind && [h("code", {}, `kind = "${kind}"`), " "],
          prose(description ?? this.typeOf(choice)),
        ];
        return lazyDetails(title, () => this.fields(choice));
      }),
      entries.length > 0 &&
        h(
          "ul",
          { class: "entries" },
          entries.map(([name, schema]) => this.entry(name, schema, required.includes(name) && "required")),
        ),
    ];
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {Operation} operation
   */
  operation(method, path, operation) {
    const { summary, description, security, parameters = [], requestBody, responses } = operation;
    const needs = security
      .flatMap(Object.entries)
      .map(
        ([scheme, [role]]) =>
          NEEDS[/** @type {keyof typeof NEEDS} */ (scheme)] + (role ? ` of an ${role}` : ""),
      );
    const [type, content] = Object.entries(requestBody?.content ?? {})[0] ?? [];
    const example = curlExample(method, path, operation, (schema) => this.resolve(schema));
    const title = [
      h("span", { class: `method ${method}` }, method.toUpperCase()),
      h("code", {}, path),
      h("span", { class: "faint" }, summary),
    ];
    const element = lazyDetails(title, () => [
      h("p", {}, prose(description), ` It needs ${needs.join(", or ") || "no token"}.`),
      copyable(example, "the example"),
      type === "multipart/form-data" && [
        h("p", {}, prose("With this as `job.toml`:")),
        copyable(SAMPLE_JOB, "the job file"),
      ],
      parameters.length > 0 && [
        h("h3", {}, "Parameters"),
        h(
          "ul",
          { class: "entries" },
          parameters.map((each) =>
            this.entry(each.name, { ...each.schema, description: each.description }, `in the ${each.in}`),
          ),
        ),
      ],
      content && [h("h3", {}, `Body, as ${type}`), this.fields(content.schema ?? {})],
      h("h3", {}, "Replies"),
      h(
        "ul",
        { class: "entries" },
        Object.entries(responses).map(([status, reply]) => {
          const schema = reply.content?.["application/json"]?.schema;
          const types = Object.keys(reply.content ?? {}).filter((each) => !each.includes("problem"));
          return h(
            "li",
            {},
            h("code", {}, status),
            " ",
            prose(reply.description),
            " ",
            h("small", {}, types.join(", ")),
            schema && this.fields(schema),
          );
        }),
      ),
    ]);
    element.className = "operation";
    return element;
  }
}

/** @type {Page} */
export function referencePage({ body, signal }) {
  const search = h("input", {
    type: "search",
    placeholder: "Search the calls",
    "aria-label": "Search the calls",
  });
  const sections = h("div", { class: "stack" });
  search.oninput = () => {
    for (const call of sections.querySelectorAll(".operation")) {
      call.toggleAttribute(
        "hidden",
        !call.firstChild?.textContent?.toLowerCase().includes(search.value.toLowerCase()),
      );
    }
  };
  body.append(
    heading("API", search, h("a", { class: "button", href: address("openapi.json") }, "openapi.json")),
    h(
      "p",
      {},
      prose(
        "A script can do all that these pages can. It sends `Authorization: Bearer TOKEN`, with a token from ",
      ),
      h("a", { href: "#/account" }, "your account"),
      prose(
        ". Every error is `application/problem+json`, and its `detail` names the cause. The examples expect the token in `$TOKEN`, and use job 1 or host 1.",
      ),
    ),
    sections,
  );
  poll(signal, 0, async () => {
    if (sections.firstChild) return false;
    /** @type {Description} */
    const description = await get("openapi.json", signal);
    const reference = new Reference(description);
    const calls = Object.entries(description.paths).flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, operation]) => ({ path, method, operation })),
    );
    for (const tag of description.tags) {
      const own = calls.filter(({ operation }) => operation.tags.includes(tag.name));
      const title = tag.name[0].toUpperCase() + tag.name.slice(1);
      sections.append(
        card(
          title,
          h("small", {}, tag.description),
          h(
            "div",
            { class: "calls" },
            own.map(({ method, path, operation }) => reference.operation(method, path, operation)),
          ),
        ),
      );
    }
    return false;
  });
}
