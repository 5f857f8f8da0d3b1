// The form of a matrix product.

import { array } from "../parts/file-options.js";

/** @type {JobForm} */
export const kind = {
  tab: "Matrices",
  symbol: "A·B",
  noun: "matrix product",
  prompt: "Drop two .npy or CSV files",
  sections: [
    {
      options: [
        array("a", "Left matrix", { hint: "It has as many columns as the other has rows." }),
        array("b", "Right matrix", { hint: "It may be the same file." }),
      ],
    },
  ],
};
