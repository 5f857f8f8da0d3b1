"""An epidemic in a town. Writes each day's share of infected people, and prints the peak."""

import csv
import sys

RECOVERY_RATE = 0.1


def simulate(rate: float, days: int) -> list[float]:
    """The share of people who are infected on each day, by the SIR model."""
    susceptible, infected = 0.999, 0.001
    shares = []
    for _ in range(days):
        new = rate * susceptible * infected
        susceptible -= new
        infected += new - RECOVERY_RATE * infected
        shares.append(infected)
    return shares


def main() -> None:
    rate, days, path = sys.argv[1:]
    shares = simulate(float(rate), int(days))
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([("day", "infected"), *enumerate(shares, 1)])
    print(f"{path}: {max(shares):.1%} at the peak")


if __name__ == "__main__":
    main()
