"""The Python files of a generated package."""

import hashlib
from collections.abc import Mapping, Sequence

from opkiln.emit.jinja import render
from opkiln.ir.program import Op
from opkiln.package.op_module import op_module
from opkiln.package.python_text import literal
from opkiln.resources import RUNTIME
from opkiln.target.devices import DeviceKind
from opkiln.target.isa import InstructionSet


def python_files(
    ops: Sequence[Op],
    binding: str,
    libraries: Sequence[tuple[InstructionSet, str]],
    kinds: Sequence[DeviceKind] = (DeviceKind.CPU,),
    no_gradient: Mapping[str, str] | None = None,
    derivatives: int = 0,
    no_derivative: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Files by their path in the package. `binding` and `libraries`, the best first, are such paths too.

    Each subpackage is named after its contents, so replacing `__init__.py` switches builds at once.
    `no_gradient` says why an op has none, in a package that was built with gradients. `derivatives` is the
    order up to which it has the others, and `no_derivative` says why any of those is missing.
    """
    sources = sorted((RUNTIME / "python").glob("*.py"))
    runtime, files = _subpackage("_runtime", {path.name: path.read_text("utf-8") for path in sources})

    views = [op_module(op, kinds) for op in ops]
    exported = [view for view in views if not view.is_internal]
    modules = {f"{view.name}.py": render("package/op.py.j2", op=view, runtime=runtime) for view in views}
    modules["__init__.py"] = render(
        "package/ops.py.j2",
        ops=exported,
        internal_ops=[view for view in views if view.is_internal],
        has_gradients=bool(no_gradient) or any(op.signature.gradient_of for op in ops),
        no_gradient={name: literal(reason) for name, reason in (no_gradient or {}).items()},
        derivatives=derivatives,
        no_derivative={name: literal(reason) for name, reason in (no_derivative or {}).items()},
        runtime=runtime,
        binding=literal(binding),
        libraries=[(literal(path), [literal(name) for name in isa.features]) for isa, path in libraries],
    )
    ops_package, op_files = _subpackage("_ops", modules)
    entry = render("package/__init__.py.j2", ops=exported, ops_package=ops_package)
    return files | op_files | {"__init__.py": entry, "py.typed": ""}


def _subpackage(prefix: str, modules: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Its name, and its files by their path in the package."""
    name = f"{prefix}_{hashlib.sha256(repr(modules).encode()).hexdigest()[:12]}"
    return name, {f"{name}/{file}": text for file, text in modules.items()}
