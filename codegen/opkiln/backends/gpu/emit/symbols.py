"""What a host function knows of its call: sizes, attrs, strides and addresses."""

from opkiln.backends.gpu.emit.names import PortableIdentifiers
from opkiln.backends.gpu.emit.printer import jumps
from opkiln.backends.gpu.schedule.model import (
    BATCH,
    BATCH_PLANE,
    BATCH_RUN,
    BATCH_RUNS,
    MAX_SHARED_BYTES,
    MAX_TEAM,
    Plan,
)
from opkiln.emit.lines import Line, Variable
from opkiln.emit.printer import C, ScalarPrinter, value_type
from opkiln.emit.symbols import call_fields, port_numbers
from opkiln.ir.expressions import Expr, Var
from opkiln.ir.program import Program
from opkiln.ir.traverse import free_vars, substitute, walk
from opkiln.loops.buffers import Home


class HostSymbols:
    """Declares each symbol in `lines` when it is first asked for, after those that it needs."""

    def __init__(self, program: Program, plan: Plan) -> None:
        self.names = PortableIdentifiers()
        self.lines: list[Line] = []
        self._printer = ScalarPrinter(self.names, {})
        self._derived = plan.derived
        self._declared: set[Var] = set()
        self._moving: dict[Var, Expr] = {}
        self._fields = _fields(program)
        for name, number in port_numbers(program).items():
            self.names[name] = f"job->views[{number}].data"
            if (buffer := plan.buffers.get(name)) and buffer.home is Home.PORT:
                for field, variables in (("strides", buffer.port_strides), ("jumps", jumps(buffer))):
                    for slot, var in enumerate(variables):
                        self.names[var] = f"job->views[{number}].{field}[{slot}]"

    def counter(self, var: Var) -> str:
        """Of a loop on the host. What is derived from it cannot be declared before that loop."""
        self._moving[var] = var
        for symbol, value in self._derived.items():
            if free_vars(value) & self._moving.keys():
                self._moving[symbol] = substitute(value, self._moving)
        return self.names.declare(var, var.name)

    def value(self, expr: Expr) -> C:
        expr = substitute(expr, self._moving)
        for var in (node for node in walk(expr) if isinstance(node, Var)):
            if var not in self._declared and (var in self._fields or var in self._derived):
                self._declared.add(var)
                value = self._fields.get(var) or self.value(self._derived[var])
                self.lines.append(Variable(value_type(var.dtype), self.names.declare(var, var.name), value))
        return self._printer.scalar(expr)


def _fields(program: Program) -> dict[Var, str]:
    return call_fields(program.signature, "job->call") | {
        BATCH: "job->call->sizes[0]",
        BATCH_RUN: "job->batch_run",
        BATCH_RUNS: "job->batch_runs",
        BATCH_PLANE: "job->batch_plane",
        MAX_TEAM: "job->most_team",
        MAX_SHARED_BYTES: "(i64)job->call->options.device->shared_bytes",
    }
