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
) -> dict[str, str]:
    """Files by their path in the package. `binding` and `libraries`, the best first, are such paths too.

    Each module but `__init__.py` is named after its contents, so replacing that file switches builds at once.
    `no_gradient` says why an op has none, in a package that was built with gradients.
    """
    sources = sorted((RUNTIME / "python").glob("*.py"))
    runtime_files = {path.name: path.read_text(encoding="utf-8") for path in sources}
    runtime = f"_runtime_{_digest(repr(runtime_files))}"
    files = {f"{runtime}/{name}": text for name, text in runtime_files.items()}

    views = [op_module(op, kinds) for op in ops]
    modules = {}
    for view in views:
        text = render("package/op.py.j2", op=view, runtime=runtime)
        modules[view.name] = f"{view.name}_{_digest(text)}"
        files[f"_ops/{modules[view.name]}.py"] = text

    files["py.typed"] = ""
    files["__init__.py"] = render(
        "package/__init__.py.j2",
        ops=[view for view in views if not view.is_internal],
        internal_ops=[view for view in views if view.is_internal],
        modules=modules,
        digest=_digest(repr((modules, [path for _, path in libraries]))),
        has_gradients=bool(no_gradient) or any(op.signature.gradient_of for op in ops),
        no_gradient={name: literal(reason) for name, reason in (no_gradient or {}).items()},
        runtime=runtime,
        binding=literal(binding),
        libraries=[(literal(path), [literal(name) for name in isa.features]) for isa, path in libraries],
    )
    return files


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
