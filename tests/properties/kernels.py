"""Building random specs, and holding their kernels against the reference."""

import traceback
from dataclasses import dataclass, replace

from opkiln.build.api import load_ops
from opkiln.frontend import read_ops
from opkiln.graph.gradient import gradient_ops
from opkiln.verify import verify_op
from properties.schedules import with_random_schedules
from properties.statements import random_spec


@dataclass(frozen=True)
class Failure:
    seed: int
    message: str
    device: str = "cpu"

    def __str__(self):
        return (
            f"seed {self.seed}: {self.message}\n\n{random_spec(self.seed)}\n"
            f"to repeat, in tests/: python -m properties kernels --first {self.seed} --count 1"
            f" --device {self.device}\n"
        )


def check_seeds(
    seeds, folder, isa=None, announce=lambda seed: None, device="cpu", gradients=False, any_schedule=False
):
    """Builds one package. Returns the failures, and the seeds whose op gave nothing to compare.

    With `gradients`, each op's gradient takes its place, at sizes that differences could not afford.
    """
    paths = {seed: folder / f"op_{seed}.yaml" for seed in seeds}
    for seed, path in paths.items():
        path.write_text(random_spec(seed), encoding="utf-8")
    try:
        ops = {seed: read_ops([path]) for seed, path in paths.items()}
        ops = {seed: _plain_gradients(each) for seed, each in ops.items()} if gradients else ops
        if any_schedule:
            ops = {n: [with_random_schedules(op, n, isa, device) for op in each] for n, each in ops.items()}
        package = load_ops([op for each in ops.values() for op in each], isa=isa, devices=device)
    except Exception:
        if len(seeds) == 1:
            return [Failure(seeds[0], f"the build failed\n{traceback.format_exc(limit=-4)}", device)], []
        halves = (seeds[: len(seeds) // 2], seeds[len(seeds) // 2 :])
        first, second = (
            check_seeds(half, folder, isa, announce, device, gradients, any_schedule) for half in halves
        )
        return first[0] + second[0], first[1] + second[1]

    failures, idle = [], []
    for seed in seeds:
        announce(seed)
        for verdict in (verdict for op in ops[seed] for verdict in verify_op(op, package, seed, device)):
            if verdict.detail.startswith("compared nothing"):
                idle.append(seed)
            elif not verdict.passed:
                failures.append(Failure(seed, f"{verdict.op} {verdict.variant}: {verdict.detail}", device))
                break
    return failures, idle


def _plain_gradients(ops):
    """As ordinary ops, whose results are not summed over the axes along which an input was broadcast."""
    plain = []
    for op in (op for op in gradient_ops(ops)[0] if op.signature.gradient_of):
        signature = replace(op.signature, gradient_of=None)
        programs = tuple(replace(p, signature=replace(p.signature, gradient_of=None)) for p in op.programs)
        plain.append(replace(op, signature=signature, programs=programs))
    return plain
