#!/usr/bin/env python3
"""Check that a simulator's trace is physically possible, and score it.

It shares no code with the simulator. Prints one line of JSON, or exits with 1 and names the stretch
of computing that could not have happened. Needs only the standard library.
"""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path
from typing import NotRequired, TypedDict

# The tolerance for rounding in a trace, in seconds.
TOLERANCE = 1e-3
# The run is divided into this many equal periods, to measure how much its power varies.
BINS = 20
# The seconds for which a host keeps a suspended task.
LONGEST_SUSPENSION = 1800


class Host(TypedDict):
    speed: float
    rtt: float
    watts: NotRequired[float]
    online: list[tuple[float, float | None, str | None]]


class Scenario(TypedDict):
    iterations: int
    cost: list[float]
    hosts: list[Host]
    deadline: NotRequired[float]
    tasks: NotRequired[bool]


class Stretch(TypedDict):
    """A line of the trace: one host computing some blocks. `sent` is None if they were never sent."""

    host: int
    start: float
    end: float
    sent: float | None
    blocks: list[int]
    suspended: NotRequired[int]


def windows(host: Host) -> list[tuple[float, float]]:
    return [(start, math.inf if end is None else end) for start, end, _ in host["online"]]


def offered(host: Host, until: float) -> float:
    """The work that a host can do before `until`, in seconds at speed 1."""
    return host["speed"] * sum(max(0.0, min(end, until) - start) for start, end in windows(host))


def ideal_makespan(hosts: list[Host], work: float) -> float:
    """The time at which the hosts together have offered `work`, found by bisection."""
    low, high = 0.0, 1e9
    for _ in range(60):
        middle = (low + high) / 2
        is_short = sum(offered(host, middle) for host in hosts) < work
        low, high = (middle, high) if is_short else (low, middle)
    return high


def find_violation(stretch: Stretch, host: Host, work: float, free_at: float) -> str | None:
    """Why a stretch could not have happened, if it could not. The host was busy until `free_at`."""
    start, end, sent = stretch["start"], stretch["end"], stretch["sent"]
    last = end if sent is None else sent
    if start < free_at - TOLERANCE:
        return "computes two things at once"
    if end - start < work / host["speed"] - TOLERANCE:
        return "faster than its speed"
    if last < end - TOLERANCE:
        return "sent before it was computed"
    if not any(came - TOLERANCE <= start and last <= went + TOLERANCE for came, went in windows(host)):
        return "not online for all of it"
    return None


def resumes(stretch: Stretch, before: Stretch, host: Host) -> bool:
    """Whether a stretch goes on with the task that its host suspended in the stretch before."""
    first = stretch["blocks"][0] if stretch["blocks"] else stretch.get("suspended")
    left, came = before["end"], stretch["start"]
    has_vanished = any(
        how == "vanish" and left - TOLERANCE <= (end or 0) <= came for _, end, how in host["online"]
    )
    is_kept = came - left <= LONGEST_SUSPENSION and not has_vanished
    return is_kept and first is not None and first == before.get("suspended")


def least_energy(hosts: list[Host], work: float, deadline: float) -> float:
    """The joules needed to meet the deadline, if the most efficient hosts are used first."""
    joules = 0.0
    for host in sorted(hosts, key=lambda host: host["watts"] / host["speed"]):
        share = min(work, offered(host, deadline))
        joules += share / host["speed"] * host["watts"]
        work -= share
    return joules


def binned_energy(hosts: list[Host], trace: list[Stretch], makespan: float) -> list[float]:
    width = makespan / BINS
    joules = [0.0] * BINS
    for stretch in trace:
        start, end = stretch["start"], stretch["end"]
        for at in range(int(start / width), min(BINS - 1, int(end / width)) + 1):
            overlap = min(end, (at + 1) * width) - max(start, at * width)
            joules[at] += max(0.0, overlap) * hosts[stretch["host"]]["watts"]
    return joules


def audit(scenario: Scenario, trace: list[Stretch]) -> dict[str, float]:
    hosts = scenario["hosts"]
    count = scenario["iterations"]
    profile = scenario["cost"]
    cost = [profile[i * len(profile) // count] for i in range(count)]
    arrived = [math.inf] * count
    free_at = [0.0] * len(hosts)
    # Each host's last stretch, and the work in it that went to no finished block.
    latest: dict[int, tuple[Stretch, float]] = {}
    for stretch in sorted(trace, key=lambda stretch: (stretch["start"], stretch["end"])):
        index = stretch["host"]
        sent = stretch["sent"]
        work = sum(cost[i] for i in stretch["blocks"])
        if scenario.get("tasks") and index in latest and resumes(stretch, latest[index][0], hosts[index]):
            work -= latest[index][1]
        latest[index] = stretch, (stretch["end"] - stretch["start"]) * hosts[index]["speed"] - work
        if problem := find_violation(stretch, hosts[index], work, free_at[index]):
            sys.exit(f"host {index} at {stretch['start']}: {problem}")
        free_at[index] = stretch["end"]
        if sent is not None:
            for i in stretch["blocks"]:
                arrived[i] = min(arrived[i], sent + hosts[index]["rtt"] / 2)

    makespan = max(arrived)
    if makespan == math.inf:
        sys.exit(f"iteration {arrived.index(math.inf)} never reached the server")
    spent = sum((s["end"] - s["start"]) * hosts[s["host"]]["speed"] for s in trace)
    reports = sum(stretch["sent"] is not None for stretch in trace)
    score = {
        "makespan": makespan,
        "over_ideal": makespan / ideal_makespan(hosts, sum(cost)),
        "wasted": spent / sum(cost) - 1,
        "reports_per_host_minute": reports / len(hosts) / (makespan / 60),
    }
    if "deadline" in scenario and all("watts" in host for host in hosts):
        bins = binned_energy(hosts, trace, makespan)
        joules = sum((s["end"] - s["start"]) * hosts[s["host"]]["watts"] for s in trace)
        score["over_deadline"] = makespan / scenario["deadline"]
        score["oead"] = least_energy(hosts, sum(cost), scenario["deadline"]) / joules
        score["power_variation"] = statistics.pstdev(bins) / statistics.mean(bins)
    return score


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", type=Path)
    parser.add_argument("trace", type=Path)
    arguments = parser.parse_args()
    stretches = [json.loads(line) for line in arguments.trace.read_text().splitlines()]
    score = audit(json.loads(arguments.scenario.read_text()), stretches)
    print(json.dumps({name: round(value, 4) for name, value in score.items()}))
