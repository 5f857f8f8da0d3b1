// The form of an owner's own loop whose iterations make more.

import { toJson, Verbatim } from "../lib/json.js";
import { inputsOption } from "../parts/file-options.js";
import { PARAMS, SEED, shapeOptions, TIME_LIMIT } from "../parts/job-options.js";
import { choice, flag, integer, text } from "../parts/options.js";
import { sourceOption } from "../parts/source.js";

const STARTER = `// Runs for each task. This one adds up a Fibonacci number.
void iteration(const uint *task, ulong *out, ig_brood *brood) {
    if (*task < 2) {
        *out = *task;
        return;
    }
    uint first = *task - 1, second = *task - 2;
    ig_spawn(brood, &first);
    ig_spawn(brood, &second);
}
`;

/** @param {string} typed */
function readRoots(typed) {
  if (!typed.startsWith("[")) return typed;
  try {
    JSON.parse(typed);
    return new Verbatim(typed);
  } catch {
    throw new Error("write the tasks as [[0, 1], [1, 2]], or name a file");
  }
}

/** @type {JobForm} */
export const kind = {
  tab: "Spawning",
  symbol: "1→n",
  noun: "growing loop",
  isChained: true,
  starter: { task: { type: "u32" }, output: { type: "u64" }, roots: [[20]] },
  opening: [
    {
      options: [
        sourceOption("One task, in OpenCL C", "It may spawn more tasks.", STARTER),
        ...shapeOptions("task", "a task"),
        ...shapeOptions("output", "out"),
        text("roots", "First tasks", {
          required: true,
          hint: "A list such as [[0, 1]], or the name of an array below.",
          show: (roots) => (typeof roots === "string" ? roots : toJson(roots)),
          parse: readRoots,
        }),
        choice("reduce", "Result", [
          ["sum", "The sum"],
          ["min", "The least"],
          ["max", "The greatest"],
        ]),
        PARAMS,
      ],
    },
  ],
  prompt: "Drop any arrays, in the order of their parameters, and any files that it includes",
  sections: [
    { options: [inputsOption(false)] },
    {
      title: "The loop's limits",
      options: [
        integer("children", "Children", { usual: "16", hint: "The most tasks that one spawns." }),
        integer("batch", "Batch", { usual: "256", hint: "The most tasks that a block runs." }),
        integer("max_blocks", "Most blocks", { usual: "250000", hint: "It fails if it grows beyond this." }),
        SEED,
        TIME_LIMIT,
        flag("wrap", "Wrap: let integers overflow"),
      ],
    },
  ],
};
