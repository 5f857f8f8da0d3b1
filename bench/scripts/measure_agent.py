#!/usr/bin/env python3
"""Measures what a volunteer could notice of the agent.

Usage: bench/scripts/measure_agent.py target/release/idlegrid [MEASURE...] [--device D] [--seconds S]

  yield       how soon after a move of the mouse its kernel process is gone, and the CPU that it then uses
  freeze      how soon after a move of the mouse all the processes of its tasks have stopped
  waiting     its memory and CPU while it waits for work, after a job
  foreground  the speed of a benchmark in another session, beside it and alone, on one core and on all
  share       the CPU that it uses under a share of 30 %

The agent is the `idlegrid-agent` beside that program, on an X server. Needs Linux, Xvfb and xdotool.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools"))
from harness import SCENE, Grid, program_path, running, serving, until, xvfb

TRIALS = 20
PAIRS = 12
PAIR_SECONDS = 2
CORES = len(os.sched_getaffinity(0))
# The foreground benchmark. It also walks through memory, so that shared caches count, and prints its rounds.
BENCHMARK = f"""
import hashlib, time
data, rounds, end = bytearray(8 << 20), 0, time.monotonic() + {PAIR_SECONDS}
while time.monotonic() < end:
    hashlib.md5(data[rounds % 8 :: 8]).digest()
    rounds += 1
