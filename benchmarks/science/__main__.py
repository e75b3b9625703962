"""Races scientific kernels against NumPy and Numba, and prints Markdown. Above 1, opkiln is the faster.

On several threads, Numba with `parallel` and `fastmath` joins in, and so does opkiln on one thread.
The exit status is 1 if a contestant failed or was wrong, or if opkiln's bits depended on its threads.
"""

import argparse
import sys

from benchmarks.report import times
from benchmarks.science.cases import CASES
from benchmarks.science.race import NUMBA, NUMPY, PARALLEL_NUMBA, Race
from benchmarks.science.report import race_report


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.science", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=CASES, default=CASES, metavar="KERNEL", help=", ".join(CASES)
    )
    parser.add_argument("--threads", type=int, default=1, help="default: 1")
    parser.add_argument("--rounds", type=int, default=7, help="default: 7")
    parser.add_argument("--small", action="store_true", help="small inputs, for checking results")
    options = parser.parse_args()
    if min(options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    return options


def main() -> int:
    options, results = parse_options(), []
    with Race(options.threads, options.rounds, options.small) as race:
        for name in options.only:
            results.append(race.run(CASES[name]))
            print(f"{name} {times(results[-1].ratio(NUMPY, NUMBA, PARALLEL_NUMBA))}", file=sys.stderr)
    print(race_report(options.threads, results))
    return int(any(result.failures or result.same_bits is False for result in results))


if __name__ == "__main__":
    sys.exit(main())
