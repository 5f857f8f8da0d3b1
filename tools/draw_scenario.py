#!/usr/bin/env python3
"""Print another random scenario of one of the kinds in tests/scenarios.

Needs only the standard library. The same kind and seed give the same scenario.
"""

import argparse
import json
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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


LAN = (0.001, 0.005)
WAN = (0.03, 0.3)
# The range of a connection's bytes a second, and the range of its round trips.
OFFICE_NETWORK = ((12e6, 100e6), LAN)
HOME_NETWORK = ((1e6, 6e6), (0.02, 0.06))
KINDS = {
    "lab": Kind(32, 1, LAN, 600),
    "mixed": Kind(64, 100, LAN, 600),
    "office": Kind(100, 30, LAN, 1800, Churn(1500, 900, 0.1)),
    "short": Kind(16, 30, LAN, 30),
    "internet": Kind(500, 100, WAN, 3600, Churn(1800, 1800, 0.5)),
    "storm": Kind(100, 100, WAN, 900, Churn(120, 120, 0.8)),
}


# Kinds with a deadline, which is given as a multiple of the ideal time.
DEADLINE_KINDS = {
    "overnight": (Kind(64, 25, LAN, 1200), 4),
    "workday": (Kind(100, 30, LAN, 1800, Churn(1500, 900, 0.1)), 3),
}


def draw_windows(kind: Kind, draw: random.Random) -> list[Window]:
    churn = kind.churn
    if churn is None:
        return [(0, None, None)]

    def span(mean: float) -> float:
        return max(0.1, draw.lognormvariate(math.log(mean) - SPREAD**2 / 2, SPREAD))

    is_online = draw.random() < churn.mean_stay / (churn.mean_stay + churn.mean_absence)
    start = 0.0 if is_online else span(churn.mean_absence)
    windows: list[Window] = []
    while start < 4 * kind.ideal:
        end = start + span(churn.mean_stay)
        how = "vanish" if draw.random() < churn.vanish_share else "yield"
        windows.append((round(start, 1), round(end, 1), how))
        start = end + span(churn.mean_absence)
    return [*windows, (round(start, 1), None, None)]


def draw_costs(name: str, draw: random.Random) -> list[float]:
    """A falling ramp for `lab`. Otherwise a constant cost, with a few peaks up to fifty times as high."""
    if name == "lab":
        return [float(COST_STEPS - step) for step in range(COST_STEPS)]
    peaks = [(draw.random(), draw.uniform(0.02, 0.08), draw.uniform(5, 50)) for _ in range(5)]
    return [
        1 + sum(top * math.exp(-(((step / COST_STEPS - at) / width) ** 2)) for at, width, top in peaks)
        for step in range(COST_STEPS)
    ]


def draw_scenario(name: str, kind: Kind, draw: random.Random) -> dict[str, Any]:
    hosts = []
    capacity = 0.0
    for _ in range(kind.hosts):
        speed = round(kind.top_speed ** draw.random(), 3)
        windows = draw_windows(kind, draw)
        rtt = round(draw.uniform(*kind.round_trips), 4)
        hosts.append({"speed": speed, "rtt": rtt, "online": windows})
        for start, end, _how in windows:
            capacity += speed * max(0.0, min(kind.ideal, math.inf if end is None else end) - start)
    costs = draw_costs(name, draw)
    scale = capacity / (ITERATIONS * sum(costs) / COST_STEPS)
    return {"iterations": ITERATIONS, "cost": [cost * scale for cost in costs], "hosts": hosts}


def draw_powered(name: str, kind: Kind, draw: random.Random) -> dict[str, Any]:
    """Hosts that take from 6 to 54 joules for the same work."""
    scenario = draw_scenario(name, kind, draw)
    for host in scenario["hosts"]:
        host["watts"] = round(host["speed"] * 6 * 3 ** (draw.random() + draw.random()), 1)
    return scenario


def draw_with_deadline(name: str, draw: random.Random) -> dict[str, object]:
    kind, ideals = DEADLINE_KINDS[name]
    return draw_powered(name, kind, draw) | {"deadline": ideals * kind.ideal}


def draw_rooms(draw: random.Random) -> dict[str, object]:
    """An office in four rooms, each capped at a fifth to a half of what its hosts can draw. After 900 s
    the whole office is also capped, at 0.7 of the rooms' caps together."""
    scenario = draw_powered("rooms", Kind(100, 30, LAN, 1200, Churn(1500, 900, 0.1)), draw)
    sites = {}
    for room in range(4):
        hosts = scenario["hosts"][room::4]
        for host in hosts:
            host["site"] = f"room {room}"
        sites[f"room {room}"] = round(draw.uniform(0.2, 0.5) * sum(host["watts"] for host in hosts))
    return scenario | {"sites": sites, "cap": [(900, round(0.7 * sum(sites.values())))]}


