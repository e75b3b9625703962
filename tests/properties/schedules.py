"""Random specs through every back end's scheduler, and random legal schedules for them."""

import traceback
from dataclasses import dataclass, replace
from random import Random

from opkiln.backends.cpu.schedule.pipeline import schedule as schedule_for_cpu
from opkiln.backends.gpu.schedule.pipeline import schedule as schedule_for_gpu
from opkiln.build.toolchain import host_set
from opkiln.frontend import read_ops
from opkiln.graph.gradient import derivative_ops, gradient_ops
from opkiln.graph.gradient.higher import up_to
from opkiln.ir.schedule import Schedule
from opkiln.loops.context import Variant
from opkiln.passes.context import unobserved
from opkiln.target.devices import DeviceKind
from opkiln.target.isa import INSTRUCTION_SETS
from properties.statements import random_spec
from validators import check_ir

PLANS = [f"{target} {variant}" for target in ("cpu", "gpu") for variant in Variant]


@dataclass(frozen=True)
class RandomSchedule(Schedule):
    seed: int = 0

    def pick(self, key, options, default):
        random = Random(f"{self.seed} {key}")
        return random.choice(options) if random.random() < 0.6 else default


def with_random_schedules(op, seed, isa=None, device="cpu"):
    """Each program gets schedules that are drawn at random, and then stored as text and read back."""

    def scheduled(program):
        drawing = replace(program, schedules={name: RandomSchedule(seed=seed) for name in PLANS})
        target = INSTRUCTION_SETS[isa] if isa else host_set()
        kernel = (
            schedule_for_cpu(drawing, target)
            if device == "cpu"
            else schedule_for_gpu(drawing, DeviceKind(device))
        )
        stored = {name: Schedule.from_json(each.to_json()) for name, each in kernel.schedules.items()}
        return replace(program, schedules=stored)

    return replace(op, programs=tuple(map(scheduled, op.programs)))


def derived_ops(ops, gradients, order):
    """The ops' gradients if they are asked for, and their other derivatives up to `order`."""
    found = [op for op in gradient_ops(ops)[0] if not op.is_internal] if gradients else []
    return found + [each for op in ops for each in derivative_ops(op, ops, up_to(order))[0]]


def schedule_seed(seed, folder, isa=None, gradients=False, validates=False, derivatives=0):
    """What went wrong, or None. Without `isa`, the seeds take the instruction sets in turn."""
    sets = list(INSTRUCTION_SETS.values())
    target, observe = (
        INSTRUCTION_SETS[isa] if isa else sets[seed % len(sets)],
        check_ir if validates else unobserved,
    )
    path = folder / "op.yaml"
    path.write_text(random_spec(seed), encoding="utf-8")
    try:
        ops = read_ops([path])
        ops = derived_ops(ops, gradients, derivatives) if gradients or derivatives else ops
        for program in (program for op in ops for program in op.programs):
            assert schedule_for_cpu(program, target, observe).plans
            assert schedule_for_gpu(program, (DeviceKind.CUDA, DeviceKind.OPENCL)[seed % 2], observe).plans
    except Exception:
        return f"seed {seed} on {target.name}:\n{traceback.format_exc(limit=-4)}\n{random_spec(seed)}"
    return None
