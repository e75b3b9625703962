"""The declarations that open a generated function: the sizes, attrs, pointers and strides that it uses."""

from collections.abc import Iterable

from opkiln.backends.cpu.schedule.plan import Nest, Plan
from opkiln.backends.cpu.schedule.tiles import ProductShape
from opkiln.emit.lines import Line, Pointer, Variable
from opkiln.emit.names import Identifiers
from opkiln.emit.printer import C, ScalarPrinter, function_call, stored_type, value_type
from opkiln.emit.symbols import call_fields, port_numbers
from opkiln.ir.construct import product
from opkiln.ir.expressions import Expr, Var
from opkiln.ir.names import spelling
from opkiln.ir.program import Program
from opkiln.ir.traverse import free_vars
from opkiln.loops.buffers import Buffer, Home
from opkiln.loops.steps import BATCH_ORIGIN, BATCH_RUN, MAY_STREAM


def shared_buffers(plan: Plan) -> list[Buffer]:
    return [buffer for buffer in plan.buffers.values() if buffer.home is Home.SHARED]


class Prologue:
    """Declares each symbol when it is first asked for, after those that it needs."""

    def __init__(self, program: Program, plan: Plan, nest: Nest | None = None) -> None:
        self.names = Identifiers()
        self.printer = ScalarPrinter(self.names, plan.buffers)
        self.lines: list[Line] = []
        self._program, self._plan, self._nest = program, plan, nest
        self._declared: set[object] = set()
        self._fields = self._task_fields()
        self._tilings = {
            var: shape for shape in (nest.products if nest else ()) for var in shape.tiling.sizes
        }

    def value(self, expr: Expr) -> C:
        self.need(free_vars(expr))
        return self.printer.scalar(expr)

    def need(self, variables: Iterable[Var]) -> None:
        wanted = set(variables)
        for var in (*self._fields, *self._plan.derived, *self._tilings):
            if var in wanted and var not in self._declared:
                self._symbol(var)

    def pointer(self, buffer: Buffer, is_written: bool) -> None:
        element = stored_type(buffer.dtype)
        if buffer.home is Home.PORT:
            start = C(f"task->views[{port_numbers(self._program)[buffer.name]}].data")
        elif buffer.home is Home.PRIVATE:
            start = function_call(
                "ok_take", "&scratch", self.value(product([buffer.dtype.bytes, *buffer.shape]))
            )
        else:
            start = C(f"task->workspaces[{shared_buffers(self._plan).index(buffer)}]")
            if buffer.batched:
                start = C(f"({element} *){start} + {self.value(product([BATCH_ORIGIN, buffer.stride(0)]))}")
        name = self.names.declare(buffer.name, buffer.name)
        self.lines.append(Pointer(element, name, start, is_written))

    def _symbol(self, var: Var) -> None:
        self._declared.add(var)
        if shape := self._tilings.get(var):
            self._product(shape)
            self.names[var] = f"{shape.tiling.name}.{spelling(var.name)}"
            return
        value = self._fields[var] if var in self._fields else self.value(self._plan.derived[var]).text
        name = self.names.declare(var, var.name)
        self.lines.append(Variable(value_type(var.dtype), name, value))

    def _product(self, shape: ProductShape) -> None:
        if shape not in self._declared:
            self._declared.add(shape)
            sizes = [self.value(size) for size in (shape.rows, shape.columns, shape.depth, shape.count)]
            planned = function_call(f"ok_plan_{shape.library.name}", "task", *sizes, *shape.most)
            self.lines.append(Variable("ok_product", shape.tiling.name, planned))

    def _task_fields(self) -> dict[Var, str]:
        fields = call_fields(self._program.signature, "task")
        fields |= {BATCH_RUN: "task->batch_run", BATCH_ORIGIN: "task->batch_origin"}
        fields[MAY_STREAM] = "task->may_stream"
        for slot, axis in enumerate(self._nest.grid if self._nest else ()):
            fields |= {axis.begin: f"task->begin[{slot}]", axis.end: f"task->end[{slot}]"}
        for name, number in port_numbers(self._program).items():
            if (buffer := self._plan.buffers.get(name)) and buffer.home is Home.PORT:
                strides = enumerate(buffer.port_strides)
                fields |= {stride: f"task->views[{number}].strides[{axis}]" for axis, stride in strides}
        return fields