def draw_connected_hosts(count: int, slow_share: float, draw: random.Random) -> list[dict[str, object]]:
    """Hosts up to ten times apart in speed, some on home connections and the rest on an office's."""
    hosts: list[dict[str, object]] = []
    for place in draw.sample(range(count), count):
        rates, round_trips = HOME_NETWORK if place < slow_share * count else OFFICE_NETWORK
        connection = {"bandwidth": round(draw.uniform(*rates)), "rtt": round(draw.uniform(*round_trips), 4)}
        hosts.append({"speed": round(10 ** draw.random(), 3), **connection, "online": [(0, None, None)]})
    return hosts


def scaled(costs: list[float], runs: float, hosts: list[dict[str, object]], ideal: float) -> list[float]:
    """Scales the costs so that `runs` iterations of mean cost take the hosts `ideal` seconds in all."""
    speed = sum(float(str(host["speed"])) for host in hosts)
    return [float(f"{cost * speed * ideal * len(costs) / (runs * sum(costs)):.4g}") for cost in costs]


def draw_second_job(draw: random.Random, gigabytes: int, ideal: float) -> dict[str, object]:
    """A second job over slices of 4 MB. A tenth of the hosts have been replaced since the first."""
    hosts = draw_connected_hosts(50, 0.5, draw)
    iterations = 1000 * gigabytes
    costs = scaled(draw_costs("second", draw), iterations, hosts, ideal)
    for host in hosts[:5]:
        hosts.append({**host, "online": [(0.001, None, None)]})
        host["online"] = [(0, 0, "yield")]
    slices = [{"bytes": 4_000_000, "every": 4, "count": iterations // 4}]
    return {"iterations": iterations, "cost": costs, "slices": slices, "earlier": 600, "hosts": hosts}


def draw_panels(draw: random.Random) -> dict[str, object]:
    """A matrix product of 64 by 64 tiles, with empty caches. Each tile needs a panel of each matrix."""
    hosts = draw_connected_hosts(32, 0.5, draw)
    slices = [{"bytes": 8_000_000, "every": every, "count": 64} for every in (64, 1)]
    return {"iterations": 4096, "cost": scaled([1], 4096, hosts, 30), "slices": slices, "hosts": hosts}


def draw_plate(draw: random.Random) -> dict[str, object]:
    """Heat on 32 by 32 tiles, under a mask of a few discs whose tiles cost five times the others."""
    hosts = draw_connected_hosts(16, 0, draw)
    discs = [((draw.uniform(0, 32), draw.uniform(0, 32)), draw.uniform(4, 9)) for _ in range(3)]
    is_inside = [any(math.dist(divmod(tile, 32), at) < size for at, size in discs) for tile in range(1024)]
    costs = scaled([5 if inside else 1 for inside in is_inside], 1024 * 8000, hosts, 240)
    plate = {"across": 32, "tile": 256, "steps": 8000}
    return {"iterations": 1024, "cost": costs, "plate": plate, "hosts": hosts}


def draw_tree(draw: random.Random) -> dict[str, object]:
    """A search that grows from one item to 100,000."""
    hosts = draw_connected_hosts(32, 0.5, draw)
    costs = scaled([draw.expovariate(1) for _ in range(COST_STEPS)], 100_000, hosts, 60)
    return {"iterations": 100_000, "cost": costs, "tree": {"roots": 1, "children": 8}, "hosts": hosts}


OTHER_KINDS: dict[str, Callable[[random.Random], dict[str, object]]] = {
    "sweep": lambda draw: draw_second_job(draw, 16, 120),
    "rerun": lambda draw: draw_second_job(draw, 64, 10),
    "panels": draw_panels,
    "plate": draw_plate,
    "tree": draw_tree,
    "overnight": lambda draw: draw_with_deadline("overnight", draw),
    "workday": lambda draw: draw_with_deadline("workday", draw),
    "rooms": draw_rooms,
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=[*KINDS, *OTHER_KINDS])
    parser.add_argument("seed", type=int)
    arguments = parser.parse_args()
    name = arguments.kind
    draw = random.Random(f"{arguments.kind} {arguments.seed}")
    print(json.dumps(draw_scenario(name, KINDS[name], draw) if name in KINDS else OTHER_KINDS[name](draw)))
