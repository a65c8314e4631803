"""Times orchestrator beside its peers on simple_spread. It needs a quiet Linux machine for 30 minutes.

    python benchmarks/race [MEASURE ...]

Each peer is installed from its own package into a virtual environment of its own (about 4 GB in all). Every
ratio comes from this one run. A missed target exits with 1.
"""

import argparse
import sys
from pathlib import Path

import good_policy
import overhead
import release
import simulators
import trainers
import update_cost
from peers import Peers


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    measures = {
        "policy": good_policy.race,
        "start": good_policy.start_up,
        "trainers": lambda: trainers.measure(peers),
        "release": release.measure,
        "update": update_cost.measure,
        "overhead": overhead.share_of_time,
        "simulators": lambda: simulators.measure(peers),
        "memory": overhead.memory,
    }
    parser.add_argument(
        "measures", nargs="*", metavar="MEASURE", help=f"{', '.join(measures)}; all by default"
    )
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"), help="where the peers are kept")
    given = parser.parse_args()
    if unknown := set(given.measures) - set(measures):
        parser.error(f"there is no measure {', '.join(sorted(unknown))}")
    peers, missed = Peers(given.peers), []
    for name in given.measures or measures:
        print(f"\n== {name}", flush=True)
        if not measures[name]():
            missed.append(name)
    print(f"\nMISSED: {', '.join(missed)}" if missed else "\nAll targets are met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
