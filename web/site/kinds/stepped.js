// The form of an owner's own rule for the cells of a plate.

import { array, inputsOption } from "../parts/file-options.js";
import { CUT, PARAMS, SEED, STEPS, TIME_LIMIT } from "../parts/job-options.js";
import { sourceOption } from "../parts/source.js";

const STARTER = `// Runs for each cell in each step. The type of \`in\` and \`out\` is that of the array.
void iteration(ig_cell at, __global double *out, __global const double *in) {
    *out = (*IG_NEIGHBOUR(in, -1, 0) + *IG_NEIGHBOUR(in, 1, 0)
          + *IG_NEIGHBOUR(in, 0, -1) + *IG_NEIGHBOUR(in, 0, 1)) / 4;
}
`;

/** @type {JobForm} */
export const kind = {
  tab: "Stepped",
  symbol: "t+1",
  noun: "simulation",
  isChained: true,
  starter: { steps: 100 },
  opening: [
    {
      options: [
        sourceOption(
          "A cell's rule, in OpenCL C",
          "It gets the cell and its eight neighbours, as they were a step before.",
          STARTER,
        ),
        PARAMS,
      ],
    },
  ],
  prompt: "Drop a .npy or CSV file of the cells at the start, and any other arrays and included files",
  sections: [
    {
      options: [
        array("initial", "Cells at the start", {
          hint: "Rows, columns, and optionally several numbers in each.",
        }),
        STEPS,
        SEED,
        TIME_LIMIT,
        inputsOption(false),
      ],
    },
    CUT,
  ],
};
