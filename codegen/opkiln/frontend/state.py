"""What the names of a body stand for, as its statements take effect."""

import ast
from collections import ChainMap
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from itertools import count

from opkiln.frontend.functions import CONSTANTS
from opkiln.frontend.locals import Locals, LocalTypes
from opkiln.frontend.lowering import Lowerer, Session
from opkiln.frontend.mistakes import Abandoned
from opkiln.frontend.promotion import Value, operand
from opkiln.frontend.scope import BROKEN, Binding, Broken, Helper, Refused, TensorName, TypeName
from opkiln.frontend.syntax import Snippet
from opkiln.frontend.targets import Target
from opkiln.frontend.variants import Variant
from opkiln.ir.expressions import ZERO, Var
from opkiln.ir.intervals import Interval
from opkiln.ir.program import Tensor
from opkiln.ir.statements import Assign
from opkiln.spec.suggest import spelling_fix

# So that `(q[i] - zero) * scale` is as cheap as with a literal. Only the choice of a float rests on it.
_USUAL_ATTR = Interval(-(2**15), 2**15)


class BodyState:
    def __init__(self, variant: Variant, session: Session, snippet: Snippet, types: LocalTypes) -> None:
        self.variant = variant
        self.locals: Locals = {}
        self.helpers: dict[str, Helper | Broken] = {}
        self.written: set[str] = set()
        self.unset: set[str] = set()  # those of `written` that the current statement has yet to store into
        self.temporaries: dict[str, Tensor] = {}  # the new values of tensors that read their old ones
        self.searching: set[str] = set()  # of loops with `break`, whose last value Python would keep
        self.in_subscripts: set[str] = set()  # the names that stand alone as a subscript in some loop
        self._types = types
        self._prefix = ""  # sets the locals of one call of a procedure apart from all others
        self._calls = count()
        session.intervals.known |= dict.fromkeys(variant.integer_attrs, _USUAL_ATTR)
        self.local_names: dict[str, str] = {}
        self._declared = dict(variant.names)
        for name, tensor in variant.writable.items():
            self._declared[name] = Value(ZERO, weak=True) if tensor.weak else self._unwritten(name)
        session.scope = ChainMap(self.locals, self._declared)
        self.lowerer = Lowerer(session, snippet, session.scope, helpers=self.helpers)

    def for_call(self, lowerer: Lowerer, own: dict[str, Binding], parameters: Iterable[str]) -> "BodyState":
        """For the body of a procedure. It writes no tensor, and its `own` names hide those of the op."""
        state, hidden = copy(self), {*own, *parameters}
        names = {name: binding for name, binding in self.variant.names.items() if name not in hidden}
        state.variant = replace(self.variant, names=names, writable={})
        state.locals, state._prefix = {}, f"{next(self._calls)}:"
        state.lowerer = replace(lowerer, outer=ChainMap(state.locals, own, dict(lowerer.outer)))
        return state

    def lowerer_for(self, lowerer: Lowerer, target: Target) -> Lowerer:
        """For the value that is assigned to `target`."""
        base = target.value if isinstance(target, ast.Subscript) else target
        name = base.id if isinstance(base, ast.Name) else ""
        tensor = self.variant.writable.get(name)
        return lowerer.writing(
            tensor.tensor.dtype if tensor else self._types.target_float(self._prefix + name)
        )

    def is_free(self, lowerer: Lowerer, name: str) -> bool:
        """Whether it can run over an axis in sequential code. A local never does, even where it is unset."""
        binding = lowerer.find(name)
        is_unbound = binding is None or (isinstance(binding, Refused) and name in self.locals)
        is_taken = name in CONSTANTS or name in lowerer.session.doubtful or self._types.assignments[name]
        return is_unbound and not is_taken

    def restore(self, locals_: Locals) -> None:
        self.locals.clear()
        self.locals.update(locals_)

    def mark_written(self, names: Iterable[str]) -> None:
        for name in self.variant.writable.keys() & names:
            self.written.add(name)
            self._declared[name] = self.variant.writable[name]

    def give_up_on(self, names: Iterable[str]) -> None:
        """After a statement with a mistake, which may have been meant to set `names`."""
        self.lowerer.session.skipped = True
        for name in names:
            self.mark_written([name])
            if name not in self.variant.names and name not in CONSTANTS:
                self.locals[name] = BROKEN

    def assign(self, lowerer: Lowerer, name: str, value: Value) -> Assign:
        key = self._prefix + name
        dtype, weak, origin = self._types.admit(key, value)
        if key not in self.local_names:
            self.local_names[key] = lowerer.session.name_supply.written(name)
        var = Var(self.local_names[key], dtype)
        self.locals[name] = Value(var, weak, origin)
        assignment = Assign(var, operand(value, dtype))
        if self._types.assignments[key] == 1:
            lowerer.session.intervals.define(var, assignment.value)
        return assignment

    def local(self, name: str) -> Value:
        """One that some path has assigned."""
        dtype, weak, origin = self._types.kinds[self._prefix + name]
        return Value(Var(self.local_names[self._prefix + name], dtype), weak, origin)

    def target(self, lowerer: Lowerer, name: ast.Name, target: Target) -> TensorName | None:
        """The tensor that `target` writes, or None for a local."""
        if name.id in lowerer.inner:
            lowerer.fail(
                name, f"`{name.id}` is a loop's variable, so it cannot be assigned", "use a new local"
            )
        if tensor := self.variant.writable.get(name.id):
            if target is name and tensor.tensor.shape:
                message = f"`{name.id}` is a tensor, and a statement assigns to one element"
                lowerer.fail(name, message, f"subscript it: `{tensor.element} = ...`")
            return tensor

        declared = self.variant.names.get(name.id)
        if declared is None and target is name and name.id not in CONSTANTS:
            return None
        if isinstance(declared, TensorName) or (declared is None and target is not name):
            self.mark_written(self.variant.writable)  # Any of them may have been meant.
        in_doubt = declared is None and name.id in lowerer.session.doubtful
        if not in_doubt and lowerer.find(name.id) != BROKEN:
            lowerer.session.reporter.report(
                lowerer.snippet.locate(name), *self._why_not_writable(name.id, declared)
            )
        raise Abandoned

    def _why_not_writable(self, name: str, declared: Binding | None) -> tuple[str, str]:
        if isinstance(declared, TensorName):
            outputs = (output for output, updated in self.variant.updates.items() if updated == name)
            fix = f"declare an output `new_{name}: {{updates: {name}}}`, and assign to that"
            fix = next((f"assign to `{output}`, which updates it" for output in outputs), fix)
            return f"`{name}` is an input, so it cannot be written", fix
        if declared is None and name not in CONSTANTS:
            fix = spelling_fix(name, self.variant.writable, "declare it under `workspaces` or `outputs`")
            return f"`{name}` is not an output or a workspace", fix
        what = "a constant" if declared is None else "a type" if isinstance(declared, TypeName) else None
        return f"`{name}` is {what or 'a size or an attr'}, so it cannot be assigned", "use a new local"

    def _unwritten(self, name: str) -> Refused:
        fix = f"define `{name}` in an earlier statement"
        if updated := self.variant.updates.get(name):
            fix = f"read `{updated}` for the old values"
        return Refused(f"`{name}` is read before anything writes it", fix)
