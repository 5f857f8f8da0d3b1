#!/usr/bin/env python3
"""Times a matrix product on idlegrid against NumPy on the same cores, and checks that they agree.

Usage: bench/scripts/race_numpy.py target/release/idlegrid [--size N] [--type f4|f8] [--rounds N]
                                   [--device native|opencl]

The job runs on a private grid of one agent, or on the grid in IDLEGRID_SERVER. Each round has new
matrices, so nothing is cached. Needs NumPy.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def seconds_of(program: str, *arguments: str | Path) -> float:
    """Runs a command of idlegrid, and returns the time that it reports."""
    output = subprocess.run([program, "--json", *arguments], stdout=subprocess.PIPE, check=True)
    return float(json.loads(output.stdout.splitlines()[-1])["seconds"])


def race(options: argparse.Namespace, seed: int) -> dict[str, float]:
    """The seconds that NumPy, the kernel alone and the whole job take over one pair of matrices."""
    random = np.random.default_rng(seed)
    a, b = (random.standard_normal((options.size, options.size)).astype(options.type) for _ in "ab")
    # Time a second product into existing memory, since the kernel's time has no allocation either.
    product = a @ b
    began = time.perf_counter()
    np.matmul(a, b, out=product)
    times = {"numpy": time.perf_counter() - began}

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = folder / "job.toml"
        result = folder / "c.npy"
        device = f"--device={options.device}"
        np.save(folder / "a.npy", a)
        np.save(folder / "b.npy", b)
        job.write_text('kind = "matmul"\na = "a.npy"\nb = "b.npy"\n')
        times["kernel"] = seconds_of(options.program, "bench", "launches", job, device)
        times["job"] = seconds_of(options.program, "run", job, "-o", result, device)
        tolerance = 100 * float(np.finfo(a.dtype).eps) * options.size**0.5
        np.testing.assert_allclose(np.load(result), product, atol=tolerance)
    print(", ".join(f"{name} {took:.2f} s" for name, took in times.items()), file=sys.stderr)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--size", type=int, default=4096)
    parser.add_argument("--type", choices=["f4", "f8"], default="f4")
    parser.add_argument("--device", choices=["native", "opencl"], default="native")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    rounds = [race(options, time.time_ns()) for _ in range(options.rounds)]
    shares = {
        f"{name}_speed_over_numpy": statistics.median(t["numpy"] / t[name] for t in rounds)
        for name in ("kernel", "job")
    }
    print(json.dumps(shares))


if __name__ == "__main__":
    main()
