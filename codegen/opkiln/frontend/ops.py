"""One op, from its model to a program for each variant."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from opkiln.errors import compiling
from opkiln.frontend.blocked import size_requirements
from opkiln.frontend.body import lower_body
from opkiln.frontend.complex.parts import in_parts
from opkiln.frontend.declarations import Declarations, declare
from opkiln.frontend.definitions import check_positions
from opkiln.frontend.examples import lower_example
from opkiln.frontend.hints import with_hints
from opkiln.frontend.lowering import Session
from opkiln.frontend.mistakes import Reporter, TooLarge, attempt
from opkiln.frontend.passthrough import lower_passthrough, with_choices
from opkiln.frontend.requirements import kernel_requirement, needs_kernel, signature_requirement
from opkiln.frontend.scope import BROKEN
from opkiln.frontend.stored import in_stored_layouts
from opkiln.frontend.syntax import SPLIT_IT, Body, Expression, parse_body, parse_expression
from opkiln.frontend.variants import Variant, variants
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Op, Program
from opkiln.ir.statements import Opaque
from opkiln.ir.versions import single_assignment
from opkiln.spec.model import OpSpec


def lower_op(spec: OpSpec, reporter: Reporter) -> Op | None:
    """The result means something only if neither `reporter` nor the spec's reader has found a mistake."""
    with compiling(spec.name.value):
        try:
            return _lower(spec, reporter)
        except TooLarge as error:
            reporter.add(error.diagnostic)
        except RecursionError:
            reporter.report(spec.location, "an expression of this op is nested too deeply", SPLIT_IT)
    return None


def _lower(spec: OpSpec, reporter: Reporter) -> Op:
    declared = declare(spec, reporter)
    # Without a whole signature, an example would seem to name things that do not exist.
    is_whole = not (reporter.found or declared.session.doubtful or BROKEN in declared.names.values())
    is_whole &= len(declared.signature.outputs) == len(spec.outputs)
    examples = tuple(lower_example(example, declared) for example in spec.examples if is_whole)

    conditions = [c for text in spec.requires if (c := attempt(parse_expression, text, reporter))]
    on_data = [condition for condition in conditions if needs_kernel(condition, declared)]
    on_sizes = (attempt(signature_requirement, c, declared) for c in conditions if c not in on_data)
    requirements = (*size_requirements(declared.signature), *filter(None, on_sizes))
    signature = with_hints(replace(declared.signature, requirements=requirements), examples)
    declared = replace(declared, signature=signature)

    passthrough = lower_passthrough(spec.passthrough, declared)
    body = attempt(parse_body, spec.compute, reporter) if spec.compute else None
    results = [
        _program(declared, variant, body, on_data, passthrough) for variant in variants(spec, declared)
    ]
    _merge_mistakes(results, reporter)
    programs = tuple(program for program, _ in results)
    op = Op(
        signature,
        programs,
        examples,
        autocast=spec.autocast,
        documents=spec.documents,
        is_private=spec.is_private,
    )
    if spec.gradient is None:
        return op
    return replace(op, gradient=spec.gradient.value, gradient_location=spec.gradient.location)


def _program(
    declared: Declarations,
    variant: Variant,
    body: Body | None,
    conditions: Sequence[Expression],
    passthrough: Sequence[Opaque],
) -> tuple[Program, Reporter]:
    def new_session() -> Session:
        return Session(Reporter(), NameSupply(variant.names), set(declared.session.doubtful))

    drafts, added, session = lower_body(body, variant, new_session) if body else ([], {}, new_session())
    drafts = drafts if session.is_sound else []
    statements, tensors = single_assignment(drafts, {**variant.tensors, **added}, session.name_supply)
    check_positions(statements, session.reporter)
    requirements = (attempt(kernel_requirement, condition, variant, session) for condition in conditions)
    program = Program(
        declared.signature,
        variant.types,
        variant.choices,
        tensors,
        tuple(filter(None, requirements)),
        statements,
        tuple(with_choices(opaque, variant) for opaque in passthrough),
    )
    stored = in_stored_layouts(program, variant.constants, session.name_supply)
    return in_parts(stored, session.name_supply), session.reporter


def _merge_mistakes(results: Sequence[tuple[Program, Reporter]], reporter: Reporter) -> None:
    """Reports each mistake once. One that only some variants have names the first of them."""
    counts = Counter(key for _, own in results for key in own.found)
    for program, own in results:
        for key, diagnostic in own.found.items():
            if (count := counts.pop(key, None)) is not None:
                note = f" (with {program.label})" if count < len(results) else ""
                reporter.found.setdefault(key, replace(diagnostic, message=diagnostic.message + note))
