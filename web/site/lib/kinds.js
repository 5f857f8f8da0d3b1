// The kinds of job. Each that the server offers has a file of its name in `kinds/`, with its form.

/** @type {Map<string, JobForm>} */
export const KINDS = new Map();

/** @param {string[]} names */
export async function loadKinds(names) {
  // A kind that has no form can still be submitted as a job file.
  const modules = await Promise.all(names.map((name) => import(`../kinds/${name}.js`).catch(() => null)));
  names.forEach((name, at) => {
    if (modules[at]) KINDS.set(name, modules[at].kind);
  });
}
