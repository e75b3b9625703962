"""The memory that a plan needs beside its ports."""

from opkiln.backends.gpu.schedule.model import Launch, Plan, Scan, Teams
from opkiln.loops.buffers import Buffer, Home
from opkiln.loops.effects import effects


def shared_buffers(plan: Plan) -> list[Buffer]:
    used = {name for launch in plan.launches for name in effects(launch.block).buffers}
    return [buffer for buffer in plan.buffers.values() if buffer.home is Home.SHARED and buffer.name in used]


def held_buffers(launch: Launch) -> tuple[str, ...]:
    """Those that are in registers."""
    form = launch.form
    if isinstance(form, Scan):
        return (form.terms, form.linear.factors) if form.linear else (form.terms,)
    return form.registers if isinstance(form, Teams) else ()


def private_buffers(launch: Launch, plan: Plan) -> list[Buffer]:
    """Those of which each point that is under way has a copy in scratch memory."""
    used = effects(launch.block).buffers.difference(held_buffers(launch))
    return [buffer for buffer in plan.buffers.values() if buffer.home is Home.PRIVATE and buffer.name in used]
