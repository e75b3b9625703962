"""An op's plan: the steps of `runtime/plan.h` that bind and check its sizes, in the order to take them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from opkiln.emit.printer import scalar_c
from opkiln.emit.text import c_string
from opkiln.ir.expressions import BATCH_SIZE, Const, Expr, Var
from opkiln.ir.program import Attr, ChoiceAttr, DerivedSize, Port, Signature, SolvedSize
from opkiln.ir.traverse import free_vars
from opkiln.package.interface import formulas_of, kernel_strides, name_of, names_in
from opkiln.spec.dtypes import DType

_C_TYPES = {DType.BOOL: "bool", DType.INT64: "int64_t", DType.FLOAT64: "double"}


@dataclass(frozen=True)
class Step:
    """A call of `ok_<function>`, or one of the plain reads `batch`, `given_attr` and `choice`."""

    function: str
    arguments: tuple[str, ...] = ()
    formulas: tuple[Expr, ...] = field(default=(), repr=False)
    binds: Var | None = None

    @property
    def needs(self) -> set[str]:
        return names_in(*self.formulas)

    @property
    def result(self) -> str | None:
        return None if self.binds is None else _local(self.binds)

    @property
    def c_type(self) -> str:
        return "void" if self.binds is None else _C_TYPES[self.binds.dtype]


def plan_steps(signature: Signature) -> tuple[Step, ...]:
    """Each check comes as soon as its names are bound, so that a cause is reported before its effects.

    Negative dims wait for all requirements, since a requirement is the author's own account of the limit.
    """
    steps: list[Step] = []
    bound: set[str] = set()
    waiting = [*_input_checks(signature), *_requirements(signature)]
    for binder in _binders(signature):
        assert binder.binds is not None
        steps.append(binder)
        bound.add(binder.binds.name)
        steps += [check for check in waiting if check.needs <= bound]
        waiting = [check for check in waiting if not check.needs <= bound]
    if any(isinstance(binding, DerivedSize) for binding in signature.bindings):
        steps.append(Step("refuse_negative_dims"))
    steps += _layouts(signature)
    return _without_unused_locals(steps)


def uses_c(*formulas: Expr) -> str:
    return c_string(" ".join(sorted(names_in(*formulas))))


def _local(var: Var) -> str:
    """The suffix keeps a user's name apart from C's keywords and macros."""
    return f"{var.name}_value"


def _value_c(expr: Expr) -> str:
    return scalar_c(expr, {var: _local(var) for var in free_vars(expr)}, overflow="&plan->overflow")


def _formula_step(function: str, place: tuple[int, ...], expr: Expr, text: str) -> Step:
    one_line = " ".join(text.split())
    return Step(function, (*map(str, place), _value_c(expr), c_string(one_line), uses_c(expr)), (expr,))


def _binders(signature: Signature) -> Iterator[Step]:
    yield Step("batch", binds=BATCH_SIZE)
    for choice in signature.choices:
        yield _choice(signature, choice)
    late = {name_of(binding) for binding in signature.bindings}
    early = [attr for attr in signature.attrs if attr.var.name not in late]
    for binding in (*early, *signature.bindings):
        match binding:
            case Attr():
                yield _attr(signature, binding)
            case SolvedSize():
                yield _solve(signature, binding)
            case DerivedSize():
                arguments = (str(signature.sizes.index(binding.name)), _value_c(binding.value))
                yield Step("derive", arguments, (binding.value,), Var(binding.name))


def _choice(signature: Signature, choice: ChoiceAttr) -> Step:
    """A name stands for its position."""
    numbers = [index if isinstance(value, str) else value for index, value in enumerate(choice.choices)]
    if any(isinstance(number, float) for number in numbers):
        values = [Const(float(number), DType.FLOAT64) for number in numbers]
    else:
        values = [Const(int(number), DType.INT64) for number in numbers]
    stride = kernel_strides(signature)[choice.name]
    return Step("choice", (str(stride), *map(_value_c, values)), binds=Var(choice.name, values[0].dtype))


def _attr(signature: Signature, attr: Attr) -> Step:
    slot = [other.var for other in signature.attrs].index(attr.var)
    if attr.default is None:
        return Step("given_attr", (str(slot),), binds=attr.var)
    function = "real_attr" if attr.var.dtype.is_float else "integer_attr"
    return replace(_formula_step(function, (slot,), attr.default, attr.default_text), binds=attr.var)


def _solve(signature: Signature, size: SolvedSize) -> Step:
    port = [port.name for port in signature.inputs].index(size.input)
    place = (signature.sizes.index(size.name), port, size.axis)
    formulas = formulas_of(size)
    arguments = (*map(str, place), *map(_value_c, formulas), uses_c(*formulas))
    return Step("solve", arguments, formulas, Var(size.name))


def _axes(function: str, position: int, port: Port) -> Iterator[Step]:
    for axis, (length, text) in enumerate(zip(port.shape, port.shape_text, strict=True)):
        yield _formula_step(function, (position, axis), length, text)


def _input_checks(signature: Signature) -> Iterator[Step]:
    solved = {(size.input, size.axis) for size in signature.bindings if isinstance(size, SolvedSize)}
    for position, port in enumerate(signature.inputs):
        for axis, step in enumerate(_axes("input_axis", position, port)):
            if (port.name, axis) not in solved:
                yield step


def _requirements(signature: Signature) -> Iterator[Step]:
    for requirement in signature.requirements:
        yield _formula_step("require", (), requirement.condition, requirement.source.text)


def _layouts(signature: Signature) -> Iterator[Step]:
    for position, port in enumerate(signature.outputs + signature.workspaces, start=len(signature.inputs)):
        yield from _axes("output_axis", position, port)


def _without_unused_locals(steps: list[Step]) -> tuple[Step, ...]:
    used = {name for step in steps for name in step.needs}
    kept = []
    for step in steps:
        if step.binds is None or step.binds.name in used:
            kept.append(step)
        elif step.function not in ("batch", "given_attr", "choice"):
            kept.append(replace(step, binds=None))
    return tuple(kept)
