"""Sequential code: `for`, `if`, `break`, `assert` and assignments."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opkiln.frontend.choices import decide
from opkiln.frontend.control import Endless
from opkiln.frontend.elements import lower_indices, tensor_name
from opkiln.frontend.functions import CONSTANTS
from opkiln.frontend.helpers import arguments_of, called_procedure
from opkiln.frontend.lifting import lifted
from opkiln.frontend.limits import MAX_MESSAGE
from opkiln.frontend.locals import Locals, loop_variable_outside, merged
from opkiln.frontend.lowering import Lowerer, is_repeatable
from opkiln.frontend.mistakes import Abandoned, Mistake, attempt, each
from opkiln.frontend.nests import Nest, as_nest, with_old_values
from opkiln.frontend.promotion import TAKE_A_PART, Value, converted
from opkiln.frontend.reductions import bound_names, loop_variable, lower_range
from opkiln.frontend.scope import BROKEN, Binding, Procedure, TensorName
from opkiln.frontend.state import BodyState
from opkiln.frontend.syntax import is_inert, subscripts
from opkiln.frontend.targets import Target, as_targets, assigned_names, paired
from opkiln.frontend.unsupported import unsupported_statement
from opkiln.ir.checks import asserted
from opkiln.ir.construct import constant
from opkiln.ir.conversion import widened
from opkiln.ir.dependence import breaks_out
from opkiln.ir.expressions import Const, Expr, Load, Range, Var
from opkiln.ir.statements import Assign, Break, For, If, Step, Store
from opkiln.spec.dtypes import DType
from opkiln.spec.suggest import did_you_mean


def falls_through(steps: Sequence[Step]) -> bool:
    """Whether some path reaches the end. A block holds nothing after a step that never does."""
    match steps[-1:]:
        case [Break()]:
            return False
        case [If(_, then, otherwise)]:
            return falls_through(then) or falls_through(otherwise)
    return True


def check_stored(tensor: TensorName, value: Value) -> None:
    if value.dtype.is_complex and not tensor.tensor.dtype.is_complex:
        message = f"`{tensor.tensor.name}` is {tensor.tensor.dtype}, so it cannot hold a complex number"
        raise Mistake(message, f"declare it as {value.dtype}, or {TAKE_A_PART}")
    if tensor.weak and value.dtype.is_float:
        message = f"`{tensor.tensor.name}` is a size, so it must be an integer, not {value.dtype}"
        raise Mistake(message, "divide with `//`, or cast with `int64(...)`")


def _value(lowerer: Lowerer, node: ast.expr) -> Value:
    value = lowerer.value(node)
    lowerer.bounded(value.expr, node)
    return value


@dataclass(frozen=True)
class StepLowerer:
    """A statement with a mistake gives no steps, and those around it are still checked."""

    state: BodyState
    lowerer: Lowerer
    exits: list[Locals] | None = None  # in a loop, the locals at each `break`
    span: Range | None = None  # of the innermost loop

    def block(self, statements: Sequence[ast.stmt]) -> tuple[Step, ...]:
        steps: list[Step] = []
        for statement in statements:
            try:
                with self.lowerer.blaming(statement):
                    steps.extend(self._statement(statement))
            except Abandoned:
                self.state.give_up_on(assigned_names(statement))
                if isinstance(statement, ast.FunctionDef):
                    self.state.helpers[statement.name] = BROKEN
            if not falls_through(steps):
                break
        return tuple(steps)

    def _statement(self, statement: ast.stmt) -> Sequence[Step]:
        if nest := as_nest(self.state, self.lowerer, statement, self.span):
            return self._definition(nest)
        match statement:
            case ast.Assign([ast.Tuple(targets)], ast.Call() as call) if procedure := called_procedure(
                self.lowerer, call
            ):
                return self._unpacking(statement, targets, procedure, call)
            case ast.Assign():
                return self._assignment(statement)
            case ast.AugAssign():
                return self._augmented(statement)
            case ast.For():
                return self._loop(statement)
            case ast.If():
                return self._branch(statement)
            case ast.Assert():
                return self._assertion(statement)
            case ast.Break() if self.exits is not None:
                self.exits.append(dict(self.state.locals))
                return [Break()]
        if is_inert(statement):
            return []
        raise unsupported_statement(statement)

    def _definition(self, nest: Nest) -> list[Step]:
        unset = set(self.state.unset)
        match lifted(self._loop(nest.loops), self.lowerer.session.name_supply):
            case (For() as loop,):
                return list(with_old_values(self.state, nest, loop, unset))
        raise Abandoned

    def _loop(self, node: ast.For) -> list[Step]:
        state, lowerer = self.state, self.lowerer
        name = attempt(self._new_loop_variable, node.target)
        span = attempt(lower_range, lowerer, lowerer.fresh(name or ""), node.iter)
        variables: dict[str, Binding] = dict.fromkeys(bound_names(node.target), BROKEN)
        if name and span:
            variables[name] = Value(span.var, weak=True)

        # A local that shares its name with a loop here would not keep its value, as in Python.
        for loop in ast.walk(node):
            for bound in bound_names(loop.target) if isinstance(loop, ast.For) else ():
                if bound not in state.variant.names and bound not in CONSTANTS:
                    state.locals[bound] = loop_variable_outside(bound)
        before, searching = dict(state.locals), set(state.searching)
        exits: list[Locals] = [] if isinstance(node, Endless) else [before]
        body = replace(self, lowerer=lowerer.within(variables), exits=exits, span=span).block(node.body)
        if breaks_out(body):
            state.searching.update(variables)
        else:
            # A search in each iteration has no one place where it ended.
            state.searching &= searching - variables.keys()
        state.restore(merged([*((each, True) for each in exits), (dict(state.locals), not exits)]))

        if not exits and lowerer.session.is_sound:
            lowerer.fail(node, "this loop never ends", "give it a condition, or a `break`")
        if node.orelse:
            message = "a loop cannot have an `else`"
            lowerer.fail(node.orelse[0], message, "set a local before `break`, and test it after the loop")
        if not span:
            state.give_up_on(())
            return []
        for bound_expr in (span.start, span.stop, span.step):
            lowerer.bounded(bound_expr, node.iter)
        return [*self._first_values(before), For(span, body, location=lowerer.snippet.locate(node.target))]

    def _first_values(self, before: Locals) -> Iterator[Step]:
        """For the locals that `while True` sets before each `break`. In the IR, any loop may not run."""
        for name, local in self.state.locals.items():
            if isinstance(local, Value) and not isinstance(before.get(name), Value):
                assert isinstance(local.expr, Var)
                yield Assign(local.expr, constant(0, local.dtype))

    def _assertion(self, node: ast.Assert) -> list[Step]:
        lowerer = self.lowerer
        if isinstance(node.test, ast.Tuple):
            lowerer.fail(node.test, "`assert` takes no brackets", 'write `assert condition, "message"`')
        match node.msg:
            case None:
                text = f"assert {lowerer.snippet.spell(node.test)} does not hold"
            case ast.Constant(value=str(text)):
                pass
            case message:
                lowerer.fail(
                    message, "the message of `assert` is plain text", "put it in quotes, without `f`"
                )
        condition = lowerer.bounded(lowerer.condition(node.test), node.test)
        test = asserted(condition, text[:MAX_MESSAGE], lowerer.snippet.locate(node))
        return [Assign(lowerer.fresh("passed", DType.BOOL), test)]

    def _new_loop_variable(self, target: ast.expr) -> str:
        name = loop_variable(self.lowerer, target).id
        if name in self.state.variant.names or name in CONSTANTS:
            self.lowerer.fail(
                target, f"`{name}` already has a meaning in this op", "rename the loop's variable"
            )
        if name in self.lowerer.inner and name != "_":
            self.lowerer.fail(target, f"`{name}` is the variable of an enclosing loop", "rename one of them")
        return name

    def _branch(self, node: ast.If) -> Sequence[Step]:
        if (taken := attempt(decide, self.lowerer, node.test)) is not None:
            return self.block(node.body if taken else node.orelse)
        condition = attempt(self.lowerer.condition, node.test)
        before = dict(self.state.locals)
        sides, paths = [], []
        for side in (node.body, node.orelse):
            self.state.restore(before)
            sides.append(self.block(side))
            paths.append((dict(self.state.locals), falls_through(sides[-1])))
        self.state.restore(merged(paths))
        if condition is None:
            self.state.give_up_on(())
            return []
        return [If(self.lowerer.bounded(condition, node.test), *sides)]

    def _assignment(self, node: ast.Assign) -> list[Step]:
        pairs = paired(self.lowerer, node)
        sources = list(dict.fromkeys(source for _, source in pairs))
        self._refuse_free_indices([target for target, _ in pairs])
        lowerers = [(source, self.state.lowerer_for(self.lowerer, target)) for target, source in pairs]
        widest = dict(sorted(lowerers, key=lambda pair: pair[1].target_float.bits))  # for `a = b = value`
        values = attempt(lambda: each(lambda source: _value(widest[source], source), sources))
        if values is None:
            each(self._place, [target for target, _ in pairs])
            raise Abandoned

        steps: list[Step] = []
        if len(pairs) > 1:  # Every value is worked out before any target changes.
            names = {
                source: target.id if isinstance(target, ast.Name) else "value" for target, source in pairs
            }
            values = [self.held(f"next_{names[s]}", v, steps) for s, v in zip(sources, values, strict=True)]
        by_source = dict(zip(sources, values, strict=True))
        steps += each(lambda pair: self._write(pair[0], self._place(pair[0]), by_source[pair[1]]), pairs)
        return steps

    def _unpacking(
        self, node: ast.stmt, nodes: list[ast.expr], procedure: Procedure, call: ast.Call
    ) -> list[Step]:
        targets = as_targets(self.lowerer, node, nodes, procedure.results)
        self._refuse_free_indices(targets)
        steps, values = procedure.expand(self.lowerer, arguments_of(self.lowerer, procedure, call))
        pairs = zip(targets, values, strict=True)
        return [*steps, *each(lambda pair: self._write(pair[0], self._place(pair[0]), pair[1]), pairs)]

    def _augmented(self, node: ast.AugAssign) -> list[Step]:
        [(target, _)] = paired(self.lowerer, node)
        self._refuse_free_indices([target])
        lowerer = self.state.lowerer_for(self.lowerer, target)
        change = attempt(_value, lowerer, node.value)
        place = self._place(target)
        steps: list[Step] = []
        if place is None:
            old = self._local(target)
        else:
            tensor, indices = place
            indices = tuple(i if is_repeatable(i) else self.held("at", Value(i), steps).expr for i in indices)
            place = tensor, indices
            location = self.lowerer.snippet.locate(target)
            old = Value(Load(tensor.tensor.name, indices, tensor.tensor.dtype, location), tensor.weak)
        if change is None:
            raise Abandoned
        return [*steps, self._write(target, place, lowerer.operate(node.op, old, change, node.value))]

    def _local(self, target: Target) -> Value:
        assert isinstance(target, ast.Name)
        name = target.id
        if self.lowerer.find(name) is None and name not in self.lowerer.session.doubtful:
            close = did_you_mean(name, {*self.state.locals, *self.state.variant.writable})
            fix = f"did you mean `{close}`?" if close else f"give it a first value earlier: `{name} = 0`"
            self.lowerer.fail(target, f"`{name}` has no value to update", fix)
        return self.lowerer.value(target)

    def held(self, name: str, value: Value, steps: list[Step]) -> Value:
        if isinstance(value.expr, Const):
            return value
        var = self.lowerer.fresh(name, value.dtype.computed_as)
        steps.append(Assign(var, widened(value.expr)))
        self.lowerer.session.intervals.define(var, widened(value.expr))
        is_copyable = value.real and is_repeatable(value.real)
        real = self.held(name, Value(value.real), steps).expr if value.real and is_copyable else None
        return Value(var, value.weak, value.origin, real)

    def _refuse_free_indices(self, targets: list[Target]) -> None:
        """Of a statement that is no definition: once, instead of at every use."""
        lowerer = self.lowerer
        assigned = {target.id for target in targets if isinstance(target, ast.Name)}
        known = {*assigned, *lowerer.session.doubtful, *CONSTANTS}
        for target in targets:
            for index in subscripts(target) if isinstance(target, ast.Subscript) else ():
                if isinstance(index, ast.Name) and not lowerer.find(index.id) and index.id not in known:
                    close = did_you_mean(index.id, {*lowerer.inner, *lowerer.outer})
                    fix = f"correct it, or add `for {index.id} in range(...):`"
                    fix = f"did you mean `{close}`?" if close and len(index.id) > 1 else fix
                    lowerer.fail_once(index, f"unknown name `{index.id}`", fix)

    def _place(self, target: Target) -> tuple[TensorName, tuple[Expr, ...]] | None:
        """The element that `target` names, or None for a local."""
        if isinstance(target, ast.Name):
            tensor = self.state.target(self.lowerer, target, target)
            return None if tensor is None else (tensor, ())
        tensor = attempt(self.state.target, self.lowerer, tensor_name(self.lowerer, target), target)
        indices = lower_indices(self.lowerer, target, tensor)
        assert tensor is not None
        return tensor, tuple(self.lowerer.bounded(index, target) for index in indices)

    def _write(self, target: Target, place: tuple[TensorName, tuple[Expr, ...]] | None, value: Value) -> Step:
        if place is None:
            assert isinstance(target, ast.Name)
            return self.state.assign(self.lowerer, target.id, value)
        tensor, indices = place
        check_stored(tensor, value)
        self.state.unset.discard(tensor.tensor.name)
        stored = converted(value, tensor.tensor.dtype)
        return Store(tensor.tensor.name, indices, stored, self.lowerer.snippet.locate(target))
