#!/usr/bin/env python3
"""Print another random scenario of one of the six kinds in tests/scenarios.

Needs only the standard library. The same kind and seed give the same scenario.
"""

import argparse
import json
import math
import random
from dataclasses import dataclass

ITERATIONS = 500_000
COST_STEPS = 200
# Stays and absences are log-normal with this sigma: most are short, and a few very long.
SPREAD = 1.35

Window = tuple[float, float | None, str | None]


@dataclass(frozen=True)
class Churn:
    mean_stay: float
    mean_absence: float
    vanish_share: float


@dataclass(frozen=True)
class Kind:
    hosts: int
    top_speed: float
    round_trips: tuple[float, float]
    ideal: float
    churn: Churn | None = None


LAN, WAN = (0.001, 0.005), (0.03, 0.3)
KINDS = {
    "lab": Kind(32, 1, LAN, 600),
    "mixed": Kind(64, 100, LAN, 600),
    "office": Kind(100, 30, LAN, 1800, Churn(1500, 900, 0.1)),
    "short": Kind(16, 30, LAN, 30),
    "internet": Kind(500, 100, WAN, 3600, Churn(1800, 1800, 0.5)),
    "storm": Kind(100, 100, WAN, 900, Churn(120, 120, 0.8)),
}


def draw_windows(kind: Kind, draw: random.Random) -> list[Window]:
    churn = kind.churn
    if churn is None:
        return [(0, None, None)]

    def span(mean: float) -> float:
        return max(0.1, draw.lognormvariate(math.log(mean) - SPREAD**2 / 2, SPREAD))

    is_there = draw.random() < churn.mean_stay / (churn.mean_stay + churn.mean_absence)
    start = 0.0 if is_there else span(churn.mean_absence)
    windows: list[Window] = []
    while start < 4 * kind.ideal:
        end = start + span(churn.mean_stay)
        how = "vanish" if draw.random() < churn.vanish_share else "yield"
        windows.append((round(start, 1), round(end, 1), how))
        start = end + span(churn.mean_absence)
    return [*windows, (round(start, 1), None, None)]


def draw_costs(name: str, draw: random.Random) -> list[float]:
    """A ramp for the lab; otherwise a few hills on a plain, up to fifty times as high."""
    if name == "lab":
        return [float(COST_STEPS - step) for step in range(COST_STEPS)]
    hills = [(draw.random(), draw.uniform(0.02, 0.08), draw.uniform(5, 50)) for _ in range(5)]
    return [
        1 + sum(top * math.exp(-(((step / COST_STEPS - at) / width) ** 2)) for at, width, top in hills)
        for step in range(COST_STEPS)
    ]


def draw_scenario(name: str, seed: int) -> dict[str, object]:
    kind, draw = KINDS[name], random.Random(f"{name} {seed}")
    hosts, capacity = [], 0.0
    for _ in range(kind.hosts):
        speed, windows = round(kind.top_speed ** draw.random(), 3), draw_windows(kind, draw)
        rtt = round(draw.uniform(*kind.round_trips), 4)
        hosts.append({"speed": speed, "rtt": rtt, "online": windows})
        for start, end, _how in windows:
            capacity += speed * max(0.0, min(kind.ideal, math.inf if end is None else end) - start)
    costs = draw_costs(name, draw)
    scale = capacity / (ITERATIONS * sum(costs) / COST_STEPS)
    return {"iterations": ITERATIONS, "cost": [cost * scale for cost in costs], "hosts": hosts}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("seed", type=int)
    arguments = parser.parse_args()
    print(json.dumps(draw_scenario(arguments.kind, arguments.seed)))
