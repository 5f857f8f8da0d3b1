"""How many times sooner one renderer reaches the same error as another.

After a warm-up, each renders pairs of pictures with different seeds, in turn. The difference within a pair
gives its variance. A speed-up is the first renderer's time x variance over the second's, and there is one
for each of three variances: `linear`, relative to the brightness; `trimmed`, the same without each
picture's worst 0.01 % of values, since a few fireflies can outweigh all the rest; and `shown`, as on a
screen.
"""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import OpenEXR
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

Picture = NDArray[np.float32]
# Takes a number of samples and a seed. Returns the seconds that the render took, and the picture.
Renderer = Callable[[int, int], tuple[float, Picture]]


def read_exr(path: Path) -> Picture:
    channels = OpenEXR.File(str(path), separate_channels=True).channels()
    return np.stack([channels[name].pixels for name in "RGB"], -1).astype(np.float32)


def idlegrid_renderer(program: str, flags: list[str], out: Path) -> Renderer:
    """Runs `idlegrid render`, and times it from submission to the finished file."""

    def render(samples: int, seed: int) -> tuple[float, Picture]:
        command = [program, "render", *flags, "-o", str(out), "--json"]
        report = subprocess.check_output([*command, f"--samples={samples}", f"--seed={seed}"], text=True)
        return json.loads(report.splitlines()[-1])["seconds"], read_exr(out)

    return render


def race(renderers: dict[str, Renderer], samples: int, pairs: int) -> dict[str, Any]:
    for render in renderers.values():
        render(4, 0)
    rounds = [
        {name: render(samples, seed + 1) for name, render in renderers.items()} for seed in range(2 * pairs)
    ]
    # Use the median: a firefly would raise the mean, and so lower the weight of its own error.
    truth = np.median([picture for each in rounds for _, picture in each.values()], 0)
    weight = 1 / (uniform_filter(truth, (3, 3, 1)) ** 2 + 0.01)
    figures: dict[str, Any] = {}
    for name in renderers:
        times, pictures = zip(*(each[name] for each in rounds), strict=True)
        even, odd = np.array(pictures[::2]), np.array(pictures[1::2])
        if np.array_equal(even, odd):
            raise SystemExit(f"{name} ignored its seed")
        errors = np.sort((weight * (even - odd) ** 2 / 2).reshape(pairs, -1))
        figures[name] = {
            "seconds": float(np.median(times)),
            "linear": float(errors.mean()),
            "trimmed": float(errors[:, : int(errors.shape[1] * 0.9999)].mean()),
            "shown": float(np.mean((shown(even) - shown(odd)) ** 2) / 2),
            "mean": float(np.mean(pictures)),
        }
    theirs, ours = figures.values()
    figures["speedup"] = {
        error: round(theirs["seconds"] * theirs[error] / (ours["seconds"] * ours[error]), 2)
        for error in ("linear", "trimmed", "shown")
    }
    return figures


def shown(picture: Picture) -> Picture:
    """Approximates the values that a screen shows: clipped to 0..1, and gamma-encoded."""
    return np.asarray(np.clip(picture, 0, 1) ** (1 / 2.2), np.float32)
