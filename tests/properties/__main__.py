"""Longer runs of the property tests. In tests/: `python -m properties kernels --first 1000 --count 200`."""

import argparse
import faulthandler
import gc
import os
import sys
import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from properties.statements import random_spec

PACKAGE_SIZE = 10


def kernels(seeds, folder, options):
    from properties.kernels import Settings, check_seeds
    from support import quick_compiler

    settings = Settings(
        options.isa,
        options.device,
        options.gradients,
        options.any_schedule,
        options.quick,
        options.derivatives,
    )
    failed = idle = 0
    for start in range(0, len(seeds), PACKAGE_SIZE):
        with quick_compiler() if options.quick else nullcontext():
            # A seed is printed before its kernel runs, so that a crash names it.
            failures, unchecked = check_seeds(
                seeds[start : start + PACKAGE_SIZE], folder, settings, partial(print, end=" ", flush=True)
            )
        print("", *failures, sep="\n", flush=True)
        failed, idle = failed + len(failures), idle + len(unchecked)
    print(f"{len(seeds)} specs: {failed} failed, {idle} kernels gave nothing to compare")
    return failed


def schedules(seeds, folder, options):
    from properties.schedules import schedule_seed

    failed = 0
    for seed in seeds:
        if failure := schedule_seed(
            seed, folder, options.isa, options.gradients, options.validate, options.derivatives
        ):
            print(failure, flush=True)
            failed += 1
    print(f"{len(seeds)} specs: {failed} failed")
    return failed


def mutations(seeds, folder, options):
    from properties.mutations import check_mutation

    failed = accepted = 0
    for seed in seeds:
        try:
            accepted += check_mutation(seed, folder)
        except AssertionError as failure:
            print(failure, flush=True)
            failed += 1
    print(f"{len(seeds)} specs: {failed} failed, {accepted} accepted")
    return failed


def show(seeds, folder, options):
    print("---\n".join(map(random_spec, seeds)), end="")
    return 0


def main():
    commands = {command.__name__: command for command in (kernels, schedules, mutations, show)}
    parser = argparse.ArgumentParser(prog="python -m properties", description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--isa", help="an instruction set other than this CPU's best")
    parser.add_argument("--device", default="cpu", help="where the kernels run: cpu, cuda or opencl")
    parser.add_argument("--gradients", action="store_true", help="check the ops' gradients instead")
    parser.add_argument("--derivatives", type=int, default=0, help="or their others, up to this order")
    parser.add_argument("--any-schedule", action="store_true", help="kernels: with random legal schedules")
    parser.add_argument("--quick", action="store_true", help="kernels: -O0, first dtypes and short trials")
    parser.add_argument("--validate", action="store_true", help="schedules: check the IR after each pass")
    options = parser.parse_args()
    faulthandler.enable()
    gc.set_threshold(100_000)
    with tempfile.TemporaryDirectory(prefix="opkiln-properties-") as folder:
        os.environ.setdefault("OPKILN_CACHE_DIR", str(Path(folder, "cache")))
        seeds = range(options.first, options.first + options.count)
        return 1 if commands[options.command](seeds, Path(folder), options) else 0


if __name__ == "__main__":
    sys.exit(main())
