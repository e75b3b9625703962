"""Bodies in a device's own language."""

from collections.abc import Sequence
from dataclasses import replace

from opkiln.frontend.declarations import Declarations, lower_size
from opkiln.frontend.mistakes import attempt
from opkiln.frontend.syntax import parse_expression
from opkiln.frontend.variants import Variant
from opkiln.ir.expressions import Expr
from opkiln.ir.program import Port, Signature
from opkiln.ir.statements import Code, Opaque
from opkiln.ir.traverse import substitute
from opkiln.spec.model import PassthroughSpec, Text


def lower_passthrough(specs: Sequence[PassthroughSpec], declared: Declarations) -> tuple[Opaque, ...]:
    def size(text: Text) -> Expr:
        expression = parse_expression(text, declared.session.reporter)
        return lower_size(declared.lowerer(expression, knows_batch=True), expression.node)

    bodies = []
    if specs and (port := _complex_port(declared.signature)):
        message = f"`{port.name}` can be complex, which a passthrough body cannot take"
        declared.session.reporter.report(port.location, message, "declare floats with a last axis of 2")
    for spec in specs:
        first = next(other for other in specs if (other.language, other.isa) == (spec.language, spec.isa))
        if first is not spec:
            declared.session.reporter.report(
                spec.language.location,
                f"there is already a `{spec.language}` body" + (f" for `{spec.isa}`" if spec.isa else ""),
                "remove one of them" + (", or give each its own `isa`" if spec.language.value == "c" else ""),
            )
        bodies.append(
            Opaque(
                spec.language.value,
                _code(spec.function),
                spec.logical_type.value if spec.logical_type else None,
                spec.isa.value if spec.isa else None,
                _code(spec.preamble) if spec.preamble else None,
                tuple(library.value for library in spec.libraries),
                tuple(filter(None, (attempt(size, text) for text in spec.threads))),
                tuple(filter(None, (attempt(size, text) for text in spec.block))),
                spec.effects,
            )
        )
    return tuple(bodies)


def with_choices(body: Opaque, variant: Variant) -> Opaque:
    return replace(
        body,
        threads=tuple(substitute(size, variant.constants) for size in body.threads),
        block=tuple(substitute(size, variant.constants) for size in body.block),
    )


def _complex_port(signature: Signature) -> Port | None:
    ports = (*signature.inputs, *signature.workspaces, *signature.outputs)
    return next((port for port in ports if any(dtype.is_complex for dtype in signature.dtypes(port))), None)


def _code(text: Text) -> Code:
    return Code(text.value, text.locate(1, 0))
