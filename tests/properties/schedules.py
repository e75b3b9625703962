"""Random specs through every back end's scheduler. Nothing is compiled, so this takes many."""

import traceback

from opkiln.graph.gradient import gradient_ops
from opkiln.ir.frontend import read_ops
from opkiln.schedule.pipeline import schedule as schedule_for_cpu
from opkiln.targets.gpu.schedule.pipeline import schedule as schedule_for_gpu
from opkiln.targets.isa import INSTRUCTION_SETS
from properties.statements import random_spec


def schedule_seed(seed, folder, isa=None, gradients=False):
    """What went wrong, or None. Without `isa`, the seeds take the instruction sets in turn."""
    sets = list(INSTRUCTION_SETS.values())
    target = INSTRUCTION_SETS[isa] if isa else sets[seed % len(sets)]
    path = folder / "op.yaml"
    path.write_text(random_spec(seed), encoding="utf-8")
    try:
        ops = read_ops([path])
        ops = [op for op in gradient_ops(ops)[0] if not op.is_internal] if gradients else ops
        for program in (program for op in ops for program in op.programs):
            assert schedule_for_cpu(program, target).plans
            assert schedule_for_gpu(program).plans
    except Exception:
        return f"seed {seed} on {target.name}:\n{traceback.format_exc(limit=-4)}\n{random_spec(seed)}"
    return None
