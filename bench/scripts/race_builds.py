#!/usr/bin/env python3
"""Time to equal error: one build of idlegrid against an earlier one, in one run.

Install first: pip install numpy OpenEXR scipy

Arguments that this script does not know go to `idlegrid render`. equal_error.py says how the speed-up is
found.
"""

import argparse
import json
import tempfile
from pathlib import Path

from equal_error import idlegrid_renderer, race


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("earlier")
    parser.add_argument("later")
    parser.add_argument("--samples", type=int, default=64)
    parser.add_argument("--pairs", type=int, default=2)
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "out.exr"
        builds = {"earlier": args.earlier, "later": args.later}
        renderers = {name: idlegrid_renderer(program, flags, out) for name, program in builds.items()}
        print(json.dumps(race(renderers, args.samples, args.pairs)))


if __name__ == "__main__":
    main()
