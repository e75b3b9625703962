"""What a graph declares as an op would: types, attrs, inputs, dims and `requires`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opkiln.frontend.blocked import size_requirements
from opkiln.frontend.complex.parts import in_parts
from opkiln.frontend.declarations import Declarations, declare
from opkiln.frontend.lowering import Session
from opkiln.frontend.mistakes import Reporter, attempt
from opkiln.frontend.requirements import kernel_requirement, needs_kernel, signature_requirement
from opkiln.frontend.scope import BROKEN, Binding, Refused
from opkiln.frontend.stored import in_stored_layouts
from opkiln.frontend.syntax import Expression, parse_expression
from opkiln.frontend.variants import Variant
from opkiln.ir.expressions import ZERO
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Program, Requirement, Signature
from opkiln.spec.graph_model import GraphSpec


@dataclass(frozen=True)
class Interface:
    """The signature has no outputs yet. Without `has_sizes`, shapes would be wrong, so none is inferred."""

    spec: GraphSpec
    declared: Declarations
    on_values: Sequence[Expression]
    has_sizes: bool

    @property
    def is_whole(self) -> bool:
        return self.has_sizes and not self.spec.unreadable and BROKEN not in self.declared.names.values()

    def requirements(self, variant: Variant, reporter: Reporter) -> tuple[Requirement, ...]:
        """Those that read the values of inputs."""
        fix = "state the condition on inputs, sizes and attrs"
        outputs: dict[str, Binding] = {
            each.name.value: Refused(f"`requires` is checked before `{each.name}` is written", fix)
            for each in self.spec.outputs
        }
        variant = replace(variant, names={**variant.names, **outputs})
        session = Session(reporter, NameSupply(variant.names), set(self.declared.session.doubtful))
        lowered = (attempt(kernel_requirement, condition, variant, session) for condition in self.on_values)
        signature, requirements = self.declared.signature, tuple(filter(None, lowered))
        program = Program(signature, variant.types, variant.choices, variant.tensors, requirements, (), ())
        stored = in_stored_layouts(program, variant.constants, session.name_supply)
        return in_parts(stored, session.name_supply).requirements


def declare_graph(spec: GraphSpec, reporter: Reporter) -> Interface:
    inputs = {tensor.name.value for tensor in spec.inputs}
    for output in (output for output in spec.outputs if output.name.value in inputs):
        fix = f"rename the output, for example to `new_{output.name}`"
        reporter.report(output.location, f"`{output.name}` is already an input", fix)

    earlier = len(reporter.found)
    spec = replace(spec, outputs=tuple(output for output in spec.outputs if output.name.value not in inputs))
    declared = declare(spec, reporter)
    conditions = [c for text in spec.requires if (c := attempt(parse_expression, text, reporter))]
    on_values = [condition for condition in conditions if needs_kernel(condition, declared)]
    on_sizes = [attempt(signature_requirement, c, declared) for c in conditions if c not in on_values]
    _check_known_before_the_run(declared.signature, reporter)
    requirements = (*size_requirements(declared.signature), *filter(None, on_sizes))
    declared = replace(declared, signature=replace(declared.signature, requirements=requirements))

    has_sizes = (
        len(reporter.found) == earlier
        and None not in on_sizes
        and all(dim.value or dim.source for dim in spec.dims)
        and not spec.unreadable & {"types", "attrs", "inputs", "dims", "requires"}
        and len(declared.signature.inputs) == len(spec.inputs)
    )
    return Interface(spec, declared, on_values, has_sizes)


def _check_known_before_the_run(signature: Signature, reporter: Reporter) -> None:
    places = [(port.location, f"the shape of `{port.name}`", port.shape) for port in signature.inputs]
    for attr in signature.attrs:
        places.append((signature.location, f"the default of `{attr.var.name}`", (attr.default or ZERO,)))
    for location, what, expressions in places:
        if signature.is_late(*expressions):
            message = f"{what} needs a size that is read from a value, which only the run gives"
            reporter.report(location, message, "use the sizes of the inputs")
