#!/usr/bin/env python3
"""Race `idlegrid map` against xargs, GNU parallel and HyperQueue, and measure the server on very large jobs.

Install first: GNU parallel, and `pip install hyperqueue`

The server is durable and the tasks are sandboxed, as by default. The server, one agent and the client
share the cores that the others have to themselves. Each time is that of the whole command. Each part prints
a line of JSON.

short    Runs of `true`, in turns. HyperQueue is timed by peer_dispatch.py, with two workers and no journal.
long     A minute of tasks that sleep for a second, and then a minute of tasks that compute for about as long.
million  A job of a million items, until the server has accepted it.
output   A task that returns a file of 2 GB.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools"))
from harness import Grid, program_path, running, serving
from race_dispatch import peer_rate

CORES = len(os.sched_getaffinity(0))
SHORT_TASKS = 2000
OUTPUT_BYTES = 2_000_000_000
Figures = dict[str, float]


def seconds(command: list[str | Path], items: Iterable[object]) -> float:
    """How long a command takes that reads its items from stdin."""
    lines = "".join(f"{item}\n" for item in items)
    start = time.perf_counter()
    ended = subprocess.run(command, input=lines, text=True, capture_output=True)
    if ended.returncode:
        sys.exit(ended.stderr)
    return time.perf_counter() - start


def xargs(*words: str) -> list[str | Path]:
    return ["xargs", "-n1", f"-P{CORES}", *words]


def own(grid: Grid, *words: str) -> list[str | Path]:
    return [*grid.command("map"), "--", *words]


def peak_mib(process: int) -> int:
    return int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]) // 1024


def short(grid: Grid, rounds: int) -> Figures:
    commands: dict[str, list[str | Path]] = {
        "xargs": xargs("true"),
        "parallel": ["parallel", "--will-cite", f"-j{CORES}", "true"],
        "idlegrid": own(grid, "true"),
    }
    all_rates = []
    for _ in range(rounds):
        rates = {
            name: SHORT_TASKS / seconds(command, range(SHORT_TASKS)) for name, command in commands.items()
        }
        rates["hyperqueue"] = peer_rate("hyperqueue", SHORT_TASKS)
        print({name: round(rate) for name, rate in rates.items()}, file=sys.stderr)
        all_rates.append(rates)
    medians = {f"{name}_per_second": statistics.median(rates[name] for rates in all_rates) for name in rates}
    ratios = {
        f"over_{name}": statistics.median(rates["idlegrid"] / rates[name] for rates in all_rates)
        for name in rates
        if name != "idlegrid"
    }
    return medians | ratios


def long(grid: Grid, _rounds: int) -> Figures:
    count = ["awk", "BEGIN { for (i = ARGV[1] + 0; i > 0; i--) sum += sqrt(i) }"]
    trial = 10_000_000
    steps = round(trial / seconds(xargs(*count), [trial] * CORES))
    figures = {}
    for name, words, item in (("sleeping", ["sleep"], 1), ("computing", count, steps)):
        items = [item] * (60 * CORES)
        figures[f"{name}_xargs_seconds"] = baseline = seconds(xargs(*words), items)
        figures[f"{name}_over_xargs"] = seconds(own(grid, *words), items) / baseline
    return figures


def million(grid: Grid, _rounds: int) -> Figures:
    items = (f"samples/run-{number:07}/reads.fastq" for number in range(1_000_000))
    taken = seconds([*grid.command("map", "--detach"), "--", "true"], items)
    # Let it run for a while, so that the peak includes handing its tasks out.
    time.sleep(10)
    grid.ask("jobs", "cancel", "1")
    return {"seconds": taken, "server_peak_mib": peak_mib(grid.process)}


def output(grid: Grid, _rounds: int) -> Figures:
    taken = seconds(own(grid, "sh", "-c", 'head -c "$1" /dev/urandom > big', "_"), [OUTPUT_BYTES])
    if Path("idlegrid-results/big").stat().st_size != OUTPUT_BYTES:
        sys.exit("the file has another size")
    return {"seconds": taken, "server_peak_mib": peak_mib(grid.process)}


PARTS: dict[str, Callable[[Grid, int], Figures]] = {
    part.__name__: part for part in (short, long, million, output)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("program", type=program_path)
    parser.add_argument("--part", choices=PARTS, action="append", help="by default, all")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for name in options.part or PARTS:
        with tempfile.TemporaryDirectory() as scratch, serving(options.program, Path(scratch)) as grid:
            os.chdir(scratch)
            agent = [grid.program, "agent", "run", "--when=always", "--device=native", "--allow-programs"]
            with running([*agent, "--join", grid.link, "--data=agent"], Path("agent.log"), "working as"):
                figures = PARTS[name](grid, options.rounds)
        print(json.dumps({name: {key: round(value, 3) for key, value in figures.items()}}), flush=True)


if __name__ == "__main__":
    main()
