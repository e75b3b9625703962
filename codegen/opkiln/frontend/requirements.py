"""`requires`: conditions that the signature can check alone, and those that need a kernel."""

import ast

from opkiln.frontend.complex.parts import has_complex_product
from opkiln.frontend.declarations import Declarations
from opkiln.frontend.functions import ONLY_IN_KERNELS
from opkiln.frontend.lowering import Lowerer, Session
from opkiln.frontend.scope import Refused, TypeName
from opkiln.frontend.syntax import Expression, is_ellipsis, value_names
from opkiln.frontend.variants import Variant
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, Reduce, Reducer
from opkiln.ir.program import Requirement
from opkiln.ir.statements import Source
from opkiln.ir.traverse import free_vars
from opkiln.ir.versions import EVERY_POSITION


def needs_kernel(expression: Expression, declared: Declarations) -> bool:
    for node in ast.walk(expression.node):
        if is_ellipsis(node) or isinstance(node, ast.GeneratorExp | ast.ListComp):
            return True
        match node:
            case ast.Constant(value=complex()):
                return True
            case ast.Call(func=ast.Name(id=name)):
                if name in ONLY_IN_KERNELS or isinstance(declared.names.get(name), TypeName):
                    return True
    names = [node.id for node in value_names(expression.node)]
    return BATCH_SIZE.name in names or any(isinstance(declared.names.get(name), Refused) for name in names)


def signature_requirement(expression: Expression, declared: Declarations) -> Requirement:
    return _requirement(declared.lowerer(expression), expression)


def kernel_requirement(expression: Expression, variant: Variant, session: Session) -> Requirement:
    fix = "state the condition on inputs, sizes and attrs"
    unwritten = {
        name: Refused(f"`requires` is checked before `{name}` is written", fix) for name in variant.writable
    }
    return _requirement(Lowerer(session, expression.snippet, {**variant.names, **unwritten}), expression)


def _requirement(lowerer: Lowerer, expression: Expression) -> Requirement:
    condition = lowerer.bounded(lowerer.condition(expression.node), expression.node)
    if has_complex_product(condition):
        lowerer.fail(
            expression.node, "`requires` takes no `prod` of complex numbers", "`assert` it in `compute`"
        )
    if BATCH_INDEX in free_vars(condition):
        condition = Reduce(Reducer.ALL, (EVERY_POSITION,), condition)
    text = expression.snippet.text
    return Requirement(condition, Source(" ".join(text.value.split()), text.location))
