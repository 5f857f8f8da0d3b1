// The form of diffusion on a plate.

import { array } from "../parts/file-options.js";
import { CUT, STEPS } from "../parts/job-options.js";
import { decimal } from "../parts/options.js";

/** @type {JobForm} */
export const kind = {
  tab: "Heat",
  symbol: "∇²",
  noun: "heat simulation",
  isChained: true,
  prompt: "Drop a .npy or CSV file of the temperatures at the start, and any mask",
  sections: [
    {
      options: [
        array("initial", "Temperatures", { hint: "At the start. The rim keeps its own." }),
        array("mask", "Mask", { hint: "Where it is 0, a cell keeps its temperature.", isOptional: true }),
        STEPS,
        decimal("rate", "Rate", {
          usual: "0.25",
          hint: "The share of each neighbour's difference that a cell gains.",
        }),
      ],
    },
    CUT,
  ],
};
