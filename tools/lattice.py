#!/usr/bin/env python3
"""Searches for the generating vector in kernels/cl/pathtrace/sampler.cl, and prints it.

The search goes component by component. Each component is the candidate whose worst-case integration error
is closest to the best possible at every power of two from 8 to 65,536 points. Early dimensions
count most, and so does the pair of dimensions that make one two-dimensional choice.

Needs: numpy.
"""

import numpy as np
from numpy.typing import NDArray

BOUNCES = 6
LEVELS = range(3, 17)
POINTS = 1 << LEVELS[-1]
CANDIDATES = 4000
PAIR_WEIGHT = 1.0

Floats = NDArray[np.float64]


def dimensions() -> list[tuple[float, bool]]:
    """Each dimension's weight, and whether it completes a pair, in the sampler's order."""
    layout = [(0.1, False), (0.1, True)]
    for bounce in range(BOUNCES):
        weight = 0.2 * 0.5**bounce
        layout += [(weight, False), (weight, True), (weight, False), (weight, True), (weight / 2, False)]
    return layout


def kernel(component: int) -> Floats:
    """The Korobov kernel of smoothness 2 at each point's coordinate."""
    x = (np.arange(POINTS) * component & (POINTS - 1)) / POINTS
    return np.asarray(2 * np.pi**2 * (x * x - x + 1 / 6))


def errors(component: int, against: Floats) -> list[float]:
    """The squared error that a component adds, at each level."""
    terms = kernel(component) * against
    return [float(terms[:: POINTS >> level].mean()) for level in LEVELS]


def main() -> None:
    random = np.random.default_rng(0)
    vector: list[int] = []
    product = np.ones(POINTS)
    for weight, completes_pair in dimensions():
        best = 1
        if vector:
            against = product + (PAIR_WEIGHT * kernel(vector[-1]) if completes_pair else 0)
            candidates = [int(z) | 1 for z in random.integers(1 << 20, size=CANDIDATES)]
            table = np.array([errors(z, against) for z in candidates])
            best = candidates[int(((table / table.min(axis=0)) ** 4).sum(axis=1).argmin())]
        vector.append(best)
        product *= 1 + weight * kernel(best)
    print(", ".join(map(str, vector)))


if __name__ == "__main__":
    main()
