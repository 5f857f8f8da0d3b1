#!/usr/bin/env python3
"""Time to equal error: idlegrid against Blender's Cycles, on a model under a panorama, in one run.

Install first, with the Python that `bpy` is made for: pip install bpy numpy OpenEXR pillow scipy

Cycles keeps its scene between renders, and so is timed without importing or building it. idlegrid is
timed from submission to the finished file. Neither clamps, denoises or stops early. equal_error.py says
how the speed-up is found.

With --picture nothing is timed: it saves idlegrid's picture, Cycles's, and four times their difference.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import cycles_scene
import numpy as np
from equal_error import Renderer, idlegrid_renderer, race, shown
from PIL import Image


def compare(renderers: dict[str, Renderer], samples: int, out: Path) -> dict[str, Any]:
    ours, theirs = (renderers[name](samples, 0)[1] for name in ("idlegrid", "cycles"))
    apart = abs(shown(ours) - shown(theirs))
    panels = np.hstack([shown(ours), shown(theirs), np.clip(4 * apart, 0, 1)])
    Image.fromarray((255 * panels + 0.5).astype(np.uint8)).save(out)
    return {"brightness_ratio": float(ours.mean() / theirs.mean()), "shown_difference": float(apart.mean())}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("idlegrid")
    parser.add_argument("model", type=Path)
    parser.add_argument("panorama", type=Path)
    parser.add_argument("--device", default="native")
    parser.add_argument("--size", type=int, nargs=2, default=(480, 320))
    parser.add_argument(
        "--zoom", type=float, default=1.8, help="at 1, a ball round the model fills the height"
    )
    parser.add_argument("--samples", type=int, default=64)
    parser.add_argument("--pairs", type=int, default=2)
    parser.add_argument("--picture", type=Path)
    args = parser.parse_args()

    shot = cycles_scene.load(args.model, args.panorama, args.size, args.zoom)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "out.exr"
        flags = [str(args.model), *shot.flags, f"--device={args.device}"]
        renderers: dict[str, Renderer] = {
            "cycles": lambda samples, seed: shot.render(samples, seed, out),
            "idlegrid": idlegrid_renderer(args.idlegrid, flags, out),
        }
        if args.picture:
            print(json.dumps(compare(renderers, args.samples, args.picture)))
        else:
            print(json.dumps(race(renderers, args.samples, args.pairs)))


if __name__ == "__main__":
    main()
