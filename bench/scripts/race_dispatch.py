#!/usr/bin/env python3
"""Race `bench dispatch` against Dask and HyperQueue, in turns, and print each round and the median ratios.

Install first: pip install dask distributed hyperqueue
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools"))
from harness import program_path

PEERS = ("dask", "hyperqueue")


def peer_rate(peer: str, tasks: int) -> float:
    script = Path(__file__).with_name("peer_dispatch.py")
    return float(subprocess.check_output([sys.executable, script, peer, f"--tasks={tasks}"]).split()[-1])


def own_rate(program: str, flags: list[str]) -> float:
    report = json.loads(subprocess.check_output([program, "bench", "dispatch", "--json", *flags]))
    return float(report["chunks_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=program_path)
    parser.add_argument("--database", help="a scratch Postgres, to race on that too")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tasks", type=int, default=1000, help="how many each peer is timed on")
    options = parser.parse_args()
    stores = {"sqlite": [], **({"postgres": ["--database", options.database]} if options.database else {})}
    rounds = []
    for _ in range(options.rounds):
        rates = {peer: peer_rate(peer, options.tasks) for peer in PEERS}
        rates |= {store: round(own_rate(options.program, flags)) for store, flags in stores.items()}
        print(json.dumps(rates), flush=True)
        rounds.append(rates)
    ratios = {
        store: [rates[store] / max(rates[peer] for peer in PEERS) for rates in rounds] for store in stores
    }
    print(
        json.dumps(
            {f"{store}_over_faster_peer": round(statistics.median(each), 1) for store, each in ratios.items()}
        )
    )


if __name__ == "__main__":
    main()
