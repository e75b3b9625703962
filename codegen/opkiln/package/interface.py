"""The facts about a signature on which its C table and its Python functions must agree."""

from opkiln.ir.expressions import Expr
from opkiln.ir.program import Attr, DerivedSize, Port, Signature, SolvedSize
from opkiln.ir.traverse import free_vars


def names_in(*expressions: Expr) -> set[str]:
    return {var.name for expr in expressions for var in free_vars(expr)}


def formulas_of(binding: SolvedSize | DerivedSize | Attr) -> tuple[Expr, ...]:
    match binding:
        case SolvedSize():
            return (binding.factor, binding.offset)
        case DerivedSize():
            return (binding.value,)
        case Attr():
            return () if binding.default is None else (binding.default,)


def name_of(binding: SolvedSize | DerivedSize | Attr) -> str:
    return binding.var.name if isinstance(binding, Attr) else binding.name


def axes_text(port: Port) -> tuple[str, ...]:
    return ("...", *port.shape_text) if port.batched else port.shape_text


def declaration(port: Port) -> str:
    """Such as `T[..., D]`."""
    return f"{port.dtype}[{', '.join(axes_text(port))}]"


def has_axis(signature: Signature) -> bool:
    """Whether `axis=` can pick the one axis that follows `...`."""
    batched = [port for port in signature.inputs + signature.outputs if port.batched]
    return max((len(port.shape) for port in batched), default=0) == 1


def results(signature: Signature) -> tuple[Port, ...]:
    """The outputs that a call returns."""
    return tuple(port for port in signature.outputs if not port.hidden)


def returns_tuple(signature: Signature) -> bool:
    return len(results(signature)) != 1 or signature.gradient_of is not None


def keyword_types(signature: Signature) -> tuple[str, ...]:
    """The type variables that no required input fixes."""
    fixed = {port.dtype for port in signature.inputs if port.default is None}
    return tuple(name for name in signature.types if name not in fixed)


def sizing_names(signature: Signature) -> set[str]:
    """The sizes, attrs and choices on which some tensor's shape depends."""
    ports = signature.inputs + signature.workspaces + signature.outputs
    return names_behind(signature, *(length for port in ports for length in port.shape))


def names_behind(signature: Signature, *expressions: Expr) -> set[str]:
    """Those in the expressions, and in the formulas of those."""
    names = names_in(*expressions)
    for binding in reversed(signature.bindings):
        if name_of(binding) in names:
            names |= names_in(*formulas_of(binding))
    return names


def kernel_strides(signature: Signature) -> dict[str, int]:
    """For each type variable and choice, how far apart its alternatives are in `Op.programs`."""
    counts = {name: len(dtypes) for name, dtypes in signature.types.items()}
    counts |= {choice.name: len(choice.choices) for choice in signature.choices}
    strides = {}
    stride = 1
    for name, count in reversed(counts.items()):
        strides[name] = stride
        stride *= count
    return strides
