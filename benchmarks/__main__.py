"""Times opkiln and its peers in one run, and prints Markdown. A ratio above 1 means that opkiln is faster.

The exit status is 1 if opkiln failed, or if a peer's result disagreed with it.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.contest import DISAGREES, Contest, Outcome
from benchmarks.contestants import OPKILN, PEERS
from benchmarks.costs import COSTS, measure_costs
from benchmarks.groups import GROUPS
from benchmarks.report import contest_report, costs_report, times
from benchmarks.rows import Row


def parse_options() -> argparse.Namespace:
    groups = [*GROUPS, "costs"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--group", nargs="+", choices=groups, default=groups, help="default: all")
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="rows, ops or costs")
    parser.add_argument(
        "--contestants", nargs="+", choices=[OPKILN, *PEERS], default=PEERS, help="opkiln always runs"
    )
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every round's time here")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    known = {name for group in options.group for row in GROUPS.get(group, ()) for name in _names(row)}
    if "costs" in options.group:
        known |= {cost.name for cost, _ in COSTS}
    if unknown := set(options.only) - known:
        parser.error(f"--only takes {', '.join(sorted(known))}; not {', '.join(sorted(unknown))}")
    return options


def _names(row: Row) -> set[str]:
    return {row.name, row.task.op}


def _run_group(contest: Contest, group: str, only: list[str]) -> list[Outcome]:
    outcomes = []
    for row in GROUPS[group]:
        if not only or _names(row).intersection(only):
            outcomes.append(contest.run(row))
            print(f"{group}: {row.name} {times(outcomes[-1].ratio())}", file=sys.stderr)
    return outcomes


def _is_sound(outcome: Outcome) -> bool:
    return not any(name == OPKILN or why.startswith(DISAGREES) for name, why in outcome.failures.items())


def main() -> int:
    options = parse_options()
    records, sound = {}, True
    with Contest([peer for peer in PEERS if peer in options.contestants], options.rounds) as contest:
        for group in options.group:
            if group == "costs":
                if costs := list(measure_costs(options.only, options.rounds)):
                    print(costs_report(costs), flush=True)
                    records[group] = list(map(asdict, costs))
                    sound &= not any(cost.failure for cost in costs)
            elif outcomes := _run_group(contest, group, options.only):
                print(contest_report(group, outcomes), flush=True)
                records[group] = [
                    asdict(each) | {"fastest_peer": each.fastest_peer, "ratio": each.ratio()}
                    for each in outcomes
                ]
                sound &= all(map(_is_sound, outcomes))
            if options.json:
                options.json.write_text(json.dumps(records, indent=2) + "\n")
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
