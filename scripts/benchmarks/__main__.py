"""Runs the chosen benchmarks, and exits 3 if a target is missed."""

import argparse
import sys
import tempfile
from pathlib import Path

from . import gateway, growth, ledger, own, peers
from .bench import Bench

PEERS = {"real-night": peers.real_night, "churn": peers.churn, "night": peers.night}
USUAL = PEERS | {"runtimes": own.runtimes, "crowd": own.crowd, "commands": own.commands}
OTHERS = {
    "gateway": gateway.measure,
    "memory": own.long_batches,
    "ledger": ledger.measure,
    "scheduler": own.scheduler,
    "growth": growth.measure,
}


def main() -> int:
    known = USUAL | OTHERS
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(known)} [default: {', '.join(USUAL)}]")
    parser.add_argument("--rounds", type=int, default=3, help="how many runs each median is of [default: 3]")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(known):
        parser.error(f"there is no part {', '.join(unknown)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        bench = Bench(Path(folder), arguments.rounds)
        for part in arguments.parts or USUAL:
            print(f"\n{part}", flush=True)
            known[part](bench)
        if any(bench.peaks):
            print()
            bench.target("labctl's own peak memory", max(bench.peaks), "MiB", below=30)
    return 3 if bench.missed else 0


sys.exit(main())
