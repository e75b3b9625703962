"""Building random specs, and holding their kernels against the reference."""

import traceback
from contextlib import nullcontext
from dataclasses import dataclass, replace

from gradients.evaluated import first_variant
from opkiln.build.api import load_ops
from opkiln.frontend import read_ops
from opkiln.verify import verify_op
from properties.schedules import derived_ops, with_random_schedules
from properties.statements import random_spec
from support import quick_trials


@dataclass(frozen=True)
class Settings:
    """With `gradients`, each op's gradient takes its place, at sizes that differences could not afford.
    With `derivatives`, so do its other derivatives up to that order.

    `quick` keeps only the first dtypes and cuts the trials short. It leaves the compiler as it is.
    """

    isa: str | None = None
    device: str = "cpu"
    gradients: bool = False
    any_schedule: bool = False
    quick: bool = False
    derivatives: int = 0

    def __str__(self):
        given = {f"--{name.replace('_', '-')}": value for name, value in vars(self).items() if value}
        return " ".join(flag if value is True else f"{flag} {value}" for flag, value in given.items())


@dataclass(frozen=True)
class Failure:
    seed: int
    message: str
    settings: Settings

    def __str__(self):
        return (
            f"seed {self.seed}: {self.message}\n\n{random_spec(self.seed)}\n"
            f"to repeat, in tests/: python -m properties kernels --first {self.seed} --count 1"
            f" {self.settings}\n"
        )


def check_seeds(seeds, folder, settings, announce=lambda seed: None):
    """Builds one package. Returns the failures, and the seeds whose op gave nothing to compare."""
    try:
        ops = {seed: _ops_of(seed, folder, settings) for seed in seeds}
        everything = [op for each in ops.values() for op in each]
        package = load_ops(everything, isa=settings.isa, devices=settings.device)
    except Exception:
        if len(seeds) == 1:
            return [Failure(seeds[0], f"the build failed\n{traceback.format_exc(limit=-4)}", settings)], []
        halves = (seeds[: len(seeds) // 2], seeds[len(seeds) // 2 :])
        first, second = (check_seeds(half, folder, settings, announce) for half in halves)
        return first[0] + second[0], first[1] + second[1]

    failures, idle = [], []
    with quick_trials() if settings.quick else nullcontext():
        for seed in seeds:
            announce(seed)
            for verdict in (v for op in ops[seed] for v in verify_op(op, package, seed, settings.device)):
                if verdict.detail.startswith("compared nothing"):
                    idle.append(seed)
                elif not verdict.passed:
                    failures.append(
                        Failure(seed, f"{verdict.op} {verdict.variant}: {verdict.detail}", settings)
                    )
                    break
    return failures, idle


def _ops_of(seed, folder, settings):
    path = folder / f"op_{seed}.yaml"
    path.write_text(random_spec(seed), encoding="utf-8")
    ops = read_ops([path])
    if settings.quick:
        ops = [first_variant(op) for op in ops]
    if settings.gradients or settings.derivatives:
        ops = list(map(_plain, derived_ops(ops, settings.gradients, settings.derivatives)))
    if settings.any_schedule:
        ops = [with_random_schedules(op, seed, settings.isa, settings.device) for op in ops]
    return ops


def _plain(op):
    """As an ordinary op, whose results are not summed over the axes along which an input was broadcast."""
    programs = tuple(replace(p, signature=replace(p.signature, gradient_of=None)) for p in op.programs)
    return replace(op, signature=replace(op.signature, gradient_of=None), programs=programs)
