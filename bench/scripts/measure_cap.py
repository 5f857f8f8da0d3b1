#!/usr/bin/env python3
"""Halve a power cap over two real agents, and print the share of a core that each then uses, by the second.

They declare 50 and 200 W for the same speed, and the cap goes from 100 to 50 W and then to 25 W.
Needs Linux, and only the standard library.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools"))
from harness import program_path, serving

WATTS = (50, 200)
CAPS = (100, 50, 25)


def cpu_seconds(process: int) -> float:
    """The CPU time of a process and its children, including those that have exited."""
    fields = Path(f"/proc/{process}/stat").read_text().rsplit(") ", 1)[1].split()
    seconds = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            child = stat.read_text().rsplit(") ", 1)[1].split()
            if int(child[1]) == process:
                seconds += sum(map(int, child[11:13])) / os.sysconf("SC_CLK_TCK")
    return seconds


def cores_each_second(agents: list[int], seconds: int) -> list[list[float]]:
    readings = []
    for _ in range(seconds + 1):
        readings.append((time.monotonic(), [cpu_seconds(agent) for agent in agents]))
        time.sleep(1)
    pairs = list(zip(readings, readings[1:], strict=False))
    return [
        [round((later[at] - earlier[at]) / (end - start), 2) for (start, earlier), (end, later) in pairs]
        for at in range(len(agents))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=program_path)
    parser.add_argument("--seconds", type=int, default=20, help="how long each cap is watched")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        grid = stack.enter_context(serving(options.program, folder))
        agents = []
        for watts in WATTS:
            agents.append(
                stack.enter_context(grid.agent(folder / f"{watts}", None, f"--set=watts.cpu={watts}"))
            )
        stack.enter_context(grid.busy(folder))
        for cap in CAPS:
            grid.ask("power", "cap", str(cap))
            cores = cores_each_second(agents, options.seconds)
            print(json.dumps({"cap": cap, **dict(zip(map(str, WATTS), cores, strict=True))}), flush=True)


if __name__ == "__main__":
    main()
