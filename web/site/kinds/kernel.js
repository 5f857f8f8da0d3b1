// The form of an owner's own loop.

import { inputsOption } from "../parts/file-options.js";
import { PARAMS, SEED, shapeOptions, TIME_LIMIT } from "../parts/job-options.js";
import { choice, decimal, flag, integer, text } from "../parts/options.js";
import { sourceOption } from "../parts/source.js";

const STARTER = `// Runs once for each i, in any order. \`out\` starts as zeros.
void iteration(ulong i, __global float *out) {
    ig_random random = ig_random_for(i);
    out[0] = SCALE * sqrt((float)i);
    out[1] = ig_normal(&random);
}
`;

/** @type {JobForm} */
export const kind = {
  tab: "Write a kernel",
  symbol: "{ }",
  noun: "custom kernel",
  starter: { iterations: 100_000, output: { count: 2 }, params: { SCALE: 0.5 } },
  opening: [
    {
      options: [
        sourceOption(
          "The body of the loop, in OpenCL C",
          "Each array below is one more parameter, such as __global const float *row.",
          STARTER,
        ),
        integer("iterations", "Iterations", { placeholder: "One for each row" }),
        ...shapeOptions("output", "out"),
        choice("reduce", "Result", [
          ["", "A row for each i"],
          ["sum", "Their sum"],
          ["min", "Their least"],
          ["max", "Their greatest"],
        ]),
        PARAMS,
      ],
    },
  ],
  prompt: "Drop any .npy, CSV or TSV files, in the order of their parameters, and any files that it includes",
  sections: [
    { options: [inputsOption(true)] },
    {
      title: "The loop's limits and checks",
      options: [
        SEED,
        TIME_LIMIT,
        integer("batch", "Batch", { placeholder: "Automatic", hint: "In a reduction, iterations in a row." }),
        decimal("tolerance", "Tolerance", {
          placeholder: "Automatic",
          hint: "By what share two PCs' floats may differ.",
        }),
        decimal("operations", "Operations", { usual: "1000", hint: "In one iteration. It sets the credit." }),
        text("headings", "Headings", {
          hint: "For a CSV result: a name for each number in out, with commas between.",
          show: (names) => /** @type {string[]} */ (names).join(", "),
          parse: (typed) => typed.split(",").map((name) => name.trim()),
        }),
        flag("wrap", "Wrap: let integers overflow"),
      ],
    },
  ],
};
