// The form of a picture of the Mandelbrot set.

import { decimal, integer, numbers, text } from "../parts/options.js";

/** @type {JobForm} */
export const kind = {
  tab: "Mandelbrot",
  symbol: "z²",
  noun: "fractal",
  sections: [
    {
      options: [
        text("size", "Size", { usual: "1920x1080" }),
        numbers("center", "Centre", 2, { placeholder: "-0.6, 0", hint: "Its real and imaginary parts." }),
        decimal("width", "Width", { usual: "4.4", hint: "How much of the real axis it spans." }),
        integer("max_iterations", "Most steps", {
          usual: "1000",
          hint: "A point that lasts so long is inside.",
        }),
      ],
    },
  ],
};