print(rounds)
"""


def cpu_seconds(process: int) -> float:
    """Reads the process's CPU clock, which is exact. Linux derives that clock's id from the process id."""
    return time.clock_gettime(~process << 3 | 2)


@dataclass
class Agent:
    program: str
    folder: Path
    process: int

    def ask(self, *words: str) -> Any:
        command: list[str | Path] = [self.program, *words, "--json", "--data", self.folder / "agent"]
        return json.loads(subprocess.check_output(command))

    def children(self) -> list[int]:
        def is_child(stat: Path) -> bool:
            with contextlib.suppress(OSError):
                return int(stat.read_text().rsplit(") ", 1)[1].split()[1]) == self.process
            return False

        return [int(stat.parent.name) for stat in Path("/proc").glob("[0-9]*/stat") if is_child(stat)]

    def wait_until_computing(self) -> int:
        """Waits until the agent has computed for two seconds, and returns the id of its kernel process."""
        until("it works", lambda: self.ask("status")["state"] == "working")
        child: int = until("it has a kernel process", self.children)[0]
        until("it computes", lambda: cpu_seconds(child) > 2)
        return child


def cores_used(processes: list[int], seconds: float) -> float:
    began = time.monotonic()
    before = sum(map(cpu_seconds, processes))
    time.sleep(seconds)
    return (sum(map(cpu_seconds, processes)) - before) / (time.monotonic() - began)


def measure_yield(grid: Grid, agent: Agent, _: float) -> dict[str, float]:
    agent.ask("limits", "when=idle", "idle_after=2s")
    gone = []
    after = []
    back = []
    with grid.busy(agent.folder):
        for trial in range(TRIALS):
            child = Path(f"/proc/{agent.wait_until_computing()}")
            moved = time.monotonic()
            subprocess.run(["xdotool", "mousemove", str(10 + trial), "10"], check=True)
            while child.exists():
                time.sleep(0.001)
            gone.append(time.monotonic() - moved)
            time.sleep(max(0, moved + 0.25 - time.monotonic()))
            after.append(cores_used([agent.process], 1))
            until("it resumes", agent.children, every=0.02)
            back.append(time.monotonic() - moved)
    return {
        "median_ms": 1000 * statistics.median(gone),
        "worst_ms": 1000 * max(gone),
        "worst_percent_of_a_core_after_250_ms": 100 * max(after),
        "earliest_return_seconds": min(back),
        "latest_return_seconds": max(back),
    }


def measure_freeze(grid: Grid, agent: Agent, _: float) -> dict[str, float]:
    """Each core has a task, and each task three busy processes."""
    agent.ask("limits", "when=idle", "idle_after=2s", "allow_programs=true")
    spin = f"while :; do :; done # {agent.folder}"
    script = 'sh -c "$0" & sh -c "$0" & setsid sh -c "$0"'
    submit = [*grid.command("map", "--detach", f"--range=1-{CORES}"), "--", "sh", "-c", script, spin]
    job = json.loads(subprocess.check_output(submit))["job"]

    def find_spinning() -> list[Path]:
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "cmdline").read_text() == f"sh\0-c\0{spin}\0":
                    found.append(process)
        return found if len(found) == 3 * CORES else []

    def states() -> set[str]:
        return {(process / "stat").read_text().rsplit(") ", 1)[1][0] for process in spinning}

    spinning = until("the tasks run", find_spinning)
    stopped = []
    after = []
    for trial in range(TRIALS):
        until("the same processes go on", lambda: states() == {"R"})
        time.sleep(1 + trial / TRIALS)
        moved = time.monotonic()
        subprocess.run(["xdotool", "mousemove", str(10 + trial), "20"], check=True)
        until("they have stopped", lambda: states() == {"T"}, every=0.001)
        stopped.append(time.monotonic() - moved)
        after.append(cores_used([int(process.name) for process in spinning], 1))
    grid.ask("jobs", "cancel", str(job))
    agent.ask("limits", "allow_programs=false")
    return {
        "median_ms": 1000 * statistics.median(stopped),
        "worst_ms": 1000 * max(stopped),
        "worst_percent_of_a_core_afterwards": 100 * max(after),
    }


def measure_waiting(grid: Grid, agent: Agent, seconds: float) -> dict[str, float]:
    agent.ask("limits", "when=idle", "idle_after=2s")
    grid.ask("render", SCENE, "--size=1920x1080", "--samples=4", "-o", agent.folder / "out.png")
    until("its kernel process has ended", lambda: not agent.children())
    cores = cores_used([agent.process], seconds)
    status = Path(f"/proc/{agent.process}/status").read_text()
    resident, own = (int(status.split(key)[1].split()[0]) / 1024 for key in ("VmRSS:", "RssAnon:"))
    megabytes = Path(agent.program).stat().st_size / 1e6
    return {"percent_of_a_core": 100 * cores, "mib": resident, "own_mib": own, "program_mb": megabytes}


def benchmark(processes: int) -> int:
    def start() -> subprocess.Popen[bytes]:
        command = [sys.executable, "-c", BENCHMARK]
        return subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)

    return sum(int(process.communicate()[0]) for process in [start() for _ in range(processes)])


def measure_foreground(grid: Grid, agent: Agent, _: float) -> dict[str, list[float]]:
    agent.ask("limits", "when=always")
    ratios: dict[int, list[float]] = {1: [], CORES: []}
    with grid.busy(agent.folder):
        for _ in range(PAIRS):
            agent.ask("resume")
            agent.wait_until_computing()
            beside = {processes: benchmark(processes) for processes in ratios}
            agent.ask("pause")
            for processes, found in ratios.items():
                found.append(beside[processes] / benchmark(processes))
        agent.ask("resume")
    return {
        f"least_median_most_on_{processes}": [min(found), statistics.median(found), max(found)]
        for processes, found in ratios.items()
    }


def measure_share(grid: Grid, agent: Agent, seconds: float) -> dict[str, float]:
    agent.ask("limits", "when=always", "shares.cpu=30", "shares.gpu=30")
    with grid.busy(agent.folder):
        cores = cores_used([agent.process, agent.wait_until_computing()], seconds)
    agent.ask("limits", "shares.cpu=100", "shares.gpu=100")
    return {"percent_of_all_cores": 100 * cores / CORES}


MEASURES = {
    "waiting": measure_waiting,
    "yield": measure_yield,
    "freeze": measure_freeze,
    "foreground": measure_foreground,
    "share": measure_share,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("program", type=program_path)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", default=[*MEASURES])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    if not set(options.measures) <= set(MEASURES):
        parser.error(f"the measures are {', '.join(MEASURES)}")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ.update(
            DISPLAY=stack.enter_context(xvfb(folder)), XDG_SESSION_TYPE="x11", WAYLAND_DISPLAY=""
        )
        grid = stack.enter_context(serving(options.program, folder))
        program = options.program + "-agent"
        run = [program, "run", "--join", grid.link, "--device", options.device, "--data", folder / "agent"]
        agent = Agent(program, folder, stack.enter_context(running(run, folder / "agent.log", "working as")))
        for name in options.measures:
            print(json.dumps({name: MEASURES[name](grid, agent, options.seconds)}), flush=True)


if __name__ == "__main__":
    main()
