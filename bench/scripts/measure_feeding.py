#!/usr/bin/env python3
"""How busy a fast GPU is kept, and what crosses its bus, with PoCL posing as one of 100 units.

Needs PoCL, `rustc` and NumPy. The stand-in is the quirk `fast_gpu` of tests/shims/quirky_opencl.rs: a
work-item takes 364 ns, and a launch at least as long as 25,600 of them. `busy` is the time of the work-items
that were launched, over that from the job's first launch to the end of its last. The empty part of a small
launch counts as idle.
"""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import TextIO

import numpy as np

ROOT = Path(__file__).resolve().parent.parent.parent
LOG = "driver.log"
PLATE_SIDE = 2048
HEAT_STEPS = 1000
ITERATIONS = 30_000_000
HISTOGRAM = "void iteration(ulong i, __global uint *out) { out[i * 2654435761u % COLUMNS] = 1; }"


def run(idlegrid: str, folder: Path, quirks: str, *arguments: str) -> list[list[str]]:
    """Runs a job on a private grid, and returns the lines of the driver's log, as words."""
    for earlier in list(folder.rglob(LOG)):
        earlier.unlink()
    variables = {
        "IDLEGRID_OPENCL_LIBRARY": str(folder / "libgpu.so"),
        # The stand-in changes the kernels, so it must share no cache of compiled ones with the real driver.
        "XDG_CACHE_HOME": str(folder / "cache"),
        "POCL_QUIRK": quirks,
        "POCL_QUIRK_LOG": LOG,
        "TMPDIR": str(folder),
    }
    command = [idlegrid, *arguments, "--device=opencl", "--json"]
    grid = subprocess.Popen(command, cwd=folder, env=os.environ | variables, stdout=subprocess.DEVNULL)
    # A sandboxed process logs in a folder that may be deleted when it ends, so each log is kept open.
    logs: dict[Path, TextIO] = {}
    while grid.poll() is None:
        with contextlib.suppress(FileNotFoundError):
            logs |= {path: path.open() for path in folder.rglob(LOG) if path not in logs}
        time.sleep(0.5)
    if grid.returncode:
        raise SystemExit(f"{arguments[0]} failed")
    return [line.split() for log in logs.values() for line in log]


def busy(lines: list[list[str]]) -> dict[str, float]:
    launches = sorted([int(number) for number in line[1:]] for line in lines if line[0] == "launch")
    # An owner's kernel is warmed up by an idle launch, which the stand-in takes for over a second of work.
    warm_ups = [at for at, (_, _, work) in enumerate(launches) if work > 1_000_000]
    launches = launches[max(warm_ups, default=-1) + 1 :]
    # The device's self-tests come first, and each of their launches has under 2 ms of work.
    launches = launches[next(at for at, (_, _, work) in enumerate(launches) if work > 2000) :]
    span = launches[-1][0] + launches[-1][1] - launches[0][0]
    return {"seconds": span / 1e6, "busy": round(sum(work for _, _, work in launches) / span, 3)}


def moved(lines: list[list[str]], direction: str) -> int:
    """The bytes that have crossed the bus in this direction."""
    return sum(int(line[1]) for line in lines if line[0] == direction)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("idlegrid", type=lambda path: str(Path(path).resolve()))
    idlegrid = parser.parse_args().idlegrid

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shim = ROOT / "tests/shims/quirky_opencl.rs"
        subprocess.run(
            ["rustc", "-O", "--edition=2024", "--crate-type=cdylib", "-o", folder / "libgpu.so", shim],
            check=True,
        )
        render = ["render", str(ROOT / "tests/scenes/box.glb"), "-o", "out.exr", "--size=1920x1080"]
        figures = {
            "render": busy(run(idlegrid, folder, "fast_gpu", *render, "--samples=256")),
            "with --noise": busy(
                run(idlegrid, folder, "fast_gpu", *render, "--samples=1024", "--noise=0.005")
            ),
        }

        (folder / "histogram.cl").write_text(HISTOGRAM)
        for columns in (1, 64):
            (folder / "sum.toml").write_text(
                f"kind = 'kernel'\nsource = 'histogram.cl'\niterations = {ITERATIONS}\nreduce = 'sum'\n"
                f"params = {{ COLUMNS = {columns} }}\noutput = {{ type = 'u32', count = {columns} }}"
            )
            lines = run(idlegrid, folder, "fast_gpu", "run", "sum.toml", "-o", "out.npy")
            figures[f"a sum of {columns}"] = busy(lines) | {"MB read": round(moved(lines, "read") / 1e6)}

        plate = np.random.default_rng(0).random((PLATE_SIDE, PLATE_SIDE), np.float32)
        np.save(folder / "plate.npy", plate)
        (folder / "heat.toml").write_text(
            f"kind = 'heat'\ninitial = 'plate.npy'\nsteps = {HEAT_STEPS}\nrate = 0.25"
        )
        # Only the transfers are counted, so these launches need no made-up times.
        lines = run(idlegrid, folder, "gpu,unstaged", "run", "heat.toml", "-o", "out.npy")
        figures["heat, plates moved"] = {
            direction: round(moved(lines, direction) / plate.nbytes, 1) for direction in ("read", "write")
        }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
